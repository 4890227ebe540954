"""One episode as a figure, an animation or a CSV."""

import io
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Unpack

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from coevo.core.files import open_output_file
from coevo.formats.trajectories import write_columns
from coevo.rendering.plots import scene
from coevo.rendering.plots.canvas import Canvas, FigureOptions
from coevo.rendering.plots.style import FORMATS, escape_mathtext, save_figure
from coevo.rendering.report import format_html_image
from domains.core.errors import check_choices
from domains.core.protocol import Landmark
from fitness.rollout import Rollout
from fitness.shaping import Shaping

MAX_FRAMES = 250
_LINK_STYLE: dict[str, Any] = {"color": "#009E73", "linewidth": 5, "alpha": 0.6}


@dataclass(repr=False)
class Replay:
    """One episode of a champion. A notebook shows it as an animation."""

    rollout: Rollout  # the episode is the first entry of its batch
    fitness: Shaping
    label: str

    @property
    def G(self) -> float:
        """The episode's team reward."""
        return float(self.rollout.G[0])

    @property
    def title(self) -> str:
        """Text that names the champion and the episode, with its G."""
        return f"{self.label}: G = {self.G:.4g}"

    @cached_property
    def paths(self) -> np.ndarray:
        """The agents' positions, as [state, agent, xy]."""
        return self.rollout.positions[..., 0]

    @cached_property
    def headings(self) -> np.ndarray:
        """The agents' headings [state, agent] in radians; NaN for an agent that has none."""
        headings = self.rollout.domain.agent_headings(self.rollout.trajectory.states)
        return np.full(self.paths.shape[:2], np.nan) if headings is None else headings[..., 0]

    @cached_property
    def landmarks(self) -> list[Landmark]:
        """A `Landmark` for each POI, which says whether the POI was captured."""
        return self.rollout.domain.landmarks(self.rollout.trajectory)

    @cached_property
    def links(self) -> np.ndarray:
        """An array with a row (state, k, j) wherever agent k influences agent j.

        Influence is determined by the condition's heuristic, or else by causal influence.
        """
        rows = [np.empty((0, 3), int)]
        for influence in self.fitness.iter_influences(self.rollout):
            pair_indices, states = np.nonzero(influence.get_mask()[..., 0])
            influenced = np.full(len(states), influence.influenced)
            rows.append(np.column_stack([states, influence.influencers[pair_indices], influenced]))
        return np.vstack(rows)

    def _draw_episode(
        self, canvas: Canvas, inches: float, extra_legend: scene.Legend
    ) -> tuple[Figure, scene.EpisodeRenderer]:
        domain = self.rollout.domain
        limits = scene.compute_axis_limits(self.paths, self.landmarks, slice(1), domain.map_corners)
        (axes,) = canvas.create_panels(1, scene.compute_panel_size(limits, inches), is_map=True)
        styles, legend = scene.build_agent_styles(domain, canvas)
        scene.configure_map_axes(axes, limits)
        title = escape_mathtext(self.title).replace(" = ", "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}")
        canvas.set_title(axes, title)
        renderer = scene.EpisodeRenderer(
            axes, canvas, domain.names, styles, self.paths, self.headings, self.landmarks, 0
        )
        boundary_legend = scene.draw_boundaries(axes, domain, styles)
        legend += [scene.START_LEGEND_ENTRY, *renderer.legend, *boundary_legend, *extra_legend]
        return canvas.finalise_figure(legend), renderer

    def plot(self, **figure_options: Unpack[FigureOptions]) -> Figure:
        """Return a figure of the episode. `figure_options` takes the keys of `FigureOptions`."""
        with Canvas(**figure_options) as canvas:
            return self._draw_episode(canvas, 5.0, [])[0]

    def frames(self, **figure_options: Unpack[FigureOptions]) -> list[Image.Image]:
        """Return the animation as a list of PIL images, which show each state's influence links.

        A long episode is subsampled to 250 frames.
        `figure_options` takes the keys of `FigureOptions`.
        """
        legend = [(Line2D([], [], **_LINK_STYLE), "influence")] if len(self.links) else []
        with Canvas(**figure_options) as canvas:
            figure, renderer = self._draw_episode(canvas, 4.5, legend)
            (axes,) = canvas.axes
            links = axes.add_collection(LineCollection([], capstyle="round", **_LINK_STYLE))
            step_label = axes.text(
                0.05, 0.95, "", transform=axes.transAxes, va="top", backgroundcolor="white"
            )
            animated_artists = [links, *renderer.artists, step_label]
            for artist in animated_artists:
                artist.set_animated(True)
            agg_canvas = render_agg_canvas(figure, canvas)
            background = agg_canvas.copy_from_bbox(figure.bbox)
            frames = []
            for state_index in select_frame_indices(len(self.paths), MAX_FRAMES):
                agg_canvas.restore_region(background)
                linked_agents = self.links[self.links[:, 0] == state_index, 1:]
                links.set_segments(self.paths[state_index][linked_agents])
                renderer.draw_state(state_index)
                step_label.set_text(f"step {state_index}")
                for artist in animated_artists:
                    axes.draw_artist(artist)
                frames.append(capture_frame(agg_canvas))
            return frames

    def save(self, path: str | Path, **figure_options: Unpack[FigureOptions]) -> None:
        """Write the episode to a file.

        Args:
            path: The file, whose extension chooses the format: .png, .pdf or .svg for a figure,
                .gif for an animation, or .csv for the trajectory.
            **figure_options: The keys of `FigureOptions`.

        Raises:
            InputError: The extension is unknown, or `path` is one of a run's files.
        """
        path = Path(path)
        extension = path.suffix.removeprefix(".").lower()
        check_choices(str(path), [extension], (*FORMATS, "gif", "csv"), "format")
        if extension == "csv":
            self._write_csv(path)
        elif extension == "gif":
            with open_output_file(path) as file:
                self._write_gif(file, **figure_options)
        else:
            save_figure(self.plot(**figure_options), path)

    def __repr__(self) -> str:
        return f"a replay of {self.title}"

    def _repr_html_(self) -> str:
        with io.BytesIO() as file:
            self._write_gif(file)
            return format_html_image(file.getvalue(), "gif")

    def _write_gif(self, file: IO[bytes], **figure_options: Unpack[FigureOptions]) -> None:
        first_frame, *later_frames = self.frames(**figure_options)
        durations_ms = [100] * len(later_frames) + [1500]
        first_frame.save(
            file, "GIF", save_all=True, append_images=later_frames, duration=durations_ms, loop=0
        )

    def _write_csv(self, path: Path) -> None:
        names = self.rollout.domain.names
        state_count = len(self.paths)
        columns = dict(zip(names, self.paths.swapaxes(0, 1), strict=True))
        for landmark in self.landmarks:
            positions = landmark.position[None] if landmark.path is None else landmark.path
            columns[landmark.name] = np.broadcast_to(positions[..., 0], (state_count, 2))
            if landmark.value is not None:
                columns[f"{landmark.name}_value"] = np.full(state_count, landmark.value[0])
        for name, heading in zip(names, self.headings.T, strict=True):
            if np.isfinite(heading).all():
                columns[f"{name}_heading"] = np.degrees(heading) % 360
        write_columns(path, columns)


def select_frame_indices(state_count: int, max_frame_count: int) -> list[int]:
    """Return up to `max_frame_count` evenly spaced state indices, including the first and last."""
    return list(np.unique(np.linspace(0, state_count - 1, max_frame_count).round().astype(int)))


def render_agg_canvas(figure: Figure, canvas: Canvas) -> Any:
    """Render the figure in memory, and return matplotlib's Agg canvas."""
    figure.set_dpi(150 if canvas.is_small else 100)
    agg_canvas = FigureCanvasAgg(figure)
    agg_canvas.draw()
    return agg_canvas


def capture_frame(agg_canvas: Any) -> Image.Image:
    """Return an Agg canvas's current image as a GIF frame."""
    return quantise_frame(np.asarray(agg_canvas.buffer_rgba()))


def quantise_frame(pixels: np.ndarray) -> Image.Image:
    """Return `pixels` [row, column, channel] as an image with a GIF's 256 colours."""
    return Image.fromarray(pixels).convert("RGB").quantize(method=Image.Quantize.FASTOCTREE)
