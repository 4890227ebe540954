"""Text labels beside points, positioned so that they cover no label and no marker."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from coevo.rendering.plots.text_layout import measure_text_width

# From a point to its label, in order of preference.
_DIRECTIONS = np.array([(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)])
# From a point to its label's edge, in marker radii. Beyond the first, a leader line joins them.
_DISTANCES = np.array([1.1, 3.2, 5.3])


class PointLabels(Artist):
    """Labels the points in `positions` [label, xy], and hides a label that fits nowhere.

    The labels avoid their points and `obstacles` [point, xy], which are markers of up to
    `marker_radius` typographic points. Only the final layout tells where there is space, so this
    artist positions them each time it is drawn, which must be before its `artists`.
    """

    def __init__(
        self,
        axes: Any,
        texts: Sequence[str],
        colours: Sequence[Any],
        font_size: str,
        marker_radius: float,
        zorder: float,
    ) -> None:
        super().__init__()
        self.positions = np.zeros((len(texts), 2))
        self.obstacles = np.empty((0, 2))
        self.marker_radius = marker_radius
        style = {"ha": "center", "va": "center", "size": font_size, "in_layout": False}
        outline = [withStroke(linewidth=2, foreground="white")]
        self.labels = [
            axes.text(0, 0, text, color=colour, zorder=zorder, path_effects=outline, **style)
            for text, colour in zip(texts, colours, strict=False)
        ]
        self.leader_lines = axes.add_line(
            Line2D([], [], color="#555555", linewidth=0.5, zorder=zorder - 2)
        )
        self.artists = [self.leader_lines, *self.labels]
        self._half_sizes = np.array([_measure_label(label) / 2 for label in self.labels])
        self._candidate_indices = [0] * len(texts)  # each label's last choice
        self.set(zorder=0, in_layout=False)
        axes.add_artist(self)

    def draw(self, renderer: Any) -> None:
        """Move each label to its first free candidate position."""
        if not self.labels:
            return
        axes: Any = self.axes
        scale = renderer.points_to_pixels(1)
        to_data = axes.transData.inverted().transform
        points = axes.transData.transform(self.positions)
        centres = np.vstack([points, axes.transData.transform(self.obstacles)])  # [box, xy]
        half_sizes = np.full_like(centres, self.marker_radius * scale)
        low, high = axes.bbox.get_points()
        leader_points = []
        gaps = (_DISTANCES[:, None, None] * self.marker_radius * scale * _DIRECTIONS).reshape(-1, 2)
        for index, (label, point) in enumerate(zip(self.labels, points, strict=True)):
            half_size = self._half_sizes[index] * scale
            candidates = point + gaps + np.sign(gaps) * half_size  # [candidate, xy]
            overlaps = (abs(candidates[:, None] - centres) < half_size + half_sizes).all(axis=2)
            is_inside = (candidates - half_size >= low) & (candidates + half_size <= high)
            is_free = is_inside.all(axis=1) & ~overlaps.any(axis=1)
            label.set_visible(is_free.any())
            if not is_free.any():
                continue
            choice = int(is_free.argmax())
            # In an animation, a label that stays on its side of the point is easier to follow.
            previous = self._candidate_indices[index]
            is_equally_near = previous // len(_DIRECTIONS) == choice // len(_DIRECTIONS)
            if self.get_animated() and is_free[previous] and is_equally_near:
                choice = previous
            self._candidate_indices[index] = choice
            label.set_position(to_data(candidates[choice]))
            centres = np.vstack([centres, candidates[choice]])
            half_sizes = np.vstack([half_sizes, half_size])
            if choice >= len(_DIRECTIONS):
                leader_points += [*to_data([point, point + gaps[choice]]), (np.nan, np.nan)]
        self.leader_lines.set_data(*np.reshape(leader_points, (-1, 2)).T)


def _measure_label(label: Any) -> np.ndarray:
    """Return a label's width and height in typographic points."""
    text = label.get_text()
    width = 72 * measure_text_width(text, label.get_fontproperties())
    return np.array([width + 1, 1.2 * label.get_fontsize() * (text.count("\n") + 1)])
