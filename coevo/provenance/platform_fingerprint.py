"""Checksums that identify a platform's floating-point behaviour.

The calculations here are fixed. They use no domain, policy or fitness, so a change to one of those
cannot be mistaken for a change of platform.
"""

import math
import platform
import sys
import zlib
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_features

from coevo.core.records import Arrays

_FUNCTION_NAMES = "sin", "cos", "tanh", "exp", "log", "log1p", "sqrt"


def compute_fingerprints(devices: list[str]) -> Arrays:
    """Return a checksum of each numerical library's results on this platform, by library name.

    `devices` are the values of a condition's `device` settings. torch and JAX are checked only if
    they have been imported, since otherwise nothing can have used them.
    """
    checksums = {
        "numpy": _compute_numpy_fingerprint(),
        "numba": _compute_numba_fingerprint(),
        "devices": _compute_checksum(*devices),
    }
    if "torch" in sys.modules:
        uses_gpu = any(device.startswith("cuda") for device in devices)
        checksums["torch"] = _compute_torch_fingerprint("cuda" if uses_gpu else "cpu")
    if "jax" in sys.modules:
        checksums["jax"] = _compute_jax_fingerprint(all(device == "cpu" for device in devices))
    return {name: np.array(checksum) for name, checksum in checksums.items()}


def _compute_checksum(*values: Any) -> int:
    return zlib.crc32(b"".join(np.asarray(value).tobytes() for value in values))


def _make_inputs(dtype: type = np.float32) -> np.ndarray:
    # The array is too small for a library to split among threads, which could reorder a sum.
    return np.random.default_rng(0).random((24, 40)).astype(dtype) + dtype(0.5)


def _apply_operations(xp: Any, x: Any) -> list[Any]:
    """Apply the common operations of domains and networks to `x`, in the array library `xp`."""
    results = [getattr(xp, name)(3 * x) for name in _FUNCTION_NAMES]
    results += [x @ x.T, x.sum(0), x.sum(1), x * x + x, x**1.7]
    return [*results, xp.arctan2(x, x - 1), xp.logaddexp(x, -x), xp.linalg.norm(x)]


@cache
def _compute_numpy_fingerprint() -> int:
    float64_inputs = _make_inputs(float)
    scalar_results = [
        getattr(math, name)(x) for name in _FUNCTION_NAMES for x in float64_inputs.ravel()
    ]
    return _compute_checksum(
        scalar_results,
        *_apply_operations(np, _make_inputs()),
        *_apply_operations(np, float64_inputs),
    )


@cache
def _compute_numba_fingerprint() -> int:
    """Return a checksum of the instruction set that numba targets. Compiling would be too slow."""
    features = numba.config.CPU_FEATURES
    if features is None:
        features = get_host_cpu_features().flatten()
    return _compute_checksum(
        platform.machine(), [f"+{name}" in features for name in ("fma", "avx512f")]
    )


@cache
def _compute_torch_fingerprint(device: str) -> int:
    import torch

    x = torch.as_tensor(_make_inputs(), device=device if torch.cuda.is_available() else "cpu")
    return _compute_checksum(*(result.cpu() for result in _apply_operations(torch, x)))


@cache
def _compute_jax_fingerprint(on_cpu: bool) -> int:
    import jax

    x = jax.device_put(_make_inputs(), jax.devices("cpu" if on_cpu else None)[0])
    return _compute_checksum(*jax.jit(lambda x: _apply_operations(jax.numpy, x))(x))
