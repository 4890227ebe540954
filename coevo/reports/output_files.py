"""Writing a run's tables and standard plots into a directory."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from coevo.core.files import encode_csv, open_atomic, open_output_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def write_files(
    directory: Path,
    tables: Mapping[str, pd.DataFrame],
    plots: Mapping[str, Callable[[], Figure]],
    is_run_output: bool,
) -> None:
    """Write the tables that have changed, and draw the plots that are missing or out of date.

    `is_run_output` means that these are a run's own files. They may then be replaced, and a stored
    plot that is not in `plots` is deleted.
    """
    contents = {directory / f"{name}.csv": encode_csv(table) for name, table in tables.items()}
    changed = {
        path: content
        for path, content in contents.items()
        if not path.is_file() or path.read_bytes() != content
    }
    # Plots are written first, so that up-to-date tables imply up-to-date plots after a crash.
    for name in "curves", "sweep":
        path = directory / f"{name}.png"
        if name in plots and (changed or not path.exists()):
            from coevo.rendering.plots.style import save_figure

            save_figure(plots[name](), path, is_run_output)
        elif is_run_output and name not in plots:
            path.unlink(missing_ok=True)
    for path, content in changed.items():
        with open_atomic(path) if is_run_output else open_output_file(path) as file:
            file.write(content)
