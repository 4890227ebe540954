"""Replaying an external environment that renders its own frames."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Unpack, cast

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from coevo.analysis.replay import MAX_FRAMES, Replay, quantise_frame, select_frame_indices
from coevo.core.files import write_csv
from coevo.rendering.plots.canvas import Canvas, FigureOptions
from coevo.rendering.plots.style import escape_mathtext
from domains.external.domain import ExternalDomain


@dataclass(repr=False)
class RenderedReplay(Replay):
    """A replay in an external environment, whose animation is that environment's rendering.

    If the domain has no positions, the figure is the last frame and the CSV contains the actions.
    If it has a `positions` hook and no renderer, the animation is drawn from the positions.
    """

    @cached_property
    def rendered_frames(self) -> list[np.ndarray]:
        """The environment's rendering of each state, as [row, column, rgb]."""
        return cast(ExternalDomain, self.rollout.domain).render_frames(self.rollout.trajectory)

    def frames(self, **figure_options: Unpack[FigureOptions]) -> list[Image.Image]:
        if not cast(ExternalDomain, self.rollout.domain).has_renderer:
            return super().frames(**figure_options)
        state_indices = select_frame_indices(len(self.rendered_frames), MAX_FRAMES)
        return [quantise_frame(self.rendered_frames[index]) for index in state_indices]

    def plot(self, **figure_options: Unpack[FigureOptions]) -> Figure:
        if self.rollout.domain.has_positions:
            return super().plot(**figure_options)
        with Canvas(**figure_options) as canvas:
            (axes,) = canvas.create_panels(1, (5, 5))
            axes.imshow(self.rendered_frames[-1])
            axes.set_axis_off()
            canvas.set_title(axes, escape_mathtext(self.title))
            return canvas.finalise_figure()

    def _write_csv(self, path: Path) -> None:
        if self.rollout.domain.has_positions:
            return super()._write_csv(path)
        columns = {
            f"{agent.name}_action_{action_index}": self.rollout.actions[
                :, agent_index, action_index, 0
            ]
            for agent_index, agent in enumerate(self.rollout.domain.roster)
            for action_index in range(1 if agent.discrete else agent.actions)
        }
        return write_csv(path, pd.DataFrame(columns).reset_index(names="step"))
