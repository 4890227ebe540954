"""Reading learning curves that another tool has written as CSV."""

import logging
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from coevo.config.conditions import ConditionRecord, format_condition_label
from coevo.config.text import format_toml_value, format_value
from coevo.formats.alignment import find_finished_trials, interpolate_trials
from coevo.formats.csv_reader import CsvTable, normalise_text
from coevo.formats.curve_columns import AXIS_COLUMNS, ColumnRoles
from domains.core.errors import InputError

CurveArrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # x, mean, sem and trials


class ResultRow(Protocol):
    """The attributes of a `ConditionResult`, from a higher layer, that a curve is matched with."""

    @property
    def record(self) -> ConditionRecord: ...

    @property
    def task_name(self) -> str: ...


class ExternalCurve(NamedTuple):
    """One learning curve from a CSV file.

    Each array has one value per point. `sem` and `trials` are NaN where the file does not give
    them.
    """

    file: Path
    name: str
    world: str  # empty if the curve is shown in every world
    domain: dict[str, str]  # the settings of that world's domain that the file gives
    x: np.ndarray
    mean: np.ndarray
    sem: np.ndarray
    trials: np.ndarray
    environment: str = ""  # the simulator of `world`, if the file names it

    @property
    def task_name(self) -> str:
        """The curve's world, with its `domain` settings in parentheses."""
        return format_condition_label(self.world, self.domain, list(self.domain)).strip()

    def matches_result(self, result: ResultRow) -> bool:
        """Return whether the curve matches a result's world and domain settings."""
        names = "", normalise_text(result.record.world_name), normalise_text(result.task_name)
        return normalise_text(self.world) in names and all(
            _matches_setting(text, result.record.get_setting(key))
            for key, text in self.domain.items()
        )


def _matches_setting(text: str, value: Any) -> bool:
    """Return whether a cell's text represents a setting's value."""
    with suppress(TypeError, ValueError):
        return float(text.replace(",", ".")) == float(value)
    return normalise_text(text) in (
        normalise_text(format_value(value)),
        normalise_text(format_toml_value(value)),
    )


def is_csv_source(path: Path) -> bool:
    """Return whether a path is to be read as CSV, and not as a run or a marl-eval file."""
    suffix = path.suffix.lower()
    return suffix != ".json" and not path.is_dir() and (path.is_file() or suffix == ".csv")


def read_curves(path: Path, axis: str, metric: str | None = None) -> list[ExternalCurve]:
    """Read the curves in a CSV file. docs/figures.md describes the layouts.

    `axis` is "steps" or "episodes", and `metric` names the column of values.
    """
    column_pattern = "|".join(AXIS_COLUMNS["steps"] + AXIS_COLUMNS["episodes"])
    csv_table = CsvTable.from_file(path, column_pattern, "step, generation or episodes")
    roles = ColumnRoles(csv_table, axis, metric)
    cells = roles.cells.copy()
    for column in (*roles.task_columns, *roles.name_columns):
        _check_consistent_spelling(path, cells[column].unique())
        cells[column] = cells[column].groupby(roles.compute_group_ids([column])).transform("min")

    def parse_column(column: str) -> np.ndarray:
        return np.array(csv_table.parse_numbers(column, "a number", allow_missing=True))

    table = roles.rows
    for column in "sem", "trials":
        is_present = roles.has_standard_errors and csv_table.has_column(column)
        table[column] = parse_column(column) if is_present else np.nan
    value_columns = [roles.value_column] if roles.value_column else roles.curve_columns
    values_by_column = {column: parse_column(column) for column in value_columns}
    curves = []
    key_columns = [*roles.task_columns, *roles.name_columns, *roles.setting_columns]
    for _, rows in table.groupby(roles.compute_group_ids(key_columns)):
        first_row = cells.loc[rows.index[0]]
        domain = _select_cells(first_row, roles.task_columns)
        names = _select_cells(first_row, roles.name_columns)
        settings = _select_cells(first_row, roles.setting_columns)
        world = "".join(domain.pop(column, "") for column in roles.world_columns)
        environment = "".join(domain.pop(column, "") for column in roles.environment_columns)
        for column, values in values_by_column.items():
            name = ", ".join(names.values()) or (path.stem if roles.value_column else column)
            name = format_condition_label(name, settings, list(settings))
            # A file with a column per curve may leave one of them empty in some of its worlds.
            valid_rows = rows.assign(y=values[rows.index]).dropna(subset="y")
            if len(valid_rows):
                arrays = _average_trials(path, name, valid_rows)
                curves.append(ExternalCurve(path, name, world, domain, *arrays, environment))
            elif roles.value_column or np.isnan(values).all():
                raise InputError(f"{path} has no numbers for {name!r}")
    return curves


def _select_cells(row: pd.Series, columns: list[str]) -> dict[str, str]:
    """Return the non-empty cells of `row` in `columns`, without an escaping apostrophe."""
    return {column: row[column].removeprefix("'") for column in columns if row[column]}


def drop_duplicate_curves(curves: Iterable[ExternalCurve]) -> list[ExternalCurve]:
    """Return the curves without those that repeat an earlier curve's name, world and points."""
    unique: dict[tuple[Any, ...], ExternalCurve] = {}
    for curve in curves:
        points = np.array([curve.x, curve.mean, curve.sem]).tobytes()
        key = normalise_text(curve.name), normalise_text(curve.task_name), points
        unique.setdefault(key, curve)
    return list(unique.values())


def _check_consistent_spelling(path: Path, names: Iterable[str]) -> None:
    """Raise InputError if two names differ only in spaces or a final full stop.

    Such a typo in one row would silently remove a point from its curve.
    """
    spellings: dict[str, str] = {}
    for name in names:
        stripped = re.sub(r"[\s\0]|\.$", "", unicodedata.normalize("NFKC", name))
        first = spellings.setdefault(normalise_text(stripped), name)
        if normalise_text(first) != normalise_text(name):
            raise InputError(f"{path} has both {first!a} and {name!a}; use one spelling per name")


def _average_trials(path: Path, name: str, rows: pd.DataFrame) -> CurveArrays:
    """Return a curve's x, mean, sem and trials, averaged over its finished trials."""
    rows = rows.drop_duplicates().sort_values("point")
    is_duplicate = rows.duplicated(["point", "trial"])
    if is_duplicate.any():
        raise InputError(
            f"{path} has {name!r} twice at {rows['x'][is_duplicate].iloc[0]:g}; distinguish the "
            "rows by a column `condition`, or by `trial` if they are repeats"
        )
    trials = [trial for _, trial in rows.groupby("trial")]
    is_finished = find_finished_trials([trial["point"].to_numpy() for trial in trials])
    if unfinished_count := is_finished.count(False):
        message = "%s: the curve %r leaves out %d of its repeats, which are unfinished"
        logging.getLogger("coevo").warning(message, path, name, unfinished_count)
    trials = list(compress(trials, is_finished))
    aggregations = {"x": "mean", "y": "first", "sem": "first", "trials": "first"}
    points = pd.concat(trials).groupby("point").agg(aggregations)
    if len(is_finished) > 1:
        curves = ((trial["point"].to_numpy(), trial["y"].to_numpy()) for trial in trials)
        G = pd.DataFrame(interpolate_trials(points.index.to_numpy(), curves), columns=points.index)
        points = points.assign(y=G.mean(), sem=G.sem(), trials=G.count())
    x, mean, sem, trial_counts = points.to_numpy(float).T
    return x, mean, sem, trial_counts
