"""Drawing a table of numbers as a heat map."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Normalize


def draw_heat_map(
    axes: Any,
    values: np.ndarray,
    column_labels: Sequence[str],
    row_labels: Sequence[str],
    norm: Normalize,
    colormap_name: str = "viridis",
) -> None:
    """Draw `values` [row, column] as coloured cells, annotated with their values if those fit."""
    colormap = colormaps[colormap_name].with_extremes(bad="#DDDDDD")
    axes.imshow(values, cmap=colormap, norm=norm)
    width_inches = axes.bbox.width / axes.figure.dpi
    is_annotated = len(column_labels) <= 2.6 * width_inches and len(row_labels) <= 12
    for (row, column), value in np.ndenumerate(values):
        if is_annotated and np.isfinite(value):
            luminance = np.dot(colormap(norm(value))[:3], [0.3, 0.59, 0.11])
            colour = "black" if luminance > 0.5 else "white"
            text = _format_cell_value(value)
            axes.text(column, row, text, ha="center", va="center", color=colour, size="small")
    for axis, labels in (axes.xaxis, column_labels), (axes.yaxis, row_labels):
        # The stride is odd, so that if two kinds of agent alternate, both kinds get labels.
        stride = -(-len(labels) // max(4, int(5 * width_inches))) | 1
        axis.set_ticks(range(0, len(labels), stride), labels[::stride])
    if sum(len(label.get_text()) + 1 for label in axes.get_xticklabels()) > 11 * width_inches:
        for label in axes.get_xticklabels():
            label.set(rotation=45, ha="right", rotation_mode="anchor")
    axes.grid(False)


def _format_cell_value(value: float) -> str:
    if abs(value) >= 100 or value == 0:
        return f"{value:.0f}"
    if abs(value) < 0.005:
        return f"{value:.0e}"
    return f"{value:.2f}" if abs(value) < 10 else f"{value:.1f}"


def add_colour_bar(panels: list[Any], quantity: str) -> None:
    """Add one colour bar for heat maps that have the same `norm`."""
    panels[0].figure.colorbar(panels[0].images[-1], ax=panels, label=quantity)
