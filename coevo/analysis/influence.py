"""The report of who influences whom in one team."""

from dataclasses import dataclass
from functools import cached_property
from typing import Unpack

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from coevo.rendering.plots.canvas import Canvas, FigureOptions
from coevo.rendering.plots.heat_maps import add_colour_bar, draw_heat_map
from coevo.rendering.plots.style import DASHES, PALETTE, escape_mathtext
from coevo.rendering.report import MAX_ROWS, Report
from coevo.rendering.tables.text_table import TextTable
from fitness.influence.causal_measure import CausalMeasure, CausalMeasurement
from fitness.models.accuracy import MIN_ACCURACY
from fitness.rollout import Rollout

MAX_LINES = 12


@dataclass(repr=False)
class InfluenceReport(Report):
    """The causal influence c between the agents of one team, averaged over some episodes."""

    rollout: Rollout
    measure: CausalMeasure
    label: str

    @cached_property
    def _measurement(self) -> CausalMeasurement:
        """The measurement, averaged over episodes.

        Its `c` is [pair, measured state]. Its `is_measured` counts each state's measured episodes.
        """
        measurement = self.measure(self.rollout, np.ones_like(self.rollout.domain.reach))
        is_measured = measurement.is_measured & self.rollout.real
        c = measurement.c.mean(axis=2, where=is_measured, dtype=float)
        return measurement._replace(c=c, is_measured=is_measured.sum(axis=1))

    @cached_property
    def model_accuracy(self) -> float | None:
        """The influence model's accuracy on these episodes, from 0 for a random guess to 1.

        It is None under `counterfactuals = "simulate"`. Below 0.5, the report's c is simulated.
        """
        if self.measure.counterfactuals == "simulate":
            return None
        return self.measure.measure_model_accuracy(self.rollout, self.rollout.domain.reach)

    @cached_property
    def matrix(self) -> pd.DataFrame:
        """A DataFrame of mean c, with a row per influencer and a column per influenced agent."""
        names = self.rollout.domain.names
        influencers, influenced, _, c, episode_counts = self._measurement
        means = np.zeros((len(names), len(names)))
        means[influencers, influenced] = c @ episode_counts / max(episode_counts.sum(), 1)
        np.fill_diagonal(means, np.nan)
        return pd.DataFrame(
            means, pd.Index(names, name="influencer"), pd.Index(names, name="influenced")
        )

    @property
    def table(self) -> pd.DataFrame:
        """A DataFrame with a row per `influencer` and `influenced` agent, by descending `c`."""
        rows = self.matrix.stack(future_stack=True).dropna().rename("c").reset_index()
        return rows.sort_values("c", ascending=False, kind="stable", ignore_index=True)

    @property
    def over_time(self) -> pd.DataFrame:
        """A DataFrame with the mean `c` at each `state`, for each pair that can have influence."""
        influencers, influenced, states, c, _ = self._measurement
        names = np.array(self.rollout.domain.names)
        return pd.DataFrame({
            "influencer": names[influencers].repeat(len(states)),
            "influenced": names[influenced].repeat(len(states)),
            "state": np.tile(states, len(c)),
            "c": c.ravel(),
        })  # fmt: skip

    def plot_matrix(self, **figure_options: Unpack[FigureOptions]) -> Figure:
        """Return a heat map of `matrix`. `figure_options` takes the keys of `FigureOptions`."""
        with Canvas(self.rollout.domain.kinds, **figure_options) as canvas:
            names = list(map(canvas.get_label, self.rollout.domain.names))
            means = self.matrix.to_numpy()
            side = min(3.6 + 0.25 * len(names), 9)
            (axes,) = canvas.create_panels(1, (side + 1.2, side))
            norm = Normalize(0, np.nanmax(means, initial=0) or 1)
            draw_heat_map(axes, means, names, names, norm, "Blues")
            add_colour_bar([axes], "mean causal influence c")
            axes.set(xlabel="influenced", ylabel="influencer")
            canvas.set_title(axes, escape_mathtext(self.label))
            return canvas.finalise_figure()

    def plot_over_time(self, **figure_options: Unpack[FigureOptions]) -> Figure:
        """Return a figure of c at each state, for the strongest pairs.

        `figure_options` takes the keys of `FigureOptions`.
        """
        names = self.rollout.domain.names
        influencers, influenced, states, c, _ = self._measurement
        with Canvas([*names, *self.rollout.domain.kinds], **figure_options) as canvas:
            (axes,) = canvas.create_panels(1)
            legend = []
            max_line_count = MAX_LINES // 2 if canvas.is_small else MAX_LINES
            for rank, pair in enumerate(np.argsort(-c.sum(axis=1), kind="stable")[:max_line_count]):
                influencer_name = names[influencers[pair]]
                influenced_name = names[influenced[pair]]
                style = {
                    "color": canvas.get_colour(influencer_name, rank),
                    "linestyle": DASHES[rank // len(PALETTE)],
                }
                (line,) = axes.plot(states, c[pair], marker=".", **style)
                label = f"{canvas.get_label(influencer_name)} → {canvas.get_label(influenced_name)}"
                legend.append((line, label))
            axes.set(xlabel="state", ylabel="mean causal influence c")
            title_suffix = (
                f" (the {max_line_count} strongest pairs)" if len(c) > max_line_count else ""
            )
            canvas.set_title(axes, escape_mathtext(self.label) + title_suffix)
            return canvas.finalise_figure(legend)

    def _build_figures(self, **figure_options: Unpack[FigureOptions]) -> dict[str, Figure]:
        return {
            "influence": self.plot_matrix(**figure_options),
            "influence-over-time": self.plot_over_time(**figure_options),
        }

    def _build_dataframes(self) -> dict[str, pd.DataFrame]:
        return {"influence": self.table, "influence-over-time": self.over_time}

    def _build_text_tables(self) -> list[TextTable]:
        pairs = self.table.head(MAX_ROWS).itertuples(index=False)
        title = f"Mean causal influence over {self.rollout.episodes} episodes, strongest first"
        rows = [[f"{influencer} → {influenced}", f"{c:.4f}"] for influencer, influenced, c in pairs]
        notes = []
        if (accuracy := self.model_accuracy) is not None:
            source = "modelled" if accuracy >= MIN_ACCURACY else "simulated"
            notes.append(
                f"c is {source}: the model's accuracy on these episodes is {accuracy:z.2f}, "
                f"and it is used from {MIN_ACCURACY}."
            )
        return [TextTable(title, ["pair", "c"], rows, notes=notes)]
