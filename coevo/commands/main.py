"""The `coevo` command, and its exit statuses."""

import logging
import re
import signal
import sys
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from coevo import __version__
from coevo.commands.compare import compare
from coevo.commands.crossplay import crossplay
from coevo.commands.diagnose import diagnose
from coevo.commands.evaluate import evaluate
from coevo.commands.influence import influence
from coevo.commands.merge import merge
from coevo.commands.plot import plot
from coevo.commands.presets import presets
from coevo.commands.replay import replay
from coevo.commands.run import run
from coevo.commands.score import score
from coevo.commands.table import table
from coevo.experiments.interrupts import INTERRUPT_SIGNALS

EXIT_FAILURE = 1
EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130


class _CommandGroup(click.Group):
    """A group that rewrites argument names in errors, such as `only`, as command-line options."""

    def invoke(self, context: click.Context) -> Any:
        from domains.core.errors import InputError

        try:
            return super().invoke(context)
        except InputError as error:
            parameters = self.commands[str(context.invoked_subcommand)].params
            flags = {
                f"`{parameter.name}`": parameter.opts[0]
                for parameter in parameters
                if isinstance(parameter, click.Option)
            }
            message = re.sub(r"`\w+`", lambda match: flags.get(match[0], match[0]), str(error))
            raise InputError(message) from error.__cause__


@click.group(
    cls=_CommandGroup,
    commands=[
        run,
        presets,
        plot,
        table,
        compare,
        merge,
        evaluate,
        crossplay,
        diagnose,
        replay,
        influence,
        score,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="coevo")
def commands() -> None:
    """Cooperative coevolution and multiagent credit assignment."""


class _Interrupt(KeyboardInterrupt):
    """Raised on a signal instead of KeyboardInterrupt.

    If a plain KeyboardInterrupt passes through any `exec`, Python ignores the exit status.
    """


def _exit_with_message(status: int, message: object) -> None:
    click.echo(f"coevo: {message}", err=True)
    sys.exit(status)


def _check_shadowed_packages() -> None:
    """Exit if a user's file or directory shadows the package `domains` or `fitness`."""
    for name in "domains", "fitness":
        spec = find_spec(name)
        expected_path = Path(__file__).parents[2] / name / "__init__.py"
        if spec and not (spec.origin and expected_path.samefile(spec.origin)):
            actual_path = spec.origin or next(iter(spec.submodule_search_locations or []))
            _exit_with_message(
                EXIT_BAD_INPUT, f"{actual_path} shadows coevo's `{name}` package; rename it"
            )


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit with its status. An expected error is printed as one line."""
    _check_shadowed_packages()
    from domains.core.errors import ContractError, InputError

    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    logging.basicConfig(format="coevo: %(message)s")
    received_signals = []

    def handle_signal(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        raise _Interrupt

    for signal_number in INTERRUPT_SIGNALS:
        # A signal that is being ignored, as under nohup, stays ignored.
        if signal_number == signal.SIGINT or signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, handle_signal)
    try:
        sys.exit(commands.main(arguments, "coevo", standalone_mode=False) or 0)
    except (Exception, KeyboardInterrupt) as error:
        if received_signals:  # a library may have turned the interrupt into another exception
            _exit_with_message(EXIT_INTERRUPTED, "interrupted; run the same command to resume")
        if isinstance(error, click.ClickException):
            error.show()
            sys.exit(EXIT_BAD_INPUT)
        if isinstance(error, InputError):
            _exit_with_message(EXIT_BAD_INPUT, error)
        if isinstance(error, ContractError | OSError | BrokenExecutor):
            _exit_with_message(EXIT_FAILURE, error)
        raise
