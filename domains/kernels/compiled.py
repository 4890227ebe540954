"""The decorators with which every kernel is compiled by numba."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_features
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.types import CompileResultWAP
from numba.core.types.containers import BaseTuple
from numba.extending import is_jitted

from domains.core.errors import InputError
from domains.core.source_digest import iter_code_names

if numba.config.DISABLE_JIT:
    raise InputError("coevo's kernels cannot run uncompiled; unset NUMBA_DISABLE_JIT")

# With AVX-512, one register holds all 16 lanes. Without it, fewer sums fit in registers.
_CPU_FEATURES = numba.config.CPU_FEATURES
HAS_WIDE_VECTORS = "+avx512f" in (
    get_host_cpu_features().flatten() if _CPU_FEATURES is None else _CPU_FEATURES
)

# Without reference counting (_nrt), passing an array is free, but a kernel cannot allocate arrays.
_JIT_OPTIONS: dict[str, Any] = {"error_model": "numpy", "nogil": True, "_nrt": False}


@cache
def _compute_dependency_checksum(directory: Path) -> int:
    """Return a checksum of the other files that a kernel in `directory` may call.

    Those are lanes.py and, in a `kernels` directory, the directory's files. numba's cache notices
    edits only to a kernel's own file, so this checksum goes into the name of the cache file.
    """
    files = [Path(__file__).with_name("lanes.py")]
    if directory.name == "kernels":
        files += sorted(directory.glob("*.py"))
    return zlib.crc32(b"".join(map(Path.read_bytes, files)))


class _KernelCache(FunctionCache):
    """numba's cache on disk, except that loading from it does not set up numba's compiler.

    That would take a third of a second in every process, and only compiling needs it.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Extend numba's key with the constants and field names inlined from other files."""
        constants = [*_iter_constants(self._py_func, set()), *_iter_field_names(signature)]
        return *super()._index_key(signature, codegen), zlib.crc32(repr(constants).encode())


def _iter_constants(function: Any, visited: set[Any]) -> Iterator[tuple[str, Any]]:
    """Yield the name and value of each global constant in a kernel and the kernels it calls."""
    if function in visited:
        return
    visited.add(function)
    names = list(iter_code_names(function.__code__))
    values = [(name, function.__globals__.get(name)) for name in names]
    for _, module in list(values):
        if isinstance(module, ModuleType):
            values += [(name, vars(module).get(name)) for name in names]
    for name, value in values:
        if is_jitted(value):
            yield from _iter_constants(value.py_func, visited)
        elif isinstance(value, int | float | str | tuple | np.generic | np.ndarray):
            yield name, value.tolist() if isinstance(value, np.ndarray) else value


def _iter_field_names(argument_types: Any) -> Iterator[tuple[str, ...]]:
    """Yield the field names of each named tuple in `argument_types`. Kernels read them by index."""
    for argument_type in argument_types:
        if isinstance(argument_type, BaseTuple):
            yield getattr(argument_type, "fields", ())
            yield from _iter_field_names(argument_type)


def _compile_cached(function: Callable[..., Any], **options: Any) -> Any:
    checksum = _compute_dependency_checksum(Path(function.__code__.co_filename).parent)
    function.__qualname__ += f"_{checksum:x}"
    compiled = numba.njit(function, **options, **_JIT_OPTIONS)
    with suppress(RuntimeError):  # if no cache directory is writable, every process compiles again
        compiled._cache = _KernelCache(function)
    return compiled


def kernel(function: Callable[..., Any]) -> Any:
    """Compile and cache a function that Python calls. The function cannot allocate arrays, so it
    must write into arrays that its caller passes."""
    return _compile_cached(function, no_cfunc_wrapper=True)


def callback_kernel(function: Callable[..., Any]) -> Any:
    """Do the same as `kernel`, for a function that is also passed to a `higher_order_kernel`.

    Such a function needs a C entry point, which other kernels leave out so as to compile sooner.
    """
    return _compile_cached(function)


def inline_kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It is inlined into them."""
    return numba.njit(
        function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_JIT_OPTIONS
    )


@cache
def _get_function_pointer(function: Any, function_type: Any) -> Any:
    function.compile(function_type.signature.args)
    pointer: Any = CompileResultWAP(function.overloads[function_type.signature.args])
    pointer._numba_type_ = function_type
    return pointer


def higher_order_kernel(*function_types: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator for a kernel whose first arguments are each a `callback_kernel`.

    `function_types` are their numba FunctionTypes. They are passed as cached function pointers. If
    numba inferred their types itself, it could not cache the calling kernel, and looking up their
    addresses each time would take longer than many calls do.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = kernel(function)
        callback_count = len(function_types)
        return lambda *arguments: compiled(
            *map(_get_function_pointer, arguments[:callback_count], function_types, strict=True),
            *arguments[callback_count:],
        )

    return decorate
