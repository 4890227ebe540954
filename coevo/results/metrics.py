"""Finding the metrics of some rows, naming their columns, and substituting a metric for G."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from coevo.core.records import METRIC_ESCAPE
from coevo.results.condition_results import ConditionResult, TrialCurve
from domains.core.errors import InputError, suggest_choice

SEM_SUFFIX = "_sem"
# The other columns of `points`, `trials`, `summary` and `evaluate`, apart from settings.
RESERVED_COLUMNS = frozenset(
    {"world", "condition", "trial", "run_name", "step", "episodes", "G", "share", "row", "id"}
    | {"steps", "final", "status", "episodes_to_target", "trials", "mean", "sem", "ci_low"}
    | {"ci_high", "auc", "converged_at", "failed", "unfinished", "target", "reached"}
)
_MAX_LISTED_ROWS = 4


def list_metric_names(results: Iterable[ConditionResult]) -> list[str]:
    """Return the metrics that any trial has. Names that differ only in letter case are one metric,
    as they are in marl-eval's files."""
    names: dict[str, str] = {}
    for result in results:
        for trial in result.trials:
            for name in trial.metrics:
                names.setdefault(name.casefold(), name)
    return list(names.values())


def find_metric(name: str, results: Iterable[ConditionResult]) -> str | None:
    """Return the spelling of the metric `name` in `results`, or None if no trial has it."""
    names = list_metric_names(results)
    return next((known for known in names if known.casefold() == name.casefold()), None)


def resolve_metric(parameter: str, name: str, results: Sequence[ConditionResult]) -> str:
    """Call `find_metric`, but raise an InputError about `parameter` if no trial has the metric."""
    if metric := find_metric(name, results):
        return metric
    hint = "they recorded no metrics"
    if names := list_metric_names(results):
        hint = suggest_choice(name, names)
    raise InputError(f"`{parameter}`: the selected trials have no metric {name!r}; {hint}")


def assign_metric_columns(names: Iterable[str], other_columns: Iterable[str]) -> dict[str, str]:
    """Map each metric to its column: its name, with a prefix if another column has that name."""
    used_columns = {*RESERVED_COLUMNS, *other_columns}
    columns = {}
    for name in names:
        column = name
        while used_columns & {column, column + SEM_SUFFIX}:
            column = METRIC_ESCAPE + column
        used_columns |= {column, column + SEM_SUFFIX}
        columns[name] = column
    return columns


def substitute_metric(results: Sequence[ConditionResult], name: str) -> list[ConditionResult]:
    """Return `results` with the metric `name` as their G, and without an upper bound or optimum.

    Each trial keeps only the tests that have the metric. A trial without a final value keeps none,
    so that an earlier test is never reported as its final.

    Raises:
        InputError: No trial has the metric.
    """
    name = resolve_metric("metric", name, results)
    rows = [
        replace(
            result,
            metric=name,
            record=result.record.copy_with(upper_bound=None, optimum=None),
            trials=[
                _substitute_in_trial(trial, name, result.record.measure.final_points)
                for trial in result.trials
            ],
        )
        for result in results
    ]
    missing_counts = (
        len(result.included_trials) - len(row.included_trials)
        for result, row in zip(results, rows, strict=True)
    )
    warn_missing_metric(name, zip(results, missing_counts, strict=True))
    return rows


def _substitute_in_trial(trial: TrialCurve, name: str, final_test_count: int) -> TrialCurve:
    values = trial.get_metric(name)
    is_kept = ~np.isnan(values)
    if is_kept.any() and np.isnan(trial._replace(G=values).compute_final_score(final_test_count)):
        is_kept[:] = False
    return trial._replace(
        steps=trial.steps[is_kept],
        episodes=trial.episodes[is_kept],
        G=values[is_kept],
        metrics={other: column[is_kept] for other, column in trial.metrics.items()},
        is_truncated=bool(is_kept.any() and not is_kept.all()),
    )


def warn_missing_metric(name: str, missing_counts: Iterable[tuple[ConditionResult, int]]) -> None:
    """Log the rows that leave out some trials because those have no final value of a metric."""
    labels = [
        f"{count} of {len(result.included_trials)} in {result.label}"
        for result, count in missing_counts
        if count
    ]
    if len(labels) > _MAX_LISTED_ROWS:
        labels[_MAX_LISTED_ROWS:] = [f"and trials in {len(labels) - _MAX_LISTED_ROWS} more rows"]
    if labels:
        logging.getLogger("coevo").warning(
            "trials without a final value of %r are left out: %s", name, "; ".join(labels)
        )
