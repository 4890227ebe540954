"""The summary table. `COLUMNS` defines its columns once, for saving, printing and typesetting."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from coevo.core.records import METRIC_PREFIX
from coevo.results import statistics
from coevo.results.curves import Curve
from coevo.results.metrics import SEM_SUFFIX
from coevo.results.tidy import ResultTables

# Computes a column's values, indexed by row. A missing row gives a blank cell.
Aggregator = Callable[[ResultTables], pd.Series]


class SummaryColumn(NamedTuple):
    """One column of the summary."""

    compute_values: Aggregator
    unit: Literal["G", "count", "fraction"]
    heading: str
    is_shown: bool = True  # whether it is printed and typeset by default; it is always saved


def _make_trial_aggregator(column: str, statistic: Any) -> Aggregator:
    return lambda tables: tables.trials_by_row[column].agg(statistic)


def _make_curve_aggregator(statistic: Callable[[Curve], Any]) -> Aggregator:
    return lambda tables: pd.Series(
        {row: statistic(curve) for row, curve in tables.curves_by_row.items()}, dtype=float
    )


def _make_status_counter(status: str) -> Aggregator:
    return lambda tables: tables.make_row_series(
        sum(trial.status == status for trial in result.trials)
        for result in tables.condition_results
    )


def _compute_final_interval(curve: Curve) -> np.ndarray:
    return statistics.compute_confidence_interval(curve.finals, *curve.limits)


def _compute_aucs(tables: ResultTables) -> pd.Series:
    """Return the area under each row's mean curve, divided by its width.

    An older run or another tool's file may have no test of the untrained team. The other rows of
    that world then start equally late, so that the areas can be compared.
    """
    starts_by_task: dict[Any, dict[Any, int]] = defaultdict(dict)
    for curve in tables.curve_list:
        if curve.is_truncated:
            continue
        starts = starts_by_task[curve.task]
        # Each imported row counts as a separate source.
        source = curve.run_directory.path if curve.run_directory else id(curve)
        starts[source] = max(starts.get(source, 0), curve.episodes[0])

    def compute_auc(curve: Curve) -> float:
        if curve.is_truncated:
            return np.nan
        starts = starts_by_task[curve.task]
        # With only one source in this world, the areas must match those in its summary.csv.
        start = max(starts.values()) if len(starts) > 1 else 0
        step = np.interp(start, curve.episodes, curve.steps) if start < curve.episodes[-1] else 0
        steps, _, _ = curve.median_trial_curve
        step_range = max(step, curve.steps[0]), steps[-1]
        mean = statistics.compute_mean(curve.G)
        return statistics.compute_normalised_auc(curve.steps, mean, *step_range)

    return _make_curve_aggregator(compute_auc)(tables)


def _find_convergence_step(curve: Curve) -> int | None:
    """Return the step at which the mean curve converged, or None.

    Under a budget the result is in episodes, since methods differ in the episodes per generation.
    """
    if curve.is_truncated:
        return None
    steps, episodes, mean = curve.median_trial_curve
    test_index = statistics.find_convergence_index(mean, curve.record.measure)
    lengths = episodes if curve.record.has_budget else steps
    return None if test_index is None else int(lengths[test_index])


def _compute_normalised_finals(tables: ResultTables) -> pd.Series:
    means = _make_trial_aggregator("final", "mean")(tables)
    return means / tables.make_row_series(tables.upper_bounds)


def _make_target_aggregator(statistic: Any) -> Aggregator:
    def aggregate_episodes(tables: ResultTables) -> pd.Series:
        trials = tables.included_trials
        if tables.metric:  # without a target, no trial has failed to reach it
            trials = trials[~np.isnan(tables.targets[trials["row"]])]
        episodes = tables.compute_episodes_to_target(tables.targets, trials)
        return episodes.groupby(trials["row"]).agg(statistic).replace(np.inf, np.nan)

    return aggregate_episodes


COLUMNS = {
    "trials": SummaryColumn(_make_trial_aggregator("final", "size"), "count", "trials"),
    "mean": SummaryColumn(_make_trial_aggregator("final", "mean"), "G", "final G"),
    "sem": SummaryColumn(_make_trial_aggregator("final", "sem"), "G", "SEM", is_shown=False),
    "ci_low": SummaryColumn(
        _make_curve_aggregator(lambda curve: _compute_final_interval(curve)[0]),
        "G",
        "95% low",
        is_shown=False,
    ),
    "ci_high": SummaryColumn(
        _make_curve_aggregator(lambda curve: _compute_final_interval(curve)[1]),
        "G",
        "95% high",
        is_shown=False,
    ),
    "steps": SummaryColumn(_make_trial_aggregator("steps", "mean"), "count", "length"),
    "auc": SummaryColumn(_compute_aucs, "G", "AUC"),
    "converged_at": SummaryColumn(
        _make_curve_aggregator(_find_convergence_step), "count", "converged"
    ),
    "failed": SummaryColumn(_make_status_counter("failed"), "count", "failed", is_shown=False),
    "unfinished": SummaryColumn(
        _make_status_counter("unfinished"), "count", "unfinished", is_shown=False
    ),
    "episodes": SummaryColumn(_make_trial_aggregator("episodes", "mean"), "count", "episodes"),
    "share": SummaryColumn(_compute_normalised_finals, "fraction", "share"),
    "target": SummaryColumn(lambda tables: tables.make_row_series(tables.targets), "G", "target"),
    "episodes_to_target": SummaryColumn(_make_target_aggregator("median"), "count", "to target"),
    "reached": SummaryColumn(
        _make_target_aggregator(lambda episodes: np.isfinite(episodes).sum()), "count", "reached"
    ),
}


def build_summary_table(tables: ResultTables, share: bool = False) -> pd.DataFrame:
    """Return the table of summary.csv: `COLUMNS`, and then each metric's final mean and SEM.

    `share` divides the columns in units of G by the upper bound.
    """
    rows = np.arange(len(tables.condition_results))
    divisors = [result.upper_bound for result in tables.condition_results] if share else 1
    columns: dict[str, Any] = {"row": rows}
    for name, column in COLUMNS.items():
        values = column.compute_values(tables).reindex(rows).astype(float)
        if name == "trials":
            values = values.fillna(0)
        if column.unit == "count":
            values = values.round().astype("Int64" if values.isna().any() else int)
        columns[name] = values / divisors if column.unit == "G" else values
    metrics = {
        column + suffix: _make_trial_aggregator(METRIC_PREFIX + name, statistic)(tables)
        for name, column in tables.metric_columns.items()
        for suffix, statistic in {"": "mean", SEM_SUFFIX: "sem"}.items()
    }
    table = tables.add_key_columns(pd.DataFrame(columns))
    return table.join(pd.DataFrame(metrics, rows, dtype=float))
