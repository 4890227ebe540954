"""The components that make up one experimental condition, and its random streams."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from coevo.policies.protocol import Policy
from domains.core.protocol import Domain
from domains.external.domain import ExternalDomain
from fitness.shaping import Shaping

MAX_SLOW_BATCH_LIMIT = 16  # a domain counts as slow if its `batch_limit` is at most this


@dataclass(frozen=True)
class Setup:
    """The components of one condition, built from its config.

    Attributes:
        seed: The seed from which every trial's random streams are derived.
        domain: The `Domain` to train in.
        policy: The `Policy` of the learning agents.
        learner: The `Learner`, whose fields are the `[learner]` settings.
        fitness: The whole `[fitness]` table. Its `type` is the chosen `Fitness`, and its
            `credit(rollout)` gives [agent, batch] with any bonus and per-kind fitness applied.
        recipe: A factory that builds this setup again. A setup is pickled as this factory, which is
            how it is sent to another process.
        slow_sample_size: The value of `max_sample_episodes` if the domain is slow.
    """

    seed: int
    domain: Domain
    policy: Policy
    learner: Any  # a Learner, which is itself defined in terms of a Setup
    fitness: Shaping
    recipe: Callable[[], Setup]
    slow_sample_size: int | None = 16

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe, ()

    @property
    def genes(self) -> int:
        """The length of the longest genome of any learning agent. All are padded to this length."""
        return max(self.policy.genome_size(agent) for agent in self.domain.roster if agent.learns)

    @property
    def has_slow_domain(self) -> bool:
        """Whether the domain simulates few episodes at a time, so that each episode is costly."""
        domain = self.domain
        if isinstance(domain, ExternalDomain) and domain.reference.xp is not np:
            return False  # a VMAS scenario is sampled alike whether or not it can be batched
        return domain.batch_limit in range(MAX_SLOW_BATCH_LIMIT + 1)

    @property
    def max_sample_episodes(self) -> int | None:
        """The maximum episode count of one sample outside training, such as a calibration of the
        inputs, or None for no limit."""
        return self.slow_sample_size if self.has_slow_domain else None


def make_rng(seed: int, *stream_key: int) -> np.random.Generator:
    """Return a random number generator for `seed`. Each `stream_key` gives an independent one."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=stream_key))
