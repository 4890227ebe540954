"""Counting the training episodes in which a method was replaced by another, its fallback.

The counts are part of the fitness's memory, so they are checkpointed with the trial. Each test adds
the fraction so far to the trial's curve, from which the tables' notes are computed.
"""

from collections.abc import Iterable

import numpy as np

from fitness.protocol import CreditComponent
from fitness.rollout import Arrays, Rollout

FALLBACK_PREFIX = "fallback."  # the prefix of the memory key and of the curve's column


def record_fallback(rollout: Rollout, name: str, is_used: np.ndarray | bool) -> None:
    """Count the episodes of `rollout`, and those that used the fallback called `name`.

    `is_used` is bool [batch], or one value for the whole batch. Call this for every rollout.
    """
    counts = [np.count_nonzero(is_used & rollout.real), np.count_nonzero(rollout.real)]
    rollout.remember(FALLBACK_PREFIX + name, counts)


def get_fallback_columns(
    components: Iterable[CreditComponent], memory: Arrays
) -> dict[str, list[float]]:
    """Return one row of curve columns: for the fallback of each of `components`, the fraction of
    the episodes counted in `memory` that used it."""
    columns = {}
    for component in components:
        if component.fallback:
            key = FALLBACK_PREFIX + component.fallback
            used_count, episode_count = memory.get(key, (0, 1))
            columns[key] = [float(used_count / episode_count)]
    return columns
