"""Parsing and formatting the text of configs: files, presets, dotted keys and values."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from coevo.core.text import read_text
from domains.core.errors import InputError, suggest_choice

Key = tuple[str, ...]
Table = dict[str, Any]

PRESETS_DIRECTORY = Path(__file__).parent.parent / "presets"


def list_preset_names() -> list[str]:
    """Return the names of the presets, in alphabetical order."""
    return sorted(path.stem for path in PRESETS_DIRECTORY.glob("*.toml"))


def resolve_config_path(source: str | Path, base_directory: Path = Path()) -> Path:
    """Return the file for a preset's name, or for a path relative to `base_directory`."""
    if source in list_preset_names():
        return PRESETS_DIRECTORY / f"{source}.toml"
    if (path := base_directory / source).exists():
        return path
    hint = "" if path.suffix else f"; {suggest_choice(source, list_preset_names())}"
    raise InputError(f"there is no preset or file {str(source)!r}{hint}")


def is_directory_source(source: str | Path) -> bool:
    """Return whether an argument names a directory. A preset's name takes precedence."""
    return source not in list_preset_names() and Path(source).is_dir()


def read_table(path: Path) -> Table:
    """Read a TOML file, or raise an InputError that quotes the invalid line."""
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        match = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(match[1]) - 1] if match else text.rstrip().rpartition("\n")[2]
        cause = re.sub(r"^Cannot (overwrite a value|declare .* twice)", "Duplicate key", str(error))
        raise InputError(f"{path} is not valid TOML: {cause}: {line.strip()[:200]}") from None


def parse_key(text: str) -> Key:
    """Split a dotted key. A segment that contains a dot or a comma must be in double quotes."""
    key = tuple(segment.strip().strip('"') for segment in _split_top_level(text, "."))
    if not all(key):
        raise InputError(f"{text!r} is not a key such as learner.generations")
    return key


def parse_keys(text: str) -> tuple[Key, ...]:
    """Parse dotted keys that are separated by commas."""
    return tuple(map(parse_key, _split_top_level(text, ",")))


def parse_value(text: str) -> Any:
    """Parse a TOML value. Text that is not valid TOML is returned as a string."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip()
    except RecursionError:
        raise InputError(f"{text[:20]}... is nested too deeply") from None


def parse_values(text: str) -> list[Any]:
    """Parse values that are separated by commas."""
    return [parse_value(item) for item in _split_top_level(text, ",")]


def _split_top_level(text: str, separator: str) -> list[str]:
    """Split text at each separator that is outside quotes and brackets."""
    segments = [""]
    depth = 0
    for token in re.findall(r""""[^"]*"|'[^']*'|.""", text, re.DOTALL):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == separator and depth == 0:
            segments.append("")
        else:
            segments[-1] += token
    return segments


def format_key(key: Key) -> str:
    """Join a key's segments with dots. This is the inverse of `parse_key`."""
    return ".".join(f'"{segment}"' if re.search("[.,]", segment) else segment for segment in key)


def is_in_arguments(key: Key) -> bool:
    """Return whether `key` is nested in a table of arguments, such as `args` or `motion_args`."""
    return any(str(segment).rpartition("_")[2] == "args" for segment in key[1:-1])


def format_toml_value(value: Any) -> str:
    """Format a value on one line, as it would be typed in TOML."""
    if isinstance(value, Mapping):
        pairs = (f"{key} = {format_toml_value(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(format_toml_value, value)) + "]"
    if isinstance(value, bool | str):
        return tomli_w.dumps({"v": value}).removeprefix("v = ").strip()
    return str(value).removesuffix(".0")


def format_setting(key: Key, value: Any) -> str:
    """Format a setting as `key = value`, for messages."""
    return f"{format_key(key)} = {format_toml_value(value)}"


def format_value(value: Any) -> str:
    """Format a value as `format_toml_value` does, but a string without quotes."""
    return value if isinstance(value, str) else format_toml_value(value)


def shorten_key(key: str, other_keys: list[str]) -> str:
    """Return the shortest suffix of a dotted key that none of `other_keys` shares."""
    segments = key.split(".")
    for start in range(len(segments) - 1, 0, -1):
        suffix = ".".join(segments[start:])
        if suffix != "type" and not any(
            other != key and other.endswith(f".{suffix}") for other in other_keys
        ):
            return suffix
    return key


def format_key_label(key: str, other_keys: Sequence[str] = ()) -> str:
    """Return a label for a dotted key: `domain.pois.poi.coupling` gives "poi coupling".

    The label has every segment if one of `other_keys` would give the same label.
    """

    def list_words(dotted_key: str) -> list[str]:
        section, *segments = parse_key(dotted_key)
        names = [
            segment
            for segment in segments[:-1]
            if segment not in ("agents", "pois", "kinds", "args")
        ]
        return [section, *segments] if segments in ([], ["type"]) else names + segments[-1:]

    is_ambiguous = any(
        other != key and list_words(other) == list_words(key) for other in other_keys
    )
    return " ".join(parse_key(key) if is_ambiguous else list_words(key)).replace("_", " ")


def iter_leaves(table: Mapping[str, Any], prefix: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Yield the full key and the value of each setting in a nested table."""
    for name, value in table.items():
        if isinstance(value, Mapping) and value:
            yield from iter_leaves(value, (*prefix, name))
        else:
            yield (*prefix, name), value


def get_nested_value(table: Mapping[str, Any], key: Key) -> Any:
    """Return the value at a key of a nested table, or None if it is missing."""
    value: Any = table
    for segment in key:
        value = value.get(segment) if isinstance(value, Mapping) else None
    return value
