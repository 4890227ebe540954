"""The report that compares methods statistically over many worlds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from coevo.core.files import encode_csv
from coevo.rendering.report import Report
from coevo.rendering.tables.comparison import (
    DEFAULT_STATISTICS,
    LATEX_STATISTICS,
    METHOD_STATISTICS,
    ComparisonFormatter,
)
from coevo.rendering.tables.fallback_notes import format_fallback_notes
from coevo.rendering.tables.statistic_selection import resolve_statistics
from coevo.rendering.tables.text_table import TextTable, apply_user_label, to_plain_text
from coevo.rendering.tables.world_cells import WORLD_STATISTICS
from coevo.results import aggregates, statistics
from coevo.results.curves import Curve, compute_common_episode_range
from coevo.results.dataframes import build_dataframe
from coevo.results.grouping import group_by, resolve_method_names
from coevo.results.significance import compare_rows
from coevo.results.summary import build_summary_table
from coevo.results.tidy import ResultTables
from domains.core.errors import InputError, check_choices

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from coevo.rendering.plots.aggregates import ComparisonPlotter
    from coevo.rendering.plots.canvas import FigureOptions

SIGNIFICANCE_LEVEL = 0.05  # family-wise, over all the tests of the table
_CURVE_POINT_COUNT = 21  # the number of points on the curve of the IQM
_CURVE_RESAMPLE_COUNT = 400  # the bootstrap resamples for the band around a curve
_INTERVAL_SUFFIXES = "", "_low", "_high"  # of the columns of an estimate and its interval
_SUMMARY_COLUMNS = ["trials", "failed", "unfinished", "sem", "share", "episodes"]
_SUMMARY_COLUMNS += ["target", "episodes_to_target", "reached"]


class _Cell(NamedTuple):
    """One method in one world. G is scaled so that the world's lowest is 0 and its highest 1."""

    row_index: int  # the index of its row in the summary
    curve: Curve
    scores: np.ndarray  # [trial]
    areas: np.ndarray  # [trial], of `curve.trials_from_start`, as in `scaled_curves`
    scaled_curves: np.ndarray  # [point, trial], at points evenly spaced over `episode_range`
    episode_range: tuple[float, float]  # the training episodes that all the world's methods cover


def _build_world_cells(curves_by_row: dict[int, Curve]) -> list[_Cell]:
    """Return a cell for each of the curves of one world."""
    curves = list(curves_by_row.values())
    metrics = {curve.record.measure.label for curve in curves}
    if len(metrics) > 1:
        raise InputError(
            f"the methods in {curves[0].task_name} measure different things "
            f"({' and '.join(sorted(metrics))}); choose some with `only`"
        )
    G = np.concatenate([trial.G for curve in curves for trial in curve.included_trials])
    minimum = float(G.min())
    span = float(G.max()) - minimum
    if span <= statistics.ROUNDING_TOLERANCE * abs(minimum):
        span = np.inf  # every G is equal, so every score is 0

    def scale_values(values: np.ndarray) -> np.ndarray:
        # Rounding keeps floating-point error from breaking a tie.
        return ((values - minimum) / span).round(12)

    episode_range = compute_common_episode_range(curves)
    points = np.linspace(*episode_range, _CURVE_POINT_COUNT)
    cells = []
    for row_index, curve in curves_by_row.items():
        interpolated = [
            statistics.interpolate_curve(points, trial.episodes, trial.G)
            for trial in curve.trials_from_start
        ]
        scores = scale_values(curve.finals)
        areas = scale_values(curve.compute_aucs(*episode_range))
        scaled_curves = scale_values(np.transpose(interpolated))
        cells.append(_Cell(row_index, curve, scores, areas, scaled_curves, episode_range))
    return cells


def _compute_improvement_interval(cells: list[_Cell], baseline_cells: list[_Cell]) -> np.ndarray:
    """Return the probability of improvement on the baseline, as [estimate, low, high]."""
    world_count = len(baseline_cells)
    interval = aggregates.compute_bootstrap_interval(
        lambda scores: aggregates.compute_improvement_probability(
            scores[:world_count], scores[world_count:]
        ),
        [cell.scores for cell in (*cells, *baseline_cells)],
    )
    if interval[1] == interval[2]:  # new trials could still differ, though no resample does
        interval[1:] = np.nan
    return interval


@dataclass(repr=False, eq=False)
class Comparison(Report):
    """Methods compared over many worlds. `coevo.compare` returns it.

    `baseline` is the name of the method that the others are tested against. docs/statistics.md
    defines the statistics. If a metric replaces G, `improvement` is the probability of a higher
    value, even if the metric is a cost.
    """

    _result_tables: ResultTables
    baseline: str = ""
    imported_files: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        if not self._cells:
            raise InputError("no trial has finished, so there is nothing to compare")
        self.baseline = self.baseline or next(iter(self._cells))
        check_choices("`baseline`", [self.baseline], self._cells, "method with a finished trial")

    @cached_property
    def _method_names(self) -> list[str]:
        """The method's name for each row of the summary."""
        return resolve_method_names(self._result_tables.condition_results)

    @cached_property
    def _cells(self) -> dict[str, dict[str, _Cell]]:
        """The cell of each row that has a finished trial, by method and then by world."""
        curves_by_row = self._result_tables.curves_by_row
        finished = {row: curve for row, curve in curves_by_row.items() if curve.is_done}
        cells: dict[str, dict[str, _Cell]] = {self._method_names[row]: {} for row in finished}
        for rows in group_by(finished, lambda row: finished[row].task):
            for cell in _build_world_cells({row: finished[row] for row in rows}):
                method = self._method_names[cell.row_index]
                world = cell.curve.task_name
                if world in cells[method]:
                    raise InputError(f"two rows are both {method} in {world}; leave one out")
                cells[method][world] = cell
        return cells

    @cached_property
    def _world_names(self) -> list[str]:
        """The distinct names of the worlds, in the summary's order."""
        rows = self._result_tables.condition_results
        if self._result_tables.metric:  # a world without the metric is no method's omission
            rows = [row for row in rows if row.included_trials]
        return list(dict.fromkeys(row.task_name for row in rows))

    @cached_property
    def _complete_cells(self) -> dict[str, list[_Cell]]:
        """The cells in the baseline's worlds, for each method that has a cell in all of them."""
        worlds = self._cells[self.baseline]
        return {
            method: [cells_by_world[world] for world in worlds]
            for method, cells_by_world in self._cells.items()
            if cells_by_world.keys() >= worlds.keys()
        }

    @cached_property
    def missing(self) -> dict[str, list[str]]:
        """Maps each method that lacks a finished trial in some worlds to a list of those worlds."""
        missing_worlds = {
            method: [
                world for world in self._world_names if world not in self._cells.get(method, {})
            ]
            for method in dict.fromkeys(self._method_names)
        }
        return {method: worlds for method, worlds in missing_worlds.items() if worlds}

    @cached_property
    def methods(self) -> pd.DataFrame:
        """A DataFrame with a row per `method`: its `iqm`, `area` and `improvement`.

        Each has its 95% interval in columns that end in `_low` and `_high`. The values cover the
        baseline's worlds, and are NaN for a method that lacks any of those worlds.
        """
        names = METHOD_STATISTICS.values()
        columns = [name + suffix for name in names for suffix in _INTERVAL_SUFFIXES]
        rows = {method: np.full(len(columns), np.nan) for method in self._cells}
        for method, cells in self._complete_cells.items():
            iqm = aggregates.compute_bootstrap_interval(
                aggregates.compute_iqm, [cell.scores for cell in cells]
            )
            area = aggregates.compute_bootstrap_interval(
                aggregates.compute_iqm, [cell.areas for cell in cells]
            )
            if method == self.baseline:
                improvement = np.full(3, 0.5)
            else:
                improvement = _compute_improvement_interval(
                    cells, self._complete_cells[self.baseline]
                )
            rows[method] = np.concatenate([iqm, area, improvement])
        return pd.DataFrame.from_dict(rows, "index", columns=columns).reset_index(names="method")

    @cached_property
    def worlds(self) -> pd.DataFrame:
        """A DataFrame with a row per `world` and `method`: `final`, `episodes_to_target` and more.

        `significant` says whether the method's final G differs from the baseline's, and
        `area_significant` whether its `area` does. `p_holm` and `area_p_holm` are corrected for all
        the tests in the table. `test` is "paired" if the trials share seeds, or else "welch".
        """
        summary = build_summary_table(self._result_tables).to_dict("records")
        table = build_dataframe(
            self._build_world_row(world, method, summary[cells[world].row_index])
            for world in self._world_names
            for method, cells in self._cells.items()
            if world in cells
        )
        p_values = table[["p", "area_p"]].to_numpy()
        corrected = statistics.apply_holm_correction(p_values.ravel()).reshape(p_values.shape)
        table[["p_holm", "area_p_holm"]] = corrected
        table[["significant", "area_significant"]] = corrected < SIGNIFICANCE_LEVEL
        return table

    def _build_world_row(
        self, world: str, method: str, summary_row: Mapping[Any, Any]
    ) -> dict[str, Any]:
        """Return one row of `worlds`, before Holm's correction."""
        cell = self._cells[method][world]
        baseline_cell = self._cells[self.baseline].get(world)
        row = {"world": world, "method": method, "final": summary_row["mean"]}
        row |= {name: summary_row[name] for name in _SUMMARY_COLUMNS}
        row |= {"unit": cell.curve.budget_unit, "area": cell.areas.mean()}
        row |= {"area_trials": len(cell.areas), "test": None}
        row |= dict.fromkeys(["difference", "auc_difference", "p", "area_p"], np.nan)
        if baseline_cell and baseline_cell is not cell:
            final_test, area_test = compare_rows(
                cell.curve, baseline_cell.curve, cell.episode_range
            )
            row |= {"test": final_test.test, "p": final_test.p, "area_p": area_test.p}
            row |= {"difference": final_test.difference, "auc_difference": area_test.difference}
        return row

    def table(
        self,
        format: str = "markdown",
        share: bool = False,
        labels: Mapping[str, str] | None = None,
        show: Sequence[str] | None = None,
    ) -> str:
        """Return the tables `methods` and `worlds` as text.

        Args:
            format: "markdown", "latex" or "text" for both tables, or "csv" for `worlds` alone.
            share: Whether to divide each final G by its world's upper bound. CSV ignores it, since
                it has the column `share`.
            labels: Maps the names of methods and worlds to the text to show.
            show: The statistics that the cells hold, such as ["final", "sem"]. A table that has
                none of them is omitted, also in CSV. docs/figures.md lists the names.

        Raises:
            InputError: The format, a label's name or a statistic is unknown, or `share` finds no
                upper bound.
        """
        labels = labels or {}
        check_choices("`format`", [format], ["markdown", "latex", "text", "csv"], "format")
        check_choices("`labels`", labels, self._valid_names, "method or world")
        selected = resolve_statistics(show, [*WORLD_STATISTICS, *METHOD_STATISTICS])
        if format == "csv":
            names = {name: to_plain_text(apply_user_label(name, labels)) for name in labels}
            table = self._select_csv_columns(selected)
            return encode_csv(table.replace({"world": names, "method": names})).decode()
        default = LATEX_STATISTICS if format == "latex" else DEFAULT_STATISTICS
        tables = self._build_text_tables(share, labels, selected or default)
        separator = "\n\n\\medskip\n" if format == "latex" else "\n\n"
        return separator.join(getattr(table, f"to_{format}")().rstrip() for table in tables) + "\n"

    def _select_csv_columns(self, selected: list[str]) -> pd.DataFrame:
        """Return the `selected` statistics of `worlds` or of `methods`, by default all `worlds`."""
        method_names = [name for name in selected if name in METHOD_STATISTICS]
        if not method_names:
            return self.worlds[["world", "method", *selected]] if selected else self.worlds
        if method_names != selected:
            raise InputError(
                f"`show`: a CSV holds one table, so {', '.join(method_names)} cannot be combined "
                "with the statistics of single worlds"
            )
        columns = (
            METHOD_STATISTICS[name] + suffix for name in selected for suffix in _INTERVAL_SUFFIXES
        )
        return self.methods[["method", *columns]]

    @property
    def _valid_names(self) -> list[str]:
        tables = self._result_tables
        world_names = (row.task_name for row in tables.condition_results)
        return [*self._method_names, *world_names, *tables.metric_columns]

    def _build_text_tables(
        self,
        share: bool = False,
        labels: Mapping[str, str] = {},
        selected: Sequence[str] = DEFAULT_STATISTICS,
    ) -> list[TextTable]:
        rows = self._result_tables.condition_results
        if share:
            for row in rows:
                _ = row.upper_bound  # raises InputError if the world has no upper bound
        warm_started = dict.fromkeys(
            method
            for method, row in zip(self._method_names, rows, strict=True)
            if row.record.has_warm_start
        )
        formatter = ComparisonFormatter(self.baseline, labels, self._result_tables.metric, selected)
        area_notes = [
            formatter.format_truncation_note(
                method, world, cell.episode_range, cell.curve.budget_unit
            )
            for method, cells in self._cells.items()
            for world, cell in cells.items()
            if all(trial.is_truncated for trial in cell.curve.trials_from_start)
        ]
        warnings = [
            *area_notes,
            *formatter.iter_warnings(self.worlds, self.missing, list(warm_started)),
        ]
        tables = []
        if METHOD_STATISTICS.keys() & selected:
            tables.append(formatter.format_methods_table(self.methods, self.worlds))
        if set(WORLD_STATISTICS).intersection(selected):
            tables.append(formatter.format_worlds_table(self.worlds, share))
        tables[-1] = tables[-1].prepend_notes(format_fallback_notes(rows, labels))
        tables[0] = tables[0].prepend_notes(warnings)
        return tables

    @contextmanager
    def _open_plotter(self, options: FigureOptions) -> Iterator[ComparisonPlotter]:
        from coevo.rendering.plots.aggregates import ComparisonPlotter
        from coevo.rendering.plots.canvas import Canvas

        colours = {
            method: cells[0].curve.record.colour for method, cells in self._complete_cells.items()
        }
        with Canvas(self._valid_names, **options) as canvas:
            yield ComparisonPlotter(canvas, colours)

    def plot_intervals(self, **figure_options: Unpack[FigureOptions]) -> Figure:
        """Return a figure of each method's IQM, area and probability of improvement.

        Each has its 95% interval. `figure_options` takes the options in `FigureOptions`.
        """
        methods = self.methods.set_index("method")
        with self._open_plotter(figure_options) as plotter:
            return plotter.plot_intervals(methods, self.baseline, self._result_tables.metric)

    def plot_profile(self, **figure_options: Unpack[FigureOptions]) -> Figure:
        """Return a figure of the fraction of each method's trials that score above each threshold.

        This is the performance profile. `figure_options` takes the options in `FigureOptions`.
        """
        thresholds = np.append(np.linspace(0, 1, 51)[:-1], 1 - 1e-9)
        lines = {
            method: aggregates.compute_bootstrap_interval(
                lambda scores: aggregates.compute_performance_profile(scores, thresholds),
                [cell.scores for cell in cells],
                _CURVE_RESAMPLE_COUNT,
            )
            for method, cells in self._complete_cells.items()
        }
        with self._open_plotter(figure_options) as plotter:
            metric = self._result_tables.metric
            xlabel = f"scaled {plotter.canvas.get_label(metric)}" if metric else "score"
            return plotter.plot_lines(thresholds, lines, xlabel, "share of trials above it")

    def plot_curves(self, **figure_options: Unpack[FigureOptions]) -> Figure:
        """Return a figure of the IQM of the scaled G against training episodes.

        If the worlds were trained for different lengths, the x axis is the fraction of each world's
        training. `figure_options` takes the options in `FigureOptions`.
        """
        lines = {
            method: aggregates.compute_bootstrap_interval(
                aggregates.compute_iqm,
                [cell.scaled_curves for cell in cells],
                _CURVE_RESAMPLE_COUNT,
            )
            for method, cells in self._complete_cells.items()
        }
        baseline_cells = self._complete_cells[self.baseline]
        episode_ranges = np.array([cell.episode_range for cell in baseline_cells])
        units = {cell.curve.budget_unit for cell in baseline_cells}
        x = np.linspace(0, 1, _CURVE_POINT_COUNT)
        xlabel = "share of each world's training"
        if len(units) == 1 and np.ptp(episode_ranges, axis=0).max() <= 0.02 * episode_ranges.max():
            start, end = episode_ranges.mean(axis=0)
            x = start + x * (end - start)
            xlabel = f"training {units.pop()}"
        with self._open_plotter(figure_options) as plotter:
            metric = self._result_tables.metric
            quantity = plotter.canvas.get_label(metric) if metric else "G"
            return plotter.plot_lines(x, lines, xlabel, f"IQM of scaled {quantity}")

    def _build_figures(self, **figure_options: Unpack[FigureOptions]) -> dict[str, Figure]:
        return {
            "compare-intervals": self.plot_intervals(**figure_options),
            "compare-profile": self.plot_profile(**figure_options),
            "compare-curves": self.plot_curves(**figure_options),
        }

    def _build_dataframes(self) -> dict[str, pd.DataFrame]:
        return {"compare-methods": self.methods, "compare-worlds": self.worlds}
