"""Running the user's modules from exactly the source text that a study read.

Python imports a module once per process, so a notebook or a long-lived worker would keep a stale
version. Each study therefore runs private copies, which do not affect the user's own imports.
"""

import ast
import builtins
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from coevo.core import package_digest
from coevo.core.text import compute_text_digest, read_text
from domains.core.errors import InputError

# The copies are named as submodules of this module. Setting its path lets a subprocess that a
# plug-in starts import them under those names.
__path__ = sys.path


@cache
def is_installed(path: str) -> bool:
    """Return whether a file or directory belongs to Python, an installed package or coevo."""
    resolved_path = Path(path).resolve()
    roots = [
        Path(sysconfig.get_path("stdlib")),
        *(package_digest.ROOT / package for package in package_digest.PACKAGES),
    ]
    in_site_packages = not {"site-packages", "dist-packages"}.isdisjoint(resolved_path.parts)
    return in_site_packages or any(resolved_path.is_relative_to(root.resolve()) for root in roots)


def _is_user_module(spec: ModuleSpec) -> bool:
    """Return whether a module is the user's own.

    A package with compiled code cannot be run from its source, so it counts as installed.
    """
    directories = list(spec.submodule_search_locations or [])
    if spec.origin and not spec.origin.endswith(".py"):
        return False
    if any(map(is_installed, directories or [str(spec.origin)])):
        return False
    return not any(map(_has_compiled_modules, directories))


@cache  # every import of a package asks, and its directory may hold many data files
def _has_compiled_modules(directory: str) -> bool:
    return any(any(Path(directory).rglob(pattern)) for pattern in ("*.so", "*.pyd"))


def _iter_imported_names(source: str, package: str) -> Iterator[str]:
    """Yield the dotted name of everything that a source may import, even inside a function."""
    try:
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)
    except SyntaxError, ImportError:  # the error is reported if the module is ever run
        return


@dataclass
class UserModules:
    """The source and the running copy of each of the user's files.

    A plug-in's file is indexed by its path as the config wrote it. The files that it imports are
    indexed by paths in the same directory.
    """

    sources: dict[str, str] = field(default_factory=dict)  # by file
    paths: dict[str, Path] = field(default_factory=dict)  # where each file was found
    dependencies: dict[str, set[str]] = field(default_factory=dict)  # the files a file may import
    loaded_modules: dict[str, ModuleType] = field(default_factory=dict)

    def load_file(self, file: str) -> ModuleType:
        """Run a plug-in's file once, and return its module. `sources` overrides the disk."""
        path = self.paths.setdefault(file, Path(file).resolve())
        if file not in self.sources:
            self.sources[file] = read_text(path)
        _append_to_path(path.parent)
        scope = _ImportScope(self, Path(file).parent, path.parent)
        return self._execute_module(file, path.stem, scope)

    def load_module(self, name: str) -> ModuleType | None:
        """Run and return the module of a dotted name, or return None if it is not the user's."""
        _append_to_path(Path.cwd())
        return _ImportScope(self, Path(), Path.cwd()).load_module(name)

    def find_required_files(self, location: str) -> set[str]:
        """Return the user's files that a plug-in's file or module needs, once it has been run."""
        scope = _ImportScope(self, Path(), Path.cwd())
        required: set[str] = set()
        pending = {location} if location.endswith(".py") else {*scope.find_module_files(location)}
        while pending:
            required.add(file := pending.pop())
            pending |= self.dependencies.get(file, set()) - required
        return required & self.sources.keys()

    def _register_dependencies(self, file: str, name: str, scope: _ImportScope) -> None:
        if file not in self.dependencies:
            self.dependencies[file] = set()
            for imported_name in _iter_imported_names(
                self.sources[file], _get_package_name(file, name)
            ):
                for dependency, dependency_name in scope.find_module_files(imported_name).items():
                    self.dependencies[file].add(dependency)
                    self._register_dependencies(dependency, dependency_name, scope)

    def _execute_module(self, file: str, name: str, scope: _ImportScope) -> ModuleType:
        if file not in self.loaded_modules:
            self._register_dependencies(file, name, scope)
            source = self.sources[file]
            path = self.paths.get(file, Path(file).resolve())
            module = ModuleType(f"{__name__}.{name}")
            module.__file__ = str(path)
            import_function = partial(scope.run_import, _get_package_name(file, name))
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_function}
            self.loaded_modules[file] = sys.modules[module.__name__] = module
            try:
                exec(compile(source, _ensure_source_file(source, path), "exec"), vars(module))
            except BaseException:
                del self.loaded_modules[file]
                raise
        return self.loaded_modules[file]


@dataclass
class _ImportScope:
    """Resolves the imports of one plug-in to the user's files."""

    modules: UserModules
    configured_directory: Path  # the plug-in's directory, as the config named it
    directory: Path  # the same directory, as a path on disk
    file_by_module: dict[str, str | None] = field(default_factory=dict)  # None if not the user's

    def find_module_files(self, name: str) -> dict[str, str]:
        """Return the user's modules along a dotted name, as a map from file to module name."""
        files: dict[str, str] = {}
        segments = name.split(".")
        parent_file = None
        for end in range(1, len(segments) + 1):
            prefix = ".".join(segments[:end])
            if prefix not in self.file_by_module:
                self.file_by_module[prefix] = self._find_module_file(prefix, parent_file)
            if (parent_file := self.file_by_module[prefix]) is None:
                break
            files[parent_file] = prefix
        return files

    def _find_module_file(self, name: str, parent_file: str | None) -> str | None:
        """Return a module's file and read its source, or return None if it is not the user's."""
        sources = self.modules.sources
        paths = self.modules.paths
        if parent_file is None:
            try:
                system_spec = find_spec(name)
            except ValueError:  # it is running without a spec, as __main__ may be
                return None
            if system_spec and not _is_user_module(system_spec):
                return None
        elif not parent_file.endswith("__init__.py"):
            return None
        stem = PurePosixPath(self.configured_directory, *name.split("."))
        module_file = f"{stem}.py"
        package_file = f"{stem}/__init__.py"
        for file in package_file, module_file:
            if file in sources:
                return file
        if parent_file is None:
            spec = PathFinder.find_spec(name, [str(self.directory)]) or system_spec
        else:
            parent_directory = paths.get(parent_file, Path(parent_file)).parent
            spec = PathFinder.find_spec(name.rpartition(".")[2], [str(parent_directory)])
        if spec is None or not _is_user_module(spec):
            return None
        directories = list(spec.submodule_search_locations or [])
        file = package_file if directories else module_file
        paths[file] = Path(spec.origin or Path(directories[0], "__init__.py"))
        sources[file] = read_text(paths[file]) if spec.origin else ""
        return file

    def load_module(self, name: str) -> ModuleType | None:
        """Run and return one of the user's modules, after its parent packages; otherwise None."""
        files = self.find_module_files(name)
        if name not in files.values():
            return None
        module = None
        for file, module_name in files.items():
            parent = module
            is_new = file not in self.modules.loaded_modules
            module = self.modules._execute_module(file, module_name, self)
            if parent and is_new:
                setattr(parent, module_name.rpartition(".")[2], module)
        return module

    def run_import(
        self,
        package: str,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Any = (),
        level: int = 0,
    ) -> Any:
        """Replace `__import__` in a module of `package`."""
        name = resolve_name("." * level + name, package)
        if (module := self.load_module(name)) is None:
            return __import__(name, fromlist=fromlist)
        for member in fromlist or ():
            if not hasattr(module, member):
                self.load_module(f"{name}.{member}")
        return module if fromlist else self.load_module(name.partition(".")[0])


@cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="coevo-")


def _ensure_source_file(source: str, path: Path) -> Path:
    """Return a file that holds `source`: `path`, or a temporary copy if `path` no longer does.

    Tracebacks and numba's cache read that file.
    """
    with suppress(InputError):
        if read_text(path) == source:
            return path
    copy_path = Path(_get_temporary_directory().name, compute_text_digest(source), path.name)
    copy_path.parent.mkdir(exist_ok=True)
    copy_path.write_text(source, encoding="utf-8")
    return copy_path


def _get_package_name(file: str, name: str) -> str:
    return name if file.endswith("__init__.py") else name.rpartition(".")[0]


def _append_to_path(directory: Path) -> None:
    """Add a directory to `sys.path`, for imports whose names are computed at run time.

    The directory goes last, so that its files hide no installed package.
    """
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
