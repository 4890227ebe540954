"""`coevo replay`."""

from pathlib import Path
from typing import Any

import click

from coevo.commands import options
from coevo.commands.filenames import build_filename_suffix


@click.command()
@click.argument("run", type=options.PATH)
@options.add_selection_options
@click.option(
    "--episode",
    type=click.IntRange(0, 10**6),
    default=0,
    metavar="N",
    show_default=True,
    help="The index of the held-out episode to replay.",
)
@options.generation
@options.test_seed
@options.overrides
@options.allow_changed_code
@options.trust_code
@options.add_figure_options
@click.option(
    "--out",
    multiple=True,
    type=options.PATH,
    metavar="FILE | DIR",
    help="A .png, .pdf, .svg, .gif or .csv file, or a directory for a figure, a GIF and a CSV. "
    "Repeatable.  [default: the run directory]",
)
def replay(
    run: Path,
    episode: int,
    test_seed: int | None,
    overrides: dict[str, Any],
    out: tuple[Path, ...],
    allow_changed_code: bool,
    trust_code: bool,
    figure_options: Any,
    extension: str,
    **selection: Any,
) -> None:
    """Draw, animate or export one episode of a champion."""
    import coevo
    from coevo.core.files import check_not_run_files, open_output_file

    check_not_run_files(*out)
    loaded = coevo.load(run, allow_changed_code=allow_changed_code, trust_code=trust_code)
    champion = loaded.champion(overrides=overrides, **selection)
    episode_replay = champion.replay(episode, test_seed)
    click.echo(f"Replaying {champion}: G = {episode_replay.G:.6f} in episode {episode}")
    extensions = "csv", extension, "gif"
    for destination in out:
        paths = [destination]
        if destination.is_dir() or not destination.suffix:
            paths = [destination / f"replay.{file_extension}" for file_extension in extensions]
        for path in paths:
            episode_replay.save(path, **figure_options)
            click.echo(path)
    if not out:
        suffix = build_filename_suffix(episode=episode)  # even episode 0, unlike the fixed name
        for file_extension in extensions:
            path = run / f"replay{suffix}.{file_extension}"
            episode_replay.save(path, **figure_options)
            click.echo(path)
            # Scripts find the latest replay under this fixed name.
            with open_output_file(run / f"replay.{file_extension}") as latest_file:
                latest_file.write(path.read_bytes())
