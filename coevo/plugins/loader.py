"""Loading the code that a config names: `file.py:name`, `module:name`, or a Python object."""

import importlib
import inspect
import math
import os
import pkgutil
import re
import sys
import threading
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from coevo.core.text import compute_text_digest
from coevo.learners.protocol import Learner
from coevo.optimisers.protocol import Optimiser
from coevo.plugins.importer import UserModules
from coevo.plugins.migrations import is_project_module, migrate_name
from coevo.plugins.object_graph import ObjectGraph
from coevo.plugins.serialization import dump_pickle, load_pickle
from coevo.policies.protocol import Policy
from domains.core.errors import InputError, suggest_choice
from domains.core.protocol import Domain
from fitness.potentials import Potential
from fitness.protocol import Fitness, Influence, SetRule

_COMPONENT_BASE_CLASSES = Domain, Policy, Learner, Optimiser, Fitness, Influence, SetRule, Potential
_EXTRA_BY_MODULE = {
    "torch": "torch",
    "pettingzoo": "pettingzoo",
    "gymnasium": "gymnasium",
    "vmas": "vmas",
    "jax": "jaxmarl",
    "jaxmarl": "jaxmarl",
    "distributed": "dask",
}
_LOAD_LOCK = threading.RLock()  # Dask's workers are threads


def import_dependency(module: str) -> ModuleType:
    """Import a module, or raise an InputError that says what to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package, _, name = str(error.name).rpartition(".")
        if parent := sys.modules.get(package):
            siblings = pkgutil.iter_modules(getattr(parent, "__path__", []))
            hint = suggest_choice(name, (sibling.name for sibling in siblings))
            raise InputError(f"{package} has no module {name!r}; {hint}") from None
        missing = str(error.name).partition(".")[0]
        if extra := _EXTRA_BY_MODULE.get(missing):
            hint = f"add the {extra} extra: pip install -e '.[{extra}]' in coevo's source directory"
            raise InputError(f"{missing} is not installed; {hint}") from None
        raise InputError(
            f"there is no module {error.name!r}; install it or check its name"
        ) from None


def resolve_builtin_name(reference: str) -> str:
    """Return the name of the built-in component that `reference` refers to, even if it has moved.

    Any other text is returned unchanged.
    """
    match = re.fullmatch(r"(\w+\.[\w.]+):(\w+)", reference)
    if not (match and is_project_module(match[1])):
        return reference
    _, class_name = migrate_name(*match.groups())
    for family in _COMPONENT_BASE_CLASSES:
        for name, builtin_reference in family.builtins.items():
            if builtin_reference.endswith(f":{class_name}"):
                return name
    return reference


@dataclass
class PluginLoader:
    """Loads a study's plug-ins, and keeps what a worker or a later process needs to load them."""

    modules: UserModules = field(default_factory=UserModules)
    objects: dict[str, Any] = field(default_factory=dict)  # by reference, as are the next two
    digests: dict[str, str] = field(default_factory=dict)
    pickles: dict[str, bytes] = field(default_factory=dict)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # new each time a config is read
    process_id: int = field(default_factory=os.getpid)  # the process that read the config

    @classmethod
    def from_directory(cls, digests: Mapping[str, str], directory: Path) -> PluginLoader:
        """Read the files that `serialize_files` returned, which are stored in `directory`.

        A file that is not in `digests` is read from its own path when it is needed.
        """
        loader = cls()
        for name, digest in digests.items():
            is_source = name.endswith(".py")
            path = directory / (f"{digest}.py" if is_source else f"{digest}.pickle")
            if not path.is_file():
                raise InputError(f"{path}, the stored copy of {name}, is missing")
            if is_source:
                loader.modules.sources[name] = path.read_bytes().decode()
            else:
                loader.digests[name] = digest
                loader.pickles[name] = path.read_bytes()
        return loader

    @property
    def all_digests(self) -> dict[str, str]:
        """The digest of each source file and object, by file name or reference."""
        sources = self.modules.sources
        return {file: compute_text_digest(sources[file]) for file in sorted(sources)} | self.digests

    def serialize_files(self) -> dict[str, bytes]:
        """Return the contents of the files to store, by file name.

        An object is stored as a pickle. Its source is stored too, but only for people to read.
        """
        files = {
            f"{compute_text_digest(source)}.py": source.encode()
            for source in self.modules.sources.values()
        }
        for reference, digest in self.digests.items():
            if reference not in self.pickles:
                raise InputError(
                    f"{reference} cannot be pickled, so it cannot be copied to workers or stored; "
                    "define it in a file, and name it as file.py:name"
                )
            files[f"{digest}.pickle"] = self.pickles[reference]
            with suppress(OSError, TypeError):  # an instance or interactive code has no source
                files[f"{digest}.py"] = inspect.getsource(self.objects[reference]).encode()
        return files

    def register_file(self, reference: str, base_directory: Path) -> str:
        """Record the path of a reference's file, and return the normalised reference."""
        file, _, name = reference.rpartition(":")
        file = os.path.normpath(file)
        path = (base_directory / file).resolve()
        if (registered_path := self.modules.paths.setdefault(file, path)) != path:
            raise InputError(f"{file} names two files, {registered_path} and {path}; rename one")
        return f"{file}:{name}"

    def register_object(self, plugin: Any, ignore_weights: bool = False) -> str:
        """Record a class, a function or an instance, and return a reference to it."""
        for reference, registered in self.objects.items():
            if registered is plugin:
                return reference
        definition = plugin if hasattr(plugin, "__qualname__") else type(plugin)
        module_name = getattr(definition, "__module__", "")
        reference = f"{module_name}:{definition.__qualname__}"
        is_named = definition is plugin and "<" not in reference
        with suppress(InputError):
            is_builtin = is_named and is_project_module(module_name)
            if is_builtin and self.load_reference(reference) is plugin:
                return resolve_builtin_name(reference)
        with _LOAD_LOCK:
            graph = ObjectGraph(plugin, ignore_weights)
            if not is_named or self.digests.get(reference, graph.digest) != graph.digest:
                reference += f"#{graph.digest}"  # the name alone is ambiguous
            try:
                self.pickles[reference] = dump_pickle(graph)
            except Exception:  # it holds something unpicklable, such as a lock or an open file
                if "#" not in reference and not reference.startswith("__main__"):
                    return reference  # running its module from source creates those again
        self.objects[reference] = plugin
        self.digests[reference] = graph.digest
        return reference

    def register_argument(self, value: Any) -> Any:
        """Return a plug-in's argument with a reference for each value that JSON would alter.

        Settings are stored and sent to workers as JSON, which has no enum, tuple or infinity.
        """
        if isinstance(value, np.generic):
            value = value.item()
        if type(value) is list:
            return list(map(self.register_argument, value))
        if type(value) is dict and all(type(name) is str for name in value):
            return {name: self.register_argument(item) for name, item in value.items()}
        is_number = type(value) in (bool, int) or (type(value) is float and math.isfinite(value))
        if is_number or value is None or type(value) is str:
            return value
        if callable(value):
            return self.register_object(value)
        if isinstance(value, Enum):
            label = f"{type(value).__name__}.{value.name}"
        else:  # the repr of other objects may hold an address, which differs between runs
            is_literal = type(value) in (float, tuple) and " at 0x" not in repr(value)
            label = repr(value)[:40] if is_literal else type(value).__name__
        with _LOAD_LOCK:
            graph = ObjectGraph(value)
            reference = f"value:{label}#{graph.digest}"
            with suppress(Exception):  # `serialize_files` reports a value that has no pickle
                self.pickles[reference] = dump_pickle(graph)
        self.objects[reference] = value
        self.digests[reference] = graph.digest
        return reference

    def resolve_references(self, value: Any) -> Any:
        """Return a setting with each reference to a recorded object replaced by the object."""
        if isinstance(value, dict):
            return {name: self.resolve_references(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.resolve_references(item) for item in value]
        if isinstance(value, str) and value in self.digests:
            return self.load_reference(value)
        if isinstance(value, str) and re.fullmatch(r"[\w.]+:.+#[0-9a-f]{12}", value):
            raise InputError(
                f"{value} refers to a Python object from an earlier run; pass it again"
            )
        return value

    def select_references(self, references: list[str]) -> PluginLoader:
        """Return a loader with only the files and objects that `references` need."""
        required = set(references) & self.digests.keys()
        for reference in set(references) - required:
            location = reference.rpartition(":")[0]
            if location.replace(".", "").isidentifier() or ".py:" in reference:
                required |= self.modules.find_required_files(location)

        def select_required(values: dict[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in values.items() if name in required}

        return PluginLoader(
            modules=replace(self.modules, sources=select_required(self.modules.sources)),
            objects=select_required(self.objects),
            digests=select_required(self.digests),
            pickles=select_required(self.pickles),
            token=self.token if references else "",
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the live objects, so that training cannot change the user's own."""
        modules = UserModules(self.modules.sources, self.modules.paths)
        token = self.token and f"copy of {self.token.removeprefix('copy of ')}"
        return PluginLoader, (modules, {}, self.digests, self.pickles, token, self.process_id)

    def load_reference(self, reference: str) -> Any:
        """Return the class, function or instance that `reference` refers to."""
        location, _, name = reference.rpartition(":")
        with _LOAD_LOCK:
            try:
                if reference in self.pickles and reference not in self.objects:
                    in_worker = self.process_id != os.getpid()
                    data = self.pickles[reference]
                    self.objects[reference] = load_pickle(reference, data, in_worker)
                if reference in self.objects:
                    return self.objects[reference]
                location, name = migrate_name(location, name)
                module = self._load_module(location)
            except InputError:
                raise
            except Exception as error:
                raise InputError(
                    f"loading {location} raised {type(error).__name__}: {error}"
                ) from error
        try:
            return reduce(getattr, name.split("."), module)
        except AttributeError:
            hint = "; if it was a Python object, pass it again" if location == "__main__" else ""
            raise InputError(f"{location} defines no {name!r}{hint}") from None

    def _load_module(self, location: str) -> ModuleType:
        """Return the module at `location`, which is a file name or a dotted module name."""
        if location.endswith(".py"):
            return self.modules.load_file(location)
        if is_project_module(location):
            return import_dependency(location)
        return self.modules.load_module(location) or import_dependency(location)
