"""`coevo crossplay`."""

from pathlib import Path
from typing import Any

import click

from coevo.commands import options
from coevo.commands.filenames import build_filename_suffix
from coevo.commands.output_paths import check_output_file, print_and_save_report


@click.command()
@click.argument("run", type=options.PATH)
@options.only
@options.where
@options.generation
@options.test_seed
@options.episodes
@options.overrides
@options.allow_changed_code
@options.trust_code
@options.add_figure_options
@click.option(
    "--out",
    type=options.PATH,
    metavar="FILE.csv",
    help="The file for every team's G. The figure is written to the same directory.  "
    "[default: in the run directory]",
)
def crossplay(
    run: Path,
    generation: int | None,
    test_seed: int | None,
    episodes: int | None,
    overrides: dict[str, Any],
    allow_changed_code: bool,
    trust_code: bool,
    figure_options: Any,
    extension: str,
    out: Path | None,
    **selection: Any,
) -> None:
    """Evaluate teams that mix the champions of different trials.

    Each team takes one kind of agent from one trial, and all the other agents from another.
    """
    import coevo

    check_output_file(out, ".csv")
    loaded = coevo.load(run, allow_changed_code=allow_changed_code, trust_code=trust_code)
    results = loaded.select(**selection)
    report = results.crossplay(test_seed, episodes, overrides, generation)
    print_and_save_report(report, out or run, extension, build_filename_suffix(), figure_options)
