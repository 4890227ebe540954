"""`coevo influence`."""

from pathlib import Path
from typing import Any

import click

from coevo.commands import options
from coevo.commands.filenames import build_filename_suffix
from coevo.commands.output_paths import print_and_save_report


@click.command()
@click.argument("run", type=options.PATH)
@options.add_selection_options
@click.option("--freeze", metavar="NAME | KIND", help="Also roll out with these agents frozen.")
@click.option(
    "--episodes",
    type=click.IntRange(1, 10_000),
    default=50,
    metavar="N",
    show_default=True,
    help="The number of episodes to roll out.",
)
@options.generation
@options.test_seed
@options.overrides
@options.allow_changed_code
@options.trust_code
@options.add_figure_options
@click.option(
    "--out",
    type=options.PATH,
    metavar="DIR",
    help="The directory for the tables and figures.  [default: the run directory]",
)
def influence(
    run: Path,
    freeze: str | None,
    episodes: int,
    test_seed: int | None,
    overrides: dict[str, Any],
    figure_options: Any,
    extension: str,
    out: Path | None,
    allow_changed_code: bool,
    trust_code: bool,
    **selection: Any,
) -> None:
    """Measure who influences whom in a champion team.

    With --freeze, also compare the team's behaviour with some agents free and frozen.
    """
    import coevo

    suffix = "" if out else build_filename_suffix(freeze=None)
    freeze_suffix = "" if out else build_filename_suffix()
    # The measure's settings apply here whatever fitness the team was trained under.
    fitness_keys = [key for key in overrides if key.startswith("fitness.")]
    measure_settings = {key.removeprefix("fitness."): overrides.pop(key) for key in fitness_keys}
    loaded = coevo.load(run, allow_changed_code=allow_changed_code, trust_code=trust_code)
    champion = loaded.champion(overrides=overrides, **selection)
    freeze_study = champion.freeze(freeze, episodes, test_seed) if freeze else None
    report = champion.influence(episodes, test_seed, **measure_settings)
    click.echo(f"Measuring {champion}")
    print_and_save_report(report, out or run, extension, suffix, figure_options)
    if freeze_study:
        print_and_save_report(freeze_study, out or run, extension, freeze_suffix, figure_options)
