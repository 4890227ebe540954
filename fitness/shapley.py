"""The Shapley value of each agent in the recorded trajectory."""

import itertools
import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from pydantic import Field

from domains.core.reference_digests import reference_implementation
from fitness.protocol import Fitness
from fitness.rollout import Rollout

_MAX_COALITIONS_PER_CALL = 64  # limits the memory of one call of `rescore`


class Shapley(Fitness):
    """How much G rises when an agent joins, averaged over orders in which the agents could join."""

    uses_policies: ClassVar[bool] = False
    uses_counterfactuals: ClassVar[bool] = True
    fast_paths: ClassVar[dict[str, list[str]]] = {"uses_policies": ["credit"]}

    permutations: int = Field(default=8, gt=0, le=100_000)

    @reference_implementation("1f9850111a1f")
    def credit(self, rollout: Rollout) -> np.ndarray:
        """Return the values as [agent, batch]. They sum to G minus the G of an empty team."""
        agent_count = len(rollout.domain.roster)
        can_change_G = rollout.domain.scorers
        credit = np.zeros((agent_count, rollout.trajectory.batch))
        permutation_count = 0
        for permutation in self.iter_permutations(agent_count, rollout.rng):
            order = permutation[can_change_G[permutation]]
            credit[order] += np.diff(_score_prefix_coalitions(rollout, order), axis=0)
            permutation_count += 1
        return credit / permutation_count

    def iter_permutations(self, agent_count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Return the orders in which the agents join.

        These are all the orders, if there are at most `permutations`. Otherwise they are random,
        and each is followed by its reverse, so that every agent joins early as often as late.
        """
        if math.factorial(agent_count) <= self.permutations:
            return map(np.array, itertools.permutations(range(agent_count)))
        samples = (rng.permutation(agent_count) for _ in itertools.count())
        antithetic = (order for sample in samples for order in (sample, sample[::-1]))
        return itertools.islice(antithetic, self.permutations)


def _score_prefix_coalitions(rollout: Rollout, order: np.ndarray) -> np.ndarray:
    """Return G [agents present, batch] with only the first 0, 1, 2, ... of `order` present."""
    scores = []
    for start in range(0, len(order), _MAX_COALITIONS_PER_CALL):
        sizes = np.arange(start, min(start + _MAX_COALITIONS_PER_CALL, len(order)))
        coalitions = rollout.trajectory.make_counterfactuals(len(sizes))
        for index, agent in enumerate(order[start:].tolist(), start):
            coalitions.set_presence(agent, np.flatnonzero(sizes <= index))
        scores.append(rollout.rescore(coalitions))
    return np.vstack([*scores, rollout.G])
