"""Drawing final G against a final metric, with a point for each row and a panel for each world."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from coevo.config.text import format_value
from coevo.rendering.plots.canvas import Canvas
from coevo.rendering.plots.series import LineStyles, Scale
from coevo.rendering.plots.style import escape_mathtext
from coevo.results.curves import Curve
from coevo.results.grouping import find_sweep_axes, group_by, group_by_condition
from coevo.results.metrics import warn_missing_metric
from domains.core.errors import InputError

MAX_LABELLED_POINTS = 40  # per panel; beyond this, only the ends of each line are labelled


class _Series(NamedTuple):
    """The rows of one line, which differ only along the sweep axis of `key`."""

    caption: str
    key: str  # empty for a row that is not swept
    rows: list[Curve]
    is_ordered: bool  # whether the swept values are numbers, by which `rows` is sorted


def _iter_series(world_rows: list[Curve], line_styles: LineStyles) -> Iterator[_Series]:
    """Yield a series along one sweep axis of each condition, for each point of its other axes.

    That axis is the first numeric one, if there is any.
    """
    for rows in group_by_condition(world_rows):
        keys = [axis[0] for axis in find_sweep_axes(rows)]
        numeric_keys = [
            key
            for key in keys
            if all(type(row.record.get_setting(key)) in (int, float) for row in rows)
        ]
        is_ordered = bool(numeric_keys)
        key = [*numeric_keys, *keys, ""][0]
        other_keys = [other for other in keys if other != key]
        rows_by_caption = defaultdict(list)
        for row in rows:
            rows_by_caption[line_styles.format_caption(row, other_keys, is_row=False)].append(row)
        for caption, series_rows in rows_by_caption.items():
            if is_ordered:
                series_rows.sort(key=lambda row: row.record.get_setting(key))
            yield _Series(caption, key, series_rows, is_ordered)


def _select_trials(row: Curve, metric: str) -> np.ndarray:
    """Return the finals [metric or G, trial] of the trials that have both."""
    finals = np.array([row.metric_finals[metric], row.finals])
    return finals[:, np.isfinite(finals).all(axis=0)]


def _draw_series(
    axes: Any, series: _Series, metric: str, scale: Scale, style: dict[str, Any]
) -> Any:
    """Draw a series with its error bars, and return its line."""
    means = np.empty((2, len(series.rows)))  # [x or y, row]
    bands = np.empty((2, 2, len(series.rows)))  # [x or y, low or high, row]
    for index, row in enumerate(series.rows):
        x, y = _select_trials(row, metric)
        y = y / scale.get_divisor(row)
        means[:, index] = x.mean(), y.mean()
        bands[..., index] = scale.compute_unbounded_band(x), scale.compute_band(y, row)
    x_errors, y_errors = abs(bands - means[:, None])
    bar_style = {"color": style["color"], "elinewidth": 0.5 * style["linewidth"], "alpha": 0.55}
    axes.errorbar(*means, y_errors, x_errors, linestyle="none", **bar_style)
    if not series.is_ordered:
        style = style | {"linestyle": "none"}
    (line,) = axes.plot(*means, zorder=3, **style)
    return line


def _label_points(axes: Any, drawn: list[tuple[_Series, Any]]) -> None:
    """Write each point's swept value beside it, where it overlaps the fewest other elements."""
    points = np.concatenate([line.get_xydata() for _, line in drawn])
    pixels = axes.transData.transform(points)
    marker_radius = 4 * axes.figure.dpi / 72
    occupied_boxes: list[Any] = []
    paths = [
        line.get_path().transformed(axes.transData)
        for _, line in drawn
        if line.get_linestyle() != "None"
    ]
    for series, line in drawn:
        for index, (row, point) in enumerate(zip(series.rows, line.get_xydata(), strict=True)):
            is_end = index in (0, len(series.rows) - 1)
            if not series.key or (len(points) > MAX_LABELLED_POINTS and not is_end):
                continue
            text = escape_mathtext(format_value(row.record.get_setting(series.key)))
            options = {"textcoords": "offset points", "size": "small", "color": line.get_color()}
            label = axes.annotate(text, point, (0, 0), zorder=4, in_layout=False, **options)
            candidates = []
            for distance, y_sign, x_sign in product((3.5, 11), (1, -1), (1, -1)):
                settings = {
                    "position": (3.5 * x_sign, distance * y_sign),
                    "ha": "left" if x_sign > 0 else "right",
                    "va": "bottom" if y_sign > 0 else "top",
                }
                label.set(**settings)
                box = label.get_window_extent()
                penalty = (
                    box.count_overlaps(occupied_boxes)
                    + box.padded(0.7 * marker_radius).count_contains(pixels)
                    + 0.3 * sum(path.intersects_bbox(box, filled=False) for path in paths)
                    + 0.05 * (distance - 3.5)
                    + 4
                    - axes.bbox.count_contains(box.corners())
                )
                candidates.append((penalty, settings, box))
                if not penalty:
                    break
            _, settings, box = min(candidates, key=lambda candidate: candidate[0])
            label.set(**settings)
            occupied_boxes.append(box)


def plot_tradeoff(rows: list[Curve], canvas: Canvas, scale: Scale, metric: str) -> Figure:
    """Draw each row's final G against its final `metric`. A line joins the points of a sweep."""
    trial_counts = {id(row): _select_trials(row, metric).shape[1] for row in rows}
    warn_missing_metric(metric, ((row, len(row.finals) - trial_counts[id(row)]) for row in rows))
    rows = [row for row in rows if trial_counts[id(row)]]
    if not rows:
        raise InputError(f"no trial has a final value of {metric!r}, so there is nothing to draw")
    line_styles = LineStyles(rows, canvas)
    panels = [
        list(_iter_series(world_rows, line_styles))
        for world_rows in group_by(rows, lambda row: row.record.world_name)
    ]
    styles = line_styles.build_caption_styles(
        (series.caption, series.rows[0]) for panel in panels for series in panel
    )
    size = (5.6, 4.2) if len(panels) <= 2 else (4.2, 3.3) if len(panels) <= 9 else (3.4, 2.6)
    all_axes = canvas.create_panels(len(panels), size, sharey=scale.is_normalised)
    y_label = scale.format_y_label(rows, canvas, "final ", filter(None, trial_counts.values()))
    legend: dict[str, Any] = {}
    drawn_panels = []
    for axes, panel in zip(all_axes, panels, strict=True):
        drawn = [
            (series, _draw_series(axes, series, metric, scale, styles[series.caption]))
            for series in panel
        ]
        drawn_panels.append(drawn)
        legend |= {series.caption: line for series, line in drawn}
        axes.set(xlabel=f"final {canvas.get_label(metric)}", ylabel=y_label)
        axes.margins(0.08)
        if (first_row := panel[0].rows[0]).shows_world:
            canvas.set_title(axes, canvas.get_label(first_row.record.world_name))
    keys = dict.fromkeys(series.key for panel in panels for series in panel if series.key)
    legend_title = f"at points: {', '.join(map(line_styles.format_key, keys))}" if keys else ""
    entries = [(line, caption) for caption, line in legend.items()]
    figure = canvas.finalise_figure(entries, "", legend_title)
    if keys:
        figure.draw_without_rendering()  # the labels' positions depend on the final layout
        for axes, drawn in zip(all_axes, drawn_panels, strict=True):
            _label_points(axes, drawn)
    return figure
