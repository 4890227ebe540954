"""Formatting the final values of the metrics as a text table."""

from collections.abc import Mapping, Sequence

import pandas as pd

from coevo.rendering.tables.text_table import TextTable, format_mean_and_sem, select_number_format
from coevo.results.metrics import SEM_SUFFIX

MAX_PRINTED_METRICS = 6


def _format_column(means: pd.Series, sems: pd.Series) -> list[str]:
    number_format = select_number_format(means, sems)
    return [format_mean_and_sem(*row, number_format) for row in zip(means, sems, strict=True)]


def format_metric_tables(
    title: str, labels: Sequence[str], summary: pd.DataFrame, columns: Mapping[str, str]
) -> list[TextTable]:
    """Return a table of each metric's mean and SEM, or no table if there are no values.

    `summary` has a row for each of `labels`. `columns` maps each metric to the column of its mean.
    """
    cells = {
        name: _format_column(summary[column], summary[column + SEM_SUFFIX])
        for name, column in columns.items()
        if summary[column].notna().any()
    }
    names = list(cells)[:MAX_PRINTED_METRICS]
    rows = [row for row in zip(labels, *map(cells.__getitem__, names), strict=True) if any(row[1:])]
    notes = []
    if omitted_names := list(cells)[MAX_PRINTED_METRICS:]:
        notes.append(f"Not shown: {', '.join(omitted_names)}")
    return [TextTable(title, ["condition", *names], rows, notes=notes)] if rows else []
