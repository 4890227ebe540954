"""Kernels for the built-in behaviours.

`agent_indices` lists the scripted agents, and `neighbour_indices` [scripted agent, entity] lists
the agents that each of them senses. `radii` [entity] is the sensor radius for each of those, and
`positions` is [agent, xy, batch] for all agents.
"""

import numpy as np

from domains.kernels.compiled import kernel
from domains.kernels.lanes import LANES, fma, load, maximum, splat, sqrt, store, where


@kernel
def compute_follow_actions(
    agent_indices: np.ndarray,
    neighbour_indices: np.ndarray,
    radii: np.ndarray,
    speed: float,
    positions: np.ndarray,
    actions: np.ndarray,
) -> None:
    """Write these agents' `actions` [agent, xy, batch], towards the nearest agent in range."""
    for row, agent in enumerate(agent_indices):
        for lane in range(0, positions.shape[2], LANES):
            x, y = load(positions, agent, 0, lane), load(positions, agent, 1, lane)
            nearest = splat(np.inf)
            nearest_dx = splat(0)
            nearest_dy = splat(0)
            for column, neighbour in enumerate(neighbour_indices[row]):
                radius = radii[column]
                dx = load(positions, neighbour, 0, lane) - x
                dy = load(positions, neighbour, 1, lane) - y
                squared_distance = fma(dx, dx, dy * dy)
                is_closer = (squared_distance <= radius * radius) & (squared_distance < nearest)
                nearest = where(is_closer, squared_distance, nearest)
                nearest_dx = where(is_closer, dx, nearest_dx)
                nearest_dy = where(is_closer, dy, nearest_dy)
            scale = maximum(maximum(abs(nearest_dx), abs(nearest_dy)), speed)
            store(actions, nearest_dx / scale, agent, 0, lane)
            store(actions, nearest_dy / scale, agent, 1, lane)


@kernel
def compute_flocking_direction(
    agent_indices: np.ndarray,
    neighbour_indices: np.ndarray,
    radii: np.ndarray,
    zone_radii: np.ndarray,
    positions: np.ndarray,
    heading_vectors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the flocking directions to `out` [scripted agent, ahead or left, batch].

    `zone_radii` holds the radii of repulsion and orientation, and the largest of `radii`.
    `heading_vectors` is [xy, agent, batch], and is 0 for an agent without a heading.
    """
    repulsion, orientation, radius = zone_radii
    for row, agent in enumerate(agent_indices):
        for lane in range(0, positions.shape[2], LANES):
            x, y = load(positions, agent, 0, lane), load(positions, agent, 1, lane)
            near_x = near_y = near_count = splat(0)
            far_x = far_y = far_count = splat(0)
            alignment_x = alignment_y = splat(0)
            for column, neighbour in enumerate(neighbour_indices[row]):
                dx = load(positions, neighbour, 0, lane) - x
                dy = load(positions, neighbour, 1, lane) - y
                distance = sqrt(dx * dx + dy * dy)
                visible = where(distance <= radii[column], 1, 0)
                near = where(distance <= repulsion, visible, 0)
                far = where(distance > orientation, visible - near, 0)
                near_x = fma(near, dx, near_x)
                near_y = fma(near, dy, near_y)
                near_count = near_count + near
                far_x = fma(far, dx, far_x)
                far_y = fma(far, dy, far_y)
                far_count = far_count + far
                alignment_x = fma(
                    visible - near - far, load(heading_vectors, 0, neighbour, lane), alignment_x
                )
                alignment_y = fma(
                    visible - near - far, load(heading_vectors, 1, neighbour, lane), alignment_y
                )
            near_scale = maximum(near_count, 1) * repulsion
            far_scale = maximum(far_count, 1) * radius
            direction_x = alignment_x - near_x / near_scale + far_x / far_scale
            direction_y = alignment_y - near_y / near_scale + far_y / far_scale
            cos, sin = load(heading_vectors, 0, agent, lane), load(heading_vectors, 1, agent, lane)
            store(out, cos * direction_x + sin * direction_y, row, 0, lane)
            store(out, cos * direction_y - sin * direction_x, row, 1, lane)
