"""The records and checkpoints that a trial reports.

Records are tables, held as arrays named `table.column`. The table `curve` has the raw `G` at each
test, and any `extra_episodes` run so far beyond the learner's usual number per step. It has
each of the domain's metrics as `metric.NAME`. `log` has values for the team or per agent, and
`kept` has archived champions. Every table has the columns `step` and `scheduled`. `scheduled` is
false for a row that exists only because the trial ended there.
"""

from typing import NamedTuple

import numpy as np

Arrays = dict[str, np.ndarray]
METRIC_PREFIX = "metric."  # of the curve's column for each metric
METRIC_ESCAPE = "metric:"  # distinguishes a metric from other columns or keys in an output file
# The regression output that was the platform fingerprint up to format 4.
ROUNDING_KEY = "rounding"


class MetricSpec(NamedTuple):
    """How to label and summarise a learner's curve."""

    unit: str  # the name of a step, such as "generation"
    label: str  # the name of the plotted metric
    final_points: int  # a trial's `final` is the mean of this many last points
    plateau_points: int  # a curve's plateau is the mean of this many last points
    settled_points: int  # it has converged once this many consecutive points are within 5% of that


class Checkpoint(NamedTuple):
    """A trial's records and state after some steps."""

    steps: int  # in the unit of the learner's length
    records: Arrays
    state: Arrays
    regression_outputs: Arrays  # see `coevo.provenance.regression_check`; most trials have none


def select_by_prefix(arrays: Arrays, prefix: str) -> Arrays:
    """Return the arrays whose names start with `prefix`, with the prefix removed."""
    return {
        name.removeprefix(prefix): array
        for name, array in arrays.items()
        if name.startswith(prefix)
    }


def append_records(old: Arrays, new: Arrays) -> Arrays:
    """Return the `old` records with the `new` rows appended, dropping old unscheduled rows.

    In a column that the old or the new rows lack, they get NaN if it holds floats, and otherwise 0.
    """
    records = old | new
    for name, column in records.items():
        scheduled_name = f"{name.partition('.')[0]}.scheduled"
        if scheduled_name in old and (name in new or scheduled_name in new):
            old_rows, new_rows = (
                part[name]
                if name in part
                else _make_missing_rows(column, len(part[scheduled_name]))
                for part in (old, new)
            )
            records[name] = np.concatenate([old_rows[old[scheduled_name]], new_rows])
    return records


def _make_missing_rows(column: np.ndarray, row_count: int) -> np.ndarray:
    fill_value = np.nan if column.dtype.kind == "f" else 0
    return np.full((row_count, *column.shape[1:]), fill_value, column.dtype)
