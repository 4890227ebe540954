"""Kernels for the built-in motions."""

from typing import Any, NamedTuple

import numpy as np

from domains.kernels.compiled import inline_kernel, kernel
from domains.kernels.lanes import LANES, fma, load, maximum, minimum, store, where
from domains.rover.layout import HIGH, LOW, SPEED, Layout

HOLONOMIC, HEADING, PICK = range(3)
# The motions that have a kernel.
MOTION_CODES = {"holonomic": HOLONOMIC, "heading": HEADING, "pick": PICK}


class MotionTables(NamedTuple):
    """Each agent's motion, as arrays for the kernels.

    An agent whose motion has no kernel is listed as holonomic, and is moved again afterwards by
    that motion.
    """

    motion_codes: np.ndarray  # [agent]
    max_turns: np.ndarray  # [agent], in radians; 0 without a heading
    target_indices: np.ndarray  # [agent, choice], padded with the agent itself

    @classmethod
    def from_layout(cls, layout: Layout) -> MotionTables:
        """Build the arrays that `update_headings` and `move_steered_agents` read."""
        agent_count = len(layout.agents)
        max_target_count = max(agent_set.target_indices.shape[1] for agent_set in layout.agent_sets)
        target_indices = np.arange(agent_count)[:, None].repeat(max_target_count, axis=1)
        motion_codes = np.zeros(agent_count, np.int64)
        max_turns = np.zeros(agent_count, np.float32)
        for agent_set in layout.agent_sets:
            motion_codes[agent_set.agents] = MOTION_CODES.get(
                str(agent_set.group.motion), HOLONOMIC
            )
            max_turns[agent_set.agents] = agent_set.max_turn * (agent_set.group.motion == "heading")
            target_count = agent_set.target_indices.shape[1]
            target_indices[agent_set.agents, :target_count] = agent_set.target_indices
        return cls(motion_codes, max_turns, target_indices)


@inline_kernel
def _load_clipped_action(actions: np.ndarray, agent: int, slot: int, lane: int) -> Any:
    return minimum(maximum(load(actions, agent, slot, lane), -1), 1)


@inline_kernel
def _move_along_axis(
    limits: np.ndarray, positions: np.ndarray, next_positions: np.ndarray, fraction: Any, index: Any
) -> None:
    """Move along one axis by a `fraction` of the agent's speed, within its limits."""
    agent, axis, lane = index
    position = fma(fraction, limits[agent, axis, SPEED], load(positions, agent, axis, lane))
    clamped = minimum(maximum(position, limits[agent, axis, LOW]), limits[agent, axis, HIGH])
    store(next_positions, clamped, agent, axis, lane)


@kernel
def move_holonomic(
    limits: np.ndarray, positions: np.ndarray, actions: np.ndarray, next_positions: np.ndarray
) -> None:
    """Move every agent as if it were holonomic.

    `limits` is `Layout.limits`, and the other arrays are [agent, xy, batch].
    """
    for agent in range(len(limits)):
        for axis in range(2):
            for lane in range(0, positions.shape[2], LANES):
                action = _load_clipped_action(actions, agent, axis, lane)
                _move_along_axis(limits, positions, next_positions, action, (agent, axis, lane))


@kernel
def update_headings(
    max_turns: np.ndarray, headings: np.ndarray, actions: np.ndarray, next_headings: np.ndarray
) -> None:
    """Write the new headings to `next_headings` [agent, batch]."""
    for agent, max_turn in enumerate(max_turns):
        for lane in range(0, headings.shape[1], LANES):
            turn = max_turn * _load_clipped_action(actions, agent, 1, lane)
            store(next_headings, load(headings, agent, lane) + turn, agent, lane)


@kernel
def move_steered_agents(
    motion_codes: np.ndarray,
    target_indices: np.ndarray,
    limits: np.ndarray,
    positions: np.ndarray,
    heading_vectors: np.ndarray,
    actions: np.ndarray,
    next_positions: np.ndarray,
) -> None:
    """Move the agents whose motion is `pick` or `heading`.

    `heading_vectors` [xy, agent, batch] holds the new headings as unit vectors.
    """
    for agent, motion in enumerate(motion_codes):
        for lane in range(0, positions.shape[2] if motion != HOLONOMIC else 0, LANES):
            if motion == HEADING:
                forward = 0.5 * (_load_clipped_action(actions, agent, 0, lane) + 1)
                dx = forward * load(heading_vectors, 0, agent, lane)
                dy = forward * load(heading_vectors, 1, agent, lane)
            else:
                x, y = load(positions, agent, 0, lane), load(positions, agent, 1, lane)
                choice = load(actions, agent, 0, lane)
                target_x = x
                target_y = y
                for index, target in enumerate(target_indices[agent]):
                    target_x = where(choice == index, load(positions, target, 0, lane), target_x)
                    target_y = where(choice == index, load(positions, target, 1, lane), target_y)
                scale = maximum(
                    maximum(abs(target_x - x), abs(target_y - y)), limits[agent, 0, SPEED]
                )
                dx, dy = (target_x - x) / scale, (target_y - y) / scale
            _move_along_axis(limits, positions, next_positions, dx, (agent, 0, lane))
            _move_along_axis(limits, positions, next_positions, dy, (agent, 1, lane))
