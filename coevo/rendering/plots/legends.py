"""Positioning a legend, and choosing its number of columns."""

from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.legend import Legend

from coevo.rendering.plots.text_layout import wrap_text

LegendEntries = Sequence[tuple[Artist, str]]

_FIGURE_LOCATIONS = {
    "right": "outside right upper",
    "below": "outside lower center",
    "above": "outside upper center",
}
_AXES_LOCATIONS: dict[str, dict[str, Any]] = {
    "right": {"loc": "upper left", "bbox_to_anchor": (1, 1)},
    "below": {"loc": "upper center", "bbox_to_anchor": (0.5, -0.22)},
    "above": {"loc": "lower center", "bbox_to_anchor": (0.5, 1)},
}
LOCATIONS = [*_FIGURE_LOCATIONS, "none", *Legend.codes]


def _create_legend(
    parent: Any, entries: LegendEntries, title: str, width_fraction: float = 0.7, **options: Any
) -> Any:
    """Add a legend to a figure or axes. Labels wrap at `width_fraction` of the parent's width."""
    # Labels are set afterwards: matplotlib would hide one that starts with an underscore.
    handles = [handle for handle, _ in entries]
    legend = parent.legend(handles, ["-"] * len(entries), title=title or None, **options)
    max_width = min(max(width_fraction * parent.bbox.width / parent.figure.dpi, 1), 3.4)
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(wrap_text(label, max_width, text.get_fontproperties()))
    return legend


def _create_horizontal_legend(
    parent: Any, entries: LegendEntries, title: str, **options: Any
) -> Any:
    """Add a legend in as few rows as the width of the figure or axes allows."""
    for row_count in range(-(-len(entries) // 8), len(entries) + 1):
        column_count = -(-len(entries) // row_count)
        legend = _create_legend(parent, entries, title, 0.8, ncols=column_count, **options)
        fits_parent = legend.get_window_extent().width <= 0.99 * parent.bbox.width
        if fits_parent or row_count == len(entries):
            break
        legend.remove()
    return legend


def add_to_axes(axes: Any, entries: LegendEntries, location: str, title: str) -> None:
    """Add a legend to one panel."""
    if entries and location != "none":
        is_horizontal = location in ("above", "below")
        create_legend = _create_horizontal_legend if is_horizontal else _create_legend
        create_legend(axes, entries, title, **_AXES_LOCATIONS.get(location, {"loc": location}))


def add_to_figure(
    figure: Any,
    first_axes: Any,
    entries: LegendEntries,
    location: str,
    title: str,
    resizable_dimensions: int,
) -> None:
    """Add a legend beside the panels, or in `first_axes` if `location` is an inner one.

    The figure grows to fit the legend, in the dimensions that the user did not set.
    `resizable_dimensions` is 0 for neither, 1 for the height, and 2 for the height and width.
    """
    width, height = figure.get_size_inches()
    if not entries or location not in _FIGURE_LOCATIONS:
        add_to_axes(first_axes, entries, location, title)
    elif location == "right":
        line_count = sum(1 + len(label) // 48 for _, label in entries)
        column_count = -(-line_count // int(height * (4.6 if resizable_dimensions == 2 else 7)))
        width_fraction = 1 if resizable_dimensions == 2 else 0.3
        legend = _create_legend(
            figure,
            entries,
            title,
            width_fraction,
            loc=_FIGURE_LOCATIONS[location],
            ncols=column_count,
        )
        legend_width = legend.get_window_extent().width / figure.dpi
        figure.set_size_inches(width + legend_width * (resizable_dimensions == 2), height)
    else:
        if location == "above" and (heading := figure.get_suptitle()):  # the two would overlap
            title = f"{heading}\n{title}".strip()
            figure.suptitle("")
        legend = _create_horizontal_legend(figure, entries, title, loc=_FIGURE_LOCATIONS[location])
        legend_height = legend.get_window_extent().height / figure.dpi
        figure.set_size_inches(width, height + legend_height * (resizable_dimensions > 0))
