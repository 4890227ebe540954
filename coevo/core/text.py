"""Reading and hashing text files."""

import hashlib
from pathlib import Path

from domains.core.errors import InputError


def compute_text_digest(text: str) -> str:
    """Return a hash of the text, as twelve hex digits."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def read_text(path: Path) -> str:
    """Read a user's UTF-8 file, or raise InputError."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
