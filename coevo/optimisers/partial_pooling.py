"""Partial pooling: the agents of a kind share what they learn, as far as their gradients agree.

Each agent a of a pool of n has its own mean m_a, and ranks its own members to get a gradient g_a,
as in `coevo.optimisers.adaptive`. Its offset is m_a minus the pool's average mean. With the pool's
average gradient ḡ, and an offset rate r from MIN_OFFSET_RATE to 1,

    member of a = m_a + √c × (the pool's deviation) + √(1 − c) × (a's deviation)
    c           = MAX_CORRELATION × (1 − r²)
    g_a         ←  √(SHARED_STEP_VARIANCE × (1 − r²) + r² / n) × ḡ × max |g| / |ḡ|  +  r × (g_a − ḡ)

r is a moving average of how well the residuals g_a − ḡ agree with their earlier direction. At
r = 1 the agents learn almost separately. Scaled biases are never pooled, so they act as each
agent's embedding: it samples its own bias deviations, and follows its own gradient in them.
"""

from typing import NamedTuple

import numpy as np

from coevo.core.records import Arrays
from coevo.optimisers.adaptive import AdaptiveStrategy, Gradient
from coevo.optimisers.bias_gain import update_paths
from coevo.optimisers.protocol import BIAS_INDICES_KEY, Optimiser, Subpopulations
from domains.kernels.compiled import kernel

MIN_OFFSET_RATE = 0.3
MAX_CORRELATION = 0.9
SHARED_STEP_VARIANCE = 2.0  # above 1, since a pool's gradient is less noisy than one agent's
AGREEMENT_SMOOTHING = 0.15
OFFSET_PATH_DECAY = 0.9
ROLE_SEARCH_FRACTION = 0.125  # of the members; see `_add_role_changes`
MAX_ROLE_OFFSET = 25.0  # per gene; without this limit, offsets would grow exponentially
_NO_INDICES = np.zeros(0, int)


def supports_partial_pooling(optimiser: Optimiser) -> bool:
    """Return whether `optimiser` is `adaptive`, with no override that pooling would bypass."""
    return all(
        getattr(type(optimiser), name) is getattr(AdaptiveStrategy, name)
        for name in ("ask", "tell", "initialise_subpopulations", "update_subpopulations")
    )


# On a pool's small arrays, these are quicker than `np.mean` and `np.linalg.norm`.


def _average_rows(rows: np.ndarray) -> np.ndarray:
    return np.asarray(np.add.reduce(rows) / len(rows))


def _compute_row_norms(rows: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.add.reduce(rows * rows, axis=1)))


def _get_offset_rate(pool_state: Arrays) -> float:
    agreement = float(pool_state.get("pool.agreement", 0))
    return min(max(agreement, float(pool_state["pool.min_rate"])), 1.0)


def compute_min_offset_rate(initial_means: np.ndarray) -> float:
    """Return a pool's least offset rate, given its agents' `initial_means` [agent, gene].

    It is near 1 for a warm start from unrelated networks, whose gradients must not be averaged.
    """
    variance = initial_means.var(axis=0, ddof=1).sum()
    mean_square = np.square(initial_means).mean(axis=0).sum()
    return max(float(variance / max(mean_square, 1e-12)) ** 0.5, MIN_OFFSET_RATE)


def sample_pool_members(
    strategy: AdaptiveStrategy,
    states: list[Arrays],
    pool: list[int],
    genomes: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Write new members to the rows `pool` of `genomes` [subpopulation, member, gene], given all
    the subpopulations' `states`.

    Returns:
        The index [agent, member] at which each of the strategy's samples was put. They are
        shuffled, so that the agents' probes are independent.
    """
    agent_count, population_size = len(pool), genomes.shape[1]
    pool_state = states[pool[0]]
    means = np.array([states[index]["mean"] for index in pool])
    bias_indices = pool_state.get(BIAS_INDICES_KEY, _NO_INDICES)
    # The pool's deviations, and then each agent's. Kernels check no shapes, but `reshape` does.
    deviations = strategy.sample_deviations(pool_state, (1 + agent_count, population_size), rng)
    deviations = deviations.reshape(1 + agent_count, population_size, means.shape[1])
    order = np.arange(population_size)[None].repeat(agent_count, axis=0)
    rng.permuted(order, axis=1, out=order)

    pair_shape = agent_count, int(population_size * ROLE_SEARCH_FRACTION / 2)
    teammates = rng.integers(agent_count, size=pair_shape)
    multiples = rng.standard_normal(pair_shape, np.float32)
    offsets = means[:, bias_indices]
    offsets -= _average_rows(offsets)
    _add_role_changes(deviations[1:], bias_indices, offsets.T, teammates, multiples)

    correlation = MAX_CORRELATION * (1 - _get_offset_rate(pool_state) ** 2)
    scales = correlation**0.5, (1 - correlation) ** 0.5
    _fill_members(genomes, np.array(pool), means, deviations, scales, bias_indices, order)
    return order


@kernel
def _add_role_changes(
    deviations: np.ndarray,
    bias_indices: np.ndarray,
    offsets: np.ndarray,
    teammates: np.ndarray,
    multiples: np.ndarray,
) -> None:
    """Move the biases of the last `deviations` [agent, member, gene] along the `offsets`
    [bias, agent] of random `teammates`, by normally distributed `multiples`, both [agent, pair].

    That lets an agent leave a role that a teammate already has, which small steps cannot. The moves
    come in mirrored pairs, which cancel in the gradient if both fail.
    """
    agent_count, pair_count = teammates.shape
    limit = np.float32(MAX_ROLE_OFFSET)
    for agent in range(agent_count):
        for pair in range(pair_count):
            for bias, gene in enumerate(bias_indices):
                offset = min(max(offsets[bias, teammates[agent, pair]], -limit), limit)
                deviations[agent, pair - 2 * pair_count, gene] += multiples[agent, pair] * offset
                deviations[agent, pair - pair_count, gene] -= multiples[agent, pair] * offset


@kernel
def _fill_members(
    genomes: np.ndarray,
    pool: np.ndarray,
    means: np.ndarray,
    deviations: np.ndarray,
    scales: tuple[float, float],
    bias_indices: np.ndarray,
    order: np.ndarray,
) -> None:
    """Compute the members' equation for `sample_pool_members`. `scales` are √c and √(1 − c)."""
    pool_scale, agent_scale = np.float32(scales[0]), np.float32(scales[1])
    for agent in range(len(pool)):
        for member in range(genomes.shape[1]):
            for gene in range(means.shape[1]):
                deviation = (
                    pool_scale * deviations[0, member, gene]
                    + agent_scale * deviations[1 + agent, member, gene]
                )
                genomes[pool[agent], member, gene] = means[agent, gene] + deviation
        for sample in range(genomes.shape[1]):
            for gene in bias_indices:
                deviation = deviations[1 + agent, sample, gene]
                genomes[pool[agent], order[agent, sample], gene] = means[agent, gene] + deviation


def pool_gradients(gradients: list[Gradient], pool_state: Arrays) -> tuple[list[Gradient], Arrays]:
    """Return the gradients that a pool's agents follow, and the pool's new statistics.

    Args:
        gradients: Each agent's own gradient.
        pool_state: The state of the pool's first agent, which holds the pool's statistics.
    """
    directions = np.array([gradient.direction for gradient in gradients])  # [agent, gene]
    if not np.count_nonzero(directions):
        return gradients, {}
    bias_indices = pool_state[BIAS_INDICES_KEY]
    bias_directions = directions.take(bias_indices, axis=1)
    # The biases count towards the agreement and the norms, on the weights' scale.
    directions[:, bias_indices] = bias_directions / float(pool_state.get("bias_gain", 1))
    shared = _average_rows(directions)
    residuals = directions - shared

    path = pool_state["pool.path"] if "pool.path" in pool_state else np.zeros_like(residuals)
    path, agreement = update_paths(path.reshape(1, -1), residuals.reshape(1, -1), OFFSET_PATH_DECAY)
    mean_agreement = float(pool_state.get("pool.agreement", 0))
    mean_agreement += AGREEMENT_SMOOTHING * (agreement.item() - mean_agreement)
    statistics = {
        "pool.path": path.reshape(residuals.shape),
        "pool.agreement": np.array(mean_agreement),
    }

    offset_rate = _get_offset_rate(pool_state | statistics)
    variance = SHARED_STEP_VARIANCE * (1 - offset_rate**2) + offset_rate**2 / len(gradients)
    shared *= max(_compute_row_norms(directions)) / max(np.sqrt(shared @ shared), 1e-12)
    directions = variance**0.5 * shared + offset_rate * residuals
    directions[:, bias_indices] = bias_directions

    # The pool has one bias gain, and this is the z-score of its agents' independent evidence.
    evidence = sum(gradient.gain_evidence for gradient in gradients) / len(gradients) ** 0.5
    return [
        Gradient(direction, gradient.bias_path, evidence)
        for gradient, direction in zip(gradients, directions, strict=True)
    ], statistics


class PartiallyPooledOptimiser(NamedTuple):
    """Wraps `adaptive` under `learner.pooled = "partial"`.

    `pools` lists the subpopulation indices of each pool. Within a pool, the members with the same
    index are correlated, so they must be evaluated in the same team.
    """

    strategy: AdaptiveStrategy
    pools: list[list[int]]

    def initialise_subpopulations(
        self, genomes: np.ndarray, genome_sizes: np.ndarray, rng: np.random.Generator
    ) -> Subpopulations:
        """Start each subpopulation from its first member, and sample its members."""
        states = [
            self.strategy.start(members[:, :size])
            for members, size in zip(genomes, genome_sizes, strict=True)
        ]
        for pool in self.pools:
            if len(pool) > 1:
                means = np.array([states[index]["mean"] for index in pool])
                states[pool[0]]["pool.min_rate"] = np.array(compute_min_offset_rate(means))
        return self._sample_members(Subpopulations(genomes, genome_sizes, states), rng)

    def update_subpopulations(
        self, subpopulations: Subpopulations, fitness: np.ndarray, rng: np.random.Generator
    ) -> Subpopulations:
        """Update each pool from `fitness` [subpopulation, member], and sample its next members."""
        genomes, genome_sizes, states = subpopulations
        states = list(states)
        pools = [pool for pool in self.pools if len(pool) > 1]
        # Undo the shuffle of each pool's members, so that the probes come first.
        samples = [members[:, :size] for members, size in zip(genomes, genome_sizes, strict=True)]
        fitness = fitness.copy()
        for pool in pools:
            for index, order in zip(pool, states[pool[0]]["pool.order"], strict=True):
                samples[index] = genomes[index].take(order, axis=0)[:, : genome_sizes[index]]
                fitness[index] = fitness[index].take(order)
        gradients = self.strategy.estimate_gradients(states, samples, fitness)
        for pool in pools:
            pooled, statistics = pool_gradients([gradients[i] for i in pool], states[pool[0]])
            states[pool[0]] = states[pool[0]] | statistics
            for index, gradient in zip(pool, pooled, strict=True):
                gradients[index] = gradient
        states = list(map(self.strategy.apply_gradient, states, gradients, strict=True))
        return self._sample_members(Subpopulations(genomes, genome_sizes, states), rng)

    def _sample_members(
        self, subpopulations: Subpopulations, rng: np.random.Generator
    ) -> Subpopulations:
        genomes = subpopulations.genomes.copy()
        states = subpopulations.states
        for pool in self.pools:
            if len(pool) == 1:
                members = self.strategy.ask(states[pool[0]], genomes.shape[1], rng)
                genomes[pool[0], :, : members.shape[1]] = members
            else:
                order = sample_pool_members(self.strategy, states, pool, genomes, rng)
                states[pool[0]]["pool.order"] = order
        return subpopulations._replace(genomes=genomes)

    def compute_relative_offsets(self, states: list[Arrays]) -> np.ndarray:
        """Return |offset| / |mean| as [subpopulation], given the subpopulations' `states`."""
        relative_offsets = np.zeros(len(states))
        for pool in self.pools:
            means = np.array([self.strategy.mean(states[index]) for index in pool])
            offset_norms = _compute_row_norms(means - _average_rows(means))
            relative_offsets[pool] = offset_norms / np.maximum(_compute_row_norms(means), 1e-12)
        return relative_offsets
