"""Learning curves, in a panel for each world."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, StrMethodFormatter

from coevo.formats.curve_files import ExternalCurve
from coevo.rendering.plots.canvas import Canvas
from coevo.rendering.plots.series import LineStyles, Scale, restyle_overlapping_lines
from coevo.rendering.plots.stages import Stage, build_stage_sequences
from coevo.rendering.plots.style import escape_mathtext, get_dash_pattern, get_marker_style
from coevo.results.condition_results import ConditionResult
from coevo.results.curves import Curve
from coevo.results.grouping import group_by, group_by_condition, group_by_task
from coevo.results.statistics import compute_mean, compute_moving_mean, count_trials
from domains.core.errors import InputError, check_choices

MAX_POINTS = 500  # a longer curve is drawn as the means of this many segments
MAX_LEGEND_ENTRIES = 36  # beyond this many lines, a sweep shows only its ends in the legend
REFERENCE_LINE_STYLE: dict[str, Any] = {
    "color": "#777777",
    "linestyle": (0, (1, 2)),
    "linewidth": 1.2,
}


def downsample_curves(steps: np.ndarray, curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return steps and curves [..., step], reduced to at most MAX_POINTS by averaging."""
    if len(steps) <= MAX_POINTS:
        return steps, curves
    starts = np.linspace(0, len(steps), MAX_POINTS, endpoint=False).astype(int)
    sizes = np.diff(starts, append=len(steps))
    return np.add.reduceat(steps, starts) / sizes, np.add.reduceat(curves, starts, axis=-1) / sizes


def resolve_x_axis(axis: str | None, results: Sequence[ConditionResult]) -> str:
    """Return the x axis to use. The default is "steps", or "episodes" if a row has no steps."""
    imported_results = [result for result in results if not result.run_directory]
    axis = axis or ("episodes" if imported_results else "steps")
    check_choices("`axis`", [axis], ("steps", "episodes"), "axis")
    if imported_results and axis == "steps":
        raise InputError(
            f"{imported_results[0].label} is from a marl-eval file, which has no generations to "
            "draw as steps; use `axis` episodes"
        )
    return axis


def configure_x_axis(axes: Any, rows: list[Curve], canvas: Canvas, axis: str = "steps") -> None:
    """Set the x axis's label and ticks, for generations or episodes."""
    units = (
        row.record.measure.unit if axis == "steps" else f"training {row.budget_unit}"
        for row in rows
    )
    axes.set_xlabel(" or ".join(dict.fromkeys(units)))
    axes.set_xlim(left=0)
    bin_count = 6 if not canvas.is_small else 5 if len(canvas.axes) == 1 else 3
    axes.xaxis.set_major_locator(MaxNLocator(bin_count, integer=True, steps=[1, 2, 5, 10]))
    has_long_labels = axes.get_xlim()[1] >= (10_000 if canvas.is_small else 100_000)
    axes.xaxis.set_major_formatter(
        EngFormatter(sep="") if has_long_labels else StrMethodFormatter("{x:,.0f}")
    )


@dataclass
class _TaskCurves:
    """The curves to draw for one task. Each row is drawn after its earlier stages."""

    title: str
    rows: list[Curve]
    overlay_curves: list[ExternalCurve] = field(default_factory=list)


@dataclass
class CurvePlot:
    """Draws raw G against `axis`, which is "steps" or "episodes".

    `loaded_rows` includes the rows that were loaded but not selected.
    """

    canvas: Canvas
    scale: Scale
    smoothing_window: int
    show_trials: bool
    axis: str
    overlay: Sequence[ExternalCurve]
    loaded_rows: Sequence[ConditionResult]

    def draw_figure(self, rows: list[Curve], together: bool) -> Figure:
        """Return the figure. With `together`, or on a single `ax`, all tasks share a panel."""
        canvas = self.canvas
        together = together or len(canvas.user_axes) == 1
        self.stages_by_row_id = {
            id(stages[-1].curve): stages
            for stages in build_stage_sequences(rows, self.loaded_rows, self.axis)
        }
        self.line_styles = LineStyles(rows, canvas)
        tasks = self._group_rows_by_task(rows, together)
        tasks += self._assign_overlay_curves(tasks)
        self._assign_line_styles([row for task in tasks for row in task.rows])
        self._assign_overlay_styles()

        panels = [tasks] if together else [[task] for task in tasks]
        size = (6.4, 4.2) if len(panels) == 1 else (4.2, 3.3) if len(panels) <= 9 else (3.2, 2.4)
        all_axes = canvas.create_panels(len(panels), size, sharey=self.scale.is_normalised)
        self.legend: dict[str, Any] = {}
        self.reference_lines: dict[str, Any] = {}  # the legend's other entries, such as the optimum
        point_counts = {int(count_trials(row.G).min()) for row in rows}
        for axes, panel_tasks in zip(all_axes, panels, strict=True):
            self._draw_panel(axes, panel_tasks, rows)
            axes.set_ylabel(self.scale.format_y_label(rows, canvas, point_counts=point_counts))
            task = panel_tasks[0]
            if len(panel_tasks) == 1 and (
                len(panels) > 1 or self._get_earlier_stage_ids(task.rows)
            ):
                canvas.set_title(axes, task.title)

        legend_title = ""
        if self.omits_keys:
            legend_title = f"in brackets: {self.line_styles.format_key(self.caption_keys[0])}"
        entries = [*self.legend.items(), *self.reference_lines.items()]
        return canvas.finalise_figure([(line, text) for text, line in entries], "", legend_title)

    def _get_stages(self, row: Curve) -> list[Stage]:
        return self.stages_by_row_id[id(row)]

    def _get_earlier_stage_ids(self, rows: Sequence[Curve]) -> set[int]:
        """Return the ids of the curves that are drawn as earlier stages of these rows."""
        return {id(stage.curve) for row in rows for stage in self._get_stages(row)[:-1]}

    def _group_rows_by_task(self, rows: list[Curve], together: bool) -> list[_TaskCurves]:
        """Return the tasks to draw.

        A task whose rows all continue in later stages is drawn only as the start of those stages.
        """
        groups = (
            group_by(rows, lambda row: row.record.world_name) if together else group_by_task(rows)
        )
        keys = self.line_styles.keys
        world_keys = {key for row in rows for key in row.world_settings}
        # A condition's name implies its overrides of the domain, so no caption shows them.
        self.overridden_keys = {key for key in keys if key.startswith("domain")} - world_keys
        has_titles = not together and len(groups) > 1
        self.title_keys = [key for key in keys if has_titles and key in world_keys]
        continued_ids = self._get_earlier_stage_ids(rows)
        tasks = []
        for group in groups:
            if continued_ids.issuperset(map(id, group)):
                continue
            earlier_ids = continued_ids if together else self._get_earlier_stage_ids(group)
            final_rows = [row for row in group if id(row) not in earlier_ids]
            tasks.append(_TaskCurves(self._format_title(final_rows), final_rows))
        return tasks

    def _assign_overlay_curves(self, tasks: list[_TaskCurves]) -> list[_TaskCurves]:
        """Add each overlay curve to its tasks. Return new tasks for curves that match no row."""
        new_tasks: dict[str, _TaskCurves] = {}
        for curve in self.overlay:
            matching_tasks = [task for task in tasks if any(map(curve.matches_result, task.rows))]
            if not matching_tasks and not any(map(curve.matches_result, self.loaded_rows)):
                title = self.canvas.get_label(curve.task_name)
                matching_tasks = [new_tasks.setdefault(title, _TaskCurves(title, []))]
            for task in matching_tasks:
                if curve.world and (rows := list(filter(curve.matches_result, task.rows))):
                    bounding_row = max(rows, key=lambda row: row.record.upper_bound or np.inf)
                    bounding_row.check_upper_bound(curve.mean, f"{curve.file}: {curve.name}")
                task.overlay_curves.append(curve)
        return list(new_tasks.values())

    def _format_title(self, rows: list[Curve]) -> str:
        curricula = {
            " → ".join(self._format_stage_name(stage.curve) for stage in self._get_stages(row))
            for row in rows
            if self._get_earlier_stage_ids([row])
        }
        return curricula.pop() if len(curricula) == 1 else self._format_world_name(rows[0])

    def _format_stage_name(self, row: Curve) -> str:
        run_label = self.canvas.get_label(row.source.resolve().name)
        is_only_task = all(
            other.task == row.task for other in self.loaded_rows if other.source == row.source
        )
        return run_label if is_only_task else f"{run_label}: {self._format_world_name(row)}"

    def _format_world_name(self, row: Curve) -> str:
        if self.title_keys and row.task_name in self.canvas.labels:
            return self.canvas.get_label(row.task_name)
        labels = [
            self.line_styles.format_setting(key, row)
            for key in self.title_keys
            if key in row.world_settings
        ]
        if row.shows_world or not labels:
            labels.insert(0, self.canvas.get_label(row.record.world_name))
        return ", ".join(labels)

    def _assign_line_styles(self, rows: list[Curve]) -> None:
        """Assign each method one caption and one line style, which it keeps in every task."""
        self.line_styles = LineStyles(rows, self.canvas)
        excluded_keys = {*self.title_keys, *self.overridden_keys}
        self.caption_keys = [key for key in self.line_styles.keys if key not in excluded_keys]
        # To save space, captions show values without their key, which the legend's title names.
        self.omits_keys = self.canvas.is_small and len(self.caption_keys) == 1
        self.styles_by_caption = self.line_styles.build_caption_styles(
            (self._format_caption(row), row) for row in rows
        )
        self.legend_captions = set(self.styles_by_caption)
        if len(self.styles_by_caption) > MAX_LEGEND_ENTRIES:
            self.legend_captions = {
                self._format_caption(condition_rows[index])
                for condition_rows in group_by_condition(rows)
                for index in (0, -1)
            }

    def _assign_overlay_styles(self) -> None:
        """Assign each overlay curve a unique label, and a palette index after the methods'."""
        self.overlay_styles: dict[tuple[Any, str], tuple[str, dict[str, Any]]] = {}
        for file, name in dict.fromkeys((curve.file, curve.name) for curve in self.overlay):
            index = max(self.line_styles.index_by_name.values()) + 1 + len(self.overlay_styles)
            label = self.canvas.get_label(name)
            while label in self.styles_by_caption or label in dict(self.overlay_styles.values()):
                label += f" ({escape_mathtext(file.name)})"
            style = {"color": self.canvas.get_colour(name, index), "linestyle": "-."}
            style |= get_marker_style(index, self.canvas.line_scale)
            self.overlay_styles[file, name] = label, style

    def _format_caption(self, row: Curve) -> str:
        keys = [key for key in self.caption_keys if key in row.label_settings]
        return self.line_styles.format_caption(row, keys, self.omits_keys)

    def _draw_panel(self, axes: Any, tasks: list[_TaskCurves], all_rows: list[Curve]) -> None:
        rows = [row for task in tasks for row in task.rows]
        stages = [stage for row in rows for stage in self._get_stages(row)]
        self._check_same_unit(tasks)
        self.lines: list[Any] = []
        self.line_count = len(stages) + sum(len(task.overlay_curves) for task in tasks)
        max_x = max(
            (stage.start + getattr(stage.curve, self.axis)[-1] for stage in stages), default=0
        )
        for task in tasks:
            self._draw_task(axes, task, len(tasks), max_x)
        if len(tasks) == 1:
            restyle_overlapping_lines(self.lines)
        self._draw_reference_lines(axes, stages)
        configure_x_axis(axes, rows or all_rows, self.canvas, self.axis)
        if not rows and self.axis == "episodes":
            axes.set_xlabel("training episodes")

    def _draw_task(self, axes: Any, task: _TaskCurves, task_count: int, max_x: float) -> None:
        """Draw the curves of one of a panel's `task_count` tasks."""
        for row in chain.from_iterable(group_by_condition(task.rows)):
            caption = self._format_caption(row)
            dash_style = self._assign_dash_style(task, task_count, row.run)
            style = self.styles_by_caption[caption] | dash_style
            for stage in self._get_stages(row):
                line = self._draw_stage(axes, stage, style, max_x)
            if caption in self.legend_captions:
                if task_count > 1:  # the dashes identify the task and the run
                    caption = self._format_caption(replace(row, run=""))
                self._add_to_legend(caption, line, style, task_count)
        for curve in task.overlay_curves:
            label, style = self.overlay_styles[curve.file, curve.name]
            style = style | self._assign_dash_style(task, task_count, "")
            line = self._draw_overlay(axes, curve, style, task.rows)
            self._add_to_legend(label, line, style, task_count)

    def _draw_reference_lines(self, axes: Any, stages: list[Stage]) -> None:
        """Draw the start of each later stage, and the optimum if the stages have only one."""
        for start in {stage.start for stage in stages} - {0}:
            self.reference_lines["next stage"] = axes.axvline(start, color="#999999", linewidth=0.7)
        optima = {
            curve.record.optimum / self.scale.get_divisor(curve)
            for curve, _ in stages
            if curve.record.optimum is not None
        }
        if len(optima) == 1:
            label = f"optimum ({min(optima):.5g})" if len(self.canvas.axes) == 1 else "optimum"
            self.reference_lines[label] = axes.axhline(*optima, **REFERENCE_LINE_STYLE)

    def _check_same_unit(self, tasks: list[_TaskCurves]) -> None:
        label_by_unit = {row.budget_unit: row.label for task in tasks for row in task.rows}
        if files := [curve.file for task in tasks for curve in task.overlay_curves]:
            label_by_unit["episodes"] = str(files[0])
        if self.axis == "episodes" and len(label_by_unit) > 1:
            raise InputError(
                f"{label_by_unit['world steps']} counts world steps and "
                f"{label_by_unit['episodes']} episodes, so they cannot share a panel; "
                "match the file's task to a run's world with `tasks`"
            )

    def _assign_dash_style(self, task: _TaskCurves, task_count: int, run: str) -> dict[str, Any]:
        """Return the dashes that identify a task within a panel, and add them to the legend."""
        if task_count == 1:
            return {}
        label = f"{task.title}, {self.canvas.get_label(run)}" if run else task.title
        index = [*self.reference_lines, label].index(label)
        style = {"linestyle": get_dash_pattern(index), "linewidth": 1.6 * self.canvas.line_scale}
        self.reference_lines[label] = Line2D([], [], color="#555555", **style)
        return style

    def _add_to_legend(
        self, caption: str, line: Any, style: dict[str, Any], task_count: int
    ) -> None:
        """Add a method to the legend, without any dashes that are specific to a task or panel."""
        if task_count > 1:
            style = style | {"linestyle": "-"}
        if task_count > 1 or len(self.canvas.axes) > 1:
            line = Line2D([], [], **style)
        self.legend.setdefault(caption, line)

    def _draw_stage(self, axes: Any, stage: Stage, style: dict[str, Any], max_x: float) -> Any:
        row = stage.curve
        curves = row.smooth_trials(self.smoothing_window) / self.scale.get_divisor(row)
        steps, curves = downsample_curves(getattr(row, self.axis), curves)
        if not steps.any():  # the row has no training episodes, so draw a horizontal line
            steps = np.array([0, max_x - stage.start])
            curves = curves.mean(axis=1)[:, None].repeat(2, 1)
        steps = steps + stage.start
        if self.show_trials:
            axes.plot(steps, curves.T, color=style["color"], linewidth=0.5, alpha=0.35)
        band = self.scale.compute_band(curves, row)
        return self._draw_line(axes, steps, compute_mean(curves), band, style)

    def _draw_overlay(
        self, axes: Any, curve: ExternalCurve, style: dict[str, Any], rows: list[Curve]
    ) -> Any:
        matching_rows = list(filter(curve.matches_result, rows))
        divisors = {self.scale.get_divisor(row) for row in matching_rows}
        if self.scale.is_normalised and len(divisors) != 1:
            raise InputError(
                f"{curve.name} in {curve.file} has no single upper bound to divide by; "
                "name a run's world in a column `world`"
            )
        divisor = min(divisors, default=1)
        band = self.scale.compute_band_from_sem(curve.mean, curve.sem, curve.trials)
        values = compute_moving_mean(np.array([curve.mean, *band]), self.smoothing_window)
        steps, values = downsample_curves(curve.x, values / divisor)
        mean, band = values[0], values[1:]
        if self.scale.band == "ci" and len(group_by_task(matching_rows)) == 1:
            lower_bound, upper_bound = np.divide(matching_rows[0].limits, divisor)
            if lower_bound <= mean.min() and mean.max() <= upper_bound:
                band = band.clip(lower_bound, upper_bound)
        return self._draw_line(axes, steps, mean, band, style)

    def _draw_line(
        self,
        axes: Any,
        steps: np.ndarray,
        mean: np.ndarray,
        band: np.ndarray,
        style: dict[str, Any],
    ) -> Any:
        if len(steps) == 1:
            axes.vlines(steps, *band, color=style["color"])
        elif np.isfinite(band).any():
            alpha = 0.18 if self.line_count <= 5 else 0.09
            axes.fill_between(steps, *band, color=style["color"], alpha=alpha, linewidth=0)
        # Staggered markers distinguish curves that overlap.
        stride = max(1, len(steps) // 4)
        offset = stride * len(self.lines) // self.line_count
        self.lines += axes.plot(steps, mean, zorder=3, markevery=(offset, stride), **style)
        return self.lines[-1]
