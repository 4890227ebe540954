"""The base class of external environments, which runs and rescores episodes on an adapter."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any, ClassVar

import numpy as np

from domains.core.errors import ContractError, InputError
from domains.core.presence import Counterfactuals, validate_presence
from domains.core.trajectory import Trajectory
from domains.external import replays
from domains.external.episode_runner import EpisodeBatch
from domains.external.random_episodes import detect_shaped_rewards
from domains.external.records import ExternalState, ReplayLog, build_state, build_states
from domains.external.settings import ExternalSettings
from domains.external.simulator import FIRST_METRIC_ROW

_EPISODE_METHODS = [
    "reset",
    "observe",
    "observe_some",
    "allowed",
    "get_output_noise",
    "step",
    "is_over",
]
_MAX_KEPT_OBSERVATION_BYTES = 2**25  # over all the states of one batch


class ExternalDomain(ExternalSettings):
    """An environment from another library. G is the agents' mean reward, summed over the steps.

    An agent is removed by replaying the recorded actions from the same seed, with that agent's
    actions replaced by its null action.
    """

    fast_paths: ClassVar[dict[str, list[str]]] = {
        "run_native_rollout": _EPISODE_METHODS,
        "record_native_rollout": _EPISODE_METHODS,
        "record_noisy_rollout": _EPISODE_METHODS,
        "make_native_responder": [*_EPISODE_METHODS, "branch"],
        "step_rewards": ["team_reward", "rescore"],
        "rescore_prefixes": ["team_reward", "rescore"],
    }

    def spawn(self, rng: np.random.Generator, episodes: int) -> np.ndarray:
        return rng.integers(2**31, size=episodes)

    def reset(self, spawns: np.ndarray) -> ExternalState:
        runner = self.episode_runner
        return build_state(ReplayLog(runner, spawns), 0, runner.reset(spawns))

    def observe(self, state: ExternalState) -> np.ndarray:
        return state.observation_batch.observations

    def allowed(self, state: ExternalState) -> np.ndarray | None:
        return state.observation_batch.action_mask

    def get_output_noise(self, state: ExternalState) -> np.ndarray | None:
        if not self.action_noise:
            return None
        noise, spawn_indices = state.replay_log.noise
        return np.asarray(noise[min(state.t, self.steps - 1)][:, spawn_indices].swapaxes(1, 2))

    def playing(self, state: ExternalState) -> np.ndarray | None:
        return None if self.simulator.is_batched else state.observation_batch.active_mask

    def step(self, state: ExternalState, actions: np.ndarray) -> ExternalState:
        batch = state.episode_batch
        state.episode_batch = None
        if batch is None:
            raise ContractError("an ExternalState can be stepped only once; use `branch` instead")
        if self.is_batched and not self.can_keep_observations(len(state.G)):
            state.cached_observation_batch = None  # a replay recomputes them when needed
        state.replay_log.actions.append(np.array(actions))
        batch = self.episode_runner.step(batch, actions)
        next_state = build_state(state.replay_log, state.t + 1, batch)
        if state.replay_log.is_exported:
            next_state.end_flags = self._read_end_flags(batch, next_state.t)
        return next_state

    def can_keep_observations(self, batch_size: int) -> bool:
        """Return whether the observations of `batch_size` episodes are small enough to keep."""
        float_count = (self.steps + 1) * len(self.roster) * self.observation_width * batch_size
        return 4 * float_count <= _MAX_KEPT_OBSERVATION_BYTES

    @property
    def has_exact_replays(self) -> bool:
        """Whether a replay is known to give a native rollout's observations, bit for bit."""
        return False

    def _read_end_flags(
        self, batch: EpisodeBatch, step_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the library's terminations and truncations, each as bool [agent, batch]."""
        has_ended = np.tile(~self.simulator.to_numpy(batch.is_running), (len(self.roster), 1))
        if (flags := self.simulator.get_end_flags(batch.time_step.env_state)) is not None:
            return flags
        # The library has one flag for both, so an end at the time limit counts as truncation.
        is_timeout = has_ended.any() and step_count == self.time_limit
        return has_ended & (not is_timeout), has_ended & is_timeout

    def is_over(self, state: ExternalState) -> bool:
        return state.episode_batch is None

    def get_end_flags(self, state: ExternalState) -> tuple[np.ndarray, np.ndarray]:
        if state.end_flags is None:
            return super().get_end_flags(state)
        return state.end_flags

    def episode_lengths(self, states: Sequence[ExternalState], batch: int) -> np.ndarray:
        is_running = np.array([state.is_running for state in states[:-1]], bool)
        return np.asarray(is_running.reshape(-1, batch).sum(axis=0))

    def run_native_rollout(
        self, policy: Any, genomes: np.ndarray, spawns: np.ndarray
    ) -> Trajectory | None:
        result = self._roll_out_policy(policy, genomes, spawns, record_observations=False)
        return result[0] if result else None

    def record_native_rollout(
        self, policy: Any, genomes: np.ndarray, spawns: np.ndarray
    ) -> Trajectory | None:
        result = self._roll_out_policy(policy, genomes, spawns, record_observations=True)
        return result[0] if result else None

    def record_noisy_rollout(
        self, policy: Any, genomes: np.ndarray, spawns: np.ndarray, noise: np.ndarray
    ) -> tuple[Trajectory, np.ndarray] | None:
        return self._roll_out_policy(policy, genomes, spawns, record_observations=True, noise=noise)

    def _roll_out_policy(
        self, policy: Any, genomes: np.ndarray, spawns: np.ndarray, **options: Any
    ) -> tuple[Trajectory, Any] | None:
        if not policy.supports_library(self.simulator.xp.__name__):
            return None
        record = self.episode_runner.roll_out_policy(policy, genomes, spawns, **options)
        states = build_states(self.episode_runner, spawns, record)
        trajectory = Trajectory(
            self, states, len(spawns), record.actions, observations=record.observations
        )
        return trajectory, record.outputs

    def rewards(self, trajectory: Trajectory) -> np.ndarray:
        return np.array([state.rewards[:, 0].T for state in trajectory.states[1:]])

    def shaped_rewards(self, trajectory: Trajectory) -> np.ndarray:
        return np.array([state.rewards[:, 1].T for state in trajectory.states[1:]])

    def compute_metrics(self, trajectory: Trajectory) -> dict[str, np.ndarray]:
        """Return each `info` key in `metrics`, averaged over agents and summed over the steps."""
        if not self.metrics:
            return {}
        by_step = [state.rewards[:, FIRST_METRIC_ROW:] for state in trajectory.states[1:]]
        totals = np.sum(by_step, axis=0, dtype=float).mean(axis=2).T
        for index in np.flatnonzero(~np.isfinite(totals).all(axis=1)):
            raise self.simulator.metric_reader.make_invalid_value_error(self.metrics[index])
        return dict(zip(self.metrics, totals, strict=True))

    @cached_property
    def has_shaped_rewards(self) -> bool:
        if self.list_overrides(ExternalDomain, "shaped_rewards"):
            return True
        return detect_shaped_rewards(self._make_episode_runner(self.reference))

    def step_rewards(self, trajectory: Trajectory) -> np.ndarray:
        return np.diff([state.G for state in trajectory.states], axis=0)

    @cached_property
    def _overrides_stepping(self) -> bool:
        """Whether a subclass overrides `reset` or `step`, which the runner's replays would skip."""
        return bool(self.list_overrides(ExternalDomain, "reset", "step"))

    @cached_property
    def can_copy(self) -> bool:
        """Whether branches start from deep copies of the environments."""
        return False

    def branch(self, trajectory: Trajectory, start: int, actions: np.ndarray) -> ExternalState:
        self.check_counterfactual_support()
        start_state = trajectory.states[start]
        if not self._overrides_stepping:
            return replays.simulate_branch(start_state, actions, self.can_copy)
        all_actions = np.concatenate([np.asarray(trajectory.actions)[:start], actions])
        return replays.replay_states(self, start_state.replay_log.seeds, all_actions)[-1]

    def make_native_responder(
        self, policy: Any, genomes: np.ndarray, trajectory: Trajectory
    ) -> Callable[[np.ndarray], np.ndarray] | None:
        if not (self.simulator.vmap and policy.supports_library(self.simulator.xp.__name__)):
            return None
        replay_log = trajectory.states[0].replay_log
        return partial(
            self.episode_runner.compute_responses,
            policy,
            genomes,
            replay_log.seeds,
            np.array(replay_log.actions),
        )

    def team_reward(self, trajectory: Trajectory, presence: np.ndarray) -> np.ndarray:
        """Return G. An agent that is absent at a state takes its null action in the step before."""
        shape = len(trajectory.states), len(self.roster), trajectory.batch
        presence = validate_presence(presence, shape)
        if (presence == 1).all():
            return np.array(trajectory.states[-1].G)
        return self._compute_counterfactual_G(trajectory, presence)

    def rescore_prefixes(
        self, trajectory: Trajectory, counterfactuals: Counterfactuals
    ) -> np.ndarray:
        G = np.array([state.G for state in trajectory.states])
        base_presence = trajectory.make_counterfactuals(1, counterfactuals.base).compute_presence(0)
        scores = [
            G if (presence == 1).all() else self._compute_running_G(trajectory, presence)
            for presence in chain([base_presence], counterfactuals)
        ]
        return np.stack(scores, axis=1)

    def _compute_counterfactual_G(self, trajectory: Trajectory, presence: np.ndarray) -> np.ndarray:
        return np.asarray(self._compute_running_G(trajectory, presence)[-1])

    def _compute_running_G(self, trajectory: Trajectory, presence: np.ndarray) -> np.ndarray:
        """Return G [state, batch] up to each state, under `presence` [state, agent, batch]."""
        if presence.max() > 1:
            raise InputError(
                "an external environment cannot copy an agent, so `presence` must be 0 or 1, but "
                f"its maximum is {presence.max()}"
            )
        self.check_counterfactual_support()
        return replays.replay_counterfactual(trajectory, presence, self._overrides_stepping)

    @property
    def useful_copies(self) -> int | None:
        return None

    @property
    def default_probe_count(self) -> int | None:
        """3 if states cannot be saved, since a branch then needs a copy or a replay."""
        return None if self.simulator.can_save else 3

    @property
    def has_positions(self) -> bool:
        return self.reference.has_positions

    def positions(self, states: Sequence[ExternalState]) -> np.ndarray:
        if not self.has_positions:
            return super().positions(states)
        positions = np.array([state.observation_batch.positions for state in states])
        # An agent that has left its episode may have no position, and then keeps its last one.
        for t in np.flatnonzero(~np.isfinite(positions).all(axis=(1, 2, 3))):
            np.copyto(positions[t], positions[t - 1] if t else 0, where=~np.isfinite(positions[t]))
        return positions

    @property
    def state_bytes(self) -> int:
        return 64 * len(self.roster) if self.is_batched else super().state_bytes

    def make_action_converter(self, agent: int, xp: Any, array: Any) -> Callable[[Any], Any] | None:
        if self.spaces[agent].discrete:
            return None
        decode = self.spaces[agent].make_decoder(xp, array)
        return lambda actions: decode(actions, None)

    @property
    def has_renderer(self) -> bool:
        """Whether a replay's animation comes from `render_frames`, and not from `positions`."""
        return True

    def render_frames(self, trajectory: Trajectory) -> list[np.ndarray]:
        """Return the first episode's frames [row, column, rgb], from the environment's renderer."""
        replay_log = trajectory.states[0].replay_log
        replay = partial(replays.iter_env_states, replay_log)
        try:
            return self.simulator.render_frames(replay_log.seeds, replay)
        except Exception as error:  # graphics libraries raise many exception types
            raise InputError(
                f"{self.label} could not render its environment ({type(error).__name__}: {error}); "
                "a renderer that needs a display can run under xvfb-run"
            ) from error
