"""`coevo table`."""

from pathlib import Path
from typing import Any

import click

from coevo.commands import options
from coevo.commands.output_paths import TEXT_SUFFIXES, print_or_write_text, resolve_text_format


@click.command()
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN | JSON...")
@options.add_selection_options
@click.option(
    "--format",
    type=click.Choice(list(TEXT_SUFFIXES), case_sensitive=False),
    help="The format of the table.  [default: from the extension of --out, or markdown]",
)
@options.metric
@options.tasks
@options.target
@options.share
@options.show
@options.labels
@click.option(
    "--out",
    type=options.PATH,
    metavar="FILE",
    help="Write the table to this file instead of printing it.",
)
def table(
    runs: tuple[Path, ...],
    format: str | None,
    metric: str | None,
    tasks: dict[str, str],
    target: str | None,
    share: bool,
    show: list[str],
    labels: dict[str, str],
    out: Path | None,
    **selection: Any,
) -> None:
    """Print the summary of some runs, ready to paste into a paper."""
    import coevo
    from coevo.core.files import check_output_paths

    format = resolve_text_format(format, out) or "markdown"
    if format == "marl-eval" and target is not None:
        raise coevo.InputError(f"`target` {target} has no effect on the format marl-eval; omit it")
    results = coevo.load(*runs, metric=metric, target=target, tasks=tasks).select(**selection)
    check_output_paths([out], results.imported_files)
    print_or_write_text(results.table(format, share, labels, show=show), format, out)
