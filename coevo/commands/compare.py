"""`coevo compare`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from coevo.commands import options
from coevo.commands.filenames import build_filename_suffix
from coevo.commands.output_paths import print_or_write_text, resolve_text_format
from domains.core.errors import InputError


@click.command()
@click.argument("sources", nargs=-1, required=True, type=options.PATH, metavar="RUN | JSON...")
@click.option(
    "--baseline", metavar="NAME", help="The method to test against.  [default: the first]"
)
@options.only
@options.where
@options.metric
@options.tasks
@options.target
@options.share
@options.show
@options.make_figure_decorator("markdown", "latex", "csv")
@click.option(
    "--out",
    type=options.PATH,
    metavar="DIR | FILE",
    help="A directory for all tables and figures, or a .md, .tex or .csv file for the table "
    "alone.  [default: the run directory, or plots/]",
)
def compare(
    sources: tuple[Path, ...],
    baseline: str | None,
    metric: str | None,
    tasks: dict[str, str],
    target: str | None,
    share: bool,
    show: list[str],
    figure_options: Any,
    extension: str,
    out: Path | None,
    **selection: Any,
) -> None:
    """Compare methods over all the worlds of some runs.

    A source can also be a JSON file in marl-eval's format, or a directory of such files.
    """
    import coevo
    from coevo.core.files import check_output_paths, write_text

    results = coevo.load(*sources, metric=metric, target=target, tasks=tasks).select(**selection)
    check_output_paths([out], results.imported_files)
    comparison = results.compare(baseline)
    format_table = partial(
        comparison.table, share=share, labels=figure_options["labels"], show=show
    )
    if format := resolve_text_format(extension, out):
        print_or_write_text(format_table(format), format, out)
        return
    if out and out.suffix.lower() in (".png", ".pdf", ".svg"):
        raise InputError(f"--out {out}: there are three figures, so use a directory and --format")
    is_one_run = len(sources) == 1 and bool(results.run_directories)
    suffix = "" if out else build_filename_suffix(runs=[] if is_one_run else list(sources))
    output_directory = out or (sources[0] if is_one_run else Path("plots"))
    click.echo("\n" + format_table("text"))
    text_paths = {
        "markdown": output_directory / f"compare{suffix}.md",
        "latex": output_directory / f"compare{suffix}.tex",
    }
    check_output_paths(text_paths.values(), results.imported_files)
    output_paths = [
        *comparison.save(output_directory, extension, suffix, **figure_options),
        *text_paths.values(),
    ]
    for format, path in text_paths.items():
        write_text(path, format_table(format))
    click.echo("\n".join(map(str, output_paths)))
