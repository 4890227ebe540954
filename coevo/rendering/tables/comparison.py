"""Formatting a comparison of methods over worlds as text tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from coevo.rendering.tables.summary import format_excluded_counts
from coevo.rendering.tables.text_table import TextTable, apply_user_label, format_number
from coevo.rendering.tables.world_cells import WorldCellFormatter
from coevo.results.aggregates import MIN_TOTAL_TRIALS, MIN_TRIALS_PER_WORLD

# By its name in `show`, each statistic's column in `Comparison.methods`.
METHOD_STATISTICS = {"iqm": "iqm", "area_iqm": "area", "improvement": "improvement"}
# The default for LaTeX, since a page is too narrow for the brackets.
LATEX_STATISTICS = (*METHOD_STATISTICS, "final", "sem", "significant")
DEFAULT_STATISTICS = (*LATEX_STATISTICS, "episodes_to_target", "area_significant")


class ComparisonFormatter(NamedTuple):
    """Formats a comparison's tables, given the `baseline` method and the user's `labels`.

    `metric` names the metric that replaces G, if any. It may be a cost, so no value is called best.
    `statistics` are the names of what the tables hold.
    """

    baseline: str
    labels: Mapping[str, str]
    metric: str
    statistics: Sequence[str]

    def _get_label(self, name: str) -> str:
        return apply_user_label(name, self.labels)

    def format_methods_table(self, table: pd.DataFrame, worlds: pd.DataFrame) -> TextTable:
        """Return the table with a row per method."""
        rows = table.to_dict("records")
        relation = "above" if self.metric else "beats"
        headings = {
            "iqm": "IQM",
            "area": "area",
            "improvement": f"P({relation} {self._get_label(self.baseline)})",
        }
        names = [METHOD_STATISTICS[name] for name in self.statistics if name in METHOD_STATISTICS]
        columns = {"method": list(map(self._get_label, table["method"]))}
        for name in names:
            columns[headings[name]] = [
                ""
                if (name, row["method"]) == ("improvement", self.baseline)
                else _format_with_interval(row, name)
                for row in rows
            ]
        world_count = (worlds["method"] == self.baseline).sum()
        plural = "" if world_count == 1 else "s"
        quantity = f"Scaled {self._get_label(self.metric)}" if self.metric else "Scores"
        title = f"{quantity} over {world_count} world{plural}, with 95% bootstrap intervals"
        notes = []
        if (table["iqm"].notna() & table["iqm_low"].isna()).any():
            notes.append(
                f"An interval needs {MIN_TRIALS_PER_WORLD} trials in each world, "
                f"and {MIN_TOTAL_TRIALS} in all."
            )
        with_intervals = table[table["iqm_low"].notna()]
        if (
            "improvement" in names
            and self.baseline in set(with_intervals["method"])
            and with_intervals["improvement_low"].isna().any()
        ):
            notes.append("P has no interval where resampling the trials does not change it.")
        return TextTable.from_columns(title, columns, notes=notes)

    def format_truncation_note(
        self, method: str, world: str, budget_range: tuple[float, float], unit: str
    ) -> str:
        """Return the note for a `method` that lacks the metric at some tests in `world`.

        The world's areas cover `budget_range`, which is in `unit`.
        """
        start, end = budget_range
        return (
            f"{self._get_label(method)} lacks {self._get_label(self.metric)} at some tests, so the "
            f"areas in {self._get_label(world)} use the remaining tests from {start:,.0f} to "
            f"{end:,.0f} {unit}."
        )

    def iter_warnings(
        self, worlds: pd.DataFrame, missing: dict[str, list[str]], warm_started: list[str]
    ) -> Iterator[str]:
        """Yield a note on each possible source of bias in the comparison.

        `warm_started` lists the methods that started from another run's teams.
        """
        excluded_worlds = missing.get(self.baseline, [])
        for method, missing_worlds in missing.items():
            consequence = ""
            if method == self.baseline:
                consequence = ", so no method's scores include that"
            elif set(missing_worlds) - set(excluded_worlds):
                consequence = ", so it has no scores over all the worlds"
            world_labels = ", ".join(map(self._get_label, missing_worlds))
            yield f"{self._get_label(method)} is missing from {world_labels}{consequence}."
        for row in worlds.to_dict("records"):
            label = f"{self._get_label(row['method'])} in {self._get_label(row['world'])}"
            if excluded_trials := format_excluded_counts(row):
                yield (
                    f"{label} counts {row['trials']} of its trials, "
                    f"and leaves out {' and '.join(excluded_trials)}."
                )
            if late_count := row["trials"] - row["area_trials"]:
                yield (
                    f"The area of {label} leaves out {late_count} of its trials, "
                    "whose early tests are missing."
                )
        counts = worlds.pivot(index="world", columns="method", values="trials").dropna(axis=1)
        weights = (counts / counts.sum()).round(6)
        if (weights.nunique(axis=1) > 1).any():
            yield "The methods' numbers of trials differ, so their IQMs weight worlds differently."
        for label in map(self._get_label, warm_started):
            yield f"{label} started from another run, whose episodes are not counted."

    def format_worlds_table(self, table: pd.DataFrame, share: bool) -> TextTable:
        """Return the table with a row per world and a column per method."""
        formatter = WorldCellFormatter(self.statistics, share, bool(self.metric))
        methods = list(dict.fromkeys(table["method"]))
        rows = []
        for world, world_table in table.groupby("world", sort=False):
            rows_by_method = {row["method"]: row for row in world_table.to_dict("records")}
            cells = formatter.format_cells(rows_by_method)
            world_label = self._get_label(str(world))
            rows.append([world_label, *(cells.get(method, "") for method in methods)])
        quantity = "share of the upper bound" if share else self._get_label(self.metric) or "G"
        notes = formatter.format_notes(table, quantity, self._get_label(self.baseline))
        header = ["world", *map(self._get_label, methods)]
        return TextTable("Methods by worlds", header, rows, notes=notes)


def _format_with_interval(row: Mapping[Any, Any], name: str) -> str:
    columns = name, f"{name}_low", f"{name}_high"
    estimate, low, high = (format_number(row[column], ".3f") for column in columns)
    return f"{estimate} ({low} to {high})" if low else estimate
