"""Joint trajectories as CSV: a row per state, and columns NAME_x and NAME_y."""

import csv
import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from coevo.core.files import escape_formula, write_text
from coevo.formats.csv_reader import CsvTable
from domains.core.errors import InputError


def write_columns(path: Path, columns: Mapping[str, np.ndarray]) -> None:
    """Write arrays as CSV columns. Each array is values [state] or positions [state, xy]."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    header = [
        name + suffix
        for name, array in columns.items()
        for suffix in (("_x", "_y") if array.ndim == 2 else ("",))
    ]
    writer.writerow(map(escape_formula, header))
    writer.writerows(np.column_stack(list(columns.values())).tolist())
    write_text(path, text.getvalue())


def read_positions(
    path: Path, required: Sequence[str], optional: Sequence[str]
) -> dict[str, np.ndarray]:
    """Read positions [state, xy] by name, for all `required` names and any `optional` ones present.

    An optional name's column `NAME_value` is returned too, as [state]. Letter case and other
    columns are ignored.
    """
    csv_table = CsvTable.from_file(path, r"[^,;\t|]*_x", f"{required[0]}_x")

    def parse_column(column: str) -> np.ndarray:
        return np.array(csv_table.parse_numbers(column, "a position", limit=1e9))

    arrays = {}
    for name in (*required, *optional):
        columns = f"{name}_x", f"{name}_y"
        if name in required or any(map(csv_table.has_column, columns)):
            arrays[name] = np.column_stack([parse_column(column) for column in columns])
    for column in (f"{name}_value" for name in optional):
        with suppress(InputError):  # a world that needs the column reports that it is missing
            arrays[column] = parse_column(column)
    return arrays
