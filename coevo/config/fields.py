"""Walking a component's fields, and the subcomponents that one flat table of a config selects.

A field whose type is a family of components is a choice. Its value names a member of the family,
and that member's settings are in the same table. For example, `[fitness]` holds the settings of
D_IND, of its heuristic and of its set rule.
"""

from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple, get_origin

from pydantic.fields import FieldInfo

from coevo.config.components import find_annotation_class, resolve_component_class
from coevo.config.text import Key, Table, format_key, format_setting
from coevo.plugins.loader import PluginLoader
from domains.core.component import Component
from domains.core.errors import InputError


class FieldKind(Enum):
    """How a field is written in a config."""

    VALUE = auto()  # a value that holds no component
    CHOICE = auto()  # the name of a component, whose settings are in the same table
    CHOICE_LIST = auto()  # a list of such names
    INLINE = auto()  # no key: the component's class is fixed, and its settings are in the table
    SUBTABLES = auto()  # a table of tables, each with the settings of one component


class ComponentField(NamedTuple):
    """One field of a component class."""

    name: str
    info: FieldInfo
    kind: FieldKind
    family: Any  # the Component subclass in its annotation, or None


class Subcomponent(NamedTuple):
    """A component that a field holds, and the table with its settings."""

    name: Any  # the choice, or the subtable's name
    cls: type[Component]
    table: Table
    key: Key  # the table's


@cache
def _list_fields(cls: type[Component]) -> list[ComponentField]:
    fields = []
    for name, field_name in cls.get_field_names().items():
        info = cls.model_fields[field_name]
        family = find_annotation_class(info.annotation, Component)
        container = get_origin(info.annotation)
        if family is None:
            kind = FieldKind.VALUE
        elif container is dict:
            kind = FieldKind.SUBTABLES
        elif not family.builtins:
            kind = FieldKind.INLINE
        else:
            kind = FieldKind.CHOICE_LIST if container is list else FieldKind.CHOICE
        fields.append(ComponentField(name, info, kind, family))
    return fields


def walk_fields(
    cls: type[Component], table: Table, key: Key, loader: PluginLoader
) -> Iterator[tuple[ComponentField, list[Subcomponent]]]:
    """Yield each field of `cls` that applies given `table`, with its subcomponents."""
    for field in _list_fields(cls):
        if cls.has_setting(field.name, table):
            yield field, _list_subcomponents(field, table, key, loader) if field.family else []


def _list_subcomponents(
    field: ComponentField, table: Table, key: Key, loader: PluginLoader
) -> list[Subcomponent]:
    field_key = (*key, field.name)
    if field.kind is FieldKind.INLINE:
        return [Subcomponent(field.name, field.family, table, key)]
    if field.kind is FieldKind.SUBTABLES:
        subtables = table.get(field.name, {})
        if not isinstance(subtables, dict) or not all(
            isinstance(subtable, dict) for subtable in subtables.values()
        ):
            raise InputError(f"{format_setting(field_key, subtables)} must be a table of tables")
        return [
            Subcomponent(name, field.family, subtable, (*field_key, name))
            for name, subtable in subtables.items()
        ]
    value = table.get(field.name)
    if field.kind is FieldKind.CHOICE:
        names = [field.family.get_default_choice(table) if value is None else value]
    elif isinstance(value, list):
        names = value
    else:  # one name is short for a list of one
        names = [] if value is None else [value]
    return [
        Subcomponent(
            name, resolve_component_class(field.family, name, field_key, loader), table, key
        )
        for name in names
    ]


def iter_setting_fields(
    cls: type[Component], table: Table, key: Key, loader: PluginLoader
) -> Iterator[tuple[Key, FieldInfo]]:
    """Yield the key and field of every setting that a table has, given its choices."""
    for field, children in walk_fields(cls, table, key, loader):
        if field.kind not in (FieldKind.INLINE, FieldKind.SUBTABLES):
            yield (*key, field.name), field.info
        for child in children:
            yield from iter_setting_fields(child.cls, child.table, child.key, loader)


def check_setting_collisions(
    cls: type[Component], table: Table, key: Key, loader: PluginLoader
) -> None:
    """Raise InputError if two components of one table have settings of the same name.

    Both settings would get the same value.
    """
    fields: dict[Key, FieldInfo] = {}
    for setting_key, field in iter_setting_fields(cls, table, key, loader):
        if fields.setdefault(setting_key, field) is not field:
            raise InputError(
                f"{format_key(setting_key)} is a setting of two components of "
                f"[{format_key(setting_key[:-1])}]; rename `{setting_key[-1]}` in your plug-in"
            )
