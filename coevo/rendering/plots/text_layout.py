"""Wrapping and shrinking a figure's text so that it fits, which matplotlib does not do."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.cbook import is_math_text
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

MIN_PANEL_HEIGHT = 0.75  # inches
MAX_LABEL_LENGTH = 1.9  # inches; a figure grows to fit a y label up to this length
Y_LABEL_OVERHANG = 0.28  # inches; a y label may extend this far down, beside the x axis's labels
MIN_FONT_SIZE = 6  # points

# A token is an escaped dollar, a formula or one character. Lines break only between tokens.
_TOKEN_PATTERN = re.compile(r"\\\$|\$(?:\\.|[^$\\])+\$|.")


def measure_text_width(text: str, font: FontProperties) -> float:
    """Return the width in inches of the longest line, plus 6% for rounding glyphs to pixels."""
    widths = (
        text_to_path.get_text_width_height_descent(line, font, is_math_text(line))[0]
        for line in text.splitlines()
    )
    return 1.06 * max(widths, default=0) / 72


def wrap_text(text: str, max_width: float, font: FontProperties) -> str:
    """Return `text` in lines of at most `max_width` inches, broken at spaces if possible."""
    lines = []
    for remainder in text.splitlines():
        while (
            measure_text_width(remainder, font) > max_width
            and len(tokens := _TOKEN_PATTERN.findall(remainder)) > 1
        ):
            fitting_count = 1
            while measure_text_width("".join(tokens[: fitting_count + 1]), font) <= max_width:
                fitting_count += 1
            spaces = [index for index in range(1, fitting_count + 1) if tokens[index] == " "]
            separators = [
                index for index in range(2, fitting_count + 1) if tokens[index - 1] in "-_/=."
            ]
            end = max(spaces or separators or [fitting_count])
            lines.append("".join(tokens[:end]).rstrip())
            remainder = "".join(tokens[end:]).lstrip()
        lines.append(remainder)
    return "\n".join(lines)


def set_wrapped_text(label: Text, text: str, max_width: float) -> None:
    """Set a label's text, wrapped to `max_width` inches.

    The font shrinks, down to MIN_FONT_SIZE, if that avoids breaking a word.
    """
    font = label.get_fontproperties()
    if not is_math_text(text):
        word_width = measure_text_width("\n".join(text.split()), font)
        if word_width > max_width:
            font_size = 0.98 * font.get_size() * max_width / word_width
            if font_size >= MIN_FONT_SIZE:
                label.set_fontsize(font_size)
    label.set_text(wrap_text(text, max_width, font))


def _fit_y_label(
    label: Text, text: str, font_size: float, max_length: float, overhang: float = 0
) -> float:
    """Set a y label's text, wrapped to `max_length` inches, in a font of at most `font_size`.

    Each line narrows the panels. So if that saves a line after the second, the label is up to
    `overhang` inches longer, and then its font shrinks. Returns the overhang that is used.
    """

    def count_lines(choice: tuple[float, float]) -> int:
        label.set_fontsize(choice[0])
        wrapped = wrap_text(text, max_length + choice[1], label.get_fontproperties())
        return max(2, wrapped.count("\n") + 1)

    choice = font_size, 0.0
    if count_lines(choice) > 2:
        sizes = np.arange(font_size, MIN_FONT_SIZE - 0.01, -0.5)
        choice = min([choice, *((size, overhang) for size in sizes)], key=count_lines)
    label.set_fontsize(choice[0])
    set_wrapped_text(label, text, max_length + choice[1])
    return choice[1]


def adjust_text_layout(
    figure: Any, panels: Sequence[Any], row_count: int, shared_y_label: Text | None, can_grow: bool
) -> None:
    """Wrap titles and axis labels to their panels, and keep tick labels apart.

    `shared_y_label` is the y label of all the panels, if they have one. With `can_grow`, the
    figure's height increases if its panels or labels need it.
    """
    labels = [
        label for axes in figure.axes for label in (axes.title, axes.xaxis.label, axes.yaxis.label)
    ]
    texts = {label: label.get_text() for label in [*labels, shared_y_label] if label}
    fonts = {label: label.get_fontproperties().copy() for label in texts}
    can_grow = can_grow and panels[0].get_aspect() == "auto"
    # Wrapped text shrinks the panels, so they are measured again after each change.
    for _ in range(4):
        previous_texts = [label.get_text() for label in texts]
        figure.get_layout_engine().execute(figure)
        width, height = figure.get_size_inches()
        boxes = {axes: axes.get_position(original=True) for axes in figure.axes}
        top, bottom = boxes[panels[0]].y1, boxes[panels[-1]].y0
        label = shared_y_label or panels[0].yaxis.label
        label_length = min(measure_text_width(texts[label], fonts[label]), MAX_LABEL_LENGTH)
        missing_height = label_length - (top - bottom) * height
        if row_count > 1:
            missing_height = max(
                missing_height, row_count * (MIN_PANEL_HEIGHT - boxes[panels[0]].height * height)
            )
        added_height = missing_height + 0.02 if can_grow and missing_height > 0.02 else 0
        figure.set_size_inches(width, height + added_height)
        for axes, box in boxes.items():
            for label in axes.title, axes.xaxis.label:
                set_wrapped_text(label, texts[label], box.width * width + 0.02)
            label = axes.yaxis.label
            length = box.height * height + added_height / row_count + 0.05
            overhang = Y_LABEL_OVERHANG if row_count == 1 else 0
            overhang = _fit_y_label(label, texts[label], fonts[label].get_size(), length, overhang)
            label.set_y(0.5 - overhang / 2 / (box.height * height))
        if shared_y_label:
            label = shared_y_label
            length = (top - bottom) * height + added_height + 0.05
            font_size = fonts[label].get_size()
            overhang = _fit_y_label(label, texts[label], font_size, length, Y_LABEL_OVERHANG)
            # Align it with the panels, since the figure's height may include a legend.
            label.set_y((top + bottom - overhang / height) / 2)
        had_overlaps = [_separate_ticks(axes) for axes in panels]
        if not (added_height or any(had_overlaps)) and previous_texts == [
            label.get_text() for label in texts
        ]:
            break


def _separate_ticks(axes: Any) -> bool:
    """Thin out or rotate the x axis's tick labels if they overlap. Return whether they did."""
    locator = axes.xaxis.get_major_locator()
    had_overlap = _has_overlapping_ticks(axes)
    if had_overlap and isinstance(locator, MaxNLocator):
        for bin_count in range(len(axes.get_xticks()) - 2, 0, -1):
            locator.set_params(nbins=bin_count, min_n_ticks=min(bin_count, 2))
            if not _has_overlapping_ticks(axes):
                break
    elif had_overlap:
        for label in axes.get_xticklabels():
            label.set(rotation=90, ha="center", va="top", rotation_mode="default")
    return had_overlap


def _has_overlapping_ticks(axes: Any) -> bool:
    low, high = sorted(axes.get_xlim())
    labels = [label for label in axes.get_xticklabels() if low <= label.get_position()[0] <= high]
    boxes = [label.get_window_extent() for label in labels if not label.get_rotation()]
    return any(right.x0 - left.x1 < 0.03 * axes.figure.dpi for left, right in pairwise(boxes))
