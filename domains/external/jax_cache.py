"""Enables JAX's persistent compilation cache, so that later processes need not compile again."""

import os
import warnings
import zlib
from contextlib import suppress

import jax
import platformdirs
from llvmlite.binding import get_host_cpu_features

_JAX_DEFAULTS = {
    "jax_enable_compilation_cache": True,
    "jax_compilation_cache_dir": None,
    "jax_compilation_cache_max_size": -1,
    "jax_persistent_cache_min_compile_time_secs": 1,
}
_MAX_CACHE_BYTES = 2**27  # with a limit, JAX also locks the directory against other processes
_MIN_COMPILE_SECONDS = 0.1


def enable_compilation_cache() -> None:
    """Make JAX store compiled code in the user's cache directory.

    This does nothing if the user has configured JAX's cache, or if the directory is not writable.
    """
    for name, default in _JAX_DEFAULTS.items():
        if name.upper() in os.environ or getattr(jax.config, name) != default:
            return
    # Machines with different instruction sets may share a home directory.
    cpu_checksum = zlib.crc32(get_host_cpu_features().flatten().encode())
    directory = platformdirs.user_cache_path("coevo", appauthor=False) / f"jax-{cpu_checksum:08x}"
    if not directory.is_absolute():  # there is no home directory
        return
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        directory.chmod(0o700)  # it holds executable code; this fails if another user owns it
        # JAX never replaces a truncated entry. It writes the access time after the complete entry.
        for path in directory.glob("*-cache"):
            if not path.with_name(path.name.removesuffix("cache") + "atime").exists():
                path.unlink(missing_ok=True)
        # After such an error, JAX compiles as it would without a cache.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
        jax.config.update("jax_compilation_cache_dir", str(directory))
        jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _MIN_COMPILE_SECONDS)
