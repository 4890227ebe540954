"""Pickling the functions, classes and instances that are passed from Python.

Their source code would not be enough: it shows no captured values, and a file may have changed
since it was imported.
"""

import functools
import importlib
import inspect
import io
import pickle
import sys
from annotationlib import Format, get_annotations
from collections.abc import Callable
from contextlib import suppress
from importlib.util import MAGIC_NUMBER
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, get_type_hints

import cloudpickle
from cloudpickle.cloudpickle import _class_setstate, subimport
from pydantic import BaseModel

import coevo
from coevo.plugins import model_classes
from coevo.plugins.migrations import is_project_module, migrate_name
from coevo.plugins.object_graph import ObjectGraph, is_user_module
from domains.core.component import Settings, iter_renamed_methods
from domains.core.errors import InputError

_CACHED_FUNCTION_TYPE = type(functools.cache(len))


def resolve_annotations(function: Callable[..., Any]) -> dict[str, Any]:
    """Evaluate a function's annotations one at a time, and return the types by parameter name.

    An annotation that names something undefined, such as an import under TYPE_CHECKING, gives Any.
    """
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    types: dict[str, Any] = {}
    for name, annotation in get_annotations(function, format=Format.FORWARDREF).items():
        try:
            annotated = SimpleNamespace(__annotations__={name: annotation})
            types |= get_type_hints(annotated, namespace, include_extras=True)
        except NameError, AttributeError, SyntaxError, TypeError:
            types[name] = Any
    return types


def dump_pickle(graph: ObjectGraph) -> bytes:
    """Pickle `graph.root` with all the user's code that it needs, so it loads without files."""
    module_names = graph.modules & sys.modules.keys() - cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in module_names]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        with io.BytesIO() as file:
            _Pickler(file, graph.root).dump((graph.root, graph.imported_modules))
            return MAGIC_NUMBER + file.getvalue()
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def load_pickle(reference: str, data: bytes, in_worker: bool) -> Any:
    """Load an object from the bytes that `dump_pickle` returned, in this or an earlier release."""
    if not data.startswith(MAGIC_NUMBER):
        raise InputError(f"{reference} was stored by another version of Python; use that version")
    root, imported_modules = _Unpickler(io.BytesIO(data.removeprefix(MAGIC_NUMBER))).load()
    for name, module in imported_modules.items():
        if in_worker or name not in sys.modules:
            sys.modules[name] = module
    return root


def _is_public(definition: type | FunctionType) -> bool:
    """Return whether a class or a function is exported by the `coevo` package."""
    name = definition.__name__
    return (
        is_project_module(definition.__module__)
        and name in coevo.__all__
        and getattr(coevo, name) is definition
    )


class _Pickler(cloudpickle.Pickler):
    """A pickler that names coevo's internals only where the user's own code does."""

    def __init__(self, file: io.BytesIO, plugin: Any) -> None:
        super().__init__(file)
        self.plugin = plugin

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, _CACHED_FUNCTION_TYPE) and is_user_module(obj.__module__):
            return functools.cache, (obj.__wrapped__,)  # pickle would store just its name
        if isinstance(obj, type | FunctionType) and _is_public(obj):
            return getattr, (coevo, obj.__name__)  # the public name stays when its module moves
        if isinstance(obj, FunctionType) and is_user_module(obj.__module__):
            return self._reduce_function(obj)
        if isinstance(obj, type):
            return self._reduce_class(obj)
        if isinstance(obj, Settings):
            return self._reduce_settings(obj)
        return super().reducer_override(obj)

    def _reduce_class(self, cls: type) -> Any:
        if cls is type(Settings):
            return type, (BaseModel,)  # pydantic's metaclass has no public name
        reduced = super().reducer_override(cls)
        if reduced is NotImplemented or len(reduced) == 2:  # it is pickled by name
            return reduced
        make_skeleton, (*arguments, _class_id, extra), state, *rest = reduced
        if issubclass(cls, Settings):
            attributes, slot_state = state
            # cloudpickle omits attributes that equal the base's, but an explicit fast path counts.
            explicit = model_classes.get_fast_paths(cls)
            definition = model_classes.extract_definition(cls, attributes | explicit)
            model_classes.remove_inherited_fast_paths(cls, definition)
            state = definition, slot_state
        # Given the class's id, loading would overwrite the methods of the user's live class.
        return make_skeleton, (*arguments, None, extra), state, *rest

    def _reduce_settings(self, instance: Settings) -> Any:
        reduced: Any = instance.__reduce_ex__(self.proto)
        match reduced:
            case (constructor, arguments, {"__dict__": attributes} as state, *rest):
                attributes = model_classes.remove_project_caches(instance, attributes)
                return constructor, arguments, {**state, "__dict__": attributes}, *rest
        return reduced

    def _reduce_function(self, function: FunctionType) -> Any:
        """Reduce a function, with evaluated annotations in two cases that cloudpickle mishandles.

        cloudpickle fails on an annotation that names something undefined. It also drops the globals
        that only annotations name, which a plug-in needs if its settings' types are strings.
        """
        if function is not self.plugin:
            with suppress(NameError, AttributeError):
                return super().reducer_override(function)
        annotate = function.__annotate__
        annotations = {} if annotate else function.__annotations__
        function.__annotations__ = resolve_annotations(function)
        try:
            return super().reducer_override(function)
        finally:
            function.__annotations__ = annotations
            function.__annotate__ = annotate


class _RemovedDefinition:
    """The placeholder for a class or function of coevo's that a pickle names, but is removed.

    Most are in derived state, which loading discards. So only calling one is an error.
    """

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        return super().__new__(cls)  # pickle restores an instance without calling `__init__`

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        raise InputError(
            f"the stored plug-in calls {type(self).__module__}:{type(self).__qualname__}, which "
            f"coevo {coevo.__version__} does not define; use the release that stored it"
        )

    def __setstate__(self, state: Any) -> None:
        pass


def _import_stored_module(name: str) -> ModuleType:
    """Import a module that a pickle holds, under its current name.

    cloudpickle also stores each submodule whose name a function happens to use as an attribute, so
    a removed module of coevo's is not an error.
    """
    if not is_project_module(name):
        return subimport(name)
    for candidate in name, migrate_name(name)[0]:
        with suppress(ModuleNotFoundError):
            return importlib.import_module(candidate)
    return ModuleType(name)


class _Unpickler(pickle.Unpickler):
    """An unpickler that migrates coevo's old names, and completes `Settings` subclasses."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._definitions: dict[type[Settings], dict[str, Any]] = {}

    def load(self) -> Any:
        result = super().load()
        for value in self.memo.copy().values():
            if isinstance(value, Settings):
                model_classes.complete_instance(value)
        return result

    def find_class(self, module_name: str, qualified_name: str) -> Any:
        if is_project_module(module_name):
            return self._find_project_definition(module_name, qualified_name)
        definition = super().find_class(module_name, qualified_name)
        if definition is subimport:
            return _import_stored_module
        return self._set_class_state if definition is _class_setstate else definition

    def _find_project_definition(self, module_name: str, qualified_name: str) -> Any:
        for candidate in (module_name, qualified_name), migrate_name(module_name, qualified_name):
            try:
                return super().find_class(*candidate)
            except ModuleNotFoundError as error:
                if not is_project_module(error.name):  # an optional dependency is not installed
                    raise
            except AttributeError:
                continue
        return type(qualified_name, (_RemovedDefinition,), {"__module__": module_name})

    def _set_class_state(self, cls: type, state: tuple[dict[str, Any], Any]) -> None:
        if not issubclass(cls, Settings):
            _class_setstate(cls, state)
            return
        attributes, slot_state = state
        definition = model_classes.extract_definition(cls, attributes)
        for _, legacy_name, name in iter_renamed_methods(cls):
            if legacy_name in definition:  # an older pickle may override a method under that name
                definition[name] = definition.pop(legacy_name)
        self._definitions[cls] = definition
        _class_setstate(cls, (self._definitions[cls], slot_state))
        # A subclass is loaded before its base if the base's methods refer to it.
        for subclass in sorted(self._definitions, key=lambda model: len(model.__mro__)):
            if issubclass(subclass, cls):
                model_classes.complete_class(subclass, self._definitions[subclass])
