"""Resolving a component's class from its name or reference, and validating its settings."""

import inspect
import re
from collections.abc import Callable
from functools import cache
from typing import Any, get_args

from pydantic import BaseModel, ValidationError, create_model

from coevo.config.text import Key, Table, format_key, format_setting, format_toml_value
from coevo.plugins.loader import PluginLoader
from coevo.plugins.serialization import resolve_annotations
from domains.core.component import Component, get_signature
from domains.core.errors import InputError, suggest_choice


def find_annotation_class(annotation: Any, base: type) -> Any:
    """Return the first subclass of `base` within a type annotation, or None."""
    if inspect.isclass(annotation) and issubclass(annotation, base):
        return annotation
    matches = (find_annotation_class(argument, base) for argument in get_args(annotation))
    return next(filter(None, matches), None)


def resolve_component_class[ComponentT: Component](
    family: type[ComponentT], name: Any, key: Key, loader: PluginLoader
) -> type[ComponentT]:
    """Return the subclass of `family` that a built-in's name or a plug-in's reference selects."""
    if not isinstance(name, str) or not (name in family.builtins or ":" in name):
        if isinstance(name, str) and (member := family.find_by_name(name)):
            return member  # type: ignore[return-value]
        hint = suggest_choice(name, [*family.builtins, "file.py:name"])
        raise InputError(f"{format_setting(key, name)} is not known; {hint}")
    cls = _load_reference(family.builtins.get(name, name), key, name, loader)
    if family.entry_method and inspect.isfunction(cls):
        cls = _make_component_class(family, cls)
    if not (inspect.isclass(cls) and issubclass(cls, family)):
        setting = format_setting(key, name)
        raise InputError(f"{setting} must be a subclass of coevo.{family.__name__}")
    if missing_methods := sorted(cls.__abstractmethods__):
        setting = format_setting(key, name)
        raise InputError(f"{setting} does not define {', '.join(missing_methods)}")
    return cls


def load_callable(reference: Any, key: Key, loader: PluginLoader) -> Any:
    """Return the function or class that the setting `key` refers to."""
    if not isinstance(reference, str) or ":" not in reference:
        setting = format_setting(key, reference)
        raise InputError(f"{setting} must be written file.py:name or module:name")
    return _load_reference(reference, key, reference, loader)


def _load_reference(reference: str, key: Key, value: str, loader: PluginLoader) -> Any:
    """Load `reference`. An error names the setting `key = value` that selected it."""
    try:
        return loader.load_reference(reference)
    except InputError as error:
        raise InputError(f"{format_setting(key, value)}: {error}") from error.__cause__


@cache
def _make_component_class(family: type[Component], function: Callable[..., Any]) -> type[Component]:
    """Make a subclass of `family` whose `entry_method` is a user's function.

    The parameters that the method does not pass become the component's settings.
    """
    method_name = family.select_entry_method(function)
    argument_count = len(get_signature(getattr(family, method_name)).parameters) - 1
    types = resolve_annotations(function)
    fields: dict[str, Any] = {}
    for name, parameter in list(get_signature(function).parameters.items())[argument_count:]:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if hasattr(family, name):
            raise InputError(
                f"{function.__name__} has a parameter `{name}`, which clashes with an attribute of "
                f"coevo.{family.__name__}; rename the parameter"
            )
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[name] = types.get(name, Any), default

    def call_function(self: Component, *arguments: Any) -> Any:
        return function(*arguments, **{name: getattr(self, name) for name in fields})

    base = type(function.__name__, (family,), {method_name: call_function, "__module__": __name__})
    return create_model(function.__name__, __base__=base, **fields)


def validate_settings[ComponentT: Component](
    cls: type[ComponentT], values: Table, key: Key, **context: Any
) -> ComponentT:
    """Build `cls` from `values`, or raise an InputError that names the bad setting under `key`."""
    try:
        return cls.model_validate(values, context=context)
    except ValidationError as error:
        # A misspelt key also leaves the correct one missing; the misspelling is the cause.
        details = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise InputError(_format_validation_error(cls, details, key)) from None


def _format_validation_error(cls: type[BaseModel], details: Any, key: Key) -> str:
    """Return the user's message for the `details` of one of pydantic's validation errors."""
    context = details.get("ctx", {})
    if isinstance(context.get("error"), InputError):
        return str(context["error"])
    names = tuple(segment for segment in details["loc"] if isinstance(segment, str))
    dotted_key = format_key(key + names)
    value = format_toml_value(details["input"])[:200]
    if details["type"] == "missing" and isinstance(details["loc"][-1], str):
        return f"{dotted_key} is missing"
    if details["type"] == "extra_forbidden":
        for name in names[:-1]:
            if name in cls.model_fields:
                cls = find_annotation_class(cls.model_fields[name].annotation, BaseModel) or cls
        keys = (field.alias or name for name, field in cls.model_fields.items())
        hint = suggest_choice(names[-1], keys)
        return f"{dotted_key} = {value} is not a setting; {hint}"
    if details["type"] == "literal_error":
        hint = suggest_choice(details["input"], re.findall("'([^']*)'", context["expected"]))
        return f"{dotted_key} = {value} is not known; {hint}"
    reason = "too few numbers" if details["type"] == "missing" else details["msg"]
    reason = reason.removeprefix("Value error, ").replace("Input should", "it should")
    if details["type"] in ("list_type", "tuple_type") and isinstance(details["input"], str):
        reason += """; in a shell, quote a list of strings, as in 'KEY=["a", "b"]'"""
    if isinstance(details["input"], dict) and len(value) > 80:  # a long table would hide the reason
        return f"{dotted_key}: {reason}"
    return f"{dotted_key} = {value}: {reason.replace('tuple', 'list').replace('Tuple', 'the list')}"
