"""The base classes of everything that a config can choose, and common types of settings."""

from annotationlib import Format
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from inspect import Signature, getattr_static, signature
from typing import Annotated, Any, ClassVar, Self, cast

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    WrapValidator,
    field_validator,
)

from domains.core.errors import ContractError, suggest_choice
from domains.core.reference_digests import REFERENCE_DIGESTS, is_reference_modified

Count = Annotated[int, Field(gt=0, le=10**9)]  # small enough for any kernel's integers
Probability = Annotated[float, Field(ge=0, le=1)]
StandardDeviation = Annotated[float, Field(ge=0, le=1e6)]
REPLACE_ON_MERGE = "whole"  # marks a table that a later config layer replaces instead of merging
EXECUTION_ONLY = "placement"  # marks a setting that does not identify a trial, such as `device`
Device = Annotated[str, EXECUTION_ONLY]


class FunctionReference(str):
    """The text `file.py:name` or `module:name`, with the `function` loaded from there."""

    function: Callable[..., Any]


def make_function_validator(names: Iterable[str]) -> AfterValidator:
    """Return a validator for a setting that takes one of the built-in `names`, or a user's
    function. `resolve_function` turns the setting's value into the function."""
    return AfterValidator(lambda value, info: validate_function_setting(names, value, info))


def validate_function_setting(names: Iterable[str], value: Any, info: ValidationInfo) -> Any:
    """Return `value` if it is callable or one of `names`, or else load it as a reference."""
    if callable(value) or isinstance(value, FunctionReference) or value in list(names):
        return value
    if not (isinstance(value, str) and ":" in value):
        hint = suggest_choice(value, [*names, "file.py:name"])
        raise ValueError(f"there is no built-in of that name; {hint}")
    if not info.context:
        raise ValueError("outside a config, pass the function itself")
    reference = FunctionReference(value)
    reference.function = info.context["load"](value)
    if not callable(reference.function):
        raise ValueError("it must name a function")
    return reference


def resolve_function(value: Any, builtins: Mapping[str, Callable[..., Any]]) -> Callable[..., Any]:
    """Return the function for a `value` that `make_function_validator` has accepted."""
    if isinstance(value, FunctionReference):
        return value.function
    return value if callable(value) else builtins[value]


def get_signature(function: Callable[..., Any]) -> Signature:
    """Return a function's signature without evaluating its annotations, which may use names that
    are imported only for the type checker."""
    return signature(function, annotation_format=Format.STRING)


def make_union_validator(expected: str) -> WrapValidator:
    """Return a validator for a setting with several allowed forms. It replaces pydantic's error for
    each form with the single message "it should be `expected`"."""

    def validate(value: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"it should be {expected}") from None

    return WrapValidator(validate)


def _contains_boolean(value: Any) -> bool:
    return isinstance(value, bool) or (
        isinstance(value, list) and any(map(_contains_boolean, value))
    )


class Settings(BaseModel):
    """A validated, immutable table of a config. Unknown keys, NaN and infinity are errors."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        defer_build=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _reject_boolean_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        if _contains_boolean(value):
            annotation = str(cls.model_fields[str(info.field_name)].annotation)
            if "bool" not in annotation and "Any" not in annotation:
                raise ValueError("this setting does not take true or false")
        return value

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return a copy with the settings in `update` changed.

        Unlike pydantic's own copy, this one is validated again and keeps no cached properties.
        """
        explicit_settings = {
            key: getattr(self, name)
            for key, name in self.get_field_names().items()
            if name in self.model_fields_set
        }
        return type(self)(**explicit_settings | dict(update or {}))

    @classmethod
    def get_field_names(cls) -> dict[str, str]:
        """Return each field's name, by its key in a config.

        The key is the field's alias if it has one, so that a setting can be named like a method.
        """
        return {field.alias or name: name for name, field in cls.model_fields.items()}


class FastPathDescriptor:
    """A descriptor that returns a class's fast path, or the inherited attribute if a reference
    implementation in `reference_names` has been edited.

    The check runs on access, because a method may call helpers that are defined after its class.
    """

    def __init__(self, owner: type, name: str, reference_names: list[str]) -> None:
        self.owner = owner
        self.name = name
        self.reference_names = reference_names
        self.fast_path = vars(owner)[name]

    def __get__(self, instance: Any, cls: type) -> Any:
        if any(map(is_reference_modified, self.reference_names)):
            return getattr(super(self.owner, cls if instance is None else instance), self.name)
        if hasattr(self.fast_path, "__get__"):  # It is a method or a property, and not a constant.
            return self.fast_path.__get__(instance, cls)
        return self.fast_path


def iter_renamed_methods(cls: type) -> Iterator[tuple[type, str, str]]:
    """Yield the declaring base, legacy name and current name of each of `cls`'s renamed methods."""
    for base in cls.__mro__:
        for legacy_name, name in vars(base).get("renamed_methods", {}).items():
            yield base, legacy_name, name


class Component(Settings):
    """A component that a config chooses by name. Its pydantic fields are its settings.

    Each family of components (Domain, Fitness, ...) is a subclass that sets these class attributes.

    Attributes:
        builtins: The family's built-in members by name, each as `module:name`, which is the format
            that users give for plug-ins. The first is the default.
        entry_method: The name of the method that a user may supply as a function, if there is one.
        fast_paths: Maps each attribute that the class defines only as a fast path (a faster
            implementation, or a known result) to the methods that it depends on. A subclass that
            overrides one of those methods inherits the attribute's general implementation from a
            base class instead. So does the class itself, if one of the methods is decorated with
            `reference_implementation` and has been edited. Name any other reference implementation
            in full, as `module:name`.
        renamed_methods: Maps the legacy name of each optional method to its current name. A
            subclass that defines a legacy name is rejected, since nothing would call its method.
    """

    builtins: ClassVar[dict[str, str]] = {}
    entry_method: ClassVar[str | None] = None
    fast_paths: ClassVar[dict[str, list[str]]] = {}
    renamed_methods: ClassVar[dict[str, str]] = {}

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        cls._check_renamed_methods()
        cls._guard_fast_paths()
        cls._select_inherited_fast_paths()

    @classmethod
    def _check_renamed_methods(cls) -> None:
        for base, legacy_name, name in iter_renamed_methods(cls):
            if legacy_name in vars(cls):
                raise ContractError(
                    f"{cls.__name__} defines `{legacy_name}`, but {base.__name__} calls that "
                    f"method `{name}`; rename it"
                )

    @classmethod
    def _guard_fast_paths(cls) -> None:
        """Wrap each fast path of this class that depends on a reference implementation."""
        for name, dependencies in vars(cls).get("fast_paths", {}).items():
            methods = [f"{cls.__module__}:{cls.__qualname__}.{method}" for method in dependencies]
            reference_names = [method for method in methods if method in REFERENCE_DIGESTS]
            reference_names += [function for function in dependencies if ":" in function]
            if reference_names and name in vars(cls):
                setattr(cls, name, FastPathDescriptor(cls, name, reference_names))

    @classmethod
    def _select_inherited_fast_paths(cls) -> None:
        """Take each fast path from the first base class whose dependencies are not overridden."""
        for name in {name for base in cls.__mro__ for name in vars(base).get("fast_paths", ())}:
            for base in cls.__mro__:
                dependencies = vars(base).get("fast_paths", {}).get(name, ())
                methods = [method for method in dependencies if ":" not in method]
                if name in vars(base) and not cls.list_overrides(base, *methods):
                    if cls.list_overrides(base, name):
                        setattr(cls, name, vars(base)[name])
                    break

    @classmethod
    def list_overrides(cls, base: type, *methods: str) -> list[str]:
        """Return the names in `methods` that this class defines differently from `base`."""
        return [
            name for name in methods if getattr_static(cls, name) is not getattr_static(base, name)
        ]

    @classmethod
    def get_default_choice(cls, table: dict[str, Any]) -> str:
        """Return the name of the member to use when a config's `table` names none."""
        return next(iter(cls.builtins))

    @classmethod
    def select_entry_method(cls, function: Callable[..., Any]) -> str:
        """Return the name of the method that a user's `function` supplies."""
        return str(cls.entry_method)

    @classmethod
    def has_setting(cls, key: str, table: dict[str, Any]) -> bool:
        """Return whether the field `key` applies, given the other values in `table`."""
        return True

    @classmethod
    def resolve_indirect_code(cls, table: dict[str, Any]) -> Any:
        """Return the code that `table` names indirectly, such as by a Gymnasium id, or None."""
        return None

    @classmethod
    def find_by_name(cls, name: str) -> type[Component] | None:
        """Return the member called `name`, or None. It is called if `name` is neither a
        built-in nor a `module:name` reference."""
        return None

    @property
    def label(self) -> str:
        """The component's name in messages."""
        return type(self).__name__

    @cached_property
    def _check_results(self) -> dict[str, Any]:
        """The results of expensive checks, such as those that simulate episodes, by name."""
        return {}

    def share_check_results(self, results: dict[str, Any]) -> None:
        """Keep check results in `results`, which components with equal settings may share."""
        vars(self)["_check_results"] = results

    def get_check_results(self) -> dict[str, Any]:
        """Return the dict in which this component keeps its check results, by name."""
        return self._check_results

    def _run_check_once[ResultT](self, name: str, check: Callable[[], ResultT]) -> ResultT:
        if name not in self._check_results:
            self._check_results[name] = check()
        return cast(ResultT, self._check_results[name])

    def iter_components(self) -> Iterator[Component]:
        """Yield this component, and every component in its settings at any depth."""
        yield self
        for name in type(self).model_fields:
            value = getattr(self, name)
            children = value.values() if isinstance(value, dict) else value
            for child in children if isinstance(value, dict | list) else [value]:
                if isinstance(child, Component):
                    yield from child.iter_components()

    def check_shape(self, method: str, result: Any, axes: dict[str, int]) -> np.ndarray:
        """Return the `result` of `method` as an array. Raise ContractError unless it is finite and
        has the shape given by `axes`, which maps each axis's name to its length."""
        array = np.asarray(result)
        shape = tuple(axes.values())
        if array.shape != shape:
            raise ContractError(
                f"{self.label}.{method} returned shape {array.shape}, "
                f"but [{', '.join(axes)}] is {shape}"
            )
        return self.check_finite(method, array)

    def check_finite(self, method: str, result: Any) -> np.ndarray:
        """Return the `result` of `method` as an array. Raise ContractError unless it is finite."""
        array = np.asarray(result)
        if array.dtype.kind not in "biuf":
            raise ContractError(f"{self.label}.{method} returned {array.dtype} instead of numbers")
        if array.dtype != bool and not np.isfinite(array).all():
            raise ContractError(f"{self.label}.{method} returned NaN or infinity")
        return array
