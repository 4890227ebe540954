"""Formatting the summary as text tables, for a terminal or a paper."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from coevo.config.text import format_key_label, format_value
from coevo.rendering.tables.fallback_notes import format_fallback_notes
from coevo.rendering.tables.text_table import (
    TextTable,
    apply_user_label,
    format_number,
    mark_bold,
    select_number_format,
)
from coevo.results.condition_results import ConditionResult
from coevo.results.summary import COLUMNS

Labels = Mapping[str, str]


def get_columns_by_statistic() -> dict[str, str]:
    """Return the summary's column for each name that `show` accepts."""
    return {("final" if name == "mean" else name): name for name in COLUMNS}


def _list_default_columns() -> list[str]:
    return [name for name, column in COLUMNS.items() if column.is_shown]


def format_row_name(result: ConditionResult, labels: Labels) -> str:
    """Return a row's run and condition with the user's labels, or the label for the whole row."""
    if result.label in labels:
        return apply_user_label(result.label, labels)
    return ": ".join(
        apply_user_label(name, labels) for name in (result.run, result.record.name) if name
    )


def format_publication_table(
    results: list[ConditionResult],
    summary: pd.DataFrame,
    swept_keys: list[str],
    share: bool,
    labels: Labels,
    selected: Sequence[str],
) -> TextTable:
    """Return one table for all the worlds, with a column for each setting that differs by row.

    `selected` are the summary's columns to show. If it is empty, the default ones are shown.
    """
    columns = {"condition": [format_row_name(result, labels) for result in results]}
    if len(set(summary["world"])) > 1:
        columns = {"world": [apply_user_label(name, labels) for name in summary["world"]]} | columns
    for key in swept_keys:
        if any(key in result.label_settings for result in results):
            values = (result.record.get_setting(key) for result in results)
            heading = apply_user_label(key, labels, format_key_label(key, swept_keys))
            columns[heading] = ["" if value is None else format_value(value) for value in values]
    quantity = apply_user_label(results[0].metric, labels) if results else ""
    mean_heading = "G / upper bound" if share else f"final {quantity or 'G'}"
    cells = _format_numeric_columns(results, summary, not selected or "sem" in selected)
    names = [name for name in selected or _list_default_columns() if name != "sem"]
    if not selected:
        redundant = {"steps": _is_length_redundant(cells), "share": share}
        names = [name for name in names if any(cells[name]) and not redundant.get(name)]
    headings = _get_headings(results, mean_heading)
    header = [*columns, *map(headings.__getitem__, names)]
    rows = list(zip(*columns.values(), *map(cells.__getitem__, names), strict=True))
    return TextTable("", header, rows, len(columns), format_fallback_notes(results, labels))


def format_terminal_tables(
    results: list[ConditionResult], summary: pd.DataFrame
) -> list[TextTable]:
    """Return a table for each world, with each row's 95% interval. All have the same columns."""
    rows_by_world = {}
    cells_by_world = {}
    for world, world_summary in summary.groupby("world", sort=False):
        rows = [results[index] for index in world_summary.index]
        rows_by_world[world] = rows
        cells = cells_by_world[world] = _format_numeric_columns(rows, world_summary, True)
        limits = zip(cells["ci_low"], cells["ci_high"], strict=True)
        cells["interval"] = [" to ".join(filter(None, pair)) for pair in limits]
    all_cells = cells_by_world.values()
    names = _list_default_columns()
    names.insert(names.index("mean") + 1, "interval")
    if all(map(_is_length_redundant, all_cells)):
        names.remove("steps")
    names = [name for name in names if any(any(cells[name]) for cells in all_cells)]
    # A terminal is narrow, so a value that is constant within every world becomes a note.
    note_names = [
        name
        for name in ("episodes", "target")
        if len(results) > len(all_cells) and all(len(set(cells[name])) == 1 for cells in all_cells)
    ]
    names = [name for name in names if name not in note_names]
    tables = []
    for world, rows in rows_by_world.items():
        cells = cells_by_world[world]
        headings = _get_headings(rows, "mean ± SEM") | {"interval": "95% interval"}
        constants = (f"{headings[name]}: {cells[name][0]}" for name in note_names if cells[name][0])
        quantity = " or ".join(dict.fromkeys(row.format_quantity() for row in rows))
        columns = [row.short_label for row in rows], *map(cells.__getitem__, names)
        tables.append(
            TextTable(
                f"Final {quantity} in {world}",
                ["condition", *map(headings.__getitem__, names)],
                list(zip(*columns, strict=True)),
                notes=["; ".join(constants), *format_fallback_notes(rows, {})],
            )
        )
    return tables


def _get_headings(results: list[ConditionResult], mean_heading: str) -> dict[str, str]:
    """Return the heading of each of the summary's columns."""
    units = " or ".join(dict.fromkeys(result.budget_unit for result in results))
    headings = {name: column.heading for name, column in COLUMNS.items()}
    return headings | {"mean": mean_heading, "episodes": units}


def _is_length_redundant(cells: Mapping[str, list[str]]) -> bool:
    return len(set(cells["steps"])) == 1 or cells["steps"] == cells["episodes"]


def _format_numeric_columns(
    results: list[ConditionResult], summary: pd.DataFrame, with_sem: bool
) -> dict[str, list[str]]:
    """Return the cells of the summary's columns, by name. `with_sem` adds the SEM to each mean.

    Each world has its own number of decimals, and its highest mean G is bold. A metric may be a
    cost, so none of its means is bold.
    """
    rows = summary.to_dict("records")
    groups = defaultdict(list)
    for result, row in zip(results, rows, strict=True):
        groups[result.task, result.record.measure.label].append(row | {"is_done": result.is_done})
    styles = {key: _select_style(group) for key, group in groups.items()}
    columns = defaultdict(list)
    for result, row in zip(results, rows, strict=True):
        number_format, best_text = styles[result.task, result.record.measure.label]
        can_be_best = result.is_done and not result.metric
        cells = _format_cells(row, number_format, best_text if can_be_best else None)
        if with_sem and cells["sem"]:
            cells["mean"] += f" ± {cells['sem']}"
        for name, cell in cells.items():
            columns[name].append(cell)
    return columns


def _select_style(rows: list[dict[Any, Any]]) -> tuple[str, str | None]:
    """Return the number format of one world's rows, and the text of the best finished mean.

    That text is None unless several rows have finished.
    """
    number_format = select_number_format(
        (row["mean"] for row in rows), (row["sem"] for row in rows)
    )
    means = [row["mean"] for row in rows if row["is_done"]]
    return number_format, format_number(max(means), number_format) if len(means) > 1 else None


def _format_cells(row: dict[Any, Any], number_format: str, best_text: str | None) -> dict[str, str]:
    """Return one row's text for each of the summary's columns.

    `number_format` is the format of G in the row's world. A mean that reads `best_text` is bold.
    """
    formats = {"G": number_format, "count": ",.0f", "fraction": "z.3f"}
    cells = {
        name: format_number(row[name], formats[column.unit]) for name, column in COLUMNS.items()
    }
    if cells["mean"] == best_text:
        cells["mean"] = mark_bold(cells["mean"])
    if excluded_trials := format_excluded_counts(row):
        cells["trials"] += f" ({', '.join(excluded_trials)})"
    return cells


def format_excluded_counts(row: Mapping[Any, Any]) -> list[str]:
    """Return a row's non-zero counts of failed and unfinished trials, such as "2 failed"."""
    return [f"{row[status]} {status}" for status in ("failed", "unfinished") if row[status]]
