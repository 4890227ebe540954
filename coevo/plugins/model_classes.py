"""Separating what the user wrote in a `Settings` subclass from what is derived from its bases.

pydantic copies the bases' fields and validators into every subclass, and `Component` copies the
general forms of fast paths. A pickle with those copies would name coevo's internals, and would keep
running them after coevo has changed. So they are removed when a class is pickled, and derived again
when it is loaded. Pickles from coevo 0.8 and earlier hold them, and lose them on loading.
"""

import copy
import dataclasses
import inspect
from annotationlib import Format, get_annotations
from collections.abc import Mapping
from functools import cached_property
from types import FunctionType
from typing import Any

from pydantic import BaseModel
from pydantic._internal._decorators import DecoratorInfos, PydanticDescriptorProxy
from pydantic._internal._model_construction import set_default_hash_func

from coevo.plugins.migrations import is_project_module
from domains.core.component import Component, Settings

_FIELDS = "__pydantic_fields__"
_DECORATORS = "__pydantic_decorators__"
_PARENT_NAMESPACE = "__pydantic_parent_namespace__"
_DERIVED_ATTRIBUTES = {
    "__pydantic_complete__",
    "__pydantic_computed_fields__",
    "__pydantic_core_schema__",
    "__pydantic_serializer__",
    "__pydantic_setattr_handlers__",
    "__pydantic_validator__",
    "__signature__",
}


def extract_definition(cls: type[Settings], attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the class `attributes` of `cls` without those that `complete_class` derives."""
    definition = {}
    for name, value in attributes.items():
        is_default_hash = name == "__hash__" and _get_module_name(value).startswith("pydantic.")
        if name in _DERIVED_ATTRIBUTES or is_default_hash:
            continue
        if _is_project_method(name, value):
            value = _find_current_method(cls, name, value)
            if value is None:
                continue
        definition[name] = value
    definition[_DECORATORS] = _select_decorators(attributes.get(_DECORATORS, {}), definition)
    definition[_FIELDS] = _select_declared_fields(cls, attributes)
    # Only an unresolved forward reference needs the local variables around the class statement.
    if all(field._complete for field in definition[_FIELDS].values()):
        definition.pop(_PARENT_NAMESPACE, None)
    return definition


def get_fast_paths(cls: type) -> dict[str, Any]:
    """Return the attributes of `cls` itself that it or a base lists in `fast_paths`."""
    names = {name for base in cls.__mro__ for name in vars(base).get("fast_paths", ())}
    return {name: value for name, value in vars(cls).items() if name in names}


def remove_inherited_fast_paths(cls: type[Settings], definition: dict[str, Any]) -> None:
    """Remove from `definition` each general form that `Component` has copied into `cls`."""
    for name in definition.keys() & get_fast_paths(cls).keys():
        for base in cls.__mro__[1:]:
            dependencies = vars(base).get("fast_paths", {}).get(name, ())
            is_overridden = any(
                inspect.getattr_static(cls, method) is not inspect.getattr_static(base, method)
                for method in dependencies
                if ":" not in method
            )
            if name in vars(base) and not is_overridden:
                if definition[name] is vars(base)[name]:
                    del definition[name]
                break


def complete_class(cls: type[Settings], definition: Mapping[str, Any]) -> None:
    """Derive the fields, validators and fast paths of `cls` from its `definition` and its bases.

    The schema is built on first use, as for any `Settings`.
    """
    fields = {name: copy.copy(field) for name, field in _get_inherited_fields(cls).items()}
    cls.__pydantic_fields__ = fields | definition[_FIELDS]
    for name, (info, shim) in definition[_DECORATORS].items():  # as the class body had them
        setattr(cls, name, PydanticDescriptorProxy(definition[name], info, shim))
    cls.__pydantic_decorators__ = DecoratorInfos.build(cls)
    has_post_init = cls.model_post_init is not BaseModel.model_post_init
    cls.__pydantic_post_init__ = "model_post_init" if has_post_init else None
    cls.__pydantic_custom_init__ = cls.__init__ is not BaseModel.__init__
    if cls.__pydantic_complete__:  # a base has turned `defer_build` off, so the schema is stale
        cls.model_rebuild(force=True, raise_errors=False)
    if cls.model_config.get("frozen") and "__hash__" not in definition:
        set_default_hash_func(cls, cls.__bases__)
    if issubclass(cls, Component):  # a user's own hook has already run, before the pickling
        vars(Component)["__pydantic_init_subclass__"].__func__(cls)


def complete_instance(instance: Settings) -> None:
    """Drop a loaded instance's stale caches, and set the fields added since to their defaults."""
    attributes = remove_project_caches(instance, vars(instance))
    for name, field in type(instance).model_fields.items():
        if name not in attributes and not field.is_required():
            attributes[name] = field.get_default(call_default_factory=True)
    object.__setattr__(instance, "__dict__", attributes)


def remove_project_caches(instance: Settings, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return an instance's `attributes` without the values of coevo's cached properties."""

    def is_project_cache(name: str) -> bool:
        descriptor = inspect.getattr_static(type(instance), name, None)
        return isinstance(descriptor, cached_property) and is_project_module(
            _get_module_name(descriptor)
        )

    return {name: value for name, value in attributes.items() if not is_project_cache(name)}


def _get_inherited_fields(cls: type) -> dict[str, Any]:
    bases = (base for base in reversed(cls.__bases__) if issubclass(base, BaseModel))
    return {name: field for base in bases for name, field in base.model_fields.items()}


def _select_declared_fields(cls: type, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields that `cls` or one of its plain mixins declares."""
    inherited = _get_inherited_fields(cls)
    declared = {
        *attributes.get("__annotations_cache__", ()),
        *attributes.get("__annotations__", ()),
    }
    for base in cls.__mro__:
        if base is cls or not issubclass(base, BaseModel):
            declared.update(vars(base), get_annotations(base, format=Format.FORWARDREF))
    return {
        name: field
        for name, field in attributes.get(_FIELDS, {}).items()
        if name in declared or name not in inherited
    }


def _select_decorators(
    decorators: DecoratorInfos | dict[str, Any], definition: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the options of each validator or serializer that `definition` has, by method name."""
    if not isinstance(decorators, DecoratorInfos):  # they were selected when the class was pickled
        return decorators
    return {
        name: (decorator.info, decorator.shim)
        for category in dataclasses.fields(decorators)
        for name, decorator in getattr(decorators, category.name).items()
        if name in definition
    }


def _unwrap_descriptor(value: Any) -> Any:
    """Return the function inside a property, a cached property, a classmethod or a staticmethod."""
    match value:
        case property():
            return value.fget
        case cached_property():
            return value.func
        case classmethod() | staticmethod():
            return value.__func__
    return value


def _get_module_name(value: Any) -> str:
    return str(getattr(_unwrap_descriptor(value), "__module__", ""))


def _is_project_method(name: str, value: Any) -> bool:
    """Return whether `value` is a method or property of coevo's that has kept its own `name`."""
    qualified_name = getattr(_unwrap_descriptor(value), "__qualname__", "")
    return is_project_module(_get_module_name(value)) and qualified_name.partition(".")[2] == name


def _find_current_method(cls: type, name: str, method: Any) -> Any:
    """Return today's version of a `method` that may be an old copy, or None if there is none."""
    function = _unwrap_descriptor(method)
    owner_name = function.__qualname__.partition(".")[0]
    for base in cls.__mro__[1:]:
        if base.__name__ == owner_name:
            return vars(base).get(name)
    return method if isinstance(function, FunctionType) else None
