"""The figures of a `Comparison`: each method's intervals, and lines with bootstrap bands."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from coevo.rendering.plots.series import Palette, restyle_overlapping_lines

MAX_BASELINE_NAME_LENGTH = 8  # characters; a longer name does not fit under a narrow panel


class ComparisonPlotter(Palette):
    """Draws the figures of a comparison, with each method in the colour of its condition."""

    def plot_intervals(self, table: pd.DataFrame, baseline: str, metric: str) -> Figure:
        """Draw a panel each for the IQM, area and improvement. `table` has a row per method.

        `metric` names the metric that replaces G, or is empty.
        """
        canvas = self.canvas
        method_labels = list(map(canvas.get_label, self.index_by_name))
        all_axes, tick_labels = canvas.create_categorical_panels(3, method_labels, 1.5)
        baseline_label = canvas.get_label(baseline)
        if len(baseline_label) > MAX_BASELINE_NAME_LENGTH:
            baseline_label = "baseline"
        relation = "above" if metric else "beats"
        titles = {"iqm": "IQM", "area": "area", "improvement": f"P({relation} {baseline_label})"}
        for axes, (statistic, title) in zip(all_axes, titles.items(), strict=True):
            for row_index, method in enumerate(self.index_by_name):
                estimate, *interval = table.loc[
                    method, [statistic, f"{statistic}_low", f"{statistic}_high"]
                ]
                if statistic != "improvement" or method != baseline:
                    style = self.get_line_style(method) | {"linestyle": "-"}
                    caps = {"marker": "|", "markersize": 4 * canvas.line_scale}
                    axes.plot(interval, [row_index, row_index], **style | caps)
                    axes.plot(estimate, row_index, **style)
                else:
                    background = {"facecolor": "white", "edgecolor": "none", "pad": 1}
                    alignment = {"ha": "center", "va": "center"}
                    axes.text(
                        0.5, row_index, "baseline", size="small", bbox=background, **alignment
                    )
            axes.set(xlabel=title, ylim=(len(self.index_by_name) - 0.4, -0.6))
            axes.xaxis.set_major_locator(MaxNLocator(2 if canvas.is_small else 4, min_n_ticks=2))
            axes.margins(x=0.1)
            axes.tick_params(axis="y", length=0)
        all_axes[2].axvline(0.5, color="#777777", linestyle=":", linewidth=canvas.line_scale)
        all_axes[2].set_xlim(-0.06, 1.06)
        all_axes[2].set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
        all_axes[0].set_yticks(range(len(self.index_by_name)), tick_labels)
        return canvas.finalise_figure(heading=metric and f"scaled {canvas.get_label(metric)}")

    def plot_lines(
        self, x: np.ndarray, lines: Mapping[str, np.ndarray], xlabel: str, ylabel: str
    ) -> Figure:
        """Draw a line and a band for each method, from its [estimate, low or high, point]."""
        (axes,) = self.canvas.create_panels(1)
        handles = []
        marker_stride = len(x) // 4
        band_alpha = 0.14 if len(lines) <= 5 else 0.07
        for line_index, (method, (estimate, *band)) in enumerate(lines.items()):
            style = self.get_line_style(method)
            axes.fill_between(x, *band, color=style["color"], alpha=band_alpha, linewidth=0)
            marker_offset = marker_stride * line_index // len(lines)
            handles += axes.plot(x, estimate, markevery=(marker_offset, marker_stride), **style)
        axes.set(xlabel=xlabel, ylabel=ylabel, ylim=(-0.03, 1.03))
        axes.margins(x=0.01)
        if x.max() >= 10_000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        restyle_overlapping_lines(handles)
        labels = map(self.canvas.get_label, lines)
        return self.canvas.finalise_figure(list(zip(handles, labels, strict=True)))
