"""Checking, writing and printing a command's output files."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from coevo.rendering.report import Report

TEXT_SUFFIXES = {"latex": ".tex", "markdown": ".md", "csv": ".csv", "marl-eval": ".json"}


def check_output_file(out: Path | None, *suffixes: str) -> None:
    """Raise InputError if `out` is a directory, a run's file, or a file without these suffixes."""
    from coevo.core.files import check_not_run_files
    from domains.core.errors import InputError

    if out is None:
        return
    if out.is_dir() or (out.is_file() and out.resolve().suffix.lower() not in suffixes):
        raise InputError(f"--out {out} exists and is not a {suffixes[0]} file; choose another name")
    check_not_run_files(out)


def print_and_save_report(
    report: Report, destination: Path, extension: str, suffix: str, figure_options: Any
) -> None:
    """Print a report, save it as `Report.save` does, and print the paths."""
    click.echo(f"\n{report}\n")
    click.echo("\n".join(map(str, report.save(destination, extension, suffix, **figure_options))))


def resolve_text_format(requested_format: str | None, out: Path | None) -> str | None:
    """Return `requested_format` if it is a text format, or else `out`'s text format, or None."""
    if requested_format in TEXT_SUFFIXES:
        return requested_format
    out_suffix = out.suffix.lower() if out else None
    return next((name for name, suffix in TEXT_SUFFIXES.items() if suffix == out_suffix), None)


def print_or_write_text(text: str, format: str, out: Path | None) -> None:
    """Print `text`, or if `out` is set, write it there and print the path."""
    from coevo.core.files import write_text

    check_output_file(out, TEXT_SUFFIXES[format])
    if out:
        write_text(out, text)
    click.echo(out or text.removesuffix("\n"))
