"""Environments that need one instance per episode, with PettingZoo's parallel API."""

import copy
import weakref
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from domains.core.errors import InputError
from domains.external.conversions import (
    cast_actions,
    stack_observations,
    stack_rewards,
    to_agent_metrics,
    to_scalar_metric,
    to_scalar_reward,
)
from domains.external.hooks import HookError, call_hook, save_state_copy, stack_positions
from domains.external.known_environments import find_environment_family
from domains.external.rng_state import GlobalRngState, preserve_rng_states
from domains.external.simulator import (
    FIRST_METRIC_ROW,
    SHAPED_REWARD_KEY,
    ReplayFunction,
    Simulator,
    TimeStep,
)
from domains.external.step_counter import add_simulator_steps

_TIME_LIMIT_ATTRIBUTES = "max_cycles", "max_steps", "_max_episode_steps"


class Episode:
    """One environment, with its private random state and the set of agents that have finished.

    Create it within `preserve_rng_states`.
    """

    def __init__(self, env_factory: Callable[[], Any], seed: int) -> None:
        self.rng_state = GlobalRngState(seed)
        self.finished_agents = frozenset[Any]()
        self.terminations: Mapping[Any, Any] = {}  # from the latest step
        self.truncations: Mapping[Any, Any] = {}
        self.rng_state.load_states()
        self.env = env_factory()
        weakref.finalize(self, self.env.close)
        self.observations, self.infos = self.env.reset(seed=seed)
        self.rng_state.save_states()
        self.unwrapped = self.env.unwrapped
        self.refresh_caches()

    def refresh_caches(self) -> None:
        """Update the attributes that are derived from `env`, after its state has changed."""
        self.listed_agents = self.agents = list(self.env.agents)
        if self.finished_agents:  # many environments keep listing an agent that has finished
            self.agents = [agent for agent in self.agents if agent not in self.finished_agents]
        self.saved_state: Any = None  # the result of `save_state`, once it has been called

    def step(self, actions: dict[Any, Any]) -> Mapping[Any, Any]:
        """Take a step, and return the rewards of the agents that were active."""
        self.observations, rewards, terminations, truncations, self.infos = self.env.step(actions)
        if self.finished_agents or any(terminations.values()) or any(truncations.values()):
            rewards = {key: rewards[key] for key in rewards if key not in self.finished_agents}
            dones = {agent: terminations[agent] or truncations.get(agent) for agent in terminations}
            self.finished_agents -= dones.keys()
            self.finished_agents |= {agent for agent, is_done in dones.items() if is_done}
        self.terminations = terminations
        self.truncations = truncations
        self.refresh_caches()
        return rewards

    def clone(self) -> Episode:
        """Return an episode that continues from this state, in a deep copy of the environment.

        The copy is never closed, since it may share a resource with the original.
        """
        clone = copy.copy(self)
        clone.rng_state = copy.copy(self.rng_state)
        clone.env = copy.deepcopy(self.env)
        clone.unwrapped = clone.env.unwrapped
        return clone


class SequentialAdapter(Simulator):
    """An adapter with a new environment per episode, since many keep state across a reset.

    Its `env_state` is a list of `Episode`s.
    """

    position_function: Any
    is_batched = False
    isolates_rng = True  # whether each step swaps in the episode's random state, which is slow
    has_used_global_rng = False  # whether any step so far has used the global random generators

    def __init__(
        self,
        env_factory: Callable[..., Any],
        save_state: Any,
        load_state: Any,
        positions_hook: Callable[[Any], Any] | None = None,
        records_states: bool = False,
    ) -> None:
        self.env_factory = env_factory
        self.save_state = save_state
        self.load_state = load_state
        self.positions_hook = positions_hook
        self.records_states = records_states
        self.can_save = bool(load_state)
        with (
            GlobalRngState(0).activate_rng_state(),
            closing(env_factory()) as env,
            closing(env_factory()) as other_env,
        ):
            if env.unwrapped is other_env.unwrapped:
                raise InputError(
                    "domain.env must return a new environment each time it is called, but returned "
                    "the same instance twice"
                )
            self.agent_ids = list(env.possible_agents)
            self.action_spaces = list(map(env.action_space, self.agent_ids))
            self.observation_spaces = list(map(env.observation_space, self.agent_ids))
            self.load_env_metadata(env)
            self.declared_time_limit = _find_declared_time_limit(env)
            render_modes = (getattr(env, "metadata", None) or {}).get("render_modes") or ()
        self.declares_renderer = "rgb_array" in render_modes
        if positions_hook:
            self.position_function = partial(call_hook, "positions", positions_hook)
            self.has_positions = True
        self.names = list(map(str, self.agent_ids))
        for name, space in zip(self.names, self.observation_spaces, strict=True):
            if not space.is_np_flattenable:
                raise InputError(
                    f"{name}'s observation space must have a fixed size, but is {space}"
                )
        self.observation_sizes = list(map(spaces.flatdim, self.observation_spaces))

    def load_env_metadata(self, env: Any) -> None:
        """Look up the null actions and the agents' positions, if `env` is of a known family."""
        family = find_environment_family(env.unwrapped)
        self.position_function = family.position_function
        self.has_positions = family.position_function is not None
        self.extra_steps = family.extra_steps if family.is_known else None
        # A wrapper that changes an action space changes what its actions mean.
        base_spaces = env.unwrapped.action_space
        if callable(base_spaces):
            base_spaces = map(base_spaces, self.agent_ids)
        has_base_spaces = family.is_known and list(base_spaces) == self.action_spaces
        self.null_actions = [
            family.get_null_action(space) if has_base_spaces else None
            for space in self.action_spaces
        ]

    def reset(self, seeds: np.ndarray) -> TimeStep:
        with preserve_rng_states():
            episodes = [Episode(self.env_factory, seed) for seed in seeds.tolist()]
        return self._make_time_step(episodes)

    def _make_time_step(self, episodes: list[Episode], include_final: bool = False) -> TimeStep:
        """Gather the episodes' observations and action masks.

        An agent that has finished observes 0, unless `include_final` is true.
        """
        observations = []
        masks = []
        by_agent = zip(self.agent_ids, self.observation_spaces, self.observation_sizes, strict=True)
        for agent, space, size in by_agent:
            rows = [
                episode.observations.get(agent)
                if include_final or agent in episode.agents
                else None
                for episode in episodes
            ]
            observations.append(stack_observations(rows, space, size))
            masks.append(_stack_action_masks(episodes, agent, space))
        return TimeStep(episodes, observations, masks)

    def step(self, episodes: list[Episode], actions: list[Any]) -> tuple[TimeStep, Any, Any]:
        by_agent = zip(self.agent_ids, actions, self.action_spaces, strict=True)
        env_actions = {agent: cast_actions(values, space) for agent, values, space in by_agent}
        results = np.zeros((len(episodes), self.reward_row_count, len(self.agent_ids)))
        running_indices = [index for index, episode in enumerate(episodes) if episode.agents]
        add_simulator_steps(len(running_indices))
        reward_values = []
        with preserve_rng_states() if self.isolates_rng else nullcontext():
            for index in running_indices:
                episode = episodes[index]
                joint_action = {agent: env_actions[agent][index] for agent in episode.listed_agents}
                rewards = self._step_episode(episode, joint_action)
                reward_values += [rewards.get(agent, 0.0) for agent in self.agent_ids]
                self._read_infos(episode.infos, rewards, results[index])
        results[running_indices, 0] = stack_rewards(reward_values).reshape(-1, len(self.agent_ids))
        is_over = np.array([not episode.agents for episode in episodes])
        return self._make_time_step(episodes), results, is_over

    def _read_infos(self, infos: Any, rewards: Mapping[Any, Any], out: np.ndarray) -> None:
        """Write one step's shaped rewards and metrics to `out` [reward row, agent]."""
        for agent, info in infos.items():
            if agent in rewards and _has_key(info, SHAPED_REWARD_KEY) and agent in self.agent_ids:
                shaped_reward = self.read_shaped_reward(info, to_scalar_reward, 0.0)
                out[1, self.agent_ids.index(agent)] = shaped_reward
        for row, name in enumerate(self.metric_reader.names, FIRST_METRIC_ROW):
            out[row] = self._read_metric(name, infos, rewards)

    def _read_metric(self, name: str, infos: Mapping[Any, Any], rewards: Mapping[Any, Any]) -> Any:
        """Return one step's metric as [agent], with 0 for an agent that received no reward."""
        reader = self.metric_reader
        if name in infos:  # it is outside the agents' infos, as in Gymnasium
            is_active = [agent in rewards for agent in self.agent_ids]
            return reader.read_value(name, infos, partial(to_agent_metrics, is_active), 0.0)
        if name in reader.missing_names:
            reader.info_keys |= infos.keys() - self.agent_ids
        return [
            reader.read_value(name, infos.get(agent), to_scalar_metric, 0.0)
            if agent in rewards
            else 0.0
            for agent in self.agent_ids
        ]

    def _step_episode(self, episode: Episode, joint_action: dict[Any, Any]) -> Mapping[Any, Any]:
        if not self.isolates_rng:
            return episode.step(joint_action)
        rng_state = episode.rng_state
        previous_states = rng_state.states
        rng_state.load_states()
        rewards = episode.step(joint_action)
        rng_state.save_states()
        if not self.has_used_global_rng:
            self.has_used_global_rng = rng_state.has_advanced_since(previous_states)
        return rewards

    def save_snapshot(self, episodes: list[Episode]) -> Any:
        return [
            (
                call_hook("save_state", self.save_state, episode.unwrapped),
                episode.listed_agents,
                episode.finished_agents,
                episode.rng_state.states,
            )
            for episode in episodes
        ]

    def load_snapshot(self, episodes: list[Episode], snapshot: Any) -> None:
        for episode, episode_snapshot in zip(episodes, snapshot, strict=True):
            state, agents, finished_agents, rng_states = episode_snapshot
            call_hook("load_state", self.load_state, episode.unwrapped, state)
            episode.env.agents = list(agents)
            episode.finished_agents = finished_agents
            episode.rng_state.states = rng_states
            episode.refresh_caches()

    def copy_env_state(self, episodes: list[Episode]) -> list[Episode]:
        return [episode.clone() if episode.agents else episode for episode in episodes]

    def record_states(self, episodes: list[Episode]) -> list[Any] | None:
        if not self.records_states:
            return None
        for episode in episodes:
            if episode.saved_state is None:
                episode.saved_state = save_state_copy(self.save_state, episode.unwrapped)
        return [episode.saved_state for episode in episodes]

    def get_active_mask(self, episodes: list[Episode]) -> np.ndarray:
        by_episode = [episode.agents for episode in episodes]
        return np.array([[agent in agents for agents in by_episode] for agent in self.agent_ids])

    def get_end_flags(self, episodes: list[Episode]) -> tuple[np.ndarray, np.ndarray] | None:
        terminated = self._stack_flags([episode.terminations for episode in episodes])
        truncated = self._stack_flags([episode.truncations for episode in episodes])
        # An agent that is removed from `agents` with neither flag counts as terminated.
        return terminated | ~(self.get_active_mask(episodes) | truncated), truncated

    def _stack_flags(self, by_episode: list[Mapping[Any, Any]]) -> np.ndarray:
        """Return each episode's flags by agent as bool [agent, batch]. A missing flag is False."""
        return np.array(
            [[bool(flags.get(agent)) for flags in by_episode] for agent in self.agent_ids]
        )

    def get_final_observations(self, time_step: TimeStep) -> list[Any]:
        return self._make_time_step(time_step.env_state, include_final=True).observations

    def get_positions(self, episodes: list[Episode]) -> Any:
        results = [self.position_function(episode.unwrapped) for episode in episodes]
        if not self.positions_hook:
            return results
        positions = stack_positions(results, len(self.agent_ids))
        if not np.isfinite(positions).all():
            is_invalid = ~np.isfinite(positions).all(axis=2).T & self.get_active_mask(episodes)
            for agent_index in np.flatnonzero(is_invalid.any(axis=1)):
                raise HookError(
                    f"domain.positions returned NaN or infinity for {self.names[agent_index]}, "
                    "which has not left its episode"
                )
        return positions

    def render_frames(self, seeds: np.ndarray, replay: ReplayFunction) -> list[np.ndarray]:
        make_rendering_env = partial(self.env_factory, render_mode="rgb_array")
        with preserve_rng_states():
            first_episode = Episode(make_rendering_env, int(seeds[0]))
            other_episodes = [Episode(self.env_factory, seed) for seed in seeds[1:].tolist()]
        time_step = self._make_time_step([first_episode, *other_episodes])
        return [np.array(first_episode.env.render()) for _ in replay(time_step)]


def _find_declared_time_limit(env: Any) -> int | None:
    inner_env = getattr(env.unwrapped, "env", None)  # SISL environments store the limit there
    for candidate in env, env.unwrapped, inner_env:
        for name in _TIME_LIMIT_ATTRIBUTES:
            limit = getattr(candidate, name, None)
            if isinstance(limit, int | np.integer) and limit > 0:
                return int(limit)
    return None


def _has_key(value: Any, key: str) -> bool:
    return (type(value) is dict or isinstance(value, Mapping)) and key in value


def _stack_action_masks(episodes: list[Episode], agent: Any, space: Any) -> np.ndarray | None:
    """Return `agent`'s action masks as bool [batch, output], or None if it has none.

    A mask in its observation, whose space is `space`, takes precedence over one in its info.
    """
    sources = [episode.infos.get(agent) for episode in episodes]
    if not isinstance(space, spaces.Box):
        sources += [episode.observations.get(agent) for episode in episodes]
    masks = None
    for source_index, source in enumerate(sources):
        if source is None or not _has_key(source, "action_mask"):
            continue
        index = source_index % len(episodes)
        # Masks still apply to a finished agent for as long as the environment lists it.
        if (mask := source["action_mask"]) is not None and agent in episodes[index].listed_agents:
            mask = np.hstack(mask) if isinstance(mask, tuple | list) else np.ravel(mask)
            if masks is None:
                masks = np.ones((len(episodes), len(mask)), bool)
            masks[index] = mask
    return masks
