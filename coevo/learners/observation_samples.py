"""Samples the observations of some teams, from which `Scaling` estimates each input's scale."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from coevo.learners.evaluation import count_episodes_per_team, plan_blocks, roll_out_block
from coevo.learners.setup import Setup
from domains.external.domain import ExternalDomain

_sample_cache: ContextVar[dict[tuple[Any, ...], np.ndarray]] = ContextVar("sample_cache")


@contextmanager
def cache_observation_samples() -> Iterator[None]:
    """Make equal calls of `sample_observations` share one result within a `with` block.

    This applies to small samples from batched external environments. Use one setup in the block.
    """
    with _sample_cache.set({}):
        yield


def sample_observations(
    setup: Setup,
    genomes: np.ndarray,
    spawns: np.ndarray,
    max_state_count: int,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """Roll out the teams `genomes` [agent, team, gene], and return a sample of their observations.

    The result is [agent, observation, sample], from up to `max_state_count` states of each episode.
    `groups` [team] splits the spawns as in `score_teams`.
    """
    domain = setup.domain
    arguments = genomes, spawns, max_state_count, groups
    batch_size = genomes.shape[1] * count_episodes_per_team(spawns, groups)
    if not (
        isinstance(domain, ExternalDomain)
        and domain.is_batched
        and domain.can_keep_observations(batch_size)
    ):
        return _roll_out_sample(setup, *arguments, record_observations=False)
    cache = _sample_cache.get({})
    key = genomes.tobytes(), spawns.tobytes(), max_state_count, str(groups)
    if key not in cache:
        is_recorded = domain.has_exact_replays  # then recording saves a replay
        cache[key] = _roll_out_sample(setup, *arguments, record_observations=is_recorded)
    return cache[key]


def _roll_out_sample(
    setup: Setup,
    genomes: np.ndarray,
    spawns: np.ndarray,
    max_state_count: int,
    groups: np.ndarray | None,
    record_observations: bool,
) -> np.ndarray:
    samples = []
    agent_indices = np.arange(len(genomes))
    episode_count = count_episodes_per_team(spawns, groups)
    first_spawns = None if groups is None else groups * episode_count
    options = {"keep_actions": False, "record_observations": record_observations}
    for block in plan_blocks(setup, genomes.shape[1], episode_count):
        rollout = roll_out_block(
            setup, block, genomes[:, block.team_slice], spawns, first_spawns, **options
        )
        max_length = int(rollout.lengths.max())
        for t in range(0, max_length, -(-max_length // max_state_count)):
            if record_observations:
                observations = rollout.observations[t]
            else:
                state = rollout.trajectory.states[t]
                observations = setup.domain.observe_some(state, agent_indices)[agent_indices]
            samples.append(observations[..., rollout.real & (t < rollout.lengths)])
    return np.concatenate(samples, axis=-1)
