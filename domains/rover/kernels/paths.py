"""The agents' paths, in the form that both scoring kernels read."""

from typing import Any

import numpy as np

from domains.kernels.compiled import inline_kernel
from domains.kernels.lanes import (
    LANES,
    allocate_aligned,
    fma,
    load,
    maximum,
    minimum,
    splat,
    store,
    to_bitmask,
)

_LOW, _HIGH = -2, -1  # the rows after the last state hold the corners of the path's bounding box


def allocate_paths(agent_count: int, state_count: int) -> np.ndarray:
    """Return an array [agent, state + 2, xy, lane] for `gather_paths` to fill."""
    return allocate_aligned(agent_count, state_count + 2, 2, LANES)


@inline_kernel
def gather_paths(
    positions: np.ndarray, agents: np.ndarray, first_state: int, lane_group: int, paths: np.ndarray
) -> None:
    """Copy one group of lanes of `positions` to `paths`, which is small enough to stay in cache."""
    for index, agent in enumerate(agents):
        for axis in range(2):
            low, high = splat(np.inf), splat(-np.inf)
            for t in range(first_state, len(positions)):
                coordinate = load(positions, t, agent, axis, lane_group * LANES)
                low, high = minimum(low, coordinate), maximum(high, coordinate)
                store(paths, coordinate, index, t, axis, 0)
            store(paths, low, index, paths.shape[1] + _LOW, axis, 0)
            store(paths, high, index, paths.shape[1] + _HIGH, axis, 0)


@inline_kernel
def is_bounding_box_in_range(
    paths: np.ndarray, index: int, x: Any, y: Any, squared_radius: float
) -> int:
    """Return the lanes in which the bounding box of a path is within the radius of (x, y)."""
    low, high = paths.shape[1] + _LOW, paths.shape[1] + _HIGH
    dx = minimum(maximum(x, load(paths, index, low, 0, 0)), load(paths, index, high, 0, 0)) - x
    dy = minimum(maximum(y, load(paths, index, low, 1, 0)), load(paths, index, high, 1, 0)) - y
    return to_bitmask(fma(dx, dx, dy * dy) <= squared_radius)
