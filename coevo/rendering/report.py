"""The base class that lets every report be printed, saved, and shown in a notebook."""

from __future__ import annotations

import base64
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import pandas as pd

from coevo.core.files import check_not_run_files, check_output_paths, write_csv
from coevo.rendering.tables.text_table import TextTable

if TYPE_CHECKING:  # these import matplotlib, which is slow and which tables do not need
    from matplotlib.figure import Figure

    from coevo.rendering.plots.canvas import FigureOptions

MAX_ROWS = 24  # per table, in `repr` and in a notebook


class Report(ABC):
    """Tables and figures. `print` shows the main tables, and a notebook adds the figures."""

    imported_files: tuple[Path, ...] = ()  # the input files, which `save` must not overwrite

    @abstractmethod
    def _build_dataframes(self) -> dict[str, pd.DataFrame]:
        """Return the tables to save, by file name, with the main table first."""

    @abstractmethod
    def _build_figures(self, **figure_options: Unpack[FigureOptions]) -> dict[str, Figure]:
        """Return the figures, by file name, with the main figure first."""

    @abstractmethod
    def _build_text_tables(self) -> list[TextTable]:
        """Return the tables to print, formatted for reading."""

    def save(
        self,
        place: str | Path,
        extension: str = "png",
        suffix: str = "",
        **figure_options: Unpack[FigureOptions],
    ) -> list[Path]:
        """Write every figure as an image, and every table as CSV.

        Args:
            place: The output directory, or a .csv path for the main table. In that case the other
                files are written to the same directory, with its stem as their prefix.
            extension: The image format: "png", "pdf" or "svg".
            suffix: Text appended to each file's stem if `place` is a directory, to distinguish
                several reports.
            **figure_options: The keys of `FigureOptions`.

        Returns:
            The paths of the files that were written.

        Raises:
            InputError: An output would overwrite a run's file or an imported file.
        """
        from coevo.rendering.plots.style import save_figure

        destination = Path(place)
        tables = self._build_dataframes()
        figures = self._build_figures(**figure_options)
        is_pipe = destination.exists() and not (destination.is_dir() or destination.is_file())
        if is_pipe:  # it can receive only one table
            write_csv(destination, next(iter(tables.values())))
            return [destination]
        is_csv_path = destination.suffix.lower() == ".csv"

        def build_path(name: str, is_main: bool, file_extension: str) -> Path:
            if not is_csv_path:
                return destination / f"{name}{suffix}{file_extension}"
            stem = destination.stem if is_main else f"{destination.stem}-{name}"
            return destination.with_name(stem + file_extension)

        csv_extension = destination.suffix if is_csv_path else ".csv"
        tables_by_path = {
            build_path(name, index == 0, csv_extension): table
            for index, (name, table) in enumerate(tables.items())
        }
        figures_by_path = {
            build_path(name, index == 0, f".{extension}"): figure
            for index, (name, figure) in enumerate(figures.items())
        }
        output_paths = [*tables_by_path, *figures_by_path]
        check_not_run_files(*output_paths)
        check_output_paths(output_paths, self.imported_files)
        for path, table in tables_by_path.items():
            write_csv(path, table)
        for path, figure in figures_by_path.items():
            save_figure(figure, path)
        return output_paths

    def __str__(self) -> str:
        return "\n\n".join(table.to_text() for table in self._build_text_tables())

    def __repr__(self) -> str:
        return "\n\n".join(
            table.truncate_rows(MAX_ROWS).to_text()
            for table in self._build_text_tables()[:MAX_ROWS]
        )

    def _repr_html_(self) -> str:
        tables = (
            table.truncate_rows(MAX_ROWS).to_html()
            for table in self._build_text_tables()[:MAX_ROWS]
        )
        figures = self._build_figures().values()
        images = (format_html_image(figure._repr_png_()) for figure in figures)  # type: ignore[attr-defined]
        return "".join([*tables, *images])


def format_html_image(data: bytes, image_format: str = "png") -> str:
    """Return an HTML image that embeds its data, so that a notebook needs no file."""
    source = f"data:image/{image_format};base64,{base64.b64encode(data).decode()}"
    return f'<div><img src="{source}" style="max-width: 100%"></div>'
