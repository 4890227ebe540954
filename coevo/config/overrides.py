"""Adding overrides to a document, as one more layer in each scope that they address."""

import difflib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from coevo.config.documents import ConfigDocument, validate_named_table, validate_optional
from coevo.config.layers import Layer, SourceContext
from coevo.config.scopes import GLOBAL_SCOPE, ScopeKey
from coevo.config.text import Key, parse_key
from coevo.plugins.loader import PluginLoader
from domains.core.errors import check_choices

OVERRIDES_ORIGIN = "`overrides`"


def add_overrides(
    document: ConfigDocument,
    overrides: Mapping[str, Any],
    worlds: Sequence[str | Path],
    loader: PluginLoader,
) -> list[str]:
    """Set `document.overrides`, and add the worlds and conditions that the arguments name.

    Returns the names of the selected worlds.
    """
    context = SourceContext(OVERRIDES_ORIGIN, Path(), loader)
    settings = []
    for dotted_key, override in overrides.items():
        for scope, key, value in _iter_scoped_values(GLOBAL_SCOPE, parse_key(dotted_key), override):
            if key == ("worlds",) and scope == GLOBAL_SCOPE:
                document.add_worlds(value, context)
            elif scope.world and not scope.condition and key in ((), ("extends",)):
                document.add_worlds({scope.world: {"extends": value} if key else value}, context)
            else:
                settings.append((scope, key, value))
    world_names = document.resolve_world_names(worlds, "`worlds`", Path()) or list(document.worlds)
    if not document.condition_names:
        document.add_condition(ScopeKey("", "default"))
    settings_by_scope: dict[ScopeKey, dict[Key, Any]] = defaultdict(dict)
    for scope, key, value in settings:
        if scope.world:
            check_choices(OVERRIDES_ORIGIN, [scope.world], world_names, "selected world")
        if scope.condition and key == ("optional",):
            document.optional_overrides[scope] = validate_optional(value, OVERRIDES_ORIGIN)
            continue
        if scope.condition:
            _declare_condition(document, scope, {} if key else value)
        if key:
            settings_by_scope[scope][key] = value
    # `optional` alone does not declare a condition, so a misspelt name is an error.
    marked_names = (scope.condition for scope in document.optional_overrides)
    check_choices(OVERRIDES_ORIGIN, marked_names, document.condition_names, "condition")
    for scope, values in settings_by_scope.items():
        document.overrides[scope] = Layer.from_settings(values, context, skippable=True)
    return world_names


def _iter_scoped_values(
    scope: ScopeKey, key: Key, value: Any
) -> Iterator[tuple[ScopeKey, Key, Any]]:
    """Yield an override's settings, with `worlds.NAME` and `conditions.NAME` read as a scope.

    Those names may be at the start of `key`, or inside a table given as `value`.
    """
    if len(key) > 1 and key[0] == "worlds" and scope == GLOBAL_SCOPE:
        yield from _iter_scoped_values(ScopeKey(key[1], ""), key[2:], value)
    elif len(key) > 1 and key[0] == "conditions" and not scope.condition:
        yield from _iter_scoped_values(ScopeKey(scope.world, key[1]), key[2:], value)
    elif key in ((), ("worlds",), ("conditions",)) and isinstance(value, Mapping) and value:
        for name, item in value.items():
            yield from _iter_scoped_values(scope, (*key, name), item)
    else:
        yield scope, key, value


def _declare_condition(document: ConfigDocument, scope: ScopeKey, table: Any) -> None:
    """Remove the condition of `scope` if `table` is False, and otherwise add it if it is new."""
    name = scope.condition
    existing_names = document.condition_names
    validate_named_table("condition", name, table, OVERRIDES_ORIGIN)
    if table is False:
        check_choices(OVERRIDES_ORIGIN, [name], existing_names, "condition")
        document.remove_condition(scope)
    elif name not in existing_names:
        document.add_condition(scope)
        names_by_casefold = {existing.casefold(): existing for existing in existing_names}
        for match in difflib.get_close_matches(name.casefold(), names_by_casefold, 1, cutoff=0.75):
            document.warnings.append(
                f"{name!r} is added as a new condition; did you mean {names_by_casefold[match]!r}?"
            )
