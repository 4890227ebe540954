"""An evolution strategy that takes smaller steps when fitness is noisier.

Members are sampled around a mean m. DEAP selects the fitter half as parents, which get rank-based
weights w that sum to 1. With n members and a step-size multiplier q from 0 to 1, round t computes

    member = m + BASE_STEP_SIZE × √q × z       where each gene of z has a standard deviation of 1
    m     ←  m + LEARNING_RATE × √(q / (1 + t / DECAY_ROUNDS)) × Σ (w − 1/n) member / |w − 1/n|

The trial estimates the evaluation noise and sets q; see `coevo.learners.ccea.noise`.
Scaled biases have their own step size; see `coevo.optimisers.bias_gain`.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
from deap import tools
from pydantic import model_validator

from coevo.core.records import Arrays
from coevo.optimisers.bias_gain import (
    BIAS_PATH_DECAY,
    compute_member_gains,
    compute_probe_selection,
    count_probes,
    scale_biases,
    update_gain,
    update_paths,
)
from coevo.optimisers.operators import get_isolated_deap
from coevo.optimisers.protocol import (
    BIAS_INDICES_KEY,
    STEP_MULTIPLIER_KEY,
    Optimiser,
    PositiveScale,
    Subpopulations,
)
from domains.core.errors import InputError

BASE_STEP_SIZE = 0.3
LEARNING_RATE = 0.5
DECAY_ROUNDS = 100  # without this decay, the mean would not converge in a task with little noise
AVERAGING_FRACTION = 0.05  # the champion is a moving average of m over this fraction of the rounds


def _select_parents(fitness: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Return the parents' indices and their weights [parent], which sum to 1.

    The parents are the fitter half, except any that tie with the rest. If over half the members tie
    for best, those are the parents, with equal weights.
    """
    members = get_isolated_deap().get_individuals(fitness)
    *fitter_half, median_member = tools.selBest(members, len(members) // 2 + 1, "score")
    if parents := [member.index for member in fitter_half if member.score > median_member.score]:
        return parents, _compute_rank_weights(len(parents))
    parents = [member.index for member in members if member.score == median_member.score]
    return parents, np.full(len(parents), 1 / len(parents), np.float32)


@cache
def _compute_rank_weights(parent_count: int) -> np.ndarray:
    weights = np.log((parent_count + 1) / np.arange(1, parent_count + 1))
    return np.asarray(weights / weights.sum(), np.float32)


def _compute_recombination_weights(fitness: np.ndarray) -> np.ndarray:
    """Return (w − 1/n) / |w − 1/n| as [subpopulation, member], or zeros where all members tie."""
    weights = np.zeros(fitness.shape, np.float32)
    for row, scores in zip(weights, fitness, strict=True):
        row.put(*_select_parents(scores))
    weights -= 1 / fitness.shape[1]
    weights /= np.maximum(np.sqrt(np.vecdot(weights, weights)), 1e-12)[:, None]
    return weights


class Gradient(NamedTuple):
    """What one round's fitness says about a subpopulation."""

    direction: np.ndarray  # [gene]: the mean's step at a learning rate of 1
    bias_path: np.ndarray | None  # [bias]: the updated path, or None if there were no probes
    gain_evidence: float  # for a larger bias gain


def _correct_for_probes(
    states: list[Arrays], weights: np.ndarray, directions: list[np.ndarray]
) -> list[Gradient]:
    """Return the gradients of subpopulations with equal counts of biases and of rounds.

    `weights` is [subpopulation, member]. The biases in `directions` are rescaled in place.
    """
    gains = np.array([float(state["bias_gain"]) for state in states])
    old_paths = np.array([state["bias_path"] for state in states])
    bias_indices = [state[BIAS_INDICES_KEY] for state in states]
    probe_count = count_probes(weights.shape[1], int(states[0]["rounds"]))

    # Shrink the biases' step to the size that `gains` give, so that probes add no drift.
    bias_weights = weights * compute_member_gains(gains, weights.shape[1], probe_count)
    norms = np.float_power(np.vecdot(bias_weights, bias_weights), 0.5)
    bias_directions = np.array(list(map(np.ndarray.take, directions, bias_indices, strict=True)))
    bias_directions *= (gains / np.maximum(norms, 1e-12)).astype(bias_directions.dtype)[:, None]
    for direction, indices, values in zip(directions, bias_indices, bias_directions, strict=True):
        direction[indices] = values

    paths, agreements = update_paths(old_paths, bias_directions, BIAS_PATH_DECAY)
    paths = np.where(norms[:, None] > 0, paths, old_paths)  # no decay if all members tie
    evidence = compute_probe_selection(weights, probe_count) + agreements
    return list(map(Gradient, directions, paths, evidence.tolist(), strict=True))


class AdaptiveStrategy(Optimiser):
    """Recombines the fitter half of a subpopulation, and samples new members around the result.

    `step_size` fixes the standard deviation of the samples, which otherwise depends on the noise.
    """

    follows_noise: ClassVar[bool] = True
    fast_paths: ClassVar[dict[str, list[str]]] = {"update_subpopulations": ["tell"]}
    renamed_methods: ClassVar[dict[str, str]] = {"estimate_gradient": "estimate_gradients"}

    step_size: PositiveScale | None = None

    @model_validator(mode="before")
    @classmethod
    def _parse_false_as_unset(cls, table: dict[str, Any]) -> dict[str, Any]:
        return table | {"step_size": None} if table.get("step_size") is False else table

    def check(self, population: int, genes: int) -> None:
        if population < 2:
            raise InputError(f"learner.population = {population}: adaptive needs at least 2")

    def start(self, genomes: np.ndarray) -> Arrays:
        initial_mean = genomes[0].copy()
        return {
            "mean": initial_mean,
            "average": initial_mean,
            "rounds": np.array(0),
            STEP_MULTIPLIER_KEY: np.array(1.0),
        }

    def ask(self, state: Arrays, population: int, rng: np.random.Generator) -> np.ndarray:
        members = self.sample_deviations(state, (population,), rng)
        members += state["mean"]
        return members

    def sample_deviations(
        self, state: Arrays, shape: tuple[int, ...], rng: np.random.Generator
    ) -> np.ndarray:
        """Return deviations [*shape, gene] from the mean. `shape` ends with the members."""
        std = self.step_size or BASE_STEP_SIZE * float(state[STEP_MULTIPLIER_KEY]) ** 0.5
        # Over many genes, uniform draws explore as normal ones do, and they cost a third as much.
        # A uniform draw of width √12 has a standard deviation of 1.
        deviations = rng.random((*shape, len(state["mean"])), np.float32)
        deviations -= 0.5
        deviations *= std * 12**0.5
        if "bias_gain" in state:
            probe_count = count_probes(shape[-1], int(state["rounds"]))
            member_gains = compute_member_gains(state["bias_gain"], shape[-1], probe_count)
            by_subpopulation = deviations.reshape(-1, *deviations.shape[-2:])
            scale_biases(by_subpopulation, state[BIAS_INDICES_KEY], member_gains)
        return deviations

    def tell(
        self, state: Arrays, genomes: np.ndarray, fitness: np.ndarray, rng: np.random.Generator
    ) -> Arrays:
        return self._update_states([state], [genomes], fitness[None])[0]

    def update_subpopulations(
        self, subpopulations: Subpopulations, fitness: np.ndarray, rng: np.random.Generator
    ) -> Subpopulations:
        """Do the same as `tell`, for all the subpopulations at once, and then call `ask`."""
        genomes, genome_sizes, states = subpopulations
        unpadded = [members[:, :size] for members, size in zip(genomes, genome_sizes, strict=True)]
        states = self._update_states(states, unpadded, fitness)
        return self._sample_subpopulations(Subpopulations(genomes, genome_sizes, states), rng)

    def _update_states(
        self, states: list[Arrays], genomes: Iterable[np.ndarray], fitness: np.ndarray
    ) -> list[Arrays]:
        gradients = self.estimate_gradients(states, genomes, fitness)
        return list(map(self.apply_gradient, states, gradients, strict=True))

    def estimate_gradients(
        self, states: list[Arrays], genomes: Iterable[np.ndarray], fitness: np.ndarray
    ) -> list[Gradient]:
        """Return the search gradient of each of the subpopulations that have `states`, given its
        `genomes` [member, gene] and its row of `fitness` [subpopulation, member]."""
        weights = _compute_recombination_weights(fitness)
        gradients = [
            Gradient(member_weights @ (members - state["mean"]), None, 0.0)
            for member_weights, members, state in zip(weights, genomes, states, strict=True)
        ]
        batches = defaultdict(list)  # the subpopulations that had probes, by their bias count
        for index, state in enumerate(states):
            if "bias_gain" in state:
                batches[len(state["bias_path"])].append(index)
        for batch in batches.values():
            directions = [gradients[index].direction for index in batch]
            corrected = _correct_for_probes([states[i] for i in batch], weights[batch], directions)
            for index, gradient in zip(batch, corrected, strict=True):
                gradients[index] = gradient
        return gradients

    def apply_gradient(self, state: Arrays, gradient: Gradient) -> Arrays:
        """Return the state after one step along `gradient`."""
        round_count = int(state["rounds"]) + 1
        multiplier = float(state[STEP_MULTIPLIER_KEY])
        learning_rate = LEARNING_RATE * (multiplier / (1 + round_count / DECAY_ROUNDS)) ** 0.5
        mean = state["mean"] + learning_rate * gradient.direction
        average = state["average"]
        average = average + (mean - average) / (1 + AVERAGING_FRACTION * round_count)
        state = state | {"mean": mean, "average": average, "rounds": np.array(round_count)}
        if gradient.bias_path is not None:
            gain = update_gain(float(state["bias_gain"]), gradient.gain_evidence)
            state |= {"bias_gain": np.array(gain), "bias_path": gradient.bias_path}
        elif (bias_count := len(state.get(BIAS_INDICES_KEY, ()))) and self._samples_probes:
            # The bias indices are known only from the first `tell` on.
            state |= {"bias_gain": np.array(1.0), "bias_path": np.zeros(bias_count, np.float32)}
        return state

    @property
    def _samples_probes(self) -> bool:
        """Whether the first members can be probes. An override may sample or order them otherwise,
        so it gets no bias gain."""
        return not self.list_overrides(AdaptiveStrategy, "ask", "sample_deviations")

    def mean(self, state: Arrays) -> np.ndarray:
        return state["average"]
