"""The layout of a figure: its size, panels, labels, colours and legend."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self, TypedDict, Unpack

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.mathtext import MathTextParser

from coevo.rendering.plots import legends, text_layout
from coevo.rendering.plots.style import (
    PRINT_STYLE,
    STYLE,
    StyledFigure,
    escape_mathtext,
    get_palette_colour,
)
from domains.core.errors import InputError, check_choices

PAGE_WIDTH = 7.5  # inches; a figure with a `size` up to this width gets a paper's font sizes
MIN_PANEL_WIDTH = 0.8  # inches; the labels would fill a narrower panel
MAP_MARGINS = 0.6, 0.9  # inches of width and height reserved for a map's labels
_AXIS_LABEL_OPTIONS = "xlabel", "ylabel"


class FigureOptions(TypedDict, total=False):
    """The keyword arguments that every `plot...` method takes. docs/figures.md has examples.

    - `size`: the figure's size in inches, as a width or as (width, height).
    - `columns`: the number of panels side by side.
    - `labels`: maps the names of conditions, worlds, runs, kinds, agents or keys to the text to
      show. `$...$` is math.
    - `colours`: maps the names of conditions, kinds or agents to matplotlib colours.
    - `legend`: `right`, `below`, `above`, `none`, or an inner location such as `lower right`.
    - `title`, `xlabel`, `ylabel`: text that replaces the default; `""` for none.
    - `ax`: your own matplotlib axes to draw on, or a list with one for each panel.
    """

    size: float | Sequence[float] | None
    columns: int | None
    labels: Mapping[str, str] | None
    colours: Mapping[str, Any] | None
    legend: str | None
    title: str | None
    xlabel: str | None
    ylabel: str | None
    ax: Any


class Canvas:
    """Applies the user's `FigureOptions` to one figure.

    Within a `with` block, call `create_panels`, draw on the axes, and return the result of
    `finalise_figure`. `valid_names` may have a label or a colour even if this figure omits them.
    """

    def __init__(
        self, valid_names: Iterable[str] = (), **figure_options: Unpack[FigureOptions]
    ) -> None:
        check_choices("a figure", figure_options, FigureOptions.__annotations__, "option")
        self.options = figure_options
        self.valid_names = dict.fromkeys(valid_names)
        self.labels = figure_options.get("labels") or {}
        self.colours = figure_options.get("colours") or {}
        user_axes = figure_options.get("ax")
        self.user_axes = [] if user_axes is None else list(np.ravel(user_axes))
        self.size = _validate_size(figure_options.get("size"))
        self._validate_options()
        self.is_small = bool(self.size) and self.size[0] <= PAGE_WIDTH
        if self.user_axes:
            self.is_small = _get_axes_width(self.user_axes[0]) < 4
        self.line_scale = 0.7 if self.is_small else 1.0  # multiplies line widths and marker sizes
        self.style = PRINT_STYLE if self.is_small else STYLE
        self.axes: list[Any] = []
        self._context = ExitStack()

    def _validate_options(self) -> None:
        columns = self.options.get("columns")
        if columns is not None and not (isinstance(columns, int | np.integer) and columns > 0):
            raise InputError(f"`columns` must be an integer of 1 or more, but got {columns!r}")
        if self.user_axes and (self.size or columns):
            option = "size" if self.size else "columns"
            raise InputError(f"`{option}` applies to a new figure, so it cannot be used with `ax`")
        for axes in self.user_axes:
            if not isinstance(axes, Axes):
                raise InputError(
                    f"`ax` must be matplotlib axes or a list of them, but got {axes!r}"
                )
        legend_location = self.options.get("legend") or "none"
        check_choices("legend", [legend_location], legends.LOCATIONS, "location")
        for name, colour in self.colours.items():
            if not is_color_like(colour):
                raise InputError(
                    f"`colours`: {name} must have a matplotlib colour, but got {colour!r}"
                )
        titles = (self.options.get(name) or "" for name in ("title", *_AXIS_LABEL_OPTIONS))
        for text in (*self.labels.values(), *titles):
            _check_mathtext(str(text))

    def __enter__(self) -> Self:
        if not self.user_axes:  # the user's axes keep the user's style
            self._context.enter_context(mpl.rc_context(self.style))
        return self

    def __exit__(self, *_: object) -> None:
        self._context.close()

    def get_label(self, name: str, default: str | None = None) -> str:
        """Return the user's label for `name`, or else `default`, or else `name` itself."""
        self.valid_names[name] = None
        return str(self.labels.get(name, escape_mathtext(name if default is None else default)))

    def get_colour(self, name: str, index: int) -> Any:
        """Return the user's colour for a name, or else the palette's colour at `index`."""
        self.valid_names[name] = None
        return self.colours.get(name, get_palette_colour(index))

    def create_panels(
        self,
        panel_count: int,
        panel_size: tuple[float, float] = (6.0, 4.0),
        max_columns: int | None = None,
        min_panel_width: float = 1.5,
        is_map: bool = False,
        **subplot_options: Any,
    ) -> list[Any]:
        """Return `panel_count` axes of `panel_size` inches, in rows of at most `max_columns`.

        Without `max_columns`, the grid is nearly square. If the user set the figure's width, the
        panels shrink to fit, but adjacent panels stay at least `min_panel_width` inches wide.
        `is_map` means that a panel has a fixed aspect ratio, so its labels need a margin.
        """
        if self.user_axes:
            if len(self.user_axes) != panel_count:
                raise InputError(
                    f"this figure has {panel_count} panels, but `ax` has {len(self.user_axes)} axes"
                )
            self.axes = self.user_axes
            return self.axes
        column_count = self._compute_column_count(panel_count, max_columns, min_panel_width)
        row_count = -(-panel_count // column_count)
        width, height = panel_size[0] * column_count, panel_size[1] * row_count
        if self.size:  # labels do not shrink with the panels
            panel_width = self.size[0] / column_count
            if is_map:
                aspect = (panel_size[1] - MAP_MARGINS[1]) / (panel_size[0] - MAP_MARGINS[0])
                height = row_count * (min(aspect, 1.3) * (panel_width - 0.4) + 0.85)
            else:
                aspect = panel_size[1] / panel_size[0]
                margin = 0.2 * (column_count > 1) * row_count**0.5
                height = row_count * panel_width * aspect + margin
            width, height = (*self.size, height)[:2]
        pad = 0.03 if self.is_small else 0.06
        layout = ConstrainedLayoutEngine(
            compress=not self.size, w_pad=pad if self.is_small else 2 * pad, h_pad=pad
        )
        figure = StyledFigure((width, height), layout=layout)
        figure.style = self.style
        grid = list(figure.subplots(row_count, column_count, squeeze=False, **subplot_options).flat)
        for unused_axes in grid[panel_count:]:
            unused_axes.remove()
        self.axes = grid[:panel_count]
        self._column_count = column_count
        return self.axes

    def _compute_column_count(
        self, panel_count: int, max_columns: int | None, min_panel_width: float
    ) -> int:
        if requested := min(self.options.get("columns") or 0, panel_count):
            if self.size and requested > 1 and self.size[0] / requested < MIN_PANEL_WIDTH:
                raise InputError(
                    f"{requested} panels do not fit side by side in {self.size[0]:g} inches; "
                    "use fewer `columns` or a larger `size`"
                )
            return requested
        if not max_columns and len(self.size) == 2:  # match the figure's aspect ratio
            max_columns = math.ceil((panel_count * self.size[0] / self.size[1]) ** 0.5)
            min_panel_width = MIN_PANEL_WIDTH
        if not max_columns:
            max_columns = panel_count if panel_count <= 3 else math.ceil(panel_count**0.5)
        if self.size:
            max_columns = max(1, min(max_columns, int(self.size[0] / min_panel_width)))
        row_count = math.ceil(panel_count / max_columns)
        return math.ceil(panel_count / row_count)

    def create_categorical_panels(
        self, panel_count: int, labels: Sequence[str], row_height: float
    ) -> tuple[Any, Any]:
        """Return `panel_count` panels with a row per label, and the labels wrapped to fit.

        `row_height` is in lines of text, and is increased if a wrapped label needs more.
        """
        font = FontProperties(size=mpl.rcParams["ytick.labelsize"])
        width = self.size[0] if self.size else 2.6 * panel_count
        labels = [text_layout.wrap_text(label, 0.34 * width, font) for label in labels]
        row_height = max(row_height, *(label.count("\n") + 1.3 for label in labels))
        height = (4 + row_height * len(labels)) * 1.2 * font.get_size() / 72
        panel_width = 2.6
        if self.size:
            panel_width = width / self._compute_column_count(panel_count, panel_count, 0.3)
        panel_size = panel_width, height
        return self.create_panels(panel_count, panel_size, panel_count, 0.3, sharey=True), labels

    def set_title(self, axes: Any, text: str) -> None:
        """Set a panel's title. On the user's axes, wrap it to the panel's width immediately.

        matplotlib would wrap it at the figure's edge. `finalise_figure` wraps all other titles.
        """
        axes.set_title(text)
        if self.user_axes:
            text_layout.set_wrapped_text(axes.title, text, _get_axes_width(axes))

    def finalise_figure(
        self, legend: Sequence[tuple[Artist, str]] = (), heading: str = "", legend_title: str = ""
    ) -> Figure:
        """Add a heading and a legend of (handle, text), apply the options and return the figure."""
        for option in "labels", "colours":
            check_choices(
                option, getattr(self, option), self.valid_names, "name in this figure like"
            )
        figure = self.axes[0].get_figure(root=True)
        title = self.options.get("title")
        axis_labels = {
            option: text
            for option, text in self.options.items()
            if option in _AXIS_LABEL_OPTIONS and text is not None
        }
        for axes in self.axes:
            axes.set(**axis_labels)
        if title is not None and len(self.axes) == 1:
            self.set_title(self.axes[0], title)
        elif (heading := heading if title is None else title) and not self.user_axes:
            text_layout.set_wrapped_text(
                figure.suptitle(heading), heading, figure.get_figwidth() - 0.1
            )
        elif title:
            raise InputError(
                "`title` cannot be used with several axes in `ax`; set the title on your figure"
            )
        legend_location = self.options.get("legend")
        if self.user_axes:
            legends.add_to_axes(self.axes[0], legend, legend_location or "best", legend_title)
            return figure
        shared_y_label = self._drop_repeated_labels()
        legend_location = legend_location or ("below" if self.size else "right")
        resizable_dimensions = 2 - len(self.size)
        legends.add_to_figure(
            figure, self.axes[0], legend, legend_location, legend_title, resizable_dimensions
        )
        row_count = math.ceil(len(self.axes) / self._column_count)
        text_layout.adjust_text_layout(
            figure, self.axes, row_count, shared_y_label, can_grow=resizable_dimensions > 0
        )
        if self.size and self.axes[0].get_aspect() != "auto":
            figure.draw_without_rendering()  # the layout converges slowly with a fixed aspect
        return figure

    def _drop_repeated_labels(self) -> Any:
        """Remove axis labels that all the panels share, so that each is shown only once.

        With several rows of panels, the y label moves to the figure and is returned.
        """
        if len({axes.get_xlabel() for axes in self.axes}) == 1:
            for axes in self.axes[: -self._column_count]:
                axes.set_xlabel("")
        if len(self.axes) > 1 and len({axes.get_ylabel() for axes in self.axes}) == 1:
            label = self.axes[0].get_ylabel()
            has_several_rows = len(self.axes) > self._column_count
            for axes in self.axes[0 if has_several_rows else 1 :]:
                axes.set_ylabel("")
            if has_several_rows and label:
                return self.axes[0].figure.supylabel(label)
        return None


def _check_mathtext(text: str) -> None:
    try:
        for line in text.splitlines():
            if mpl.cbook.is_math_text(line):
                MathTextParser("path").parse(line)
    except ValueError:
        raise InputError(
            f"{text!r} is not valid matplotlib mathtext; write a literal $ as \\$"
        ) from None


def _validate_size(size: Any) -> tuple[float, ...]:
    lengths = () if size is None else tuple(np.ravel(size).tolist())
    is_in_range = all(isinstance(length, int | float) and 1 <= length <= 50 for length in lengths)
    if len(lengths) > 2 or not is_in_range:
        raise InputError(
            f"`size` must be a width, or a width and height, of 1 to 50 inches, but got {size}"
        )
    return lengths


def _get_axes_width(axes: Any) -> float:
    return float(axes.bbox.width / axes.figure.dpi)
