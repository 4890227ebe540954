"""The freeze study: sections 4.3 and 5 of the influence paper."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.spatial.distance import jensenshannon

from coevo.rendering.plots import scene
from coevo.rendering.plots.canvas import Canvas, FigureOptions
from coevo.rendering.plots.style import escape_mathtext
from coevo.rendering.report import MAX_ROWS, Report
from coevo.rendering.tables.text_table import TextTable, format_mean_and_sem, format_number
from coevo.results.statistics import compute_sem
from domains.core.errors import InputError
from domains.core.protocol import Domain
from fitness.rollout import Rollout

BIN_COUNT = 20
MAX_SCATTER_AGENTS = 3  # per figure
SAMPLE_TYPES = "states", "actions"
Samples = dict[str, np.ndarray]  # by arm: [episode, state or step, dimension]


def _check_sample_type(sample_type: str) -> None:
    if sample_type not in SAMPLE_TYPES:
        raise InputError(f'`what` must be "states" or "actions", not {sample_type!r}')


def _flatten_valid_samples(samples: np.ndarray) -> np.ndarray:
    """Return the samples [..., dimension] that are not NaN, as [point, dimension]."""
    points = samples.reshape(-1, samples.shape[-1])
    return points[~np.isnan(points[:, 0])]


def compute_js_divergence(a: np.ndarray, b: np.ndarray) -> float:
    """Return the Jensen-Shannon divergence in bits between two sets of samples [..., dimension].

    It runs from 0 for identical to 1 for disjoint. Both sets are binned on one grid. Up to two
    dimensions are binned jointly; with more, the result is the mean over single dimensions.
    """
    a, b = _flatten_valid_samples(a), _flatten_valid_samples(b)
    if not (len(a) and len(b)):
        return np.nan
    if a.shape[1] > 2:
        dimensions = range(a.shape[1])
        divergences = [compute_js_divergence(a[:, [index]], b[:, [index]]) for index in dimensions]
        return float(np.mean(divergences))
    edges = np.histogramdd(np.vstack([a, b]).astype(float), BIN_COUNT)[1]
    return float(jensenshannon(*(np.histogramdd(x, edges)[0].ravel() for x in (a, b)), base=2) ** 2)


@dataclass(repr=False)
class FreezeStudy(Report):
    """The same spawns rolled out twice: with all agents free, and with some agents frozen.

    These two rollouts are the study's arms, named `free` and `frozen`.
    """

    arms: dict[str, Rollout]
    frozen_agents: list[int]
    frozen_label: str  # of the frozen agent or kind
    label: str

    @property
    def domain(self) -> Domain:
        """The domain of both arms."""
        return self.arms["free"].domain

    @property
    def teammates(self) -> list[int]:
        """The indices of the agents that were never frozen."""
        return [
            agent for agent in range(len(self.domain.roster)) if agent not in self.frozen_agents
        ]

    @cached_property
    def _states(self) -> dict[str, np.ndarray]:
        """Each arm's positions, or else observations, as [state, agent, dimension, batch]."""
        if self.domain.has_positions:
            return {arm: rollout.positions for arm, rollout in self.arms.items()}
        observe = self.domain.observe
        return {
            arm: np.array([observe(state) for state in rollout.trajectory.states])
            for arm, rollout in self.arms.items()
        }

    def samples(self, what: str, agent: int) -> Samples:
        """Return one agent's states or actions in each arm.

        Args:
            what: "states" or "actions". A state is a position, or in a world without positions an
                observation.
            agent: The agent's index.

        Returns:
            A dict from each arm's name to an array [episode, state or step, dimension]. It is NaN
            after the episode has ended or the agent has left.
        """
        _check_sample_type(what)
        agent_spec = self.domain.roster[agent]
        real = self.arms["free"].real
        if what == "states":
            arrays = self._states
            width = 2 if self.domain.has_positions else agent_spec.observations
        else:
            arrays = {arm: rollout.actions for arm, rollout in self.arms.items()}
            width = 1 if agent_spec.discrete else agent_spec.actions
        samples = {}
        for arm, values in arrays.items():
            trajectory = self.arms[arm].trajectory
            is_valid = trajectory.plays[: len(values), agent]
            if what == "states" and self.domain.has_positions:
                is_valid = trajectory.has_state
            elif what == "states" and not self.domain.can_end_early:
                is_valid = np.ones_like(is_valid)
            masked_values = np.where(is_valid[:, None], values[:, agent, : max(width, 1)], np.nan)
            samples[arm] = masked_values[..., real].transpose(2, 0, 1)
        return samples

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A DataFrame of each arm's mean `G` and captures. A capture is one POI in one episode."""
        rows = []
        for arm, rollout in self.arms.items():
            G = rollout.G[rollout.real]
            row: dict[str, Any] = {
                "arm": arm,
                "episodes": len(G),
                "G": G.mean(),
                "sem": float(compute_sem(G)),
            }
            landmarks = self.domain.landmarks(rollout.trajectory)
            if pois := [landmark for landmark in landmarks if landmark.is_poi]:
                captured = np.array([poi.captured[rollout.real] for poi in pois])
                row |= {
                    "captured": captured.sum(),
                    "of": captured.size,
                    "capture_rate": captured.mean(),
                }
            rows.append(row)
        return pd.DataFrame(rows)

    @cached_property
    def divergences(self) -> pd.DataFrame:
        """A DataFrame of how far each teammate's `states` and `actions` differ between the arms.

        The values are Jensen-Shannon divergences in bits, from 0 for identical to 1 for disjoint.
        """
        columns = {
            sample_type: [
                compute_js_divergence(*self.samples(sample_type, agent).values())
                for agent in self.teammates
            ]
            for sample_type in SAMPLE_TYPES
        }
        names = [self.domain.names[index] for index in self.teammates]
        return pd.DataFrame({"agent": names, **columns})

    def table(self, what: str) -> pd.DataFrame:
        """Return a DataFrame with a row per arm, agent, episode and step.

        `what` chooses its values: "states" or "actions".
        """
        tables = []
        for agent, name in enumerate(self.domain.names):
            for arm, values in self.samples(what, agent).items():
                episode, step = np.indices(values.shape[:2]).reshape(2, -1)
                dimension_names = self._get_dimension_names(what, values)
                columns = dict(zip(dimension_names, values.reshape(len(step), -1).T, strict=True))
                keys = {"arm": arm, "agent": name, "episode": episode, "step": step}
                tables.append(pd.DataFrame(keys | columns).dropna())
        return pd.concat(tables, ignore_index=True)

    def _get_dimension_names(self, sample_type: str, values: np.ndarray) -> list[str]:
        if sample_type == "states" and self.domain.has_positions:
            return ["x", "y"]
        prefix = "observation" if sample_type == "states" else "action"
        return [f"{prefix}_{index}" for index in range(values.shape[-1])]

    def _format_title(self, arm: str, canvas: Canvas) -> str:
        if arm == "free":
            return "(A) all free"
        return f"(B) {canvas.get_label(self.frozen_label)} frozen"

    def plot_trajectories(
        self, episode: int = 0, **figure_options: Unpack[FigureOptions]
    ) -> Figure:
        """Return a figure of episode number `episode` in each arm: the influence paper's Figure 2.

        `figure_options` takes the keys of `FigureOptions`. Raises InputError in a world without
        positions.
        """
        paths = [rollout.positions[..., episode] for rollout in self.arms.values()]
        landmarks_by_arm = [
            self.domain.landmarks(rollout.trajectory) for rollout in self.arms.values()
        ]
        limits = scene.compute_axis_limits(
            np.array(paths),
            landmarks_by_arm[0],
            slice(episode, episode + 1),
            self.domain.map_corners,
        )
        size = scene.compute_panel_size(limits, 4.0)
        with Canvas(**figure_options) as canvas:
            max_columns = 1 if size[0] > 1.5 * size[1] else 2
            all_axes = canvas.create_panels(2, size, max_columns, is_map=True)
            styles, legend = scene.build_agent_styles(self.domain, canvas)
            handles_by_label: dict[str, Any] = {}
            for axes, path, landmarks, (arm, rollout) in zip(
                all_axes, paths, landmarks_by_arm, self.arms.items(), strict=True
            ):
                scene.configure_map_axes(axes, limits)
                canvas.set_title(
                    axes, f"{self._format_title(arm, canvas)}\nG = {rollout.G[episode]:.3g}"
                )
                no_headings = np.full(path.shape[:2], np.nan)
                renderer = scene.EpisodeRenderer(
                    axes, canvas, [], styles, path, no_headings, landmarks, episode
                )
                boundary_legend = scene.draw_boundaries(axes, self.domain, styles)
                handles_by_label |= {
                    label: handle for handle, label in [*renderer.legend, *boundary_legend]
                }
            map_legend = [(handle, label) for label, handle in handles_by_label.items()]
            return canvas.finalise_figure([*legend, scene.START_LEGEND_ENTRY, *map_legend])

    def plot_scatter(self, what: str, **figure_options: Unpack[FigureOptions]) -> Figure:
        """Return scatter plots of each arm, for up to three teammates that changed most.

        `what` is "states" for the influence paper's Figure 3, or "actions" for its Figure 4.
        `figure_options` takes the keys of `FigureOptions`.
        """
        _check_sample_type(what)
        divergences = self.divergences[what].nlargest(MAX_SCATTER_AGENTS)
        divergences = divergences.iloc[: max(1, (divergences > 0).sum())]
        with Canvas([*self.domain.names, *self.domain.kinds], **figure_options) as canvas:
            all_axes = canvas.create_panels(
                2 * len(divergences), (4.2, 3.9), 2, min_panel_width=0.5
            )
            for row, (index, divergence) in enumerate(divergences.items()):
                axes_pair = all_axes[2 * row : 2 * row + 2]
                agent = self.teammates[index]
                axes_pair[1].sharex(axes_pair[0])
                axes_pair[1].sharey(axes_pair[0])
                self._draw_scatter(axes_pair, canvas, what, agent)
                name = canvas.get_label(self.domain.names[agent])
                notes = name, f"diverges {divergence:.2f} bits"
                for axes, arm, note in zip(axes_pair, self.arms, notes, strict=True):
                    canvas.set_title(axes, f"{self._format_title(arm, canvas)}\n{note}")
            episode_count = self.arms["free"].real.sum()
            return canvas.finalise_figure(
                heading=escape_mathtext(f"{self.label}: {what} in {episode_count} rollouts")
            )

    def _draw_scatter(
        self, axes_pair: list[Any], canvas: Canvas, sample_type: str, agent_index: int
    ) -> None:
        """Draw the two dimensions that vary most, or a histogram if there is only one dimension."""
        samples = self.samples(sample_type, agent_index)
        agent_spec = self.domain.roster[agent_index]
        all_points = np.vstack(list(map(_flatten_valid_samples, samples.values())))
        dimensions = np.sort(np.argsort(-all_points.var(axis=0), kind="stable")[:2])
        labels = [self._get_dimension_names(sample_type, all_points)[index] for index in dimensions]
        colour_name = agent_spec.name if agent_spec.name in canvas.colours else agent_spec.kind
        colour = canvas.get_colour(colour_name, 0)
        for axes, values in zip(axes_pair, samples.values(), strict=True):
            points = _flatten_valid_samples(values)[:, dimensions]
            if len(dimensions) == 2:
                marker_style = {"s": 14 * canvas.line_scale**3, "alpha": 0.12, "linewidths": 0}
                axes.scatter(*points.T, color=colour, rasterized=True, **marker_style)
                axes.set(xlabel=labels[0], ylabel=labels[1])
            else:
                edges = np.histogram_bin_edges(all_points[..., dimensions], BIN_COUNT)
                if sample_type == "actions" and agent_spec.discrete:
                    edges = np.arange(agent_spec.actions + 1) - 0.5
                axes.hist(points[:, 0], edges, color=colour, rwidth=0.9)
                axes.set(xlabel=labels[0], ylabel="steps")

    def _build_figures(self, **figure_options: Unpack[FigureOptions]) -> dict[str, Figure]:
        figures = {
            f"freeze-{sample_type}": self.plot_scatter(sample_type, **figure_options)
            for sample_type in SAMPLE_TYPES
        }
        if self.domain.has_positions:
            figures = {"freeze-trajectories": self.plot_trajectories(**figure_options)} | figures
        return figures

    def _build_dataframes(self) -> dict[str, pd.DataFrame]:
        tables = {f"freeze-{sample_type}": self.table(sample_type) for sample_type in SAMPLE_TYPES}
        return tables | {"freeze-summary": self.summary, "freeze-divergence": self.divergences}

    def _build_text_tables(self) -> list[TextTable]:
        arms = self.summary
        teammates = self.divergences.nlargest(MAX_ROWS, "actions")
        score_columns = {
            self.frozen_label: arms["arm"],
            "G, mean ± SEM": map(format_mean_and_sem, arms["G"], arms["sem"], strict=True),
        }
        if "of" in arms:
            score_columns["POIs captured"] = map(
                "{} of {}".format, arms["captured"], arms["of"], strict=True
            )
        divergence_columns = {"teammate": teammates["agent"]}
        divergence_columns |= {
            sample_type: [format_number(divergence, ".3f") for divergence in teammates[sample_type]]
            for sample_type in SAMPLE_TYPES
        }
        return [
            TextTable.from_columns(f"Freeze study of {self.label}", score_columns),
            TextTable.from_columns(
                "Jensen-Shannon divergence in bits, free against frozen", divergence_columns
            ),
        ]
