"""Figures of the training logs, with a panel for each condition in each world."""

from collections.abc import Callable
from functools import reduce
from itertools import compress
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from coevo.rendering.plots.canvas import Canvas
from coevo.rendering.plots.curves import configure_x_axis, downsample_curves
from coevo.rendering.plots.series import LineStyles
from coevo.rendering.plots.style import DASHES
from coevo.results.curves import Curve
from coevo.results.grouping import group_by
from coevo.results.statistics import compute_moving_mean
from coevo.storage import checkpoints
from domains.core.errors import InputError

MAX_PANELS, MAX_PANELS_PER_WORLD = 120, 24
MAX_LEGEND_AGENTS = 4  # in a team of up to this many agents, each agent has its own legend entry
MAX_AGENT_LINES = 24  # per kind

Legend = dict[str, Any]


def _load_log_curve(
    result: Curve, column: str, smoothing_window: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the steps, and a logged column averaged over trials: [step] or [agent, step].

    Return None if any trial lacks the column.
    """
    name = f"log.{column}"
    logs = [
        checkpoints.load_required_checkpoint(trial.path, "log.step", name).records
        for trial in result.included_trials
    ]
    if not all(name in log for log in logs):
        return None
    steps = reduce(np.intersect1d, [log["log.step"] for log in logs])
    values = [log[name][np.searchsorted(log["log.step"], steps)] for log in logs]
    return downsample_curves(
        steps, compute_moving_mean(np.mean(values, axis=0).T, smoothing_window)
    )


def _has_log_column(result: Curve, column: str) -> bool:
    """Return whether the first trial logged `column`. An imported result has no log."""
    if not result.run_directory:
        return False
    path = result.included_trials[0].path
    return bool(checkpoints.load_required_checkpoint(path, f"log.{column}").records)


def _plot_by_condition(
    results: list[Curve],
    canvas: Canvas,
    column: str,
    ylabel: str,
    draw_panel: Callable[[Any, Curve, Legend], None],
) -> Figure:
    """Return a figure with a panel for each condition that logs `column`, drawn by `draw_panel`."""
    results = [result for result in results if _has_log_column(result, column)]
    if not results:
        hint = ', which needs learner.pooled = "partial"' if column == "offset" else ""
        raise InputError(f"these trials have no log of {column}{hint}")
    world_sizes = [len(rows) for rows in group_by(results, lambda result: result.record.world_name)]
    for panel_count, limit in (max(world_sizes), MAX_PANELS_PER_WORLD), (len(results), MAX_PANELS):
        if panel_count > limit:
            raise InputError(
                f"{panel_count} panels exceed the limit of {limit}; "
                "select fewer conditions with `only` or `where`"
            )
    has_row_per_world = (
        len(world_sizes) > 1 and len(set(world_sizes)) == 1 and 1 < world_sizes[0] <= 8
    )
    max_columns = world_sizes[0] if has_row_per_world else None
    panel_size = (4.2, 3.0) if len(results) <= 9 else (3.2, 2.3)
    all_axes = canvas.create_panels(len(results), panel_size, max_columns, min_panel_width=1.05)
    line_styles = LineStyles(results, canvas)
    legend: Legend = {}
    for axes, result in zip(all_axes, results, strict=True):
        draw_panel(axes, result, legend)
        canvas.set_title(axes, line_styles.format_title(result))
        axes.set_ylabel(ylabel)
        configure_x_axis(axes, [result], canvas)
    return canvas.finalise_figure([(line, canvas.get_label(name)) for name, line in legend.items()])


def plot_by_agent(
    results: list[Curve],
    canvas: Canvas,
    column: str,
    ylabel: str,
    smoothing_window: int,
    min_top: float = 0,
) -> Figure:
    """Draw a logged column for each agent. A large team gets each kind's mean, over faint lines.

    The y axis covers at least 0 to `min_top`.
    """
    is_small_team = all(len(result.record.agents) <= MAX_LEGEND_AGENTS for result in results)

    def draw_panel(axes: Any, result: Curve, legend: Legend) -> None:
        if not (log_curve := _load_log_curve(result, column, smoothing_window)):
            return
        steps, values = log_curve
        groups = result.record.agents if is_small_team else result.record.kinds
        has_values = ~np.isnan(values).all(axis=1)
        values = values[has_values]
        groups = list(compress(groups, has_values))
        for group in dict.fromkeys(groups):
            index = list(legend).index(group) if group in legend else len(legend)
            group_values = values[np.array(groups) == group]
            colour = canvas.get_colour(group, index)
            if len(group_values) > 1:
                faint_style = {"linewidth": 0.6 * canvas.line_scale, "alpha": 0.2}
                axes.plot(steps, group_values[:MAX_AGENT_LINES].T, color=colour, **faint_style)
            style = {
                "linestyle": DASHES[index % 3],
                "linewidth": 1.5 * canvas.line_scale,
                "zorder": 3,
            }
            legend.setdefault(
                group, *axes.plot(steps, group_values.mean(axis=0), color=colour, **style)
            )
        axes.update_datalim([(0, 0), (0, min_top)])
        axes.autoscale_view()

    return _plot_by_condition(results, canvas, column, ylabel, draw_panel)


def plot_training(results: list[Curve], canvas: Canvas, smoothing_window: int) -> Figure:
    """Draw the G of the teams in training, beside the champion's G on held-out spawns."""

    def draw_panel(axes: Any, result: Curve, legend: Legend) -> None:
        curves = {
            "mean team": _load_log_curve(result, "training_G", smoothing_window),
            "best team": _load_log_curve(result, "best_training_G", smoothing_window),
            "champion, held out": downsample_curves(result.steps, result.G.mean(axis=0)),
        }
        for index, (name, curve) in enumerate(curves.items()):
            style = {
                "color": canvas.get_colour(name, (0, 4, 6)[index]),
                "linewidth": 1.2 * canvas.line_scale,
            }
            if curve:
                legend.setdefault(name, *axes.plot(*curve, DASHES[index == 2], **style))

    return _plot_by_condition(results, canvas, "training_G", "G", draw_panel)
