"""Runs complete episodes, or one-step branches from all their states, in one compiled loop.

With a small team, calling each kernel from Python would take a quarter of a generation's time.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from domains.kernels.compiled import higher_order_kernel, inline_kernel
from domains.rover.kernels.behaviours import compute_follow_actions
from domains.rover.kernels.motion import move_holonomic
from domains.rover.kernels.sensors import SENSOR_DTYPE

_FLOAT_ARRAY_3D = types.float32[:, :, ::1]
_NETWORKS_TYPE = types.Tuple(
    [_FLOAT_ARRAY_3D, types.int64[:, ::1], types.float32[:, ::1], types.intp[:, ::1]]
)
_POLICY_SIGNATURE = types.FunctionType(
    types.void(_NETWORKS_TYPE, types.intp[::1], _FLOAT_ARRAY_3D, _FLOAT_ARRAY_3D, _FLOAT_ARRAY_3D)
)
_SENSOR_TABLES_TYPE = types.Tuple(
    [from_dtype(SENSOR_DTYPE)[::1], types.intp[::1], types.uint32[::1], _FLOAT_ARRAY_3D]
)
_SENSOR_SIGNATURE = types.FunctionType(
    types.void(
        _SENSOR_TABLES_TYPE,
        _FLOAT_ARRAY_3D,
        _FLOAT_ARRAY_3D,
        _FLOAT_ARRAY_3D,
        types.intp[::1],
        _FLOAT_ARRAY_3D,
    )
)


class StepInputs(NamedTuple):
    """What every step of a batch reads, and its scratch space."""

    sensor_tables: Any  # the first argument of `sensor_kernel`
    networks: Any  # the first argument of `policy_kernel`
    limits: np.ndarray
    heading_vectors: np.ndarray
    pois: np.ndarray
    readings: np.ndarray
    memory: np.ndarray  # [agent, unit, batch]: the recurrent state, which `policy_kernel` updates
    noisy_actions: np.ndarray  # [agent, xy, batch]


# `sensor_kernel` could be called by name, but it would then be compiled a second time.
@higher_order_kernel(_SENSOR_SIGNATURE, _POLICY_SIGNATURE)
def run_episodes(
    sensor_kernel: Any,
    policy_kernel: Any,
    inputs: StepInputs,
    follow_tables: Any,
    action_noise: np.ndarray | None,
    learner_indices: np.ndarray,
    action_history: np.ndarray,
    position_history: np.ndarray,
) -> None:
    """Fill `position_history` [state, agent, xy, batch], starting from its first state, and
    `action_history` [step or 1, agent, xy, batch].

    `follow_tables` has the first arguments of `compute_follow_actions` for each set of followers.
    `action_noise` is [step, agent, xy, run], as in `NoiseSamples`. Each of those two may be None,
    and then its branch is not compiled. Any other agent keeps its rows of `action_history`.
    """
    for t in range(len(position_history) - 1):
        positions = position_history[t]
        actions = action_history[t % len(action_history)]
        _compute_actions(
            sensor_kernel, policy_kernel, inputs, follow_tables, learner_indices, positions, actions
        )
        _move_agents(inputs, action_noise, t, positions, actions, position_history[t + 1])


@higher_order_kernel(_SENSOR_SIGNATURE, _POLICY_SIGNATURE)
def run_branches(
    sensor_kernel: Any,
    policy_kernel: Any,
    inputs: StepInputs,
    follow_tables: Any,
    action_noise: np.ndarray | None,
    learner_indices: np.ndarray,
    position_history: np.ndarray,
    steps: np.ndarray,
    actions: np.ndarray,
    positions: np.ndarray,
    out: np.ndarray,
) -> None:
    """Redo each of `steps` with other `actions`, and write the agents' next actions to `out`.

    `actions` and `out` are [listed step, agent, xy, batch]. `positions` is scratch space for one
    state. The other arguments are as in `run_episodes`.
    """
    for row, t in enumerate(steps):
        _move_agents(inputs, action_noise, t, position_history[t], actions[row], positions)
        _compute_actions(
            sensor_kernel,
            policy_kernel,
            inputs,
            follow_tables,
            learner_indices,
            positions,
            out[row],
        )


@inline_kernel
def _compute_actions(
    sensor_kernel: Any,
    policy_kernel: Any,
    inputs: StepInputs,
    follow_tables: Any,
    learner_indices: np.ndarray,
    positions: np.ndarray,
    actions: np.ndarray,
) -> None:
    """Write the `actions` [agent, xy, batch] of the listed learners and of all followers."""
    sensor_tables, networks, _, heading_vectors, pois, readings, memory, _ = inputs
    sensor_kernel(sensor_tables, positions, heading_vectors, pois, learner_indices, readings)
    policy_kernel(networks, learner_indices, readings, memory, actions)
    if follow_tables is not None:
        for agent_indices, neighbour_indices, radii, speed in follow_tables:
            compute_follow_actions(
                agent_indices, neighbour_indices, radii, speed, positions, actions
            )


@inline_kernel
def _move_agents(
    inputs: StepInputs,
    action_noise: np.ndarray | None,
    t: int,
    positions: np.ndarray,
    actions: np.ndarray,
    next_positions: np.ndarray,
) -> None:
    """Fill `next_positions`, given `actions` [agent, xy, batch] without the noise of step `t`."""
    if action_noise is not None:
        _add_action_noise(actions, action_noise[t], inputs.noisy_actions)
        actions = inputs.noisy_actions
    move_holonomic(inputs.limits, positions, actions, next_positions)


@inline_kernel
def _add_action_noise(actions: np.ndarray, noise: np.ndarray, out: np.ndarray) -> None:
    """Write `actions` [agent, xy, batch] + `noise` [agent, xy, run] to `out`. The runs have equal
    lengths."""
    run_length = np.uint64(actions.shape[2] // noise.shape[2])
    for agent in range(len(actions)):
        for axis in range(2):
            for run in range(noise.shape[2]):
                # Unsigned indices spare numba's check for negative ones, so the loop vectorises.
                start = np.uint64(run) * run_length
                run_noise = noise[agent, axis, run]
                for entry in range(start, start + run_length):
                    out[agent, axis, entry] = actions[agent, axis, entry] + run_noise
