"""The separable natural evolution strategy (SNES), with mirrored sampling.

Schaul, Glasmachers and Schmidhuber, "High Dimensions and Heavy Tails for Natural Evolution
Strategies", GECCO 2011.
"""

import numpy as np

from coevo.core.records import Arrays
from coevo.optimisers.protocol import Optimiser, PositiveScale
from domains.core.errors import InputError

_STD_KEY = "steps"  # the key under which checkpoints store each gene's standard deviation


def compute_utilities(fitness: np.ndarray) -> np.ndarray:
    """Return each member's rank-based utility. The utilities sum to 0, and are equal for ties."""
    population_size = len(fitness)
    ranks = np.arange(population_size, 0, -1)  # worst first
    weights = np.log((population_size / 2 + 1) / ranks).clip(min=0)
    cumulative_utilities = np.append(0, np.cumsum(weights / weights.sum() - 1 / population_size))
    sorted_fitness = np.sort(fitness)
    tie_starts = sorted_fitness.searchsorted(fitness, "left")
    tie_ends = sorted_fitness.searchsorted(fitness, "right")
    tie_sums = cumulative_utilities[tie_ends] - cumulative_utilities[tie_starts]
    return np.asarray(tie_sums / (tie_ends - tie_starts))


class SNES(Optimiser):
    """Samples members from a Gaussian, and adapts each gene's mean and standard deviation.

    `step_size` is the initial standard deviation.
    """

    step_size: PositiveScale = 0.25

    def check(self, population: int, genes: int) -> None:
        if population < 2:
            raise InputError(f"learner.population = {population}: es needs at least 2")

    def start(self, genomes: np.ndarray) -> Arrays:
        return {"mean": genomes[0].copy(), _STD_KEY: np.full_like(genomes[0], self.step_size)}

    def ask(self, state: Arrays, population: int, rng: np.random.Generator) -> np.ndarray:
        z = rng.standard_normal(((population + 1) // 2, len(state["mean"])), np.float32)
        return state["mean"] + state[_STD_KEY] * np.concatenate([z, -z])[:population]

    def tell(
        self, state: Arrays, genomes: np.ndarray, fitness: np.ndarray, rng: np.random.Generator
    ) -> Arrays:
        mean = state["mean"]
        std = state[_STD_KEY]
        gene_count = genomes.shape[1]
        std_learning_rate = np.float32((3 + np.log(gene_count)) / (5 * np.sqrt(gene_count)))

        z = (genomes - mean) / std
        utilities = compute_utilities(fitness).astype(np.float32)
        grad_mean = utilities @ z
        grad_std = utilities @ (z * z)  # the paper's z² − 1, since the utilities sum to 0

        mean = mean + std * grad_mean
        std = std * np.exp(std_learning_rate / 2 * grad_std)
        # Keep std above the mean's float32 precision, or `std * z` would be lost in rounding.
        return {"mean": mean, _STD_KEY: std.clip(1e-5 * abs(mean) + 1e-12, 1e6)}

    def mean(self, state: Arrays) -> np.ndarray:
        return state["mean"]
