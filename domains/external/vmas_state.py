"""Saving and restoring a VMAS environment, and combining single episodes into a batch.

VMAS has no API for its state. Scenarios keep state anywhere: in tensors on the entities, the world
or the scenario, and in plain attributes such as which landmark is the goal. So every reachable
attribute is saved. The equivalence check detects what this misses, such as state in a closure.
"""

import copy
import enum
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

_IMMUTABLE_TYPES = {bool, int, float, str, type(None)}
_ARRAY_TYPES = torch.Tensor, np.ndarray
_OPAQUE_TYPES = torch.Tensor, enum.Enum, ModuleType


@dataclass(frozen=True)
class _ObjectReference:
    """A reference to one of the saved objects, by its index in `Snapshot.objects`."""

    index: int


class Snapshot(NamedTuple):
    """An environment's complete state."""

    objects: list[Any]  # the entities, the environment, and every object that they refer to
    attributes: list[dict[str, Any]]  # of each object


def _map_leaves(function: Callable[..., Any], value: Any, *others: Any) -> Any:
    """Map `function` over the leaves of nested containers. `others` have the same structure as
    `value`, and their matching leaves are passed to `function` too.

    Most leaves are immutable, and each spawn is traversed four times. So `function` gets such a
    leaf only if it is not the same object as its match in the first of `others`.
    """
    if type(value) is torch.Tensor:
        return function(value, *others)
    if type(value) in _IMMUTABLE_TYPES:
        return function(value, *others) if others and value is not others[0] else value
    if isinstance(value, dict):
        mapped = copy.copy(value)  # preserves the type and factory of a defaultdict
        if others:
            for key, item in value.items():
                if type(item) not in _IMMUTABLE_TYPES or item is not others[0][key]:
                    mapped[key] = _map_leaves(function, item, *[other[key] for other in others])
            return mapped
        mapped.clear()
        for key, item in value.items():
            mapped_key = key if type(key) is str else _map_leaves(function, key)  # or an entity
            is_immutable = type(item) in _IMMUTABLE_TYPES
            mapped[mapped_key] = item if is_immutable else _map_leaves(function, item)
        return mapped
    if type(value) in (list, tuple, deque) or hasattr(value, "_make"):
        items = (_map_leaves(function, *leaves) for leaves in zip(value, *others, strict=True))
        if type(value) is deque:
            return deque(items, value.maxlen)
        return getattr(value, "_make", type(value))(items)
    if type(value) is set:  # a set is unordered, so its members cannot be paired with the others'
        return {_map_leaves(function, member) for member in value} if not others else others[0]
    return function(value, *others)


def _copy_if_array(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.clone()
    return value.copy() if isinstance(value, np.ndarray) else value


def _to_numpy(value: Any) -> np.ndarray:
    return np.asarray(value.detach().cpu() if isinstance(value, torch.Tensor) else value)


def _is_stateful(value: Any) -> bool:
    is_opaque = callable(value) or isinstance(value, _OPAQUE_TYPES)
    return hasattr(value, "__dict__") and not is_opaque


def _get_state_attributes(instance: Any) -> dict[str, Any]:
    """Return the attributes to save. Functions are skipped, as they may be bound to one env."""
    skipped_names = "action_space", "observation_space", "viewer"
    return {
        name: value
        for name, value in vars(instance).items()
        if not callable(value) and name not in skipped_names
    }


def save_snapshot(env: Any) -> Snapshot:
    """Copy the attributes of every object that the environment refers to."""
    objects = [*env.world.entities, env]
    references = {id(instance): _ObjectReference(index) for index, instance in enumerate(objects)}

    def encode_value(value: Any) -> Any:
        if not _is_stateful(value):
            return _copy_if_array(value)
        if id(value) not in references:
            references[id(value)] = _ObjectReference(len(objects))
            objects.append(value)
        return references[id(value)]

    # `objects` grows during this iteration.
    return Snapshot(
        objects,
        [_map_leaves(encode_value, _get_state_attributes(instance)) for instance in objects],
    )


def load_snapshot(snapshot: Snapshot) -> None:
    """Restore the saved attributes on the objects that they were saved from."""

    def decode_value(value: Any) -> Any:
        return (
            snapshot.objects[value.index]
            if isinstance(value, _ObjectReference)
            else _copy_if_array(value)
        )

    for instance, attributes in zip(*snapshot, strict=True):
        for added_name in _get_state_attributes(instance).keys() - attributes.keys():
            delattr(instance, added_name)
        vars(instance).update(_map_leaves(decode_value, attributes))


def compute_shared_state_key(single_snapshot: Snapshot, batched_snapshot: Snapshot) -> str:
    """Return a key for the state that all rows of a batch must share.

    Episodes with equal keys can run in one environment. `batched_snapshot` is from any environment
    with more episodes: comparing shapes with it shows which tensors have a row per episode.
    """

    def get_shared_value(value: Any, batched_value: Any) -> Any:
        if isinstance(value, _ARRAY_TYPES):
            return value.shape == batched_value.shape and hash(_to_numpy(value).tobytes())
        return value

    return repr(
        _map_leaves(get_shared_value, single_snapshot.attributes, batched_snapshot.attributes)
    )


def load_rows(
    batched_snapshot: Snapshot, single_snapshots: list[Snapshot], snapshot_indices: Any
) -> None:
    """Load single episodes into the environment that `batched_snapshot` was saved from.

    Row n becomes a copy of `single_snapshots[snapshot_indices[n]]`. All of `single_snapshots` must
    have the same `compute_shared_state_key`.
    """

    def merge_values(batched_value: Any, first: Any, *others: Any) -> Any:
        if isinstance(batched_value, _ARRAY_TYPES) and batched_value.shape != first.shape:
            axis = next(
                index
                for index, size in enumerate(batched_value.shape)
                if size != first.shape[index]
            )
            if isinstance(batched_value, np.ndarray):
                return np.concatenate([first, *others], axis).take(snapshot_indices.tolist(), axis)
            # A scenario may keep some tensors on the CPU, whatever its device.
            indices = snapshot_indices.to(first.device)
            return torch.cat([first, *others], axis).index_select(axis, indices)
        is_batch_size = type(batched_value) is int and (batched_value, first) == (
            len(snapshot_indices),
            1,
        )
        return batched_value if is_batch_size else first

    single_attributes = (snapshot.attributes for snapshot in single_snapshots)
    attributes = _map_leaves(merge_values, batched_snapshot.attributes, *single_attributes)
    load_snapshot(batched_snapshot._replace(attributes=attributes))
