"""`coevo evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from coevo.commands import options
from coevo.commands.output_paths import check_output_file

if TYPE_CHECKING:
    import pandas as pd

MAX_POIS = 8  # in the printed table of capture rates


@click.command()
@click.argument("run", type=options.PATH)
@options.add_selection_options
@options.generation
@options.test_seed
@options.episodes
@options.overrides
@options.allow_changed_code
@options.trust_code
@click.option(
    "--out",
    type=options.PATH,
    metavar="FILE.csv",
    help="Also write a table with a row per champion.",
)
def evaluate(
    run: Path,
    generation: int | None,
    test_seed: int | None,
    episodes: int | None,
    overrides: dict[str, Any],
    out: Path | None,
    allow_changed_code: bool,
    trust_code: bool,
    **selection: Any,
) -> None:
    """Evaluate stored champions on new spawns, or with changed domain settings."""
    import coevo
    from coevo.core.files import write_csv

    check_output_file(out, ".csv")
    loaded = coevo.load(run, allow_changed_code=allow_changed_code, trust_code=trust_code)
    results = loaded.select(**selection)
    table = results.evaluate(test_seed, episodes, overrides, generation)
    labels = [
        champion.stored_condition.overridden_result.label
        for champion in results.champions(overrides)
    ]
    groups = list(table.groupby(table.index.map(labels.__getitem__), sort=False))
    _print_scores(groups, generation)
    _print_metrics(table, labels)
    _print_capture_rates(table.drop(columns=table.attrs["metrics"].values()), groups)
    if out:
        write_csv(out, table)


def _print_scores(groups: list[tuple[str, pd.DataFrame]], generation: int | None) -> None:
    from coevo.rendering.tables.text_table import TextTable, format_mean_and_sem

    rows = []
    for label, trials in groups:
        scores = [format_mean_and_sem(G.mean(), G.sem()) for G in (trials["final"], trials["G"])]
        rows.append([label, str(len(trials)), *scores])
    headers = ["in the run", "now"] if generation is None else ["at the end", f"at {generation}"]
    title = "\nChampions' G, mean ± SEM"
    click.echo(TextTable(title, ["condition", "trials", *headers], rows).to_text())


def _print_metrics(table: pd.DataFrame, labels: list[str]) -> None:
    from coevo.rendering.tables.metrics import format_metric_tables
    from coevo.results.metrics import SEM_SUFFIX

    columns = table.attrs["metrics"]
    trials = table[list(columns.values())].groupby(table.index.map(labels.__getitem__), sort=False)
    summary = trials.mean().join(trials.sem().add_suffix(SEM_SUFFIX))
    title = "\nChampions' metrics, mean ± SEM"
    for text_table in format_metric_tables(title, list(summary.index), summary, columns):
        click.echo(text_table.to_text())


def _print_capture_rates(table: pd.DataFrame, groups: list[tuple[str, pd.DataFrame]]) -> None:
    """Print each condition's capture rates, for the MAX_POIS POIs with the lowest mean rates."""
    from coevo.rendering.tables.text_table import TextTable, format_number

    rates = table.filter(regex="^captured:").astype(float).mean()
    if rates.empty:
        return
    columns = [column for column in rates.index if column in rates.nsmallest(MAX_POIS)]
    rows = [
        [label, *(format_number(trials[column].mean(), ".0%") for column in columns)]
        for label, trials in groups
    ]
    title = "\nEach POI's capture rate"
    if len(rates) > MAX_POIS:
        title += f": the {MAX_POIS} lowest of {len(rates)}"
    poi_names = [column.removeprefix("captured:") for column in columns]
    click.echo(TextTable(title, ["condition", *poi_names], rows).to_text())
