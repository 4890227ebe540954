"""The line style, caption, scale and error band of each condition's data series."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from coevo.config.text import format_key_label, format_value
from coevo.rendering.plots.canvas import Canvas
from coevo.rendering.plots.style import (
    DASHES,
    PALETTE,
    adjust_lightness,
    escape_mathtext,
    get_dash_pattern,
    get_marker_style,
)
from coevo.results import statistics
from coevo.results.condition_results import ConditionResult
from coevo.results.curves import Curve
from domains.core.errors import check_choices

Band = Literal["sem", "ci", "none"]
MAX_SOLID_LINES = 4  # more lines than this differ by dashes as well as by colour and marker


@dataclass(frozen=True)
class Scale:
    """Which error band is drawn, and whether G is divided by the upper bound."""

    band: Band = "sem"
    is_normalised: bool = False  # whether G is shown as a fraction of the domain's upper bound

    def __post_init__(self) -> None:
        check_choices("band", [self.band], ("sem", "ci", "none"), "band")

    def get_divisor(self, result: ConditionResult) -> float:
        """Return the number that the result's values are divided by."""
        return result.upper_bound if self.is_normalised else 1.0

    def compute_band(self, values: np.ndarray, result: Curve) -> np.ndarray:
        """Return the band [low or high, ...] around the mean of scaled `values` [trial, ...].

        It is NaN if there is only one trial, or if the band is "none".
        """
        if self.band != "ci":
            return self.compute_unbounded_band(values)
        return statistics.compute_confidence_interval(
            values, *np.divide(result.limits, self.get_divisor(result))
        )

    def compute_unbounded_band(self, values: np.ndarray) -> np.ndarray:
        """Do the same as `compute_band`, for `values` whose limits are unknown."""
        return self.compute_band_from_sem(
            statistics.compute_mean(values), statistics.compute_sem(values), len(values)
        )

    def compute_band_from_sem(
        self, mean: np.ndarray, sem: np.ndarray, trial_count: Any
    ) -> np.ndarray:
        """Return the band [low or high, ...] from a mean, its SEM and the number of trials."""
        multipliers = {"sem": 1, "ci": statistics.get_t_critical_value(trial_count), "none": np.nan}
        return np.array([mean - multipliers[self.band] * sem, mean + multipliers[self.band] * sem])

    def format_y_label(
        self,
        results: Sequence[ConditionResult],
        canvas: Canvas,
        prefix: str = "",
        point_counts: Iterable[int] = (),
    ) -> str:
        """Return the y label for these results. Its second line describes the band.

        `point_counts` are the numbers of trials at single points, which may be lower than a row's.
        """
        quantities = (result.format_quantity(canvas.get_label) for result in results)
        quantity = " or ".join(dict.fromkeys(quantities))
        band_label = {"sem": "mean ± SEM", "ci": "mean and 95% interval", "none": "mean"}[self.band]
        trial_counts = sorted(
            {len(result.included_trials) for result in results}.union(point_counts)
        )
        count_label = f"{trial_counts[0]}" + (
            f" to {trial_counts[-1]}" if len(trial_counts) > 1 else ""
        )
        note = "one trial" if trial_counts == [1] else f"{band_label}, {count_label} trials"
        if self.is_normalised:
            quantity += " / upper bound"
        return f"{prefix}{quantity}\n({note})"


class Palette:
    """Assigns each name an index into the colours and markers.

    A name gets its index in `preferred_indices` if that is unused, or else the next unused index.
    """

    def __init__(self, canvas: Canvas, preferred_indices: Mapping[str, int]) -> None:
        self.canvas = canvas
        self.index_by_name: dict[str, int] = {}
        for name, index in preferred_indices.items():
            while index in self.index_by_name.values():
                index += 1
            self.index_by_name[name] = index

    def get_line_style(self, name: str) -> dict[str, Any]:
        """Return the matplotlib style of a name's line."""
        index = self.index_by_name[name]
        dash_index = index // len(PALETTE) + (
            index if len(self.index_by_name) > MAX_SOLID_LINES else 0
        )
        style = {
            "color": self.canvas.get_colour(name, index),
            "linestyle": DASHES[dash_index % len(DASHES)],
        }
        return style | get_marker_style(index, self.canvas.line_scale)


class LineStyles(Palette):
    """The line styles and captions that distinguish results in one figure.

    A condition keeps the colour and marker stored in its run directory. Runs differ by dashes, and
    the points of a sweep by shade and dashes.
    """

    def __init__(self, results: Sequence[ConditionResult], canvas: Canvas) -> None:
        preferred_indices: dict[str, int] = {}
        for result in results:
            preferred_indices.setdefault(result.record.name, result.record.colour)
        super().__init__(canvas, preferred_indices)
        self.runs = list(dict.fromkeys(result.run for result in results if result.run))
        self.keys = list({key: None for result in results for key in result.label_settings})

    def __call__(
        self, result: ConditionResult, variant_index: int = 0, variant_count: int = 1
    ) -> dict[str, Any]:
        """Return the style of line `variant_index` of a condition's `variant_count` lines."""
        style = self.get_line_style(result.record.name)
        if variant_count > 1:
            style["color"] = adjust_lightness(style["color"], variant_index / (variant_count - 1))
            style["linestyle"] = DASHES[variant_index % len(DASHES)]
        if result.run and len(self.runs) > 1:
            style["linestyle"] = get_dash_pattern(self.runs.index(result.run))
        return style

    def build_caption_styles(
        self, captioned_results: Iterable[tuple[str, ConditionResult]]
    ) -> dict[str, dict[str, Any]]:
        """Return one line style for each caption, to use in every panel."""
        variants_by_condition: dict[tuple[str, str], dict[str, ConditionResult]] = defaultdict(dict)
        for caption, result in captioned_results:
            variants_by_condition[result.run, result.record.name].setdefault(caption, result)
        return {
            caption: self(result, variant_index, len(variants))
            for variants in variants_by_condition.values()
            for variant_index, (caption, result) in enumerate(variants.items())
        }

    def format_key(self, key: str) -> str:
        """Return a dotted key as words, or the user's label for that key."""
        return self.canvas.get_label(key, format_key_label(key, self.keys))

    def format_setting(self, key: str, result: ConditionResult) -> str:
        """Return the text `key=value` for one of a result's settings."""
        return f"{self.format_key(key)}={_format_setting_value(key, result)}"

    def format_title(self, result: ConditionResult) -> str:
        """Return a result's full caption, after its world's name if there are several worlds."""
        if not result.shows_world or result.label in self.canvas.labels:
            return self.format_caption(result)
        return f"{self.canvas.get_label(result.record.world_name)}: {self.format_caption(result)}"

    def format_caption(
        self,
        result: ConditionResult,
        keys: Iterable[str] | None = None,
        omit_keys: bool = False,
        is_row: bool = True,
    ) -> str:
        """Return a result's run and name, with its values of `keys` (by default `label_settings`).

        With `omit_keys`, only the values are shown. With `is_row`, the caption describes a single
        row, so the user's label for that row takes precedence.
        """
        for row_name in (result.label, result.method) if is_row else ():
            if row_name != result.record.name and row_name in self.canvas.labels:
                return self.canvas.get_label(row_name)
        format_item = _format_setting_value if omit_keys else self.format_setting
        values = [
            format_item(key, result)
            for key in (result.label_settings if keys is None else keys)
            if result.record.get_setting(key) is not None
        ]
        run_prefix = f"{self.canvas.get_label(result.run)}: " if result.run else ""
        name = run_prefix + self.canvas.get_label(result.record.name)
        return f"{name} ({', '.join(values)})" if values else name


def _format_setting_value(key: str, result: ConditionResult) -> str:
    return escape_mathtext(format_value(result.record.get_setting(key)))


def restyle_overlapping_lines(lines: list[Any]) -> None:
    """Break a panel's lines into dashes where one would hide another along most of its length."""
    if not 1 < len(lines) <= 60:
        return
    tolerance = 0.01 * np.ptp(lines[0].axes.get_ylim())
    groups: list[list[Any]] = []
    for line in lines:
        for group in groups:
            if _is_overlapping(line, group[0], tolerance):
                group.append(line)
                break
        else:
            groups.append([line])
    for group in (group for group in groups if len(group) > 1):
        for layer, line in enumerate(group):
            # The bottom line stays unbroken, and shows through the gaps in the lines above it.
            if layer and line.get_linestyle() != "None":
                line.set_linestyle((-3 * (layer - 1), (3, 3 * (len(group) - 1))))
            if line.get_markevery() == group[-1].get_markevery():  # the markers coincide
                marker_scale = 1 + 0.6 * min(len(group) - 1 - layer, 3)
                line.set_markersize(line.get_markersize() * marker_scale)


def _is_overlapping(upper: Any, lower: Any, tolerance: float) -> bool:
    """Return whether two lines are within `tolerance` along at least 85% of their length."""
    x, lower_y = np.array(lower.get_data(), float)
    upper_x, upper_y = np.array(upper.get_data(), float)
    gaps = abs(np.interp(x, upper_x, upper_y, np.inf, np.inf) - lower_y)
    # Weight by arc length, since a steep segment is long although it has few points.
    y = np.array([lower_y, np.interp(x, upper_x, upper_y)])
    rises = abs(np.diff(y, prepend=y[:, :1])).max(axis=0)
    lengths = np.hypot(1 / len(x), rises / np.ptp(lower.axes.get_ylim()))
    return bool(np.average(gaps <= tolerance, weights=lengths) >= 0.85)
