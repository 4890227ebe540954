"""Inferring the role of each column in another tool's CSV file of learning curves."""

import re
from collections.abc import Iterable
from itertools import pairwise

import pandas as pd

from coevo.formats.csv_reader import CsvTable, normalise_text
from coevo.formats.marl_eval import MAX_STEP_COUNT
from domains.core.errors import InputError

AXIS_COLUMNS = {
    "steps": ["step", "steps", "generation", "generations"],
    "episodes": ["episodes", "episode"],
}
_NAME_COLUMNS = ["condition", "method", "algorithm", "label", "name"]
_VALUE_COLUMNS = ["mean", "G", "value"]
_TRIAL_COLUMNS = ["trial", "seed", "repeat", "replicate"]
_COMMENT_COLUMNS = ["note", "notes", "remark", "remarks", "comment", "comments"]
_EXTRA_COLUMNS = ["sem", "trials", "share", *_COMMENT_COLUMNS]
_NUMBERED_RUN = re.compile(r"(run|seed|trial)?[ _-]?\d+", re.IGNORECASE)


class ColumnRoles:
    """A CSV table's columns, classified by role.

    - `task_columns` identify a row's world, and `name_columns` and `setting_columns` its curve.
    - `value_column` holds the values. If it is empty, each of `curve_columns` holds one curve.
    - `rows` has each row's `x`, its `trial`, and the `point` that matches it across trials.
    """

    def __init__(self, csv_table: CsvTable, axis: str, metric: str | None) -> None:
        self.csv_table = csv_table
        self.cells = pd.DataFrame(
            {name.strip(): csv_table.get_cells(name) for name in csv_table.header if name.strip()}
        )
        self.world_columns = self.find_columns(["world"]) or self.find_columns(["task"])
        self.environment_columns = self.find_columns(["environment"]) if self.world_columns else []
        domain_columns = [column for column in self.cells if column.startswith("domain.")]
        self.task_columns = [*self.environment_columns, *self.world_columns, *domain_columns]
        self.name_columns = self.find_columns(_NAME_COLUMNS)
        trial_columns = self.find_columns(_TRIAL_COLUMNS)
        for column in self.find_columns(["run"]):  # runs are trials only if they are just numbered
            is_numbered = all(map(_NUMBERED_RUN.fullmatch, self.cells[column]))
            (trial_columns if is_numbered else self.name_columns).append(column)
        self.rows = self._read_axis_values(axis).assign(trial=self.compute_group_ids(trial_columns))
        classified = self.find_columns(
            [*AXIS_COLUMNS["steps"], *AXIS_COLUMNS["episodes"], *_EXTRA_COLUMNS]
        )
        classified += [*self.task_columns, *self.name_columns, *trial_columns]
        remaining = [column for column in self.cells if column not in classified]
        self._classify_remaining_columns(remaining, metric)

    def find_columns(self, names: Iterable[str]) -> list[str]:
        """Return the columns that have one of `names`, in any letter case."""
        normalised_names = set(map(normalise_text, names))
        return [column for column in self.cells if normalise_text(column) in normalised_names]

    def compute_group_ids(self, columns: list[str]) -> pd.Series:
        """Return a group id for each row, by its cells in `columns`, ignoring letter case."""
        if not columns:
            return pd.Series(0, self.cells.index)
        return self.cells[columns].map(normalise_text).groupby(columns, sort=False).ngroup()

    def _find_first_column(self, names: Iterable[str]) -> str:
        return next(filter(self.csv_table.has_column, names), "")

    def _read_axis_values(self, axis: str) -> pd.DataFrame:
        """Return each row's `x` along the axis, and the `point` that matches it across trials."""
        path = self.csv_table.path
        x_column = self._find_first_column(AXIS_COLUMNS[axis])
        if not x_column:
            other = "episodes" if axis == "steps" else "steps"
            raise InputError(f"{path} has no column called {axis}; add one, or use `axis` {other}")
        rows = pd.DataFrame({"x": self.csv_table.parse_numbers(x_column, "a number")})
        for (line_number, _), x in zip(self.csv_table.rows, rows["x"], strict=True):
            if not 0 <= x <= MAX_STEP_COUNT:
                raise InputError(
                    f"{path}, line {line_number}: {x_column} must be from 0 to 2**53, and is {x:g}"
                )
        # Trials are matched by step if the file has steps, since their episodes may differ.
        step_column = self._find_first_column(AXIS_COLUMNS["steps"]) or x_column
        steps = self.csv_table.parse_numbers(step_column, "a number", allow_missing=True)
        return rows.assign(point=pd.Series(steps).fillna(rows["x"]))

    def _classify_remaining_columns(self, columns: list[str], metric: str | None) -> None:
        """Find the values, and any further names and settings, among the unrecognised `columns`."""
        self.curve_columns = [
            column for column in columns if not self.csv_table.is_text_column(column)
        ]
        default_column = self._find_first_column(_VALUE_COLUMNS)
        # With a column per curve, a column G is the curve of the fitness G, and not the values.
        if default_column == "G" and not self.name_columns and len(self.curve_columns) > 1:
            default_column = ""
        self.value_column = metric or default_column
        # `sem` and `trials` describe the default column of values, and no other.
        is_default = normalise_text(default_column) in ("", normalise_text(self.value_column))
        self.has_standard_errors = bool(self.value_column) and is_default

        numeric_columns = list(filter(self.csv_table.is_numeric_column, columns))
        if self.value_column:
            value_columns = self.find_columns([self.value_column, *_VALUE_COLUMNS])
        else:
            value_columns = numeric_columns if len(numeric_columns) == 1 else []

        def get_sort_key(column: str) -> tuple[bool, int]:
            return column in numeric_columns, self.cells[column].nunique()

        # In `Results.points`, the metrics follow G and share. A constant one looks like a setting.
        header = list(self.cells)
        is_points_table = ("G", "share") in pairwise(header)
        metric_columns = header[header.index("share") :] if is_points_table else []
        self.setting_columns: list[str] = []
        for column in sorted(columns, key=get_sort_key):
            is_text = column not in numeric_columns
            is_measured = column in value_columns or (column in metric_columns and not is_text)
            if not is_measured and self._is_curve_identifier(column, is_text):
                (self.name_columns if is_text else self.setting_columns).append(column)

        is_long_format = self.name_columns or self.setting_columns or not self.curve_columns
        if is_long_format and not self.value_column:
            if not value_columns:
                raise InputError(
                    f"{self.csv_table.path} does not show which column holds the values; call that "
                    "column mean, G or value, or name it as `metric`"
                )
            self.value_column = value_columns[0]
            self.has_standard_errors = True

    def _is_curve_identifier(self, column: str, is_text: bool) -> bool:
        """Return whether a column separates rows that would otherwise form one curve.

        A method or a learning rate stays constant along a curve. A loss or a timestamp does not.
        """
        curve_ids = self.compute_group_ids(
            [*self.task_columns, *self.name_columns, *self.setting_columns]
        )
        rows = self.rows.assign(curve=curve_ids, cell=self.cells[column]).sort_values("point")
        if rows.groupby("curve")["cell"].nunique().max() == 1:
            return False
        by_trial = rows.groupby(["curve", "trial"])
        by_cell = rows.groupby(["curve", "trial", "cell"])
        if by_trial.ngroups == by_cell.ngroups:  # each trial has one value, and they differ
            return True
        is_persistent = by_cell["point"].nunique().median() > 1 or rows["point"].nunique() == 1
        point_keys = ["curve", "trial", "point"]
        if rows.duplicated([*point_keys, "cell"]).sum() < rows.duplicated(point_keys).sum():
            return bool(is_persistent or is_text)  # it separates rows that are at the same point
        # Names that alternate along the axis identify curves that were tested at different steps.
        change_count = (by_trial["cell"].shift() != rows["cell"]).sum()
        is_alternating = change_count > by_cell.ngroups
        return bool(is_text and is_persistent and all(rows["cell"]) and is_alternating)
