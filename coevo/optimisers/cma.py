"""DEAP's CMA-ES.

Hansen and Ostermeier, "Completely Derandomized Self-Adaptation in Evolution Strategies", 2001.
"""

import copy
from functools import lru_cache
from typing import Any

import numpy as np
from deap import cma

from coevo.core.records import Arrays
from coevo.optimisers.protocol import Optimiser, PositiveScale
from domains.core.errors import InputError

MAX_GENES = 5000
# The attributes of DEAP's `Strategy` that change in an update.
_STATE_ATTRIBUTES = "centroid", "sigma", "pc", "ps", "C", "B", "diagD", "update_count"


class _Individual(np.ndarray):
    """A genome with the attribute that DEAP sorts by."""

    fitness: float


@lru_cache(maxsize=16)
def _get_strategy_template(population_size: int, gene_count: int) -> Any:
    return cma.Strategy(np.zeros(gene_count), 1.0, lambda_=population_size)


class CMA(Optimiser):
    """Samples members from a Gaussian whose full covariance matrix is learnt.

    A generation's cost grows with the cube of the number of genes.
    """

    step_size: PositiveScale = 0.25

    def check(self, population: int, genes: int) -> None:
        if population < 2:
            raise InputError(f"learner.population = {population}: cma needs at least 2")
        if genes > MAX_GENES:
            raise InputError(
                f'learner.optimiser = "cma" takes up to {MAX_GENES:,} genes, and a genome has '
                f'{genes:,}; use "es", or a smaller policy'
            )

    def estimate_memory(self, population_size: int, gene_count: int) -> int:
        return 80 * gene_count**2

    def start(self, genomes: np.ndarray) -> Arrays:
        template = _get_strategy_template(*genomes.shape)
        state = {name: np.array(getattr(template, name)) for name in _STATE_ATTRIBUTES}
        return state | {"centroid": genomes[0].astype(float), "sigma": np.array(self.step_size)}

    def ask(self, state: Arrays, population: int, rng: np.random.Generator) -> np.ndarray:
        """Sample members with `rng`. DEAP's `generate` would use NumPy's global generator."""
        z = rng.standard_normal((population, len(state["centroid"])))
        return np.asarray(state["centroid"] + state["sigma"] * (z * state["diagD"]) @ state["B"].T)

    def tell(
        self, state: Arrays, genomes: np.ndarray, fitness: np.ndarray, rng: np.random.Generator
    ) -> Arrays:
        if np.ptp(fitness) == 0:  # all members tie, so an update would only be random drift
            return state
        strategy = copy.copy(_get_strategy_template(*genomes.shape))
        vars(strategy).update({name: state[name].copy() for name in _STATE_ATTRIBUTES})
        members = list(genomes.astype(float).view(_Individual))
        for member, score in zip(members, fitness.tolist(), strict=True):
            member.fitness = score
        with np.errstate(all="ignore"):
            strategy.update(members)
        next_state = {
            name: np.array(getattr(strategy, name), order="C") for name in _STATE_ATTRIBUTES
        }
        # Once the Gaussian is narrower than float32's precision, stop updating it.
        min_std = (next_state["sigma"] * next_state["diagD"]).min()
        return next_state if min_std > 1e-6 * abs(next_state["centroid"]).max() else state

    def mean(self, state: Arrays) -> np.ndarray:
        return state["centroid"]
