"""The default names of a command's output files, which spell out the command's options."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from coevo.config.text import format_value, parse_value

MAX_SUFFIX_LENGTH = 64  # characters, without the hash
_CONTENT_NEUTRAL_OPTIONS = {"out", "format", "trust_code", "allow_changed_code"}
_FREE_TEXT_OPTIONS = {"label", "colour", "title", "xlabel", "ylabel"}  # only the hash covers these
_UNSAFE_CHARACTERS = re.compile(r"[^A-Za-z0-9_.+-]+")


def build_filename_suffix(**replacements: Any) -> str:
    """Return the end of a default file name, from the running command's non-default options.

    `replacements` add or replace options. None omits an option that does not affect the file.
    """
    context = click.get_current_context()
    request = {}
    for option in context.command.params:
        name = option.opts[0].removeprefix("--").replace("-", "_")
        if isinstance(option, click.Option) and name not in _CONTENT_NEUTRAL_OPTIONS:
            value = context.params[str(option.name)]
            request[name] = value if option.is_flag or value != option.default else None
    return format_request(request | replacements)


def format_request(request: dict[str, Any]) -> str:
    """Return text such as "-G,D-baseline=D-share", which differs for any two different requests.

    `request` maps options to values, with False for an unset flag. If the text omits or alters
    anything, it ends in a hash of the request.
    """
    flags = {name for name, value in request.items() if isinstance(value, bool)}
    options = {
        name: value
        for name, value in sorted(request.items(), key=lambda item: item[0] != "only")
        if value is not False and value not in (None, {}, [])
    }
    text = ""
    is_exact = not _FREE_TEXT_OPTIONS & options.keys()
    for name in (name for name in options if name not in _FREE_TEXT_OPTIONS):
        for key, values in _iter_assignments(name, options[name]):
            words, are_words_exact = zip(*map(_format_word, [key, *values]), strict=True)
            joined_values = ("x" if name == "size" else ",").join(words[1:])
            item = "-" + "=".join(filter(None, (words[0], joined_values)))
            fits = len(text + item) <= MAX_SUFFIX_LENGTH
            # A hyphen also separates items, so the value "G-share" would read as "G" and a flag.
            is_ambiguous = "-" in key or "" in values or flags & {*joined_values.split("-")}
            is_exact = is_exact and fits and all(are_words_exact) and not is_ambiguous
            text += item if fits else ""
    if is_exact:
        return text
    serialized = json.dumps(options, default=_serialize_value)
    return f"{text}-{hashlib.sha256(serialized.encode()).hexdigest()[:8]}"


def _iter_assignments(name: str, value: Any) -> Iterator[tuple[str, list[Any]]]:
    """Yield the key and the values of each item that an option adds to a file name."""
    if name == "target":  # the text of a number or a percentage
        yield name, [parse_value(value.replace("%", "pct"))]
    elif isinstance(value, dict):
        for key, item in value.items():
            yield key if name == "where" else f"{name}.{key}", item if name == "sweep" else [item]
    else:
        values = [] if value is True else value if isinstance(value, list) else [value]
        yield "" if name == "only" else name, values


def _format_word(value: Any) -> tuple[str, bool]:
    """Return a value as text that any file system accepts, and whether that text identifies it."""
    if isinstance(value, Path):
        word, is_exact = _format_word(value.stem)
        return word, is_exact and value == Path("runs", word)
    word = _UNSAFE_CHARACTERS.sub("_", format_value(value))
    return word, parse_value(word) == value


def _serialize_value(value: Any) -> str:
    """Return a path or a TOML date as text for the hash."""
    return os.path.realpath(value) if isinstance(value, Path) else repr(value)
