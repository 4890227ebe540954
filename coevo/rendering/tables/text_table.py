"""A table of text, rendered for a terminal, a notebook, Markdown or LaTeX."""

import html
import io
import math
import re
import shutil
import sys
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

NO_VALUE = "n/a"  # the placeholder for a value that does not apply to a row

# A cell is plain text, in which these control characters delimit bold text and math.
_BOLD = "\x01"
_MATH = "\x02"


def mark_bold(text: str) -> str:
    """Return a cell's text, marked as bold."""
    return f"{_BOLD}{text}{_BOLD}"


def apply_user_label(name: str, labels: Mapping[str, str], default: str | None = None) -> str:
    """Return a name's label, or else `default` or the name itself. In a label, `$...$` is math."""
    if name not in labels:
        return name if default is None else default
    spans = re.split(r"(?<!\\)\$((?:\\.|[^$\\])+)\$", " ".join(labels[name].splitlines()))
    spans[::2] = (text.replace(r"\$", "$") for text in spans[::2])
    return _MATH.join(spans)


def format_number(value: Any, number_format: str = "z#.4g") -> str:
    """Return `value` as text in `number_format`, or "" if it is missing."""
    if pd.isna(value):
        return ""
    return format(value, number_format).removesuffix(".").replace("-", "−")


def format_mean_and_sem(mean: Any, sem: Any, number_format: str = "") -> str:
    """Return the text "mean ± SEM", or only the mean if the SEM is missing."""
    number_format = number_format or select_number_format([mean], [sem])
    return " ± ".join(filter(None, (format_number(value, number_format) for value in (mean, sem))))


def select_number_format(means: Iterable[Any], sems: Iterable[Any]) -> str:
    """Return a number format that shows three digits of the largest mean.

    Up to two more decimals are added, if they are needed to show one digit of the median SEM.
    """
    largest = max((abs(mean) for mean in means if not pd.isna(mean)), default=0)
    errors = [sem for sem in sems if not pd.isna(sem) and sem > 0]
    mean_decimals = 2 - math.floor(math.log10(largest or 1))
    error_decimals = -math.floor(math.log10(np.median(errors))) if errors else 0
    return f"z,.{max(0, mean_decimals, min(error_decimals, mean_decimals + 2))}f"


class TextTable(NamedTuple):
    """A table of text. Only the first `label_column_count` columns are left-aligned."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    label_column_count: int = 1
    notes: Sequence[str] = ()

    @classmethod
    def from_columns(
        cls,
        title: str,
        columns: Mapping[str, Iterable[str]],
        label_column_count: int = 1,
        notes: Sequence[str] = (),
    ) -> TextTable:
        """Build a table from the cells under each heading, omitting any all-blank column."""
        all_columns = {heading: list(cells) for heading, cells in columns.items()}
        non_blank = {heading: cells for heading, cells in all_columns.items() if any(cells)}
        rows = list(zip(*non_blank.values(), strict=True))
        return cls(title, list(non_blank), rows, label_column_count, notes)

    def prepend_notes(self, notes: Sequence[str]) -> TextTable:
        """Return this table with `notes` before its own."""
        return self._replace(notes=[*notes, *self.notes])

    def truncate_rows(self, max_count: int) -> TextTable:
        """Return this table with at most `max_count` rows, and a note of how many were omitted."""
        if len(self.rows) <= max_count:
            return self
        note = f"... and {len(self.rows) - max_count:,} more rows"
        return self._replace(rows=self.rows[:max_count]).prepend_notes([note])

    def to_text(self) -> str:
        """Return the table as plain text. On a terminal, cells wrap to fit the width."""
        from rich import box
        from rich.console import Console
        from rich.table import Table

        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
        header, *rows = self._render_cells(_PLAIN_TEXT)
        for index, name in enumerate(header):
            table.add_column(
                name,
                justify="left" if index < self.label_column_count else "right",
                overflow="fold",
            )
        for row in rows:
            table.add_row(*row)
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000
        options: dict[str, Any] = {"markup": False, "emoji": False, "force_jupyter": False}
        with io.StringIO() as file:
            Console(file=file, width=width, color_system=None, **options).print(table)
            blocks = self.title, file.getvalue().rstrip(), *self.notes
        return "\n".join(_PLAIN_TEXT.render_cell(block) for block in blocks if block)

    def to_html(self) -> str:
        """Return the table as HTML, for a notebook."""
        header, *rows = self._render_cells(_HTML)
        table = pd.DataFrame(rows, columns=header).to_html(index=False, border=0, escape=False)
        blocks = (
            _HTML.render_cell(mark_bold(self.title)),
            table if rows else "",
            *map(_HTML.render_cell, self.notes),
        )
        return "".join(f"<div>{block}</div>" for block in blocks)

    def to_markdown(self) -> str:
        """Return the table and its notes as Markdown, without the title."""
        header, *rows = self._render_cells(_MARKDOWN)
        value_column_count = len(header) - self.label_column_count
        rule = ["---"] * self.label_column_count + ["---:"] * value_column_count
        lines = (f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))
        return "".join([*lines, *(f"\n{_MARKDOWN.render_cell(note)}\n" for note in self.notes)])

    def to_latex(self) -> str:
        """Return a LaTeX `tabular` that needs no package. The notes follow it as comments."""
        cells = self._render_cells(_LATEX)
        _pad_missing_arrows(cells[1:], self.label_column_count)
        header, *rows = (" & ".join(row) + r" \\" for row in cells)
        value_column_count = len(self.header) - self.label_column_count
        alignments = "l" * self.label_column_count + "r" * value_column_count
        body = [r"\hline", header, r"\hline", *rows, r"\hline"]
        notes = (f"% {_LATEX.render_cell(note)}" for note in self.notes)
        return "\n".join(
            [rf"\begin{{tabular}}{{{alignments}}}", *body, r"\end{tabular}", *notes, ""]
        )

    def _render_cells(self, markup: Markup) -> list[list[str]]:
        return [list(map(markup.render_cell, row)) for row in (self.header, *self.rows)]


class Markup(NamedTuple):
    """How one output format writes plain text, math and bold text."""

    format_text: Callable[[str], str]
    format_math: Callable[[str], str]
    bold_template: str

    def render_cell(self, cell: str) -> str:
        """Return a cell typeset in this format."""
        spans = cell.split(_MATH)
        spans[::2] = map(self.format_text, spans[::2])
        spans[1::2] = map(self.format_math, spans[1::2])
        spans = "".join(spans).split(_BOLD)
        spans[1::2] = map(self.bold_template.format, spans[1::2])
        return "".join(spans)


_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after the \\ that ends a row, LaTeX would read [ or * as its option
    "*": "{*}",
}
_LATEX_SYMBOLS = {
    "−": "-",
    "±": r"\pm",
    "≤": r"\le",
    "≥": r"\ge",
    "↑": r"\uparrow",
    "↓": r"\downarrow",
    "ς": r"\varsigma",
    "ϑ": r"\vartheta",
    "ϖ": r"\varpi",
    "ϱ": r"\varrho",  # noqa: RUF001
}
_LATIN_HOMOGLYPHS = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))  # noqa: RUF001


def _find_latex_symbol(character: str) -> str | None:
    """Return the LaTeX math for a sign or a Greek letter, or None for any other character.

    pdflatex cannot read these characters directly. Accented and variant letters are covered too.
    """
    letter = unicodedata.normalize("NFKD", character)[0]
    if symbol := _LATEX_SYMBOLS.get(character) or _LATEX_SYMBOLS.get(letter):
        return symbol
    if not re.fullmatch("[Α-Ωα-ω]", letter):  # noqa: RUF001
        return None
    name = unicodedata.name(letter).rpartition(" ")[2].lower().replace("lamda", "lambda")
    return _LATIN_HOMOGLYPHS.get(letter) or "\\" + (name if letter.islower() else name.capitalize())


def _escape_latex_text(text: str) -> str:
    return "".join(
        f"${symbol}$" if (symbol := _find_latex_symbol(char)) else _LATEX_ESCAPES.get(char, char)
        for char in text
    )


def _format_latex_math(formula: str) -> str:
    formula = re.sub(r"(?<!\\)[%&#]", r"\\\g<0>", formula)
    tokens = (f"{{{symbol}}}" if (symbol := _find_latex_symbol(char)) else char for char in formula)
    return f"${''.join(tokens)}$"


def _pad_missing_arrows(rows: list[list[str]], first_column: int) -> None:
    """Align the digits of LaTeX cells in place, in each column where some end in an arrow."""
    arrows = tuple(map(_escape_latex_text, "↑↓"))
    for index, column in enumerate(zip(*rows, strict=True)):
        if index >= first_column and any(cell.endswith(arrows) for cell in column):
            for row in rows:
                if row[index] and not row[index].endswith(arrows):
                    row[index] += rf" \phantom{{{arrows[0]}}}"


def _escape_markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|$~&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def _format_markdown_math(formula: str) -> str:
    """Return a formula with its bars spelt out, since a | would end the table's cell."""
    return "$" + formula.replace(r"\|", r"\Vert{}").replace("|", r"\vert{}") + "$"


_PLAIN_TEXT = Markup(str, "${}$".format, "{}")
_HTML = Markup(html.escape, lambda formula: f"${html.escape(formula)}$", "<b>{}</b>")
_MARKDOWN = Markup(_escape_markdown_text, _format_markdown_math, "**{}**")
_LATEX = Markup(_escape_latex_text, _format_latex_math, r"\textbf{{{}}}")


def to_plain_text(cell: str) -> str:
    """Return a cell as plain text, without the control characters that mark bold and math."""
    return _PLAIN_TEXT.render_cell(cell)
