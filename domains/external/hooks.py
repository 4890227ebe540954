"""Calls the functions that a config gives for a sequential environment, such as `positions`."""

import copy
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from domains.core.errors import InputError

_IMMUTABLE_TYPES = frozenset([bool, int, float, str, type(None), np.float32, np.float64, np.int64])


class HookError(InputError):
    """Raised when a hook raises an exception or returns an invalid value."""


def call_hook(setting: str, hook: Callable[..., Any], *args: Any) -> Any:
    """Return `hook(*args)`. If it fails, raise a HookError that names `setting` and the line."""
    try:
        return hook(*args)
    except Exception as error:
        _, *hook_frames = traceback.extract_tb(error.__traceback__)
        frames = [frame for frame in hook_frames if frame.filename == hook_frames[0].filename]
        location = (
            f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        )
        raise HookError(
            f"domain.{setting} raised {type(error).__name__}: {error}{location}"
        ) from error


def convert_hook_result(setting: str, result: Any, shape: tuple[int, ...], expected: str) -> Any:
    """Return a hook's `result` as a new float64 array of `shape`, or raise HookError.

    `expected` describes a valid result, for the error message.
    """
    try:
        array = np.array(result)
    except TypeError, ValueError, RuntimeError:  # such as rows of different lengths
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        actual = f"{result!r:.80}"
    elif array.shape != shape:
        actual = f"shape {array.shape}"
    else:
        return array.astype(float, copy=False)
    raise HookError(f"domain.{setting} must return {expected}, but returned {actual}")


def stack_positions(results: list[Any], agent_count: int) -> np.ndarray:
    """Return each episode's result of the `positions` hook as [batch, agent, xy]."""
    shape = agent_count, 2
    with suppress(HookError):  # converting the batch at once is faster, but gives a worse message
        return np.asarray(convert_hook_result("positions", results, (len(results), *shape), ""))
    expected = f"[agent, xy], which is {shape}, with a row for each of `possible_agents`"
    return np.array([convert_hook_result("positions", row, shape, expected) for row in results])


def save_state_copy(save_state: Callable[[Any], Any], env: Any) -> Any:
    """Return a copy of `save_state(env)`, which later steps of `env` cannot modify."""
    state = call_hook("save_state", save_state, env)
    try:
        return _copy_read_only(state)
    except Exception as error:
        raise HookError(
            f"domain.save_state returned a value that cannot be copied ({type(error).__name__}: "
            f"{error})"
        ) from error


def _copy_read_only(value: Any) -> Any:
    """Return a deep copy of `value`. Arrays in tuples, lists and dicts become read-only.

    This runs at every step, and is several times faster than `deepcopy` for those containers.
    """
    value_type = type(value)
    if value_type in _IMMUTABLE_TYPES:
        return value
    if value_type is np.ndarray and not value.dtype.hasobject:
        array = value.copy()
        array.setflags(write=False)
        return array
    if value_type is tuple or value_type is list:
        return value_type(map(_copy_read_only, value))
    if value_type is dict:
        return {key: _copy_read_only(item) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(_copy_read_only, value))
    return copy.deepcopy(value)
