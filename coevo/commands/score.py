"""`coevo score`."""

import json
from pathlib import Path
from typing import Any

import click

from coevo.commands import options


@click.command()
@click.argument("config")
@click.argument("trajectory", type=options.PATH, metavar="FILE.csv")
@options.overrides
@options.only
@options.trust_code
@click.option("--json", "as_json", is_flag=True, help="Print one condition's scores as JSON.")
def score(
    config: str,
    trajectory: Path,
    overrides: dict[str, Any],
    only: list[str],
    as_json: bool,
    trust_code: bool,
) -> None:
    """Compute G and each agent's fitness for a recorded trajectory."""
    import coevo
    from coevo.rendering.tables.text_table import TextTable
    from coevo.storage.stored_config import resolve_trusted_study

    if trust_code:
        resolve_trusted_study(
            config, overrides, only=only, check=False, quiet=True, trust_code=True
        )
    scores = coevo.score(config, trajectory, overrides, only)
    first_score = next(iter(scores.values()))
    if as_json:
        if any(other != first_score for other in scores.values()):
            raise coevo.InputError(
                f"--json prints one condition; select one with --only from {', '.join(scores)}"
            )
        click.echo(json.dumps(first_score._asdict()))
        return
    fitness_columns = [result.fitness for result in scores.values()]
    rows = [["G (team)", *(f"{result.G:.6f}" for result in scores.values())]]
    for agent in dict.fromkeys(agent for column in fitness_columns for agent in column):
        cells = [f"{column[agent]:.6f}" if agent in column else "" for column in fitness_columns]
        rows.append([agent, *cells])
    click.echo(TextTable("", ["", *scores], rows).to_text())
