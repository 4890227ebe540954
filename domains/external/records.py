"""The recorded states of an external environment, and the log from which they are replayed."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from domains.core.errors import ContractError
from domains.external.episode_runner import EpisodeBatch, EpisodeRecord, EpisodeRunner

_MAX_CHECKPOINTS = 8  # of one batch, each of which holds a copy of every environment


class ObservationBatch(NamedTuple):
    """The observable data of a batch of episodes at one state, as NumPy arrays."""

    observations: np.ndarray  # [agent, observation, batch]; 0 once an episode has ended
    action_mask: np.ndarray | None  # bool [agent, action, batch], if any agent has a mask
    positions: np.ndarray | None  # [agent, xy, batch]
    active_mask: np.ndarray | None  # bool [agent, batch], if agents can leave
    saved_states: list[Any] | None  # by episode, if the domain has a `team_reward` hook


def read_observation_batch(
    runner: EpisodeRunner, batch: EpisodeBatch, include_final: bool = False
) -> ObservationBatch:
    """Return the current observations, action masks and positions of `batch`.

    An agent whose episode has ended observes 0, unless `include_final` is true.
    """
    simulator = runner.simulator
    roster = runner.roster
    time_step = batch.time_step
    is_observed = simulator.to_numpy(batch.is_running)
    env_observations = time_step.observations
    if include_final:
        is_observed = np.ones_like(is_observed)
        env_observations = simulator.get_final_observations(time_step)

    batch_size = len(is_observed)
    observation_width = max(agent.observations for agent in roster)
    observations = np.zeros((len(roster), observation_width, batch_size), np.float32)
    action_mask = None
    by_agent = zip(roster, env_observations, time_step.masks, strict=True)
    for index, (agent, agent_observations, mask) in enumerate(by_agent):
        destination = observations[index, : agent.observations]
        np.copyto(
            destination, simulator.to_numpy(agent_observations).T, "unsafe", where=is_observed
        )
        if mask is not None and agent.discrete:
            if action_mask is None:
                action_mask = np.ones((len(roster), runner.action_width, batch_size), bool)
            action_mask[index, : agent.actions] = simulator.to_numpy(mask).T
    if not np.isfinite(observations).all():
        name = roster[int(np.isfinite(observations).all(axis=(1, 2)).argmin())].name
        raise ContractError(
            f"the environment gave {name} an observation with NaN or infinity; all values must be "
            "finite"
        )

    active_mask = simulator.get_active_mask(time_step.env_state)
    positions = None
    if simulator.has_positions:
        positions = simulator.to_numpy(simulator.get_positions(time_step.env_state))
        positions = positions.transpose(1, 2, 0).astype(np.float32)
    saved_states = simulator.record_states(time_step.env_state)
    return ObservationBatch(observations, action_mask, positions, active_mask, saved_states)


@dataclass
class ReplayLog:
    """The seeds and actions of a batch of episodes, from which any state can be replayed."""

    episode_runner: EpisodeRunner
    seeds: np.ndarray
    actions: list[np.ndarray] = field(default_factory=list)  # each [agent, action, batch]
    is_exported: bool = False  # if so, states hold final observations and `end_flags`
    _replay_cache: tuple[int, EpisodeBatch] | None = None
    _checkpoints: dict[int, EpisodeBatch] = field(default_factory=dict)  # by state index

    @cached_property
    def noise(self) -> tuple[np.ndarray, np.ndarray]:
        """The cached result of `EpisodeRunner.sample_noise` for these episodes."""
        return self.episode_runner.sample_noise(self.seeds)

    def replay_to_step(self, t: int) -> EpisodeBatch:
        """Replay the episodes to state `t`. The result is valid only until the next call.

        The replay continues from the previous call if it can, so request states in ascending order.
        """
        start, batch = self._replay_cache or (0, None)
        if batch is None or start > t:
            start = 0
            batch = self.episode_runner.reset(self.seeds)
        for joint_action in self.actions[start:t]:
            batch = self.episode_runner.step(batch, joint_action)
        self._replay_cache = t, batch
        return batch

    def copy_at_step(self, t: int) -> EpisodeBatch:
        """Return a copy of the episodes at state `t`, which the caller may step.

        The first few requested states are kept, so that each influencer need not replay to them.
        """
        copy_batch = self.episode_runner.copy_batch
        if t not in self._checkpoints and len(self._checkpoints) < _MAX_CHECKPOINTS:
            self._checkpoints[t] = copy_batch(self.replay_to_step(t))
        return copy_batch(self._checkpoints.get(t) or self.replay_to_step(t))


@dataclass
class ExternalState:
    """The state of a `ReplayLog`'s episodes after `t` steps."""

    replay_log: ReplayLog
    t: int
    G: np.ndarray  # [batch]: the cumulative team reward
    is_running: np.ndarray  # bool [batch]: False once the environment has ended an episode
    rewards: np.ndarray | None = None  # of the last step: [batch, reward row, agent]
    episode_batch: EpisodeBatch | None = None  # None unless the state can still be stepped
    cached_observation_batch: ObservationBatch | None = None
    end_flags: tuple[np.ndarray, np.ndarray] | None = None  # see `Domain.get_end_flags`
    rescorer: Any = None  # the cache of `rescoring.get_rescorer` for the episodes up to this state

    @property
    def observation_batch(self) -> ObservationBatch:
        """The observations at this state. If they are not cached, the episodes are replayed."""
        return self.cached_observation_batch or read_observation_batch(
            self.replay_log.episode_runner, self.replay_log.replay_to_step(self.t)
        )


def build_state(replay_log: ReplayLog, t: int, batch: EpisodeBatch) -> ExternalState:
    """Return state `t` of `replay_log`, given the `batch` that has just reached that state."""
    runner = replay_log.episode_runner
    G = runner.validate_returns(batch.G)
    observation_batch = read_observation_batch(runner, batch, include_final=replay_log.is_exported)
    is_running = runner.simulator.to_numpy(batch.is_running)
    rewards = runner.simulator.to_numpy(batch.rewards)
    can_step = t < runner.steps and bool(is_running.any())
    return ExternalState(
        replay_log, t, G, is_running, rewards, batch if can_step else None, observation_batch
    )


def build_states(
    runner: EpisodeRunner, seeds: np.ndarray, record: EpisodeRecord
) -> list[ExternalState]:
    """Return every state of the finished episodes in `record`, which started from `seeds`."""
    replay_log = ReplayLog(runner, seeds, list(record.actions))
    G, is_running, rewards, *_ = record
    return [
        ExternalState(replay_log, 0, 0 * G[0], np.ones(len(seeds), bool)),
        *(ExternalState(replay_log, t + 1, G[t], is_running[t], rewards[t]) for t in range(len(G))),
    ]
