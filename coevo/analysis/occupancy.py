"""Replaying a world that has sections but no positions, such as the Beach."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from coevo.analysis.replay import Replay, capture_frame, render_agg_canvas, select_frame_indices
from coevo.core.files import write_csv
from coevo.rendering.plots.canvas import Canvas, FigureOptions
from coevo.rendering.plots.style import escape_mathtext


@dataclass(repr=False)
class OccupancyReplay(Replay):
    """A replay that shows the number of agents in each section, at the start and later."""

    @cached_property
    def occupancy(self) -> np.ndarray:
        """The number of agents in each section, as [state, section]."""
        return self.rollout.domain.occupancy(self.rollout.trajectory)[..., 0]

    def _draw_bars(self, state_index: int, canvas: Canvas) -> Figure:
        (axes,) = canvas.create_panels(1)
        sections = np.arange(self.occupancy.shape[1])
        legend = []
        bar_series = (-0.2, 0, "#BBBBBB"), (0.2, state_index, canvas.get_colour("agents", 0))
        for offset, bar_state, colour in bar_series:
            bars: Any = axes.bar(sections + offset, self.occupancy[bar_state], 0.4, color=colour)
            if len(sections) <= 15:
                axes.bar_label(bars, size="small")
            legend.append((bars, "start" if offset < 0 else f"step {state_index:>3}"))
        axes.set(xlabel="section", ylabel="agents", ylim=(0, 1.08 * self.occupancy.max()))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        canvas.set_title(axes, escape_mathtext(self.title))
        return canvas.finalise_figure(legend)

    def plot(self, **figure_options: Unpack[FigureOptions]) -> Figure:
        with Canvas(**figure_options) as canvas:
            return self._draw_bars(len(self.occupancy) - 1, canvas)

    def frames(self, **figure_options: Unpack[FigureOptions]) -> list[Image.Image]:
        with Canvas(**figure_options) as canvas:
            state_indices = select_frame_indices(len(self.occupancy), 50)
            figures = (self._draw_bars(index, canvas) for index in state_indices)
            return [capture_frame(render_agg_canvas(figure, canvas)) for figure in figures]

    def _write_csv(self, path: Path) -> None:
        table = pd.DataFrame(self.occupancy).add_prefix("section_")
        write_csv(path, table.reset_index(names="state"))
