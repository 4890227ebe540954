"""Runs many episodes in one VMAS environment, with the same results as running each alone."""

import weakref
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from domains.core.errors import ContractError
from domains.external import vmas_state
from domains.external.rng_state import RNG_LOCK, are_rng_states_equal
from domains.external.simulator import ReplayFunction, Simulator, TimeStep
from domains.external.vmas_isolation import isolate_rows
from domains.external.vmas_rng_state import PerSeedRngMode, VmasRngState

# Enough that a generation's new spawns do not evict those of the test, which every test reuses.
_SPAWN_CACHE_SIZE = 256


class _Spawn(NamedTuple):
    """One episode just after its reset."""

    shared_state_key: str
    snapshot: vmas_state.Snapshot
    observations: list[Any]
    torch_rng_state: Any  # the state of torch's random number generator


class _Group(NamedTuple):
    """The episodes of a batch that run in one environment."""

    env: Any
    batch_indices: Any  # the indices of these episodes in the batch
    generators: list[Any]  # a torch generator for each distinct seed
    seed_indices: Any  # for each row, the index of its seed among the distinct seeds


@dataclass
class _Batch:
    """The `env_state` of `VmasSimulator`."""

    groups: list[_Group]  # nearly always one
    order: Any  # the permutation from the concatenated rows of `groups` to the batch's order
    rng_state: VmasRngState

    @property
    def generators(self) -> list[Any]:
        return [generator for group in self.groups for generator in group.generators]

    def merge_groups(self, group_tensors: Any) -> Any:
        first, *others = group_tensors
        return torch.cat([first, *others])[self.order] if others else first


class VmasSimulator(Simulator):
    """The batched VMAS adapter.

    VMAS gives a row a different spawn in batches of different sizes. So each seed is reset in a
    single-episode environment, and that state is copied into the seed's rows.

    `rng_mode` says how a step may use random numbers: "none" forbids them, "per_seed" allows the
    draws that `PerSeedRngMode` can make for each episode separately, and "shared" allows any draw,
    from one random state for the entire batch.
    """

    xp = torch
    has_positions = True

    def __init__(
        self, env_factory: Callable[[int], Any], rng_mode: Literal["none", "per_seed", "shared"]
    ) -> None:
        self.env_factory = env_factory
        self.rng_mode = rng_mode
        self.single_env = env_factory(1)
        self.batched_snapshot = vmas_state.save_snapshot(env_factory(2))
        self.device = self.single_env.device
        self._initial_snapshot = vmas_state.save_snapshot(self.single_env)
        self._env_pool: dict[int, list[tuple[Any, vmas_state.Snapshot]]] = defaultdict(list)
        self._get_cached_spawn = lru_cache(_SPAWN_CACHE_SIZE)(self._make_spawn)
        self._draw_shapes_per_step: set[tuple[Any, ...]] = set()

    def _make_spawn(self, seed: int) -> _Spawn:
        rng_state = VmasRngState(seed, self.device)
        with RNG_LOCK:
            vmas_state.load_snapshot(self._initial_snapshot)
            with rng_state.activate_rng_state():
                observations = flatten_observations(self.single_env.reset())
            snapshot = vmas_state.save_snapshot(self.single_env)
        shared_state_key = vmas_state.compute_shared_state_key(snapshot, self.batched_snapshot)
        return _Spawn(shared_state_key, snapshot, observations, rng_state.states[0])

    def _acquire_env(self, episode_count: int) -> tuple[Any, vmas_state.Snapshot]:
        """Return an idle environment for `episode_count` episodes, and its initial snapshot.

        Environments are reused because some are slow to create.
        """
        with RNG_LOCK:
            if self._env_pool[episode_count]:
                return self._env_pool[episode_count].pop()
        env = self.env_factory(episode_count)
        isolate_rows(env)
        return env, vmas_state.save_snapshot(env)

    def reset(self, seeds: np.ndarray) -> TimeStep:
        unique_seeds, spawn_indices = np.unique(seeds, return_inverse=True)
        spawns = list(map(self._get_cached_spawn, unique_seeds.tolist()))
        spawn_indices_by_key = defaultdict(list)
        for index, spawn in enumerate(spawns):
            spawn_indices_by_key[spawn.shared_state_key].append(index)

        batch = _Batch([], None, VmasRngState(int(unique_seeds[0]), self.device))
        for group_spawn_indices in spawn_indices_by_key.values():
            batch_indices = np.flatnonzero(np.isin(spawn_indices, group_spawn_indices))
            env, initial_snapshot = self._acquire_env(len(batch_indices))
            idle_envs = self._env_pool[len(batch_indices)]
            weakref.finalize(batch, idle_envs.append, (env, initial_snapshot))
            group_spawns = [spawns[index] for index in group_spawn_indices]
            seed_indices = self.from_numpy(
                np.searchsorted(group_spawn_indices, spawn_indices[batch_indices])
            )
            snapshots = [spawn.snapshot for spawn in group_spawns]
            vmas_state.load_rows(initial_snapshot, snapshots, seed_indices)
            generators = [
                torch.Generator().set_state(spawn.torch_rng_state)
                for spawn in group_spawns
                if self.rng_mode == "per_seed"
            ]
            batch.groups.append(
                _Group(env, self.from_numpy(batch_indices), generators, seed_indices)
            )
        batch.order = torch.cat([group.batch_indices for group in batch.groups]).argsort()

        by_agent = zip(*(spawn.observations for spawn in spawns), strict=True)
        observations = [torch.cat(rows)[self.from_numpy(spawn_indices)] for rows in by_agent]
        return TimeStep(batch, observations, [None] * len(observations))

    def step(self, batch: _Batch, actions: list[Any]) -> tuple[TimeStep, Any, Any]:
        previous_rng_states = batch.rng_state.states
        group_results = [self._step_group(batch, group, actions) for group in batch.groups]
        if self.rng_mode != "shared":
            self._check_independent_draws(previous_rng_states, batch.rng_state.states)
        rewards, is_over, *observations = map(batch.merge_groups, zip(*group_results, strict=True))
        return TimeStep(batch, observations, [None] * len(observations)), rewards, is_over

    def _step_group(self, batch: _Batch, group: _Group, actions: list[Any]) -> list[Any]:
        """Step `group`, and return its rewards, its end flags and each agent's observations."""
        if len(batch.groups) > 1:
            actions = [agent_actions[group.batch_indices] for agent_actions in actions]
        per_seed_mode = PerSeedRngMode(group.generators, group.seed_indices)
        with (
            batch.rng_state.activate_rng_state(sample_on_cpu=self.rng_mode == "shared"),
            per_seed_mode if group.generators else nullcontext(),
        ):
            observations, rewards, is_over, infos = group.env.step(actions)
        self._draw_shapes_per_step.add(tuple(per_seed_mode.shapes))
        zeros = torch.zeros(len(is_over), device=self.device)
        to_vector = partial(torch.reshape, shape=zeros.shape)
        shaped_rewards = [self.read_shaped_reward(info, to_vector, zeros) for info in infos]
        metrics = [
            self.metric_reader.read_value(name, info, partial(_to_metric_vector, zeros), zeros)
            for name in self.metric_reader.names
            for info in infos
        ]
        columns = [column.reshape(-1) for column in (*rewards, *shaped_rewards, *metrics)]
        rewards = torch.stack(columns, 1).reshape(len(is_over), self.reward_row_count, -1)
        return [rewards, is_over, *flatten_observations(observations)]

    def _check_independent_draws(
        self, previous_states: list[Any], current_states: list[Any]
    ) -> None:
        """Raise ContractError if one episode's random numbers could depend on the other episodes.

        That is so if the shared random state was used, or if the draws vary from step to step,
        which suggests that one row's state decides how much all the rows draw.
        """
        if len(self._draw_shapes_per_step) > 1 or not are_rng_states_equal(
            previous_states, current_states
        ):
            raise ContractError(
                "its steps draw random numbers that depend on the other episodes in the "
                "batch; domain.exact = false accepts that, and keeps the batches"
            )

    def save_snapshot(self, batch: _Batch) -> Any:
        generator_states = [generator.get_state() for generator in batch.generators]
        env_snapshots = [vmas_state.save_snapshot(group.env) for group in batch.groups]
        return batch.rng_state.states, generator_states, env_snapshots

    def load_snapshot(self, batch: _Batch, snapshot: Any) -> None:
        batch.rng_state.states, generator_states, env_snapshots = snapshot
        for generator, state in zip(batch.generators, generator_states, strict=True):
            generator.set_state(state)
        for env_snapshot in env_snapshots:
            vmas_state.load_snapshot(env_snapshot)

    def get_positions(self, batch: _Batch) -> Any:
        return batch.merge_groups(
            torch.stack([agent.state.pos for agent in group.env.agents], 1)
            for group in batch.groups
        )

    def from_numpy(self, values: np.ndarray) -> Any:
        dtype = torch.float32 if values.dtype.kind == "f" else None
        return torch.tensor(values, dtype=dtype, device=self.device)

    def to_numpy(self, values: Any) -> np.ndarray:
        return np.asarray(values.cpu().numpy())

    def render_frames(self, seeds: np.ndarray, replay: ReplayFunction) -> list[np.ndarray]:
        time_step = self.reset(seeds)
        env = next(group.env for group in time_step.env_state.groups if 0 in group.batch_indices)
        frames = [np.array(env.render(mode="rgb_array")) for _ in replay(time_step)]
        env.viewer.close()
        env.viewer = None
        return frames


def _to_metric_vector(zeros: Any, value: Any) -> Any:
    """Return one agent's `info` value like `zeros` [batch], so that G keeps its dtype."""
    return torch.as_tensor(value).to(zeros).reshape(-1).expand_as(zeros)


def get_null_actions(env: Any) -> list[int | None]:
    """Return, for each agent, the action that exerts no force, or None if there is none.

    A discrete force has a level of 0 only if its number of levels is odd.
    """
    return [
        0
        if env.continuous_actions
        or all(level_count % 2 for level_count in agent.discrete_action_nvec)
        else None
        for agent in env.agents
    ]


def flatten_observations(observations: list[Any]) -> list[Any]:
    """Flatten each agent's observation, which may be a dict of tensors, to [batch, observation]."""
    return [
        observation
        if isinstance(observation, torch.Tensor) and observation.ndim == 2
        else _concatenate_flattened(tree_leaves(observation))
        for observation in observations
    ]


def _concatenate_flattened(tensors: list[Any]) -> Any:
    return torch.cat([tensor.reshape(len(tensor), -1) for tensor in tensors], 1)
