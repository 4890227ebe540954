"""The trust store, which lists the stored code that this user has agreed to run.

A run directory is untrusted input, so nothing in it can show that its code is safe. The trust store
is in the user's data directory, with one empty file per trusted digest. Adding a file needs no
lock, so any number of shards can write to the store concurrently. The digests are hashes of
contents and not of paths, so code stays trusted when it is moved or merged, and no other code
becomes trusted.
"""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import platformdirs

from coevo.config.conditions import ConditionRecord
from coevo.config.study import Condition
from coevo.config.text import Key, format_key
from coevo.plugins.loader import PluginLoader
from domains.core.errors import InputError

_unsaved_paths: set[Path] = set()  # trusted by this process, but the store was not writable


def get_trust_directory() -> Path:
    """Return the directory of this user's trust store."""
    return platformdirs.user_data_path("coevo", appauthor=False) / "trusted"


def is_trusted(digests: Iterable[str]) -> bool:
    """Return whether every one of `digests` is in the trust store."""
    paths = (get_trust_directory() / digest for digest in digests)
    try:
        # Without a home directory the path is relative, and could lead into an untrusted directory.
        return all(
            path in _unsaved_paths or (path.is_absolute() and path.is_file()) for path in paths
        )
    except OSError:
        return False


def add_trusted_digests(digests: Iterable[str]) -> None:
    """Add `digests` to the trust store. If it is not writable, trust them in this process."""
    directory = get_trust_directory()
    paths = [directory / digest for digest in digests if not is_trusted([digest])]
    try:
        for path in paths:
            if not directory.is_absolute():
                raise OSError(0, "there is no home directory")
            directory.mkdir(parents=True, exist_ok=True)
            path.touch()
    except OSError as error:
        _unsaved_paths.update(paths)
        logging.getLogger("coevo").warning(
            "cannot write to the trust store %s (%s), so later commands will need "
            "--trust-code; set XDG_DATA_HOME to a writable directory",
            directory,
            error.strerror,
        )


def hash_values(*values: Any) -> str:
    """Return the full SHA-256 hash of `values`, serialized as JSON."""
    return hashlib.sha256(json.dumps(values, default=str).encode()).hexdigest()


def _iter_values(value: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Yield each value in nested tables and lists with its key, except for device names."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _iter_values(item, (*key, name))
    elif isinstance(value, list):
        for item in value:
            yield from _iter_values(item, key)
    elif not (key[-1:] == ("device",) and str(value).removeprefix("cuda:").isalnum()):
        yield key, value


def list_code_references(settings: Mapping[str, Any]) -> list[tuple[Key, str]]:
    """Return the settings that can name code. Every such reference contains a colon."""
    return [
        (key, value)
        for key, value in _iter_values(settings)
        if isinstance(value, str) and ":" in value and key[:2] != ("learner", "start_from")
    ]


def _is_argument(key: Key) -> bool:
    return any(part == "args" or part.endswith("_args") for part in key)


def list_call_settings(settings: Mapping[str, Any]) -> list[tuple[Key, Any]]:
    """Return the references among `settings`, and the settings that could control their code.

    Those are all arguments, strings and true flags in a section that has a reference. Other numbers
    are excluded, so that a plug-in stays trusted at another weight or length.
    """
    sections = {key[0] for key, _ in list_code_references(settings)}
    call_settings = (
        (key, value)
        for key, value in _iter_values(settings)
        if key[0] in sections and (_is_argument(key) or isinstance(value, str) or value is True)
    )
    return sorted(call_settings, key=lambda setting: setting[0])


def compute_trust_digests(record: ConditionRecord, loader: PluginLoader) -> set[str]:
    """Return the digests to trust before `loader` builds `record`; none for built-in components.

    Files and objects are hashed by the contents that would run, whatever their stored names are.
    """
    if not (record.code or list_code_references(record.settings)):
        return set()
    return {
        hash_values("calls", list_call_settings(record.settings), sorted(record.code.items())),
        *(hash_values("file", name, source) for name, source in loader.modules.sources.items()),
        *(
            hash_values("object", hashlib.sha256(data).hexdigest())
            for data in loader.pickles.values()
        ),
    }


def compute_config_digests(conditions: Iterable[Condition]) -> set[str]:
    """Return the digests that a run directory will compute for `conditions` once stored."""
    digests: set[str] = set()
    for condition in conditions:
        record = ConditionRecord.model_validate_json(condition.record.model_dump_json())
        digests |= compute_trust_digests(record, condition.setup_factory.loader)
    return digests


def describe_references(settings: Mapping[str, Any]) -> list[str]:
    """Return a line of text for each reference among `settings`, and for each of its arguments."""
    references = list_code_references(settings)
    arguments = [(key, value) for key, value in list_call_settings(settings) if _is_argument(key)]
    return [
        f"{format_key(key)} = {json.dumps(value, default=str)}"
        for key, value in references + arguments
    ]


def make_untrusted_code_error(path: Path, lines: Iterable[str]) -> InputError:
    """Return the error for untrusted code at `path`. `lines` describe that code."""
    # The lines are untrusted, and a terminal would interpret any control characters in them.
    escaped_lines = (line if line.isprintable() else ascii(line) for line in dict.fromkeys(lines))
    return InputError(
        f"{path} names code that you have not run or trusted before:\n"
        + "".join(f"  {line}\n" for line in escaped_lines)
        + "That code would run with all your permissions. If you trust it, pass --trust-code once, "
        "or trust_code=True to coevo.load or coevo.train. Tables and plots need no trust."
    )
