"""The cells of a comparison's table of methods by worlds, and the notes that explain them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from coevo.rendering.tables.significance import describe_tests
from coevo.rendering.tables.text_table import (
    NO_VALUE,
    format_number,
    mark_bold,
    select_number_format,
)

# By column of `Comparison.worlds`, how a note describes each value that a cell can hold.
_DESCRIPTIONS = {
    "final": "the mean final {quantity}",
    "difference": "the difference from {baseline} in the final {quantity}",
    "p_holm": "the final's corrected p-value against {baseline}",
    "area": "the mean area under the scaled curve",
    "episodes_to_target": "the median {units} to the target",
    "reached": "the number of trials that reached the target",
    "episodes": "the training {units}",
    "trials": "the number of trials",
}
WORLD_STATISTICS = [*_DESCRIPTIONS, "sem", "significant", "area_significant"]
_SI_PREFIXES = (1e9, "G"), (1e6, "M"), (1e3, "k"), (1, "")


class WorldCellFormatter(NamedTuple):
    """Formats the `statistics` of a method in a world. All but the first are in brackets.

    `share` divides G by the upper bound. `is_metric` means that a metric replaces G.
    """

    statistics: Sequence[str]
    share: bool
    is_metric: bool

    @property
    def _value_names(self) -> list[str]:
        """The statistics that are values, and not annotations of another statistic."""
        return [name for name in self.statistics if name in _DESCRIPTIONS]

    def format_cells(self, rows_by_method: Mapping[str, Any]) -> dict[str, str]:
        """Return the text of each method's cell, from one world's rows of `Comparison.worlds`."""
        rows = rows_by_method.values()
        divisor = 1.0
        if self.share:
            divisor = next((row["final"] / row["share"] for row in rows if row["share"]), 1.0)
        finals = [row["final"] / divisor for row in rows]
        number_format = select_number_format(finals, (row["sem"] / divisor for row in rows))
        has_best = len(rows) > 1 and not self.is_metric
        best_text = format_number(max(finals), number_format) if has_best else None
        shows_budget = _has_unequal_budgets([row["episodes"] for row in rows])
        cells = {}
        for method, row in rows_by_method.items():
            texts = self._format_values(row, divisor, number_format)
            if texts["final"] == best_text:
                texts["final"] = mark_bold(texts["final"])
            if shows_budget and "episodes" not in self.statistics:
                texts["episodes_to_target"] += f" of {texts['episodes']}"
            cells[method] = self._join_values(texts, row)
        return cells

    def _format_values(
        self, row: Mapping[str, Any], divisor: float, number_format: str
    ) -> dict[str, str]:
        has_target = not (self.is_metric and pd.isna(row["target"]))
        return {
            **{
                name: format_number(row[name] / divisor, number_format) for name in ("final", "sem")
            },
            **{name: format_number(row[name], ",.0f") for name in ("reached", "trials")},
            # A cell's values are identified by their order, so a missing one needs a placeholder.
            "difference": format_number(row["difference"] / divisor, number_format) or NO_VALUE,
            "p_holm": format_number(row["p_holm"], ".2g") or NO_VALUE,
            "area": format_number(row["area"], ".3f"),
            "episodes": _format_count(row["episodes"]),
            "episodes_to_target": _format_count(row["episodes_to_target"]) if has_target else "",
        }

    def _join_values(self, texts: dict[str, str], row: Mapping[str, Any]) -> str:
        """Return a cell of the selected `texts`, with their annotations."""
        selected = {name: texts[name] for name in self._value_names}
        if "sem" in self.statistics and texts["sem"]:
            selected["final"] += f" ± {texts['sem']}"
        if "significant" in self.statistics:
            selected["final"] += _format_arrow(row["significant"], row["difference"])
        if "area_significant" in self.statistics:
            arrow = _format_arrow(row["area_significant"], row["auc_difference"])
            selected["area"] = selected.get("area", "area" if arrow else "") + arrow
        first, *others = (text.strip() for text in selected.values())
        details = ", ".join(filter(None, others))
        return f"{first} ({details})".strip() if details else first

    def format_notes(self, table: pd.DataFrame, quantity: str, baseline: str) -> list[str]:
        """Return the notes on the cells of `table`, whose finals measure `quantity`."""
        units = " or ".join(table["unit"].unique())
        descriptions = {
            name: _DESCRIPTIONS[name].format(quantity=quantity, baseline=baseline, units=units)
            for name in self._value_names
        }
        if "sem" in self.statistics:
            descriptions["final"] += " ± SEM"
        if self.is_metric and table["target"].isna().all():
            descriptions.pop("episodes_to_target", None)
        sentences = []
        if descriptions:
            first, *others = descriptions.values()
            details = f", and in brackets {'; '.join(others)}" if others else ""
            sentences.append(f"Each cell is {first}{details}.")
        has_unequal_budgets = table.groupby("world")["episodes"].agg(_has_unequal_budgets).any()
        if has_unequal_budgets and "episodes" not in self.statistics:
            noun = "" if "episodes_to_target" in descriptions else f" {units}"
            sentences.append(
                f'"of" gives how many{noun} were run, where the methods differ in that.'
                if "episodes_to_target" in self.statistics
                else f"In some worlds, the methods were run for different numbers of {units}."
            )
        notes = [" ".join(sentences)] if sentences else []
        tested = {"significant": "the final", "area_significant": "the area under the curve"}
        if subjects := [text for name, text in tested.items() if name in self.statistics]:
            notes.append(
                f"↑ and ↓ mark a significant difference from {baseline} in {' or '.join(subjects)} "
                f"({describe_tests(table)}, with Holm's correction over the table, p < 0.05)."
            )
        return notes


def _format_arrow(is_significant: bool, difference: float) -> str:
    if not is_significant:
        return ""
    return " ↑" if difference > 0 else " ↓"


def _has_unequal_budgets(budgets: Collection[float]) -> bool:
    return bool(max(budgets) > 1.1 * min(budgets))


def _format_count(count: Any) -> str:
    """Return a count with three significant digits, such as 13.6k, or "never" if it is missing."""
    if pd.isna(count):
        return "never"
    rounded = float(f"{count:.3g}")
    factor, prefix = next(
        (factor, prefix) for factor, prefix in _SI_PREFIXES if rounded >= factor or factor == 1
    )
    return f"{rounded / factor:g}{prefix}"
