"""`coevo merge`."""

from pathlib import Path

import click

from coevo.commands import options


@click.command()
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN...")
@click.option(
    "--out", required=True, type=options.PATH, metavar="DIR", help="The output directory."
)
def merge(runs: tuple[Path, ...], out: Path) -> None:
    """Merge the shards of a study into one run."""
    import coevo

    click.echo(f"\n{coevo.merge(runs, out)}")
