"""Building a component from its table, and resolving the table's defaults and references."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError

from coevo.config.components import load_callable, validate_settings
from coevo.config.fields import ComponentField, FieldKind, Subcomponent, walk_fields
from coevo.config.text import Key, Table, format_key
from coevo.plugins.loader import PluginLoader
from coevo.plugins.object_graph import rebind_classes
from domains.core.component import Component
from domains.core.errors import InputError


def build_component[ComponentT: Component](
    cls: type[ComponentT], table: Table, key: Key, loader: PluginLoader
) -> tuple[ComponentT, Table]:
    """Build a component from its table. Return it, and the table with every default filled in."""
    arguments: Table = {}
    resolved: Table = {}
    value_names = set()  # the fields whose resolved values come from the validated component
    explicit_values: Table = {}
    for field, children in walk_fields(cls, table, key, loader):
        name = field.name
        if table.get(name) is not None and _is_callable_type(field.info.annotation):
            arguments[name] = load_callable(table[name], (*key, name), loader)
            resolved[name] = table[name]
        elif field.kind is FieldKind.VALUE:
            value_names.add(name)
            if name in table:
                value = table[name]
                if field.info.annotation is Any:  # validation cannot restore its type from JSON
                    value = loader.register_argument(value)
                explicit_values[name] = value
                arguments[name] = _resolve_setting_objects(value, cls, table, loader)
        else:
            arguments[name], settings = _build_subcomponents(field, children, loader)
            resolved |= settings
    component = validate_settings(cls, arguments, key, load=loader.load_reference)
    keys = {name: alias for alias, name in cls.get_field_names().items() if alias in value_names}
    try:
        dump = component.model_dump(mode="json", include={*keys}, fallback=loader.register_argument)
    except (ValueError, PydanticSerializationError) as error:
        raise InputError(f"{format_key(key)}: {error}") from None
    dump = {
        keys.get(name, name): item for name, item in _drop_unset_fields(component, dump).items()
    }
    return component, resolved | _restore_references(dump, explicit_values, loader)


def _is_callable_type(annotation: Any) -> bool:
    """Return whether `annotation` is `Callable[...]` or `Callable[...] | None`."""
    options = get_args(annotation) if get_origin(annotation) is Union else [annotation]
    return all(option is type(None) or get_origin(option) is Callable for option in options)


def _build_subcomponents(
    field: ComponentField, children: list[Subcomponent], loader: PluginLoader
) -> tuple[Any, Table]:
    """Return the value of a field that holds components, and the settings that they resolve to."""
    results = [build_component(child.cls, child.table, child.key, loader) for child in children]
    if field.kind is FieldKind.INLINE:
        return results[0]
    names = [child.name for child in children]
    components = [component for component, _ in results]
    tables = [table for _, table in results]
    if field.kind is FieldKind.SUBTABLES:
        resolved: Table = {field.name: dict(zip(names, tables, strict=True))} if names else {}
        return dict(zip(names, components, strict=True)), resolved
    is_list = field.kind is FieldKind.CHOICE_LIST
    resolved = {field.name: names if is_list else names[0]} if names else {}
    for table in tables:
        resolved |= table
    return components if is_list else components[0], resolved


def iter_references(value: Any) -> Iterator[str]:
    """Yield every string in some nested settings that may name a plug-in or an object."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_references(item)
    elif isinstance(value, str) and ":" in value:
        yield value


def _resolve_setting_objects(
    value: Any, cls: type[Component], table: Table, loader: PluginLoader
) -> Any:
    """Replace the references in a setting with objects, of the classes that its plug-ins use."""
    resolved = loader.resolve_references(value)
    if isinstance(resolved, type) or loader.digests.keys().isdisjoint(iter_references(value)):
        return resolved
    if indirect_code := cls.resolve_indirect_code(table):
        return rebind_classes(indirect_code, resolved)
    plugins = []
    for setting in table.values():
        if isinstance(setting, str) and ":" in setting and setting != value:
            with suppress(InputError):  # it is no reference, or its own setting reports the error
                plugins.append(loader.load_reference(setting))
    return rebind_classes(plugins, resolved)


def _restore_references(dump: Any, original: Any, loader: PluginLoader) -> Any:
    """Return a JSON dump in which each object is replaced by its reference from `original`."""
    if isinstance(dump, dict) and isinstance(original, dict):
        return {
            name: _restore_references(item, original.get(name), loader)
            for name, item in dump.items()
        }
    if isinstance(dump, list) and isinstance(original, list) and len(dump) == len(original):
        return [
            _restore_references(item, original_item, loader)
            for item, original_item in zip(dump, original, strict=True)
        ]
    return original if isinstance(original, str) and original in loader.digests else dump


def _drop_unset_fields(value: Any, dump: Any) -> Any:
    """Remove each None from a dump where None is the default. Any other None is explicit."""
    if isinstance(value, BaseModel) and isinstance(dump, dict):
        fields = type(value).model_fields
        return {
            name: _drop_unset_fields(getattr(value, name), item)
            for name, item in dump.items()
            if item is not None or fields[name].default is not None
        }
    if isinstance(value, dict) and isinstance(dump, dict):
        items = map(_drop_unset_fields, value.values(), dump.values(), strict=True)
        return dict(zip(dump, items, strict=True))
    if isinstance(value, list | tuple) and isinstance(dump, list):
        return list(map(_drop_unset_fields, value, dump, strict=True))
    return dump
