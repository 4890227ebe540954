"""Reading CSV files with any common delimiter, decimal separator and preamble."""

import csv
import math
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from coevo.core.text import read_text
from domains.core.errors import InputError, suggest_choice

_MISSING_VALUES = "", "nan", "na", "n/a", "none"
# The pattern of a number, by decimal separator. The other one, or a space, may group thousands.
_NUMBER_PATTERNS = {
    decimal: re.compile(
        rf"[+-]?(?=[.,]?\d)(\d*|[1-9]\d{{0,2}}([{thousands}\s'\u2019]\d{{3}})+)"
        rf"([{decimal}]\d*)?(e[+-]?\d+)?",
        re.IGNORECASE,
    )
    for decimal, thousands in (".,", ",.")
}


def _parse_number_candidates(text: str) -> dict[str, float]:
    """Return a cell's value under each decimal separator with which it is a valid number."""
    text = text.strip().removeprefix("'").replace("−", "-")
    return {
        separator: float(re.sub(rf"[^\deE+{separator}-]", "", text).replace(",", "."))
        for separator, pattern in _NUMBER_PATTERNS.items()
        if pattern.fullmatch(text)
    }


def normalise_text(text: str) -> str:
    """Normalise a name for comparison: drop outer spaces, a leading apostrophe and letter case."""
    return text.strip().removeprefix("'").casefold()


@dataclass
class CsvTable:
    """A CSV file's header, and the rows under it with their line numbers."""

    path: Path
    header: list[str]
    rows: list[tuple[int, list[str]]]

    @classmethod
    def from_file(cls, path: Path, column_pattern: str, example: str) -> CsvTable:
        """Read a CSV file. Its header is the first line with a cell that matches `column_pattern`.

        The delimiter is detected from that line. `example` names the expected columns in errors.
        """
        lines = unicodedata.normalize("NFC", read_text(path)).splitlines()
        header_pattern = re.compile(
            rf"""(?:^|[,;\t|])["' ]*(?:{column_pattern})[" ]*(?:$|[,;\t|])""", re.IGNORECASE
        )
        start = next(
            (index for index, line in enumerate(lines) if header_pattern.search(line)), None
        )
        if start is None:
            raise InputError(f"{path} has no header with columns such as {example}")
        delimiter = max(",;\t|", key=lines[start].count)
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
        try:
            (_, header), *rows = [
                (start + reader.line_num, row) for row in reader if "".join(row).strip()
            ]
        except csv.Error as error:
            raise InputError(f"{path}, line {start + reader.line_num}: {error}") from None
        if not rows:
            raise InputError(f"{path} has a header but no rows")
        for line_number, row in rows:
            if "".join(row[len(header) :]).strip():
                raise InputError(
                    f"{path}, line {line_number}: {len(row)} cells under {len(header)} columns"
                )
        return cls(path, header, rows)

    def has_column(self, column: str) -> bool:
        """Return whether the table has this column, in any letter case."""
        return normalise_text(column) in map(normalise_text, self.header)

    def _get_column_index(self, column: str) -> int:
        if self.header.count(column) == 1:
            return self.header.index(column)
        names = list(map(normalise_text, self.header))
        if (count := names.count(normalise_text(column))) == 1:
            return names.index(normalise_text(column))
        hint = suggest_choice(column, self.header)
        problem = f"{count} columns {column}" if count else f"no column {column}; {hint}"
        raise InputError(f"{self.path} has {problem}")

    def get_cells(self, column: str) -> list[str]:
        """Return a column's cells as text."""
        index = self._get_column_index(column)
        return ["".join(row[index : index + 1]).strip() for _, row in self.rows]

    def is_text_column(self, column: str) -> bool:
        """Return whether a column contains text but no digits."""
        text = "".join(
            cell for cell in self.get_cells(column) if cell.casefold() not in _MISSING_VALUES
        )
        return bool(text) and not re.search(r"\d", text)

    def is_numeric_column(self, column: str) -> bool:
        """Return whether every cell of a column is a number or blank."""
        return all(
            cell.casefold() in _MISSING_VALUES or _parse_number_candidates(cell)
            for cell in self.get_cells(column)
        )

    @cached_property
    def _decimal_separators(self) -> set[str]:
        """The decimal separators in the file's unambiguous cells, such as the comma in 0,5."""
        cells = {cell for _, row in self.rows for cell in row}
        return {
            separator
            for candidates in map(_parse_number_candidates, cells)
            if len(candidates) == 1
            for separator in candidates
        }

    def _parse_cell(self, text: str) -> set[float]:
        """Return a cell's possible values: none if it is not a number, and two if ambiguous."""
        candidates = _parse_number_candidates(text)
        values = set(candidates.values())
        if len(values) > 1:
            if len(self._decimal_separators) == 1:
                return {candidates[separator] for separator in self._decimal_separators}
            if not self._decimal_separators and "." in text:
                return {candidates["."]}
        return values

    def parse_numbers(
        self, column: str, description: str, limit: float = math.inf, allow_missing: bool = False
    ) -> list[float]:
        """Return a column's cells as numbers whose absolute values are below `limit`.

        With `allow_missing`, empty cells are NaN. Any other cell raises an InputError, which gives
        `description` as the expected value.
        """
        numbers = []
        for (line_number, _), text in zip(self.rows, self.get_cells(column), strict=True):
            values = self._parse_cell(text)
            if allow_missing and text.casefold() in _MISSING_VALUES:
                numbers.append(math.nan)
            elif len(values) == 1 and abs(min(values)) < limit:
                numbers.append(values.pop())
            else:
                problem = f"is not {description}"
                if len(values) > 1:
                    problem = (
                        f"could be {min(values):g} or {max(values):g}; write numbers with a "
                        "decimal point, and no thousands separator"
                    )
                name = self.header[self._get_column_index(column)]
                location = f"{self.path}, line {line_number}, column {name}"
                raise InputError(f"{location}: {text!r} {problem}")
        return numbers
