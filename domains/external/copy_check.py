"""The check that a deep copy of a sequential environment continues its episode exactly.

A copy can share state with its original, such as through a closure, or lose it, as PettingZoo's
`EzPickle` does. Branches then replay from the seed, which gives the same results more slowly.
"""

import copy
import sys
import time

import numpy as np

from domains.external.episode_runner import EpisodeBatch, EpisodeRunner
from domains.external.random_episodes import SEEDS, iter_episode_batches, sample_random_actions
from domains.external.records import read_observation_batch

_COPY_COUNT = 12  # how many times the episode is copied, at most
_MAX_COPY_BYTES = 2**22  # a block of episodes holds over 100 copies at once
_NEGLIGIBLE_SECONDS = 0.01


def can_branch_from_copies(runner: EpisodeRunner) -> bool:
    """Return whether copies of `runner`'s environments are exact, and cheaper than replays."""
    actions = sample_random_actions(runner, runner.steps)
    start_time = time.thread_time()
    expected = [
        _read_values(runner, batch)
        for batch in iter_episode_batches(runner, SEEDS[:1], actions[..., :1])
    ]
    max_copy_seconds = max((time.thread_time() - start_time) / 2, _NEGLIGIBLE_SECONDS)
    copy_interval = -(-len(expected) // _COPY_COUNT)
    try:
        batch = runner.reset(SEEDS[:1])
        if not _is_copy_cheap(batch.time_step.env_state[0].env, max_copy_seconds):
            return False
        for t, expected_values in enumerate(expected[1:]):
            if t % copy_interval == 0:
                original = batch
                batch = runner.copy_batch(original)
                runner.step(original, actions[t, ..., 1:2])  # this must not affect the copy
            batch = runner.step(batch, actions[t, ..., :1])
            if _read_values(runner, batch) != expected_values:
                return False
    except Exception:  # an environment that cannot be copied may raise anything
        return False
    return True


def _is_copy_cheap(env: object, max_seconds: float) -> bool:
    for _ in range(2):  # a garbage collection may delay one attempt
        copied_objects: dict[int, object] = {}
        start_time = time.thread_time()
        copy.deepcopy(env, copied_objects)
        if time.thread_time() - start_time <= max_seconds:
            return sum(map(sys.getsizeof, copied_objects.values())) <= _MAX_COPY_BYTES
    return False


def _read_values(runner: EpisodeRunner, batch: EpisodeBatch) -> tuple[float, bool, int]:
    """Return G, whether the episode is running, and a hash of everything that policies receive."""
    observations, action_mask, *_ = read_observation_batch(runner, batch)
    digest = hash((observations.tobytes(), np.asarray(action_mask, bool).tobytes()))
    return batch.G[0], batch.is_running[0], digest
