"""Runs a batch of rover episodes with the kernels of `kernels.episodes`."""

from typing import Any

import numpy as np

from domains.kernels.lanes import allocate_aligned
from domains.rover.engine import Engine
from domains.rover.kernels.episodes import StepInputs, run_branches, run_episodes
from domains.rover.kernels.sensors import compute_observations
from domains.rover.state import LazyStateSequence


class CompiledEpisodes:
    """Complete episodes from `spawns`, for an `engine` that `supports_native_rollout`.

    `actor` is from `Policy.get_compiled_actor`.

    Attributes:
        states: The episodes' states.
        actions: [step, agent, xy, batch] with `keep_actions`, and otherwise only the last step's.
    """

    def __init__(self, engine: Engine, actor: Any, spawns: np.ndarray, keep_actions: bool) -> None:
        policy_kernel, networks, memory_size = actor
        state = engine.reset(spawns)
        agent_count, _, batch_size = state.agents.shape
        memory = allocate_aligned(agent_count, memory_size, batch_size)
        memory[:] = 0
        inputs = StepInputs(
            engine.sensor_tables,
            networks,
            engine.layout.limits,
            state.heading_vectors,
            state.pois,
            state.buffers.readings,
            memory,
            allocate_aligned(*state.agents.shape),
        )
        has_noise = engine.noise_parameters.has_action_noise
        self._shared_arguments = (
            compute_observations,
            policy_kernel,
            inputs,
            engine.follow_tables or None,
            state.buffers.noise_samples.action_noise[..., 0] if has_noise else None,
        )
        self._is_learner = engine.is_learner
        self._positions = state.buffers.position_history
        self.states = LazyStateSequence(state)
        step_count = len(self.states) - 1 if keep_actions else 1
        self.actions = allocate_aligned(step_count, *state.agents.shape)
        self.actions[:] = 0  # for the agents that stand still
        learner_indices = np.flatnonzero(self._is_learner)
        run_episodes(*self._shared_arguments, learner_indices, self.actions, self._positions)

    def respond(
        self, steps: np.ndarray, actions: np.ndarray, agents: np.ndarray, out: np.ndarray
    ) -> None:
        """The `BranchResponder` of these episodes. Their policy must have no memory."""
        shape = len(steps), *self._positions.shape[1:]
        if actions.shape != shape or out.shape != shape:
            raise ValueError(
                f"`actions` and `out` have shapes {actions.shape} and {out.shape}, but "
                f"[step, agent, action, batch] is {shape}"
            )
        if len(steps) and not 0 <= steps.min() <= steps.max() < len(self.states) - 1:
            raise IndexError(f"`steps` must be indices below {len(self.states) - 1}, not {steps}")
        is_learner = self._is_learner[agents]
        out[:, agents[~is_learner]] = 0
        run_branches(
            *self._shared_arguments,
            agents[is_learner],
            self._positions,
            steps,
            actions,
            allocate_aligned(*shape[1:]),
            out,
        )
