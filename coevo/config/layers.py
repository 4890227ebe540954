"""A layer: the settings from one source, flattened to plain data by key."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from coevo.config.sections import SECTIONS
from coevo.config.text import Key, Table, is_in_arguments, iter_leaves
from coevo.plugins.loader import PluginLoader
from domains.core.component import Component

CLEARED_TABLE: Table = {}  # an empty table that clears earlier values, which a plain {} would keep


class SourceContext(NamedTuple):
    """Where some settings are being read from."""

    origin: str  # names the source in errors
    base_directory: Path  # plug-in files and `extends` are relative to it
    loader: PluginLoader
    depth: int = 0  # the index of its file in the `extends` chain; a base file's is higher

    def describe_table(self, description: str) -> SourceContext:
        """Return the context of a table in this source, such as "condition 'G' in"."""
        return self._replace(origin=f"{description} {self.origin}")


@dataclass(eq=False)
class Layer:
    """The settings from one source, such as a file or the overrides, by key.

    In a `skippable` layer, a key for a named table, such as a group of agents, is skipped by
    conditions that lack that table. `origin` and `depth` are those of its `SourceContext`.
    """

    origin: str
    values: dict[Key, Any]
    table_keys: list[Key]  # the keys that were given as tables, and not one setting at a time
    skippable: bool = False
    depth: int = 0
    used_keys: set[Key] = field(default_factory=set)  # those that some condition has as settings

    @classmethod
    def from_settings(
        cls, settings: Mapping[Key, Any], context: SourceContext, skippable: bool = False
    ) -> Layer:
        """Make a layer, flattening nested tables and replacing plug-ins with references."""
        settings = {
            key: _register_arguments(key, value, context.loader) for key, value in settings.items()
        }
        values: dict[Key, Any] = {}
        table_keys: list[Key] = []
        for key, value in settings.items():
            for leaf_key, leaf_value in iter_leaves({key[-1]: value}, key[:-1]):
                values |= _flatten_setting(leaf_key, leaf_value, context)
            table_keys += _iter_table_keys(key, value)
        return cls(context.origin, values, table_keys, skippable, context.depth)

    def split_by_sections(self, sections: tuple[str, ...]) -> tuple[Layer, Layer]:
        """Split the layer in two: the settings in `sections`, and all the others."""

        def select_keys(in_sections: bool) -> Layer:
            values = {
                key: value
                for key, value in self.values.items()
                if (key[0] in sections) == in_sections
            }
            table_keys = [key for key in self.table_keys if (key[0] in sections) == in_sections]
            return Layer(self.origin, values, table_keys, self.skippable, self.depth)

        return select_keys(in_sections=True), select_keys(in_sections=False)


def _register_arguments(key: Key, value: Any, loader: PluginLoader) -> Any:
    """Return a value with references for the plug-in arguments that JSON would alter."""
    if is_in_arguments(key) and key[0] != "learner":  # DEAP's operators take lists and numbers
        return loader.register_argument(value)
    if isinstance(value, Mapping):
        return {
            name: _register_arguments((*key, name), item, loader) for name, item in value.items()
        }
    return value


def _iter_table_keys(key: Key, value: Any) -> Iterator[Key]:
    if isinstance(value, Mapping):
        yield key
        for name, item in value.items():
            yield from _iter_table_keys((*key, name), item)


def _flatten_setting(key: Key, value: Any, context: SourceContext) -> dict[Key, Any]:
    """Return a setting as plain data by key. A Component expands into its class and settings."""
    is_table = key[0] in SECTIONS and (len(key) == 1 or (len(key) == 3 and key[1] == "kinds"))
    if is_table and (isinstance(value, Component) or callable(value)):
        key = (*key, "type")
    values: dict[Key, Any] = {}
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, Component):
            values |= _flatten_component(item, key[:-1], context)
    if (key[0], key[-1]) == ("policy", "module") and callable(value):
        return values | {key: context.loader.register_object(value, ignore_weights=True)}
    return values | {key: _serialize_value(value, context)}


def _flatten_component(
    component: Component, table_key: Key, context: SourceContext
) -> dict[Key, Any]:
    """Return the settings of a component instance, as keys of the table `table_key`."""
    table = {key: getattr(component, name) for key, name in component.get_field_names().items()}
    values: dict[Key, Any] = {}
    for name, value in table.items():
        if component.has_setting(name, table):
            key = (*table_key, name)
            values |= _flatten_setting(
                key, _register_arguments(key, value, context.loader), context
            )
            if isinstance(value, dict) and not value:
                values[key] = CLEARED_TABLE
    return values


def _serialize_value(value: Any, context: SourceContext) -> Any:
    """Convert a value to plain data, with plug-ins replaced by references."""
    loader = context.loader
    if isinstance(value, str):
        is_file_reference = ".py:" in value and value not in loader.digests
        return loader.register_file(value, context.base_directory) if is_file_reference else value
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_serialize_value(item, context) for item in value]
    if isinstance(value, Mapping):
        return {name: _serialize_value(item, context) for name, item in value.items()}
    if isinstance(value, Component):
        return loader.register_object(type(value))
    if isinstance(value, BaseModel):
        return {
            name: _serialize_value(getattr(value, name), context)
            for name in type(value).model_fields
            if name in value.model_fields_set
        }
    return loader.register_object(value) if callable(value) else value
