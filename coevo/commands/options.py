"""Options that several commands share."""

import csv
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click


def _make_assignment_parser(parser_name: str | None) -> Callable[..., dict[str, Any]]:
    """Return a click callback that parses KEY=VALUE options into a dict.

    `parser_name` names the function in `coevo.config.text` that parses a value, so that the module
    is imported only when it is needed. With None, values remain strings.
    """

    def parse_assignments(
        _: click.Context, __: click.Parameter, texts: tuple[str, ...]
    ) -> dict[str, Any]:
        from coevo.config import text as config_text

        assignments = {}
        for text in texts:
            key, _equals, value = (part.strip() for part in text.partition("="))
            if not (key and value):
                raise click.BadParameter(f"{text!r} must be KEY=VALUE")
            if key in assignments:
                raise click.BadParameter(f"{key} is given twice")
            assignments[key] = getattr(config_text, parser_name)(value) if parser_name else value
        return assignments

    return parse_assignments


def _parse_size(_: click.Context, __: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in re.split("[x×]", text.lower())]
    except ValueError:
        raise click.BadParameter(
            f"expected inches, such as 3.3 or 3.3x2.2, but got {text!r}"
        ) from None


def _parse_names(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    """Split names at commas. A name that contains a comma must be in double quotes."""
    return [name.strip() for row in csv.reader(texts, skipinitialspace=True) for name in row]


overrides = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_make_assignment_parser("parse_value"),
    help="Override a setting, such as domain.steps=25. Repeatable.",
)
sweep = click.option(
    "--sweep",
    multiple=True,
    metavar="KEY=V1,V2,...",
    callback=_make_assignment_parser("parse_values"),
    help="Run each of these values. Several sweeps make a grid. Keys that are joined by commas "
    "change together.",
)
where = click.option(
    "--where",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_make_assignment_parser("parse_value"),
    help="Keep only the sweep points with this value, or one world with world=NAME. Repeatable.",
)
only = click.option(
    "--only",
    multiple=True,
    metavar="COND,COND",
    callback=_parse_names,
    help="Use only these conditions.",
)
worlds = click.option(
    "--worlds",
    multiple=True,
    metavar="WORLD,WORLD",
    callback=_parse_names,
    help="Run every condition in these presets, files or worlds of the config.",
)
trial = click.option("--trial", type=click.IntRange(0), metavar="N", help="Use only this trial.")
test_seed = click.option(
    "--test-seed", type=click.IntRange(0), metavar="S", help="Sample new spawns from this seed."
)
episodes = click.option(
    "--episodes",
    type=click.IntRange(1, 10**6),
    metavar="N",
    help="The number of episodes to roll out.  [default: as in the run's tests]",
)
generation = click.option(
    "--generation",
    type=click.IntRange(0),
    metavar="N",
    help="Use the champion that was archived at this generation.",
)
share = click.option(
    "--share", is_flag=True, help="Show G as a fraction of the domain's upper bound."
)
show = click.option(
    "--show",
    multiple=True,
    metavar="STAT,STAT",
    callback=_parse_names,
    help="The statistics that the table holds, such as final,sem. An unknown name lists them all.",
)
metric = click.option(
    "--metric",
    metavar="NAME",
    help="Use this recorded metric in place of G. Any other name selects the metric or column to "
    "take as G in another tool's files.",
)
tasks = click.option(
    "--task",
    "tasks",
    multiple=True,
    metavar="TASK=WORLD",
    callback=_make_assignment_parser(None),
    help="Match a task of another tool's files to a run's world. Repeatable.",
)
target = click.option(
    "--target",
    metavar="G | N%",
    help="Count the episodes needed to reach this G, or this percentage of the upper bound.  "
    "[default: 90% of the upper bound, or else of the best improvement]",
)
allow_changed_code = click.option(
    "--allow-changed-code",
    is_flag=True,
    help="Continue although the code has changed since the run.",
)
trust_code = click.option(
    "--trust-code",
    is_flag=True,
    help="Trust and run the code that a run directory references, now and in later commands.",
)
PATH = click.Path(path_type=Path)


def add_selection_options(command: Callable[..., Any]) -> Any:
    """Add the options that select rows and trials within a run."""
    return only(where(trial(command)))


labels = click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="NAME=TEXT",
    callback=_make_assignment_parser(None),
    help="Show TEXT for a condition, world, run, kind, metric or swept key; $...$ is math. "
    "Repeatable.",
)
_FIGURE_OPTIONS = {
    "size": click.option(
        "--size",
        metavar="W | WxH",
        callback=_parse_size,
        help="The figure's size in inches, such as 3.3 for one column of a paper.",
    ),
    "columns": click.option(
        "--columns", type=click.IntRange(1), metavar="N", help="Put N panels side by side."
    ),
    "labels": labels,
    "colours": click.option(
        "--colour",
        "--color",
        "colours",
        multiple=True,
        metavar="NAME=COLOUR",
        callback=_make_assignment_parser(None),
        help="The colour of a condition or kind. Repeatable.",
    ),
    "legend": click.option(
        "--legend",
        metavar="LOCATION",
        help="The legend's location: right, below, above, none, or inside, such as 'lower right'.",
    ),
    **{
        name: click.option(f"--{name}", metavar="TEXT", help=f"Replace the figure's {element}.")
        for name, element in {"title": "title", "xlabel": "x label", "ylabel": "y label"}.items()
    },
}


def make_figure_decorator(*text_formats: str) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that adds the figure options, with `text_formats` as further formats.

    The command receives the figure options as a dict `figure_options`, and `--format` as
    `extension`.
    """
    formats = click.Choice(["png", "pdf", "svg", *text_formats], case_sensitive=False)
    format_option = click.option(
        "--format",
        "extension",
        type=formats,
        default="png",
        show_default=True,
        help="The format of the output.",
    )

    def add_options(command: Callable[..., Any]) -> Any:
        @wraps(command)
        def wrapper(**arguments: Any) -> Any:
            figure_options = {name: arguments.pop(name) for name in _FIGURE_OPTIONS}
            return command(figure_options=figure_options, **arguments)

        for option in reversed([*_FIGURE_OPTIONS.values(), format_option]):
            wrapper = option(wrapper)
        return wrapper

    return add_options


add_figure_options = make_figure_decorator()
