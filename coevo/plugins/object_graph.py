"""Finding and hashing all the user's code and values that a Python object refers to."""

import dis
import functools
import hashlib
import importlib
import io
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel

from coevo.plugins.importer import is_installed
from coevo.plugins.migrations import HASHED_NAMES, is_unhashed_fast_path

_PRIMITIVE_TYPES = type(None), bool, int, float, complex, str, bytes, type(...)


def is_user_module(module_name: Any) -> bool:
    """Return whether a module is the user's Python code, and not installed or compiled."""
    module = sys.modules.get(module_name)
    if module is None or module_name == "__main__":
        return True
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", "")), "")
    return bool(file) and not file.endswith((".so", ".pyd")) and not is_installed(file)


def _iter_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_code_objects(constant)


def _iter_closure_values(function: Any) -> Iterator[Any]:
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # the variable has no value yet
            yield cell.cell_contents


def _get_class_key(cls: type) -> tuple[str, str]:
    """Return the module and class names, which are equal for all copies of a class."""
    return cls.__module__.rpartition(".")[2], cls.__qualname__


def _get_hashed_name(qualified_name: str) -> str:
    owner, dot, name = qualified_name.rpartition(".")
    return owner + dot + HASHED_NAMES.get(name, name)


class ObjectGraph:
    """All the user's code and values that an object refers to, directly or indirectly.

    Attributes:
        root: The object.
        ignore_weights: Whether `digest` ignores the values of trainable torch parameters, which
            genomes replace.
        modules: The names of the user's modules that define anything in the graph.
        classes: The user's classes, by `_get_class_key`.
        imported_modules: The user's modules that functions in the graph import, by name.
        digest: A hash of the graph, which is the same in any process that builds the same object.
    """

    def __init__(self, root: Any, ignore_weights: bool = False) -> None:
        self.root = root
        self.ignore_weights = ignore_weights
        self.modules: set[str] = set()
        self.classes: dict[tuple[str, str], type] = {}
        self.imported_modules: dict[str, ModuleType] = {}
        self.digest = self._compute_digest()[:12]

    def _compute_digest(self) -> str:
        hasher = hashlib.sha256()
        # Each node's visit index by id. Holding the node keeps its id from being reused.
        visited: dict[int, tuple[int, Any]] = {}
        stack = [self.root]
        while stack:
            node = stack.pop()
            if type(node) in _PRIMITIVE_TYPES:
                hasher.update(node if isinstance(node, bytes) else repr(node).encode())
            elif id(node) in visited:
                hasher.update(b"again %d" % visited[id(node)][0])
            else:
                # Python shares equal tuples unpredictably, so their identity must not count.
                if not isinstance(node, tuple | frozenset):
                    visited[id(node)] = len(visited), node
                children = self._list_children(node)
                stack += [*children, len(children), type(node).__name__]
        return hasher.hexdigest()

    def _list_children(self, node: Any) -> list[Any]:
        """Return the values that an object consists of, for hashing."""
        if type(node) in (tuple, list):
            return list(node)
        if type(node) is dict:
            return list(node.items())
        if isinstance(node, set | frozenset):
            return sorted(ObjectGraph(member).digest for member in node)
        if isinstance(node, np.ndarray) and not node.dtype.hasobject:
            return [str(node.dtype), node.shape, node.tobytes()]
        if "torch" in sys.modules and isinstance(node, sys.modules["torch"].Tensor):
            is_ignored = self.ignore_weights and node.requires_grad
            return [*node.shape] if is_ignored else [node.detach().cpu().tolist()]
        if isinstance(node, CodeType):
            return [node.co_code, node.co_consts, node.co_names, node.co_varnames]
        if isinstance(node, ModuleType | type | FunctionType):
            return self._list_definition_children(node)
        if isinstance(node, BaseModel):
            return [type(node), *(getattr(node, name) for name in type(node).model_fields)]
        # A wrapper (a property, a staticmethod, a numba function) counts as the function inside.
        for name in "fget", "__wrapped__":
            if hasattr(type(node), name) or name in getattr(node, "__dict__", ()):
                return [getattr(node, name)]
        if isinstance(node, functools.cached_property):
            return [node.func]
        try:
            reduced = node.__reduce_ex__(4)
        except Exception:  # it cannot be pickled, so only the regression check can detect a change
            return []
        return [list(value) if isinstance(value, Iterator) else value for value in reduced]

    def _list_definition_children(self, definition: Any) -> list[Any]:
        """Return the values to hash for a module, class or function. A library's is its name."""
        is_module = isinstance(definition, ModuleType)
        module_name = definition.__name__ if is_module else definition.__module__
        name = _get_hashed_name(getattr(definition, "__qualname__", module_name))
        if not is_user_module(module_name):
            # A library's decorator may hold a function of the user's.
            return [name, *_iter_closure_values(definition)] if "<locals>" in name else [name]
        self.modules.add(module_name)
        if isinstance(definition, FunctionType):
            return self._list_function_children(definition)
        if isinstance(definition, type):
            self.classes.setdefault(_get_class_key(definition), definition)
        attributes = {_get_hashed_name(key): value for key, value in vars(definition).items()}
        members = [
            (key, value)
            for key, value in sorted(attributes.items())
            if isinstance(value, FunctionType) or not key.startswith(("__", "_abc"))
            if not key.startswith("__annotate")  # it holds caches, which are filled lazily
            if not is_unhashed_fast_path(definition, key, value)
        ]
        if isinstance(definition, type) and issubclass(definition, BaseModel):
            members += [(key, field.default) for key, field in definition.model_fields.items()]
        return [getattr(definition, "__bases__", ()), *members]

    def _list_function_children(self, function: FunctionType) -> list[Any]:
        """Return a function's code, defaults, attributes, closure, globals and imports."""
        instructions = [
            instruction
            for code in _iter_code_objects(function.__code__)
            for instruction in dis.get_instructions(code)
        ]

        def list_operands(*opnames: str) -> list[str]:
            return sorted({op.argval for op in instructions if op.opname in opnames})

        global_names = list_operands("LOAD_GLOBAL", "LOAD_NAME")
        dependencies = [function.__globals__.get(name) for name in global_names]
        for name in list_operands("IMPORT_NAME"):
            with suppress(ImportError, ValueError):
                package = find_spec(name.partition(".")[0])
                if package and package.has_location and not is_installed(str(package.origin)):
                    self.imported_modules[name] = importlib.import_module(name)
                    self.imported_modules[package.name] = sys.modules[package.name]
                    dependencies.append(self.imported_modules[name])
        return [
            function.__code__,
            (function.__defaults__, function.__kwdefaults__),
            vars(function),
            *_iter_closure_values(function),
            *dependencies,
        ]


def rebind_classes(plugin: Any, value: Any) -> Any:
    """Return `value`, rebuilt from the same class objects that `plugin` refers to.

    A plug-in and its arguments are pickled separately, so each gets its own copy of a shared class.
    Without this, an enum member among the arguments would equal no member of the plug-in's enum.
    """
    plugin_classes = ObjectGraph(plugin).classes
    if not plugin_classes.keys() & ObjectGraph(value).classes.keys():
        return value
    definitions: list[Any] = []

    class RebindingPickler(pickle.Pickler):
        def persistent_id(self, obj: Any) -> int | None:
            if not isinstance(obj, type | FunctionType | ModuleType):
                return None
            if isinstance(obj, type):
                obj = plugin_classes.get(_get_class_key(obj), obj)
            definitions.append(obj)
            return len(definitions) - 1

    class RebindingUnpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return definitions[index]

    with io.BytesIO() as file:
        RebindingPickler(file).dump(value)
        return RebindingUnpickler(io.BytesIO(file.getvalue())).load()
