"""coevo's source as this process imported it, and a digest that detects edits to it."""

import hashlib
from pathlib import Path

PACKAGES = ("coevo", "domains", "fitness")
ROOT = Path(__file__).parents[2]


def _read_files() -> dict[Path, bytes]:
    paths = sorted(path for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
    return {path: path.read_bytes() for path in paths}


def _compute_digest(files: dict[Path, bytes]) -> str:
    return hashlib.sha256(b"".join(files.values())).hexdigest()[:12]


def compute_disk_digest() -> str:
    """Return a digest of coevo's source files as they are on disk."""
    return _compute_digest(_read_files())


# Kept in memory, because the files may be edited while a run executes the imported code.
IMPORTED_FILES = _read_files()
IMPORTED_DIGEST = _compute_digest(IMPORTED_FILES)
