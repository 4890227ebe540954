"""Merging layers into the settings of one condition."""

import copy
from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from coevo.config.components import find_annotation_class
from coevo.config.layers import CLEARED_TABLE, Layer
from coevo.config.sections import collect_setting_fields
from coevo.config.text import (
    Key,
    Table,
    format_key,
    format_setting,
    format_toml_value,
    get_nested_value,
    is_in_arguments,
    iter_leaves,
)
from coevo.learners.protocol import LENGTH_MARKER
from coevo.plugins.loader import PluginLoader
from domains.core.component import REPLACE_ON_MERGE, Component
from domains.core.errors import InputError

BUDGET_KEY = "learner", "budget"
GENERATIONS_KEY = "learner", "generations"


def _get_field_signature(field: FieldInfo) -> tuple[Any, bool]:
    """Return a setting's base type, and whether it is the length of a trial.

    A value survives a change of `type` only if both stay the same.
    """
    annotation = field.annotation
    while get_origin(annotation) in (
        Union,
        UnionType,
        Annotated,
    ):  # a number that may be unset or "auto"
        annotation = get_args(annotation)[0]
    return annotation, LENGTH_MARKER in field.metadata


def _set_value(tree: Table, key: Key, value: Any) -> None:
    for segment in key[:-1]:
        if not isinstance(tree.get(segment), dict):
            tree[segment] = {}
        tree = tree[segment]
    if value is CLEARED_TABLE or value != {} or not isinstance(tree.get(key[-1]), dict):
        tree[key[-1]] = copy.deepcopy(value)


def _remove_key(tree: Table, key: Key) -> None:
    if isinstance(table := get_nested_value(tree, key[:-1]), dict):
        table.pop(key[-1], None)


class MergedSettings:
    """One condition's settings, built by adding layers in ascending order of precedence."""

    def __init__(self, loader: PluginLoader) -> None:
        self.loader = loader
        self.tree: Table = {}  # the merged tables, which keep any unknown keys
        self.fields = collect_setting_fields(self.tree, loader)
        self.layers: list[Layer] = []
        self.skipped_keys: set[Key] = set()
        self.removed_by: dict[Key, Layer] = {}  # the keys that a later layer has removed

    def add_layer(self, layer: Layer, spans_worlds: bool = False) -> None:
        """Add a layer on top, and drop earlier settings that do not apply to its choices.

        If the layer `spans_worlds`, its keys for named tables that this world lacks are skipped.
        """
        if not layer.values:
            return
        previous_fields = self.fields
        previous_tree = copy.deepcopy(self.tree)
        may_skip = layer.skippable or spans_worlds
        skipped = {key for key in layer.values if may_skip and self._is_entity_missing(key, layer)}
        self.skipped_keys |= skipped
        for table_key in layer.table_keys:
            self._clear_replaced_table(layer, table_key)
        for key, value in layer.values.items():
            if key not in skipped:
                _set_value(self.tree, key, value)
        self._resolve_length_conflict(layer)
        self.fields = collect_setting_fields(self.tree, self.loader)
        for key, previous_field in previous_fields.items():
            # A value that was given before any type was selected is for the type selected later.
            had_type = get_nested_value(previous_tree, (key[0], "type")) is not None
            field = self.fields.get(key)
            if field is None or (
                had_type and _get_field_signature(field) != _get_field_signature(previous_field)
            ):
                self._drop_stale_setting(key, layer, previous_tree)
        self._record_removed_keys(layer, previous_tree)
        self.layers.append(layer)
        for merged_layer in self.layers:
            if (
                not merged_layer.skippable
            ):  # a file's key counts as used even if a later layer drops it
                merged_layer.used_keys.update(filter(self.has_key, merged_layer.values))

    def _clear_replaced_table(self, layer: Layer, table_key: Key) -> None:
        """Clear the earlier value of `table_key` if the layer's value must not merge with it."""
        previous_value = get_nested_value(self.tree, table_key)
        if is_in_arguments(table_key) and isinstance(previous_value, dict):
            # Merging would keep the earlier key order, which the plug-in can observe.
            if all(key in layer.values for key, _ in iter_leaves(previous_value, table_key)):
                previous_value.clear()
        elif any(
            field_key == table_key and REPLACE_ON_MERGE in field.metadata
            for field_key, field, _ in self._iter_path_fields(table_key)
        ):
            _remove_key(self.tree, table_key)

    def _resolve_length_conflict(self, layer: Layer) -> None:
        """Remove an earlier `budget` that would disable the layer's `generations`.

        The `budget` stays if its file extends the layer's file.
        """
        budget_depths = [
            lower_layer.depth for lower_layer in self.layers if BUDGET_KEY in lower_layer.values
        ]
        if not budget_depths or GENERATIONS_KEY not in layer.values or BUDGET_KEY in layer.values:
            return
        if budget_depths[-1] < layer.depth:
            layer.used_keys.add(GENERATIONS_KEY)
            return
        without_budget = copy.deepcopy(self.tree)
        _remove_key(without_budget, BUDGET_KEY)
        # In a user's learner, the two settings may be independent.
        fields_without_budget = collect_setting_fields(without_budget, self.loader)
        fields_with_budget = collect_setting_fields(self.tree, self.loader)
        if GENERATIONS_KEY in fields_without_budget.keys() - fields_with_budget.keys():
            self.tree = without_budget

    def _record_removed_keys(self, layer: Layer, previous_tree: Table) -> None:
        """Update `removed_by` with the keys of `previous_tree` that adding `layer` removed."""
        self.removed_by = {
            key: remover
            for key, remover in self.removed_by.items()
            if get_nested_value(self.tree, key) is None
        }
        for key, value in iter_leaves(previous_tree):
            if value is not None and get_nested_value(self.tree, key) is None:
                self._check_implicit_removal(key, value, layer, previous_tree)
                self.removed_by[key] = layer

    def _check_implicit_removal(
        self, key: Key, value: Any, layer: Layer, previous_tree: Table
    ) -> None:
        """Raise InputError if `key` was removed because a choice that no layer sets has changed.

        For example, `learner.elites` changes the default optimiser to one without `step_size`.
        """
        table = get_nested_value(self.tree, key[:-1])
        for choice_key, field in self.fields.items():
            if (
                choice_key[:-1] != key[:-1]
                or not isinstance(table, dict)
                or choice_key[-1] in table
            ):
                continue
            if not (family := find_annotation_class(field.annotation, Component)):
                continue
            old_default = family.get_default_choice(get_nested_value(previous_tree, key[:-1]))
            new_default = family.get_default_choice(table)
            if old_default != new_default:
                raise InputError(
                    f"{format_setting(key, value)} would have no effect, because the settings of "
                    f"{layer.origin} change the default of {format_key(choice_key)} from "
                    f"{format_toml_value(old_default)} to {format_toml_value(new_default)}; "
                    f"set {format_key(choice_key)} explicitly"
                )

    def find_overriding_layer(self, layer: Layer, key: Key) -> Layer | None:
        """Return the first layer above `layer` that changes or removes its value of `key`."""
        for higher_layer in self.layers[self.layers.index(layer) + 1 :]:
            is_changed = key in higher_layer.values and repr(higher_layer.values[key]) != repr(
                layer.values[key]
            )
            if is_changed or self.removed_by.get(key) is higher_layer:
                return higher_layer
        return None

    def _iter_path_fields(self, key: Key) -> Iterator[tuple[Key, FieldInfo, Any]]:
        """Yield each setting along a key's path: its key, its field, and its model or None."""
        end = next((end for end in range(1, len(key) + 1) if key[:end] in self.fields), 0)
        field = self.fields.get(key[:end])
        while field:
            model = find_annotation_class(field.annotation, BaseModel)
            yield key[:end], field, model
            end += 2 if get_origin(field.annotation) is dict else 1  # 2 skips a named table's name
            field = model.model_fields.get(key[end - 1]) if model and end <= len(key) else None

    def _is_entity_missing(self, key: Key, layer: Layer) -> bool:
        """Return whether a key is for a named table, such as a group of agents, that is missing.

        A table that `layer` defines in full is not missing.
        """
        for field_key, field, model in self._iter_path_fields(key):
            # The setting is a count and not a table here, as `agents` is in the beach domain.
            if field.annotation is int and len(key) > len(field_key) + 1:
                return (key[0], "type") not in layer.values
            if model and get_origin(field.annotation) is dict and len(key) > len(field_key) + 1:
                entity_key = key[: len(field_key) + 1]
                provided_names = {
                    layer_key[len(entity_key)]
                    for layer_key in layer.values
                    if layer_key[: len(entity_key)] == entity_key != layer_key
                }
                required_names = {
                    name for name, info in model.model_fields.items() if info.is_required()
                }
                return not (
                    required_names <= provided_names or get_nested_value(self.tree, entity_key)
                )
        return False

    def _drop_stale_setting(self, key: Key, layer: Layer, previous_tree: Table) -> None:
        """Remove the earlier layers' value for a setting that only the previous choice had."""
        if key[-1] in (get_nested_value(previous_tree, key[:-1]) or {}):
            _remove_key(self.tree, key)
            for layer_key, value in layer.values.items():
                if layer_key[: len(key)] == key:
                    _set_value(self.tree, layer_key, value)

    def has_key(self, key: Key) -> bool:
        """Return whether a key is a setting of this condition, is in one, or is a table of them."""
        if key in self.skipped_keys:
            return False
        if any(key[:end] in self.fields for end in range(1, len(key) + 1)):
            return True
        is_table = isinstance(get_nested_value(self.tree, key), dict)
        return is_table and any(field_key[: len(key)] == key for field_key in self.fields)

    def mark_used_keys(self) -> None:
        """Add to each layer's `used_keys` those that are settings of this condition."""
        for layer in self.layers:
            layer.used_keys.update(filter(self.has_key, layer.values))
