"""Drawing final G against swept values: lines for one key, or a heat map for two keys."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from coevo.config.text import format_value
from coevo.rendering.plots.canvas import Canvas
from coevo.rendering.plots.heat_maps import add_colour_bar, draw_heat_map
from coevo.rendering.plots.series import LineStyles, Scale, restyle_overlapping_lines
from coevo.rendering.plots.style import escape_mathtext
from coevo.rendering.tables.text_table import NO_VALUE
from coevo.results.curves import Curve
from coevo.results.grouping import (
    SweepAxis,
    find_sweep_axes,
    group_by,
    group_by_condition,
    has_sweep,
)
from domains.core.errors import InputError, check_choices

MAX_HEAT_MAPS = 24  # per world


class _LinePanel(NamedTuple):
    """A panel with a line per caption, along one sweep axis."""

    world_rows: list[Curve]
    axis: SweepAxis
    lines_by_condition: list[dict[str, list[Curve]]]  # each maps a line's caption to its points


class _HeatMapPanel(NamedTuple):
    """A panel with a heat map over two sweep axes."""

    world_rows: list[Curve]
    title: str
    cells: list[Curve]
    x_axis: SweepAxis
    y_axis: SweepAxis


def _list_baselines(world_rows: list[Curve]) -> list[Curve]:
    """Return the rows of the conditions that are not swept."""
    return [
        row for rows in group_by_condition(world_rows) if not find_sweep_axes(rows) for row in rows
    ]


def _get_axis_value(row: Curve, axis: SweepAxis) -> Any:
    """Return a row's value on `axis`, or `NO_VALUE` if its components have no such setting."""
    value = row.record.get_setting(axis[0])
    return NO_VALUE if value is None else value


def _format_axis_value(row: Curve, axis: SweepAxis) -> str:
    return format_value(_get_axis_value(row, axis))


def _group_by_caption(
    rows: list[Curve], sweep_axes: list[SweepAxis], line_styles: LineStyles
) -> dict[str, list[Curve]]:
    """Return `rows` grouped by a caption that shows their values on `sweep_axes`."""
    keys = [axis[0] for axis in sweep_axes]
    groups = defaultdict(list)
    for row in rows:
        groups[line_styles.format_caption(row, keys, is_row=False)].append(row)
    return groups


def _list_tick_values(rows: list[Curve], axis: SweepAxis) -> list[Any]:
    values_by_label = {_format_axis_value(row, axis): _get_axis_value(row, axis) for row in rows}
    missing = [NO_VALUE] if values_by_label.pop(NO_VALUE, None) else []
    values = list(values_by_label.values())
    return (sorted(values) if _is_numeric(values) else values) + missing


def _is_numeric(values: list[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _should_use_log_scale(values: list[float]) -> bool:
    """Return whether a log axis spaces sorted values more evenly than a linear axis."""
    if values[0] <= 0 or len(values) < 3 or values[-1] < 8 * values[0]:
        return False
    linear_gaps = np.diff(values)
    log_gaps = np.diff(np.log(values))
    return bool(log_gaps.max() / log_gaps.sum() < linear_gaps.max() / linear_gaps.sum())


class _SweepPlot:
    """Draws the panels of one sweep figure, and collects their legend entries."""

    def __init__(self, rows: list[Curve], scale: Scale, canvas: Canvas) -> None:
        self.rows = rows
        self.scale = scale
        self.canvas = canvas
        self.line_styles = LineStyles(rows, canvas)
        self.legend: dict[str, Any] = {}
        self.y_label = scale.format_y_label(rows, canvas, "final ")

    def build_panels(
        self, world_rows: list[Curve], x_key: str | None
    ) -> list[_LinePanel | _HeatMapPanel]:
        """Return one world's line panels, followed by its heat maps."""
        lines_by_axis = defaultdict(list)
        heat_maps = []
        for rows in group_by_condition(world_rows):
            sweep_axes = find_sweep_axes(rows)
            is_only_axis = not x_key and len(sweep_axes) == 1
            x_axis = next((axis for axis in sweep_axes if x_key in axis or is_only_axis), None)
            if x_axis:
                other_axes = [axis for axis in sweep_axes if axis != x_axis]
                x_axis = tuple(sorted(x_axis, key=lambda key: key != x_key))
                lines_by_axis[x_axis].append(_group_by_caption(rows, other_axes, self.line_styles))
            elif not x_key and sweep_axes:
                cells_by_title = _group_by_caption(rows, sweep_axes[2:], self.line_styles)
                heat_maps += [
                    _HeatMapPanel(world_rows, title, cells, sweep_axes[0], sweep_axes[1])
                    for title, cells in cells_by_title.items()
                ]
        line_panels = [_LinePanel(world_rows, axis, lines) for axis, lines in lines_by_axis.items()]
        return [*line_panels, *heat_maps[:MAX_HEAT_MAPS]]

    def assign_line_styles(self, panels: list[_LinePanel]) -> None:
        """Assign each caption one line style, which it keeps in every panel."""
        self.styles_by_caption = self.line_styles.build_caption_styles(
            (caption, rows[0])
            for panel in panels
            for lines in panel.lines_by_condition
            for caption, rows in lines.items()
        )

    def draw_line_panel(self, axes: Any, panel: _LinePanel) -> None:
        world_rows, axis, lines_by_condition = panel
        points = [row for lines in lines_by_condition for rows in lines.values() for row in rows]
        ticks = _list_tick_values(points, axis)
        is_numeric = _is_numeric(ticks)
        x_by_label = {
            format_value(tick): tick if is_numeric else index for index, tick in enumerate(ticks)
        }
        condition_count = len(lines_by_condition)
        sweep_lines = []
        for condition_index, lines in enumerate(lines_by_condition):
            for caption, rows in lines.items():
                rows.sort(key=lambda row: x_by_label[_format_axis_value(row, axis)])
                x = np.array([x_by_label[_format_axis_value(row, axis)] for row in rows], float)
                style = self.styles_by_caption[caption]
                if not is_numeric:  # offset the conditions, so that equal values stay visible
                    style = style | {"linestyle": "none"}
                    x += 0.4 * (condition_index - (condition_count - 1) / 2) / condition_count
                sweep_lines.append(self._draw_sweep_line(axes, x, rows, caption, style))
        baselines = [
            self._draw_baseline(axes, row, index)
            for index, row in enumerate(_list_baselines(world_rows))
        ]
        restyle_overlapping_lines(sweep_lines)
        restyle_overlapping_lines(baselines)
        if is_numeric and _should_use_log_scale(ticks):
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
        self._set_x_ticks(axes, x_by_label, is_numeric)
        axes.set(xlabel=self._format_axis_label(axis), ylabel=self.y_label)
        if world_rows[0].shows_world:
            self.canvas.set_title(axes, self.canvas.get_label(world_rows[0].record.world_name))

    def draw_heat_map_panel(self, axes: Any, panel: _HeatMapPanel) -> None:
        world_rows, title, cells, x_axis, y_axis = panel
        x_labels = list(map(format_value, _list_tick_values(cells, x_axis)))
        y_labels = list(map(format_value, _list_tick_values(cells, y_axis)))
        grid = np.full((len(y_labels), len(x_labels)), np.nan)
        for cell in cells:
            x_index = x_labels.index(_format_axis_value(cell, x_axis))
            y_index = y_labels.index(_format_axis_value(cell, y_axis))
            grid[y_index, x_index] = self._compute_scaled_finals(cell).mean()
        # Raw G has a different range in each world, so only normalised G shares a colour scale.
        scale_rows = self.rows if self.scale.is_normalised else world_rows
        means = [self._compute_scaled_finals(row).mean() for row in scale_rows]
        draw_heat_map(
            axes,
            grid,
            list(map(escape_mathtext, x_labels)),
            list(map(escape_mathtext, y_labels)),
            Normalize(min(means), max(means)),
        )
        add_colour_bar([axes], "mean " + self.y_label.partition("\n")[0])
        axes.invert_yaxis()
        axes.set(
            xlabel=self._format_axis_label(x_axis),
            ylabel=self._format_axis_label(y_axis),
            aspect="auto",
        )
        if world_rows[0].shows_world:
            world_label = self.canvas.get_label(world_rows[0].record.world_name)
            title = f"{world_label}: {title}\n{self.format_baselines(world_rows)}".strip()
        self.canvas.set_title(axes, title)

    def format_baselines(self, world_rows: list[Curve]) -> str:
        means = [
            f"{self.line_styles.format_caption(row)}: {self._compute_scaled_finals(row).mean():.3g}"
            for row in _list_baselines(world_rows)
        ]
        return f"Baselines   {'   '.join(means)}" if means else ""

    def _compute_scaled_finals(self, row: Curve) -> np.ndarray:
        return row.finals / self.scale.get_divisor(row)

    def _draw_sweep_line(
        self, axes: Any, x: np.ndarray, rows: list[Curve], caption: str, style: dict[str, Any]
    ) -> Any:
        means = np.array([self._compute_scaled_finals(row).mean() for row in rows])
        bands = [self.scale.compute_band(self._compute_scaled_finals(row), row) for row in rows]
        errors = abs(np.array(bands).T - means)
        bar_style = {"capsize": 3 * self.canvas.line_scale, "elinewidth": self.canvas.line_scale}
        axes.errorbar(x, means, errors, color=style["color"], linestyle="none", **bar_style)
        (line,) = axes.plot(x, means, zorder=3, **style)
        self._add_to_legend(caption, line, style)
        return line

    def _draw_baseline(self, axes: Any, row: Curve, baseline_index: int) -> Any:
        finals = self._compute_scaled_finals(row)
        # One marker identifies the baseline in greyscale. The markers are staggered along x.
        style = self.line_styles(row) | {"markevery": [1]}
        marker_x = 0.1 + 0.17 * (baseline_index % 5)
        line = axes.axhline(finals.mean(), **style)
        line.set_data([0, marker_x, 1], [finals.mean()] * 3)
        self._add_to_legend(self.line_styles.format_caption(row), line, style)
        if np.isfinite(band := self.scale.compute_band(finals, row)).all():
            axes.axhspan(*band, color=style["color"], alpha=0.15, linewidth=0)
        return line

    def _add_to_legend(self, caption: str, line: Any, style: dict[str, Any]) -> None:
        # `restyle_overlapping_lines` dashes each panel differently, so a shared legend gets a copy.
        self.legend[caption] = line if len(self.canvas.axes) == 1 else Line2D([], [], **style)

    def _set_x_ticks(self, axes: Any, x_by_label: dict[str, Any], is_numeric: bool) -> None:
        """Label every category, or up to 10 numbers, and rotate the labels if they are long."""
        stride = -(-len(x_by_label) // 10) if is_numeric else 1
        labels = list(x_by_label)[::stride]
        is_long = sum(map(len, labels)) > 50 * self.canvas.line_scale
        text_style = {"rotation": 30, "ha": "right"} if is_long else {}
        positions = [x_by_label[label] for label in labels]
        axes.set_xticks(positions, list(map(escape_mathtext, labels)), **text_style)

    def _format_axis_label(self, axis: SweepAxis) -> str:
        return ", ".join(map(self.line_styles.format_key, axis))


def plot_sweep(rows: list[Curve], canvas: Canvas, scale: Scale, x_key: str | None) -> Figure:
    """Draw each world's sweeps. If `x_key` is set, it is the x axis and other keys make lines."""
    if not has_sweep(rows):
        raise InputError("these conditions have no sweep to draw")
    swept_keys = (
        key
        for condition_rows in group_by_condition(rows)
        for axis in find_sweep_axes(condition_rows)
        for key in axis
    )
    check_choices("`x`", [x_key] if x_key else [], swept_keys, "swept key")
    plot = _SweepPlot(rows, scale, canvas)
    rows_by_world = group_by(rows, lambda row: row.record.world_name)
    panels = [
        panel for world_rows in rows_by_world for panel in plot.build_panels(world_rows, x_key)
    ]
    line_panels = [panel for panel in panels if isinstance(panel, _LinePanel)]
    plot.assign_line_styles(line_panels)
    size = (5.6, 4.2) if len(panels) <= 2 else (4.2, 3.3) if len(panels) <= 9 else (3.4, 2.6)
    min_panel_width = 1.5 if len(line_panels) == len(panels) else 2.2
    all_axes = canvas.create_panels(len(panels), size, min_panel_width=min_panel_width)
    first_axes_by_group: dict[str, Any] = {}  # the line panels of a group share their y axis
    for axes, panel in zip(all_axes, panels, strict=True):
        if isinstance(panel, _HeatMapPanel):
            plot.draw_heat_map_panel(axes, panel)
            continue
        group = "" if scale.is_normalised else panel.world_rows[0].record.world_name
        first_axes = first_axes_by_group.setdefault(group, axes)
        if first_axes is not axes:
            axes.sharey(first_axes)
        plot.draw_line_panel(axes, panel)
    heading = "" if line_panels or rows[0].shows_world else plot.format_baselines(rows)
    legend = [(handle, caption) for caption, handle in plot.legend.items()]
    return canvas.finalise_figure(legend, heading)
