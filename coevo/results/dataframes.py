"""Building DataFrames whose first columns identify a condition's result."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from coevo.config.text import format_toml_value
from coevo.results.condition_results import ConditionResult


def build_key_columns(
    result: ConditionResult, swept_keys: list[str], prefix: str = ""
) -> dict[str, Any]:
    """Return the cells that identify a result in a table: world, condition and swept values."""
    cells = {"world": result.record.world_name, "condition": result.condition_name}
    for key in swept_keys:
        value = result.record.get_setting(key)
        cells[key] = format_toml_value(value) if isinstance(value, list | dict | bool) else value
    return {f"{prefix}{key}": cell for key, cell in cells.items()}


def build_dataframe(rows: Iterable[dict[str, Any]], columns: Iterable[str] = ()) -> pd.DataFrame:
    """Return a DataFrame of `rows`. It starts with `columns`, which exist even if it is empty.

    A column of integers keeps an integer type even if some of its cells are missing.
    """
    rows = list(rows)
    names = dict.fromkeys(columns) | {name: None for row in rows for name in row}
    return pd.DataFrame({name: _build_series([row.get(name) for row in rows]) for name in names})


def _build_series(cells: list[Any]) -> pd.Series:
    is_nullable_integer = set(map(type, cells)) == {int, type(None)}
    return pd.Series(cells, dtype="Int64" if is_nullable_integer else None)
