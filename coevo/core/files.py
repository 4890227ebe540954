"""Atomic file writes: a reader finds either the old file or the complete new one.

A run writes its run files, such as `run.json` and checkpoints, with `open_atomic`. All other output
goes through `open_output_file`, which never overwrites a run file.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from domains.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

PARTIAL_SUFFIX = ".coevo-partial"
TRIAL_FILE_PATTERN = r"\d+\.(npz|csv|error\.txt|start\.npz)"
# The paths of run files, relative to the run directory. Some file systems are case-insensitive.
_RUN_FILE_PATTERN = re.compile(
    r"run\.json|config\.toml|\.lock|(trials|summary|curves|comparisons)\.csv|(curves|sweep)\.png"
    rf"|code/[^/]+|trials/[^/]+/{TRIAL_FILE_PATTERN}",
    re.IGNORECASE,
)


def is_run_file(path: Path) -> bool:
    """Return whether writing to `path`, even through a symlink, would write a run file."""
    targets = [
        Path(os.path.normpath(path.absolute())),
        Path(os.path.realpath(path.parent), path.name),
    ]
    if not is_in_run_directory(path):  # a symlink in a run directory is replaced, not followed
        targets.append(Path(os.path.realpath(path)))
    return any(
        _RUN_FILE_PATTERN.fullmatch(target.relative_to(directory).as_posix())
        and (directory / "run.json").is_file()
        for target in targets
        for directory in target.parents[:3]
    )


def is_in_run_directory(path: Path) -> bool:
    """Return whether `path` is in a run directory, or up to two levels below, as trials are."""
    return any((directory / "run.json").is_file() for directory in path.absolute().parents[:3])


def check_not_run_files(*paths: Path) -> None:
    """Raise InputError if any of `paths` is a run file."""
    for path in filter(is_run_file, paths):
        raise InputError(f"{path} is reserved by the run directory; choose another name")


def check_output_paths(output_paths: Iterable[Path | None], input_paths: Iterable[Path]) -> None:
    """Raise InputError if an output path is one of the input files, even through a link."""
    existing_paths = [path for path in output_paths if path and path.exists()]
    for input_path in filter(Path.exists, input_paths):
        for path in filter(input_path.samefile, existing_paths):
            raise InputError(f"the output {path} is the input {input_path}; choose another name")


def open_output_file(path: Path) -> AbstractContextManager[IO[bytes]]:
    """Open `path` as `open_atomic` does, but raise InputError if it is a run file."""
    check_not_run_files(path)
    return open_atomic(path)


@contextmanager
def open_atomic(path: Path, durable: bool = False) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces `path` once complete, and if `durable`, synced to disk.

    If `path` is a symlink or a pipe, the data is written through it. In a run directory, which may
    be untrusted, the symlink or pipe is replaced instead.
    """
    is_special = path.is_symlink() or path.is_fifo() or path.is_char_device()
    if is_special and not is_in_run_directory(path):
        if path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
            return
        path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        with partial_path.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial_path.unlink(missing_ok=True)


def write_text_atomic(path: Path, text: str, durable: bool = False) -> None:
    """Write a run file atomically, as UTF-8."""
    with open_atomic(path, durable) as file:
        file.write(text.encode())


def write_text(path: Path, text: str) -> None:
    """Write an output file atomically, as UTF-8. Raises InputError if `path` is a run file."""
    with open_output_file(path) as file:
        file.write(text.encode())


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write a table atomically, as CSV. Raises InputError if `path` is a run file."""
    with open_output_file(path) as file:
        file.write(encode_csv(table))


def encode_csv(table: pd.DataFrame) -> bytes:
    """Return a table as CSV, escaping any text that a spreadsheet would run as a formula."""
    escaped_table = table.copy(deep=False)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        cells = table[column].astype(object)
        replacements = {
            cell: escaped_cell
            for cell in cells.unique()
            if (escaped_cell := escape_formula(cell)) is not cell
        }
        escaped_table[column] = cells.replace(replacements)
    text = escaped_table.rename(columns=escape_formula).to_csv(index=False, lineterminator="\n")
    return str(text).encode()


def escape_formula(cell: Any) -> Any:
    """Return `cell`, with an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell
