"""Reporting the keys of a layer that are unknown, or that have no effect on any condition."""

from typing import Any

from pydantic.fields import FieldInfo

from coevo.config.components import find_annotation_class
from coevo.config.layers import Layer
from coevo.config.merging import BUDGET_KEY, GENERATIONS_KEY, MergedSettings
from coevo.config.sections import SECTIONS
from coevo.config.text import Key, format_key, format_setting, get_nested_value, iter_leaves
from domains.core.component import Component
from domains.core.errors import InputError, suggest_choice


def check_unused_keys(
    layer: Layer, conditions: list[MergedSettings], description: str, prefix: Key
) -> None:
    """Raise InputError for a key of `layer` that is a setting of none of the `conditions`.

    `description` names the conditions in the error. `prefix` is what the user typed before the key.
    """
    for key, value in layer.values.items():
        if key not in layer.used_keys:
            raise InputError(
                f"{format_setting(prefix + key, value)} ({layer.origin}) is not a setting of "
                f"{description}; {_suggest_key(key, value, conditions, prefix)}"
            )


def check_shadowed_sweep(point_layer: Layer, conditions: list[MergedSettings]) -> None:
    """Raise InputError if a base file's sweep replaces the unapplied sweep of `point_layer`."""
    for layer in (layer for merged in conditions for layer in merged.layers):
        if layer.skippable and layer.depth > point_layer.depth:
            for key in point_layer.values:
                if key in layer.values:
                    raise _make_shadowing_error(point_layer, key, layer)


def check_shadowed_keys(layer: Layer, conditions: list[MergedSettings]) -> None:
    """Raise InputError for a key of `layer` that a base file overrides in all the `conditions`.

    The conditions and sweeps of a base file take precedence over the shared settings of a file that
    extends it, and the extending file does not show them.
    """
    conditions = [merged for merged in conditions if layer in merged.layers]
    for key in layer.values:
        shadowing_layer = None
        for merged in conditions:
            overriding_layer = merged.find_overriding_layer(layer, key)
            if overriding_layer and overriding_layer.depth > layer.depth:
                shadowing_layer = shadowing_layer or overriding_layer
            elif overriding_layer or merged.has_key(key):
                break
        else:
            if shadowing_layer:
                raise _make_shadowing_error(layer, key, shadowing_layer)


def _make_shadowing_error(layer: Layer, key: Key, shadowing_layer: Layer) -> InputError:
    return InputError(
        f"{format_setting(key, layer.values[key])} ({layer.origin}) has no effect: inherited "
        f"settings, such as those of {shadowing_layer.origin}, take precedence wherever it "
        "applies; set it in the table of that condition, world or sweep, or in `overrides`"
    )


def _suggest_key(key: Key, value: Any, conditions: list[MergedSettings], prefix: Key) -> str:
    """Return a hint for an unknown key.

    It names a setting of the same name in another table, or else the valid names for the first
    segment of the key that is unknown.
    """
    if key == GENERATIONS_KEY and any(
        get_nested_value(merged.tree, BUDGET_KEY) for merged in conditions
    ):
        return "learner.budget also sets a trial's length, so remove one of the two"
    if key[0] == "sweep" and len(key) > 1:
        return "give a sweep in the config's `[sweep]` table, or pass it as `sweep`"
    if key == ("optional",):
        return "it belongs in a condition's table, and cannot be swept"
    fields = {name: field for merged in conditions for name, field in merged.fields.items()}
    valid_keys: set[Key] = {("extends",), ("conditions",), ("sweep",), ("worlds",), *fields}
    matches = [other for other in valid_keys if other[-1] == key[-1] and other != key]
    if matches and (len(key) == 1 or (len(key) == 2 and key[0] in SECTIONS)):
        matches = [
            match for match in matches if _is_builtin_choice(fields.get(match), value)
        ] or matches
        min_length = min(map(len, matches))
        shortest = sorted(match for match in matches if len(match) == min_length)
        return (
            f"did you mean {' or '.join(repr(format_key(prefix + match)) for match in shortest)}?"
        )
    for merged in conditions:
        if key in merged.skipped_keys:
            valid_keys.update(leaf_key for leaf_key, _ in iter_leaves(merged.tree))
    for depth in reversed(range(len(key))):
        names = {
            other[depth]
            for other in valid_keys
            if len(other) > depth and other[:depth] == key[:depth]
        }
        if names:
            break
    return suggest_choice(key[depth], sorted(names))


def _is_builtin_choice(field: FieldInfo | None, name: Any) -> bool:
    """Return whether `field` selects a component, and `name` is one of its built-in choices."""
    family = find_annotation_class(field.annotation, Component) if field else None
    return family is not None and str(name) in family.builtins
