"""Drawing agents and landmarks on a plane."""

import re
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Rectangle
from matplotlib.patheffects import withStroke

from coevo.rendering.plots.canvas import MAP_MARGINS, Canvas
from coevo.rendering.plots.point_labels import PointLabels
from coevo.rendering.plots.style import DASHES, PALETTE, SOLID_MARKERS
from domains.core.protocol import Domain, Landmark

MAX_AGENT_LABELS = 24  # beyond this many agents, their names would hide their paths
POI_COLOUR = "#555555"
START_LEGEND_ENTRY = (
    Line2D([], [], color="black", marker="o", markerfacecolor="none", linestyle=""),
    "start",
)

Legend = list[tuple[Any, str]]


def build_agent_styles(domain: Domain, canvas: Canvas) -> tuple[list[dict[str, Any]], Legend]:
    """Return a line style per agent, and the legend. Over four agents are styled by kind."""
    groups = domain.names if len(domain.names) <= 4 else domain.kinds
    kind_by_name = dict(zip(domain.names, domain.kinds, strict=True))
    canvas.valid_names |= dict.fromkeys([*domain.names, *domain.kinds])
    styles: dict[str, dict[str, Any]] = {}
    path_width = 1.4 if len(domain.names) <= 4 else 0.9
    for index, group in enumerate(dict.fromkeys(groups)):
        colour_name = group if group in canvas.colours else kind_by_name.get(group, group)
        styles[group] = {
            "color": canvas.get_colour(colour_name, index),
            "marker": SOLID_MARKERS[index % len(SOLID_MARKERS)],
            "markersize": 6 * canvas.line_scale,
            "linestyle": DASHES[index % 2],
            "linewidth": path_width * canvas.line_scale,
        }
    legend = [(Line2D([], [], **style), canvas.get_label(group)) for group, style in styles.items()]
    return [styles[group] for group in groups], legend[: 2 * len(PALETTE)]


def compute_axis_limits(
    points: np.ndarray, landmarks: list[Landmark], episodes: slice, map_corners: np.ndarray | None
) -> np.ndarray:
    """Return axis limits [xy, low or high] around points [..., xy] and the landmarks.

    The limits include `map_corners` too, unless the map is over ten times as large.
    """
    positions = [points.reshape(-1, 2)]
    span = np.ptp(positions[0], axis=0).max()
    for landmark in landmarks:
        # A huge capture radius is ignored, since showing it would shrink everything else to a dot.
        radius = landmark.radius if landmark.radius <= max(span, 10) else 0
        centres = landmark.position[:, episodes].T
        centres = centres[np.isfinite(centres).all(axis=1)]  # some episodes may not have it
        positions += [centres + radius, centres - radius]
    extent = np.ptp(np.vstack(positions), axis=0).max()
    if map_corners is not None and np.ptp(map_corners, axis=0).max() <= 10 * extent:
        positions.append(map_corners)
    low, high = np.vstack(positions).min(axis=0), np.vstack(positions).max(axis=0)
    size = np.maximum(high - low, 0.15 * (high - low).max()).clip(min=1e-3)
    return (low + high)[:, None] / 2 + np.outer(size + 0.08 * size.max(), [-0.5, 0.5])


def compute_panel_size(limits: np.ndarray, inches: float = 5.0) -> tuple[float, float]:
    """Return a panel's size in inches, with the aspect ratio of `limits` plus label margins."""
    aspect = float(np.ptp(limits[0]) / np.ptp(limits[1]))
    return max(inches * aspect**0.5, 3.5) + MAP_MARGINS[0], inches / aspect**0.5 + MAP_MARGINS[1]


def configure_map_axes(axes: Any, limits: np.ndarray) -> None:
    """Set the axes to `limits` [xy, low or high], with equal scales in x and y."""
    axes.set(xlim=limits[0], ylim=limits[1], xlabel="x", ylabel="y", aspect="equal")


def draw_boundaries(axes: Any, domain: Domain, styles: list[dict[str, Any]]) -> Legend:
    """Draw the map's edge, and each fence in its agent's colour. Return their legend."""
    legend: Legend = []

    def draw_rectangle(corners: np.ndarray, **style: Any) -> None:
        axes.add_patch(Rectangle(tuple(corners[0]), *np.ptp(corners, axis=0), fill=False, **style))

    if domain.map_corners is not None:
        draw_rectangle(domain.map_corners, color="black", linewidth=1)
        legend.append((Line2D([], [], color="black", linewidth=1), "edge of the map"))
    for agent_index, corners in domain.fence_corners.items():
        draw_rectangle(corners, color=styles[agent_index]["color"], linestyle=":", linewidth=1.8)
    if domain.fence_corners:
        legend.append((Line2D([], [], color=POI_COLOUR, linestyle=":", linewidth=1.8), "fence"))
    return legend


class EpisodeRenderer:
    """Draws one episode's agents and landmarks at its last state. `draw_state` changes the state.

    `paths` is [state, agent, xy]. `headings` is [state, agent], with NaN for an agent without one.
    """

    def __init__(
        self,
        axes: Any,
        canvas: Canvas,
        names: list[str],
        styles: list[dict[str, Any]],
        paths: np.ndarray,
        headings: np.ndarray,
        landmarks: list[Landmark],
        episode: int,
    ) -> None:
        self.canvas = canvas
        self.paths = paths
        self.headings = headings
        self.legend: Legend = []
        self.moving_landmarks: list[tuple[np.ndarray, Circle, Line2D]] = []
        self.landmark_markers: list[Any] = []
        for landmark in landmarks:
            self._add_landmark(axes, landmark, episode)
        start_style = {
            "color": "black",
            "mfc": "none",
            "markersize": 8 * canvas.line_scale,
            "zorder": 5,
        }
        axes.plot(*paths[0].T, "o", **start_style)
        self.lines = [axes.plot([], [], markevery=[-1], zorder=3, **style)[0] for style in styles]
        colours = [style["color"] for style in styles]
        # A dot shows an agent whose marker is under a landmark's.
        dot_area = (3.5 * canvas.line_scale) ** 2
        self.dots = axes.scatter(*paths[0].T, dot_area, color=colours, linewidths=0, zorder=5.6)
        arrow_style = {"angles": "uv", "units": "inches", "scale": 4, "width": 0.022, "zorder": 4}
        self.arrows = axes.quiver(
            *paths[0].T, *np.zeros((2, len(styles))), color=colours, **arrow_style
        )
        max_label_count = 4 if canvas.is_small else MAX_AGENT_LABELS
        self.labels = PointLabels(
            axes,
            list(map(canvas.get_label, names if len(names) <= max_label_count else [])),
            colours,
            font_size="small" if canvas.is_small else "x-small",
            marker_radius=5 * canvas.line_scale,
            zorder=6,
        )
        # An animation redraws these for each state. Static landmarks' markers are among them,
        # since they are drawn over the paths.
        self.artists = [
            *(disc for _, disc, _ in self.moving_landmarks),
            *self.lines,
            self.arrows,
            *self.landmark_markers,
            self.dots,
            self.labels,
            *self.labels.artists,
        ]
        self.draw_state(len(paths) - 1)

    def _add_landmark(self, axes: Any, landmark: Landmark, episode: int) -> None:
        """Draw a landmark and its capture radius. A POI is a star, which is filled if captured."""
        position = landmark.position[:, episode]
        is_captured = landmark.captured[episode]
        style: dict[str, Any] = {"marker": "D", "color": PALETTE[4], "mfc": "none", "mew": 1.5}
        label = re.sub(r"_\d+$", "", landmark.name)  # numbered markers share a legend entry
        if landmark.is_poi:
            style = {
                "marker": "*",
                "color": POI_COLOUR,
                "mfc": POI_COLOUR if is_captured else "white",
            }
            label = "POI, captured" if is_captured else "POI, missed"
        style["markersize"] = 12 * self.canvas.line_scale
        label = self.canvas.get_label(label)
        # Agents gather at landmarks, so the marker is on top, with a white outline.
        outline: Any = [withStroke(linewidth=1.6 * self.canvas.line_scale, foreground="white")]
        marker = Line2D(*position[:, None], markevery=[-1], linewidth=0.7, zorder=5.5, **style)
        marker.set_path_effects(outline if landmark.is_poi else [])
        self.landmark_markers.append(axes.add_line(marker))
        covers_map = landmark.radius > np.ptp(axes.get_xlim())
        disc = Circle(
            tuple(position),
            landmark.radius,
            facecolor="#55555518",
            edgecolor="#55555566",
            visible=not covers_map,
        )
        axes.add_patch(disc)
        if landmark.path is not None:
            self.moving_landmarks.append((landmark.path[..., episode], disc, marker))
        if label not in [legend_label for _, legend_label in self.legend]:
            self.legend.append((Line2D([], [], linestyle="", **style), label))

    def draw_state(self, state_index: int) -> None:
        """Update the artists to show the state at `state_index`."""
        for line, path in zip(self.lines, self.paths.swapaxes(0, 1), strict=True):
            line.set_data(*path[: state_index + 1].T)
        self.dots.set_offsets(self.paths[state_index])
        self.arrows.set_offsets(self.paths[state_index])
        self.arrows.set_UVC(np.cos(self.headings[state_index]), np.sin(self.headings[state_index]))
        for path, disc, marker in self.moving_landmarks:
            disc.set_center(tuple(path[state_index]))
            marker.set_data(*path[: state_index + 1].T)
        self.labels.positions = self.paths[state_index, : len(self.labels.positions)]
        landmarks = (marker.get_xydata()[-1] for marker in self.landmark_markers)
        self.labels.obstacles = np.vstack([self.paths[0], *landmarks])
