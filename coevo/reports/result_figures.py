"""The methods of `Results` that draw figures."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from coevo.reports.result_set import ResultSet
from coevo.results.curves import Curve
from coevo.results.grouping import has_sweep
from coevo.results.metrics import resolve_metric
from coevo.results.tidy import ResultTables
from domains.core.errors import InputError

if TYPE_CHECKING:  # these are slow to import, so each method imports only what it needs
    from matplotlib.figure import Figure

    from coevo.rendering.plots.canvas import Canvas, FigureOptions
    from coevo.rendering.plots.series import Band


def _get_curves(tables: ResultTables) -> list[Curve]:
    """Return the curves to draw. Raise InputError if there are none."""
    if not tables.curve_list:
        reason = "reached its first test"
        if tables.metric:
            reason = f"a final value of {tables.metric!r}"
        raise InputError(f"no trial has {reason}, so there is nothing to draw")
    return tables.curve_list


class ResultFigures(ResultSet):
    """Draws the rows of a `ResultSet`."""

    @property
    def has_sweep(self) -> bool:
        """Whether any condition was tested at several swept values, as `plot_sweep` needs."""
        return has_sweep(self._result_tables.condition_results)

    def _create_canvas(self, options: FigureOptions) -> Canvas:
        from coevo.rendering.plots.canvas import Canvas

        return Canvas(self.valid_names, **options)

    def plot_curves(
        self,
        band: Band = "sem",
        share: bool = False,
        smooth: int = 1,
        each_trial: bool = False,
        axis: str | None = None,
        *,
        together: bool = False,
        overlay: str | Path | Sequence[str | Path] = (),
        metric: str | None = None,
        tasks: Mapping[str, str] | None = None,
        **figure_options: Unpack[FigureOptions],
    ) -> Figure:
        """Return a figure of held-out G over training, with a panel for each world.

        The stages of a curriculum are drawn one after another.

        Args:
            band: The band around each mean: "sem" for the standard error, "ci" for the 95%
                interval, or "none".
            share: Whether to divide G by the domain's upper bound.
            smooth: The number of points in a moving mean; 1 for no smoothing.
            each_trial: Whether to add a faint line for each trial.
            axis: The x axis: "steps" or "episodes". The default is steps, or episodes if any
                results come from marl-eval's files.
            together: Whether to draw all the worlds in one panel.
            overlay: Another tool's curves to add: CSV files, or marl-eval's files and directories.
            metric: A recorded metric to draw in place of G. Any other name selects the column or
                metric of the `overlay` files that is taken as G.
            tasks: Maps a task or world of the `overlay` files to the name of a run's world.
            **figure_options: The figure options in `FigureOptions`.

        Raises:
            InputError: No trial has been tested yet, or an option cannot apply to these results.
        """
        from coevo.formats.curve_files import read_curves
        from coevo.rendering.plots.curves import CurvePlot, resolve_x_axis
        from coevo.rendering.plots.series import Scale
        from coevo.reports import overlays

        csv_files, marl_eval_files = overlays.split_sources(overlay)
        metric = metric or self.metric or None
        results = replace(self, tasks=self.tasks | dict(tasks)) if tasks else self
        if marl_eval_files:
            results = results.beside(*marl_eval_files, metric=metric)
        elif results.has_metric(metric) or metric == "G" or not csv_files:
            results = results._select_metric(metric)
        curves = _get_curves(results._result_tables)
        axis = resolve_x_axis(axis, curves)
        csv_curves = [curve for file in csv_files for curve in read_curves(file, axis, metric)]
        scale = Scale(band, share)
        rows = self._loaded_rows
        overlays.check_task_names(tasks or {}, [*rows, *results.condition_results], csv_curves)
        csv_curves = overlays.match_curves(csv_curves, rows, results.tasks)
        with results._create_canvas(figure_options) as canvas:
            plot = CurvePlot(canvas, scale, smooth, each_trial, axis, csv_curves, rows)
            return plot.draw_figure(curves, together)

    def plot_sweep(
        self,
        band: Band = "sem",
        share: bool = False,
        x: str | None = None,
        *,
        metric: str | None = None,
        **figure_options: Unpack[FigureOptions],
    ) -> Figure:
        """Return a figure of the final G against the swept values.

        Args:
            band: The error bars: "sem", "ci" or "none", as in `plot_curves`.
            share: Whether to divide G by the domain's upper bound.
            x: The swept key to put on the x axis. Without it, two crossed keys give a heat map.
            metric: A recorded metric to draw in place of G.
            **figure_options: The figure options in `FigureOptions`.

        Raises:
            InputError: The results have no sweep, `x` is not a swept key, or `metric` is unknown.
        """
        from coevo.rendering.plots.series import Scale
        from coevo.rendering.plots.sweeps import plot_sweep

        curves = _get_curves(self._select_metric(metric)._result_tables)
        with self._create_canvas(figure_options) as canvas:
            return plot_sweep(curves, canvas, Scale(band, share), x)

    def plot_tradeoff(
        self,
        metric: str,
        band: Band = "sem",
        share: bool = False,
        **figure_options: Unpack[FigureOptions],
    ) -> Figure:
        """Return a figure of the final G against a final metric, with a panel for each world.

        Each row is a point with error bars, and a line joins the points of a numeric sweep. If the
        results were selected with another metric, that one is on the y axis.

        Args:
            metric: The metric on the x axis.
            band: The error bars: "sem", "ci" or "none", as in `plot_curves`.
            share: Whether to divide G by the domain's upper bound.
            **figure_options: The figure options in `FigureOptions`.

        Raises:
            InputError: No trial has a final value of `metric`.
        """
        from coevo.rendering.plots.series import Scale
        from coevo.rendering.plots.tradeoffs import plot_tradeoff

        metric = resolve_metric("tradeoff", metric, self.condition_results)
        curves = _get_curves(self._result_tables)
        with self._create_canvas(figure_options) as canvas:
            return plot_tradeoff(curves, canvas, Scale(band, share), metric)

    def plot_training(self, smooth: int = 1, **figure_options: Unpack[FigureOptions]) -> Figure:
        """Return a figure of the mean and best team's G in training, and the champion's held-out G.

        `smooth` is the number of points in a moving mean. `figure_options` are `FigureOptions`.
        Raises InputError if the trials logged no training G.
        """
        from coevo.rendering.plots.logs import plot_training

        with self._create_canvas(figure_options) as canvas:
            return plot_training(_get_curves(self._G_tables), canvas, smooth)

    def plot_agents(self, smooth: int = 1, **figure_options: Unpack[FigureOptions]) -> Figure:
        """Return a figure of each agent's shaped fitness over training, or each kind's if many.

        `smooth` is the number of points in a moving mean. `figure_options` are `FigureOptions`.
        Raises InputError if the trials logged no fitness.
        """
        return self._plot_by_agent("fitness", "mean shaped fitness", smooth, figure_options)

    def plot_diversity(self, smooth: int = 1, **figure_options: Unpack[FigureOptions]) -> Figure:
        """Return a figure of the genetic diversity of each subpopulation over training.

        `smooth` is the number of points in a moving mean. `figure_options` are `FigureOptions`.
        Raises InputError if the trials logged no diversity.
        """
        return self._plot_by_agent("diversity", "diversity of genes", smooth, figure_options)

    def plot_offsets(self, smooth: int = 1, **figure_options: Unpack[FigureOptions]) -> Figure:
        """Return a figure of how far each agent is from its kind's mean, under partial pooling.

        `smooth` is the number of points in a moving mean. `figure_options` are `FigureOptions`.
        Raises InputError if no condition has `learner.pooled = "partial"`.
        """
        return self._plot_by_agent("offset", "relative offset", smooth, figure_options, min_top=1.1)

    def _plot_by_agent(
        self, column: str, ylabel: str, smooth: int, options: FigureOptions, min_top: float = 0
    ) -> Figure:
        from coevo.rendering.plots.logs import plot_by_agent

        with self._create_canvas(options) as canvas:
            return plot_by_agent(
                _get_curves(self._G_tables), canvas, column, ylabel, smooth, min_top
            )

    @property
    def _standard_plots(self) -> dict[str, Callable[..., Figure]]:
        """By file name, the methods that draw a run's own plots, if they have anything to draw."""
        curves = {"curves": self.plot_curves} if self._result_tables.curve_list else {}
        return curves | ({"sweep": self.plot_sweep} if curves and self.has_sweep else {})
