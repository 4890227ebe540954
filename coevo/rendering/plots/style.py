"""The style of every figure, and saving to a file. No figure uses pyplot or needs a display."""

import io
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from coevo.core.files import open_atomic, open_output_file
from domains.core.errors import check_choices

# Five of Okabe and Ito's colours for colour-blind readers, and five that are far from those, also
# under protanopia and deuteranopia. No two are shades of one hue, since shades denote a sweep.
PALETTE = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"),
    *("#882255", "#000000", "#BB88FF", "#445500", "#CC3344"),
)
# A pattern for each colour. The lengths of dashes and gaps are in line widths.
DASHES = (
    *("-", "--", ":", "-.", (0, (6, 1.5, 1, 1.5, 1, 1.5))),
    *((0, (8, 1.5)), (0, (2, 1)), (0, (4, 4)), (0, (6, 1.2, 2.5, 1.2)), (0, (1, 1, 1, 4))),
)
# Solid, hollow and thin shapes stay distinct when they are small and grey.
MARKERS = "osD^vxp+*<"
_HOLLOW_MARKERS = "vp<"
_THIN_MARKERS = "x+*"
SOLID_MARKERS = "osD^v<>PX*"  # for agents on a map, whose markers have an outline
FORMATS = ("png", "pdf", "svg")

STYLE: dict[Any, Any] = {
    "text.parse_math": True,  # `escape_mathtext` relies on this
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": "medium",
    "figure.titlesize": "medium",
    "figure.labelsize": "medium",
    "grid.color": "#E6E6E6",
    "legend.frameon": False,
    "legend.fontsize": "small",
    "legend.title_fontsize": "small",
    "legend.handlelength": 2.6,
    "pdf.fonttype": 42,  # publishers reject the default, Type 3
    "savefig.dpi": 150,
    "svg.hashsalt": "coevo",
}
# For a figure that is printed at its own size, in a paper's column.
PRINT_STYLE: dict[Any, Any] = STYLE | {
    "font.size": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "legend.title_fontsize": 7,
    "legend.columnspacing": 1.0,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
    "legend.borderpad": 0.1,
    "axes.labelpad": 2,
    "axes.titlepad": 3,
    "axes.linewidth": 0.6,
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.05,
    "lines.markersize": 4.2,
    **{f"{axis}tick.major.{setting}": 2.2 for axis in "xy" for setting in ("size", "pad")},
    "savefig.dpi": 300,
}


class StyledFigure(Figure):
    """A matplotlib figure that keeps its style when it is saved, and that a notebook shows."""

    style = STYLE

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with mpl.rc_context(self.style):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        with io.BytesIO() as image:
            self.savefig(image, format="png", dpi=self.style["savefig.dpi"] * 0.6)
            return image.getvalue()


def escape_mathtext(text: str) -> str:
    """Return text with each $ escaped, so that matplotlib does not read it as a formula."""
    return text.replace("$", r"\$")


def get_palette_colour(index: int) -> str:
    """Return the palette's colour at `index`. The colours repeat after the last."""
    return PALETTE[index % len(PALETTE)]


def get_dash_pattern(index: int) -> Any:
    """Return a different dash pattern for each index. Past DASHES, each has one more dot."""
    dot_count = index - len(DASHES) + 3
    return DASHES[index] if index < len(DASHES) else (0, (6, 1.5, *(1, 1.5) * dot_count))


def get_marker_style(index: int, line_scale: float) -> dict[str, Any]:
    """Return the line width and the marker for this index of the palette."""
    marker = MARKERS[index % len(MARKERS)]
    marker_size = 7.5 if marker in _THIN_MARKERS else 6.2 if marker in _HOLLOW_MARKERS else 4.8
    style = {
        "marker": marker,
        "linewidth": 1.6 * line_scale,
        "markeredgewidth": 1.2 * line_scale,
        "markersize": marker_size * line_scale,
    }
    return style | ({"markerfacecolor": "white"} if marker in _HOLLOW_MARKERS else {})


def adjust_lightness(colour: Any, darkness: float) -> tuple[float, ...]:
    """Return a shade of `colour`: lighter at `darkness` 0, unchanged at 0.5, and darker at 1."""
    rgb = np.array(to_rgb(colour))
    if not rgb.any():  # black cannot be darkened, so use shades of grey
        return (0.7 * (1 - darkness),) * 3
    if darkness < 0.5:
        return tuple(rgb + (1 - rgb) * (0.5 - darkness) * 1.1)
    return tuple(rgb * (1.5 - darkness))


def save_figure(figure: Figure, path: Path, is_run_output: bool = False) -> None:
    """Write a figure in the format that the path's extension names.

    A run's standard figure is overwritten only if `is_run_output` is true.
    """
    extension = path.suffix.removeprefix(".").lower()
    check_choices(str(path), [extension], FORMATS, "image format")
    with open_atomic(path) if is_run_output else open_output_file(path) as file:
        figure.savefig(file, format=extension)
