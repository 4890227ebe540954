"""Pooling: optimises the members of several agents as one population."""

from typing import NamedTuple, cast

import numpy as np

from coevo.learners.ccea.settings import CoevolutionSettings
from coevo.learners.setup import Setup
from coevo.optimisers.adaptive import AdaptiveStrategy
from coevo.optimisers.partial_pooling import PartiallyPooledOptimiser
from coevo.optimisers.protocol import Optimiser, Subpopulations

# The key in a pool's state for the permutation that distributed its members to its subpopulations.
_PERMUTATION_KEY = "pool.deal"


def flatten_pool(array: np.ndarray) -> np.ndarray:
    """Reshape `array` [subpopulation, member, ...] to [1, member of the pool, ...]."""
    return array.reshape(1, -1, *array.shape[2:])


def compute_advantage(fitness: np.ndarray) -> np.ndarray:
    """Return `fitness` [subpopulation, member] minus each subpopulation's mean.

    One agent may have had easier spawns than another, which says nothing about their members.
    """
    return np.asarray(fitness - fitness.mean(axis=1, keepdims=True))


class PooledOptimiser(NamedTuple):
    """Wraps an optimiser under `learner.pooled = true`, to update each pool as one population.

    A trial still has a subpopulation for each agent, and forms teams from those. `pools` lists the
    subpopulation indices of each pool. The optimiser's state for a pool is stored with its first
    subpopulation. Members are distributed at random, so that no subpopulation is favoured.
    """

    optimiser: Optimiser
    pools: list[list[int]]

    def initialise_subpopulations(
        self, genomes: np.ndarray, genome_sizes: np.ndarray, rng: np.random.Generator
    ) -> Subpopulations:
        """Call `Optimiser.initialise_subpopulations` for each pool."""
        populations = [
            self.optimiser.initialise_subpopulations(
                flatten_pool(genomes[pool]), genome_sizes[pool[:1]], rng
            )
            for pool in self.pools
        ]
        return self._distribute_members(populations, genomes, genome_sizes, rng)

    def update_subpopulations(
        self, subpopulations: Subpopulations, fitness: np.ndarray, rng: np.random.Generator
    ) -> Subpopulations:
        """Call `Optimiser.update_subpopulations` for each pool."""
        genomes, genome_sizes, states = subpopulations
        populations = []
        for pool in self.pools:
            state = dict(states[pool[0]])
            ask_order = state.pop(_PERMUTATION_KEY).argsort()
            members = flatten_pool(genomes[pool])[:, ask_order]
            advantages = flatten_pool(compute_advantage(fitness[pool]))[:, ask_order]
            population = Subpopulations(members, genome_sizes[pool[:1]], [state])
            populations.append(self.optimiser.update_subpopulations(population, advantages, rng))
        return self._distribute_members(populations, genomes, genome_sizes, rng)

    def _sample_permutation(
        self, agent_count: int, population_size: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return a random permutation of a pool's member indices, as [subpopulation, member].

        Elite teams will overwrite the first members of every subpopulation, so the pool's elites
        are moved to other indices.
        """
        elite_team_count = self.optimiser.elite_team_count
        indices = np.arange(agent_count * population_size)
        shift = elite_team_count * (agent_count - 1)
        indices[elite_team_count:] = np.roll(indices[elite_team_count:], shift)
        rng.shuffle(indices[elite_team_count * agent_count :])
        return indices.reshape(population_size, agent_count).T

    def _distribute_members(
        self,
        populations: list[Subpopulations],
        template: np.ndarray,
        genome_sizes: np.ndarray,
        rng: np.random.Generator,
    ) -> Subpopulations:
        """Split each pool's population into subpopulations, with genomes shaped like `template`."""
        result = Subpopulations(np.empty_like(template), genome_sizes, [{} for _ in genome_sizes])
        for pool, population in zip(self.pools, populations, strict=True):
            permutation = self._sample_permutation(len(pool), template.shape[1], rng)
            result.genomes[pool] = population.genomes[0, permutation]
            result.states[pool[0]] = population.states[0] | {_PERMUTATION_KEY: permutation.ravel()}
        return result


type TrialOptimiser = Optimiser | PooledOptimiser | PartiallyPooledOptimiser


class Pooling(NamedTuple):
    """What `learner.pooled` selects. Each pool is a list of subpopulation indices."""

    optimiser: TrialOptimiser
    pools: list[list[int]]  # each has one optimiser state and one champion
    partial_pools: list[list[int]]  # each shares its search gradients

    @classmethod
    def from_settings(cls, settings: CoevolutionSettings, setup: Setup) -> Pooling:
        """Group the subpopulations, and wrap the optimiser if `settings.pooled` needs that."""
        optimiser = settings.optimiser
        pools = settings.list_pools(setup)
        if settings.pooled == "partial":
            separate = [[index] for index in range(sum(map(len, pools)))]
            strategy = cast(AdaptiveStrategy, optimiser)
            return cls(PartiallyPooledOptimiser(strategy, pools), separate, pools)
        return cls(PooledOptimiser(optimiser, pools) if settings.pooled else optimiser, pools, [])
