"""Selects the genome that represents a subpopulation in the champion team."""

from typing import NamedTuple

import numpy as np

from coevo.learners.ccea.pools import compute_advantage, flatten_pool
from coevo.learners.ccea.settings import CoevolutionSettings
from coevo.optimisers.protocol import Subpopulations

MIN_COSINE_SIMILARITY = 0.75  # to the fittest member, for a member to count in the elite mean


def compute_elite_mean(genomes: np.ndarray, fitness: np.ndarray) -> np.ndarray:
    """Return the rank-weighted mean [gene] of the fitter half of `genomes` [member, gene].

    Averaging reduces the evaluation noise and the mutation noise in the fittest member. Members
    that are not similar to it are excluded, because the mean of unrelated networks performs badly.
    """
    elite_count = (len(genomes) + 1) // 2
    elites = genomes[np.argsort(-fitness, kind="stable")[:elite_count]]
    norms = np.sqrt(np.einsum("mg,mg->m", elites, elites))
    is_similar = elites @ elites[0] >= MIN_COSINE_SIMILARITY * norms * norms[0]
    weights = is_similar * np.log((elite_count + 0.5) / np.arange(1, elite_count + 1))
    return np.asarray((weights / weights.sum()) @ elites, np.float32)


class ChampionSelector(NamedTuple):
    """Selects one genome for each of `pools`, by the rule that `settings.champion` names."""

    settings: CoevolutionSettings
    pools: list[list[int]]

    def select_genomes(
        self, genomes: np.ndarray, fitness: np.ndarray, updated: Subpopulations
    ) -> np.ndarray:
        """Return the champion's scaled genomes [subpopulation, gene].

        Args:
            genomes: [subpopulation, member, gene]: the members that were last evaluated.
            fitness: [subpopulation, member]: their fitness.
            updated: The subpopulations after the optimiser's update with `fitness`.
        """
        selected = np.empty_like(genomes[:, 0])
        for pool in self.pools:
            members = flatten_pool(genomes[pool])[0]
            scores = (
                compute_advantage(fitness[pool]) if self.settings.pooled is True else fitness[pool]
            )
            selected[pool] = members[scores.argmax()]
            if self.settings.champion == "mean":
                genome_size = updated.genome_sizes[pool[0]]
                mean = self.settings.optimiser.mean(updated.states[pool[0]])
                if mean is None:
                    mean = compute_elite_mean(members[:, :genome_size], scores.ravel())
                selected[pool, :genome_size] = mean
        return selected
