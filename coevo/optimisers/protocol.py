"""The interface of an optimiser."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from coevo.core.records import Arrays
from domains.core.component import Component

PositiveScale = Annotated[float, Field(gt=0, le=1e6)]
STEP_MULTIPLIER_KEY = "pace"
BIAS_INDICES_KEY = "bias_indices"
_GA_SETTING_PREFIXES = "elite", "selection", "tournament_size", "crossover", "mutation"


class Subpopulations(NamedTuple):
    """All of a trial's subpopulations, each with its optimiser's state."""

    genomes: np.ndarray  # [subpopulation, member, gene], padded to the longest
    genome_sizes: np.ndarray  # [subpopulation]: each genome's length without padding
    states: list[Arrays]


class Optimiser(Component):
    """Proposes the genomes of one subpopulation, and learns from their fitness.

    A subclass defines `start`, `ask` and `tell`, and its annotated fields are its settings in
    `[learner]`. One instance serves every subpopulation, so keep all that it learns in `state`: a
    dict of arrays, which is saved in checkpoints. Draw all random numbers from `rng`. Under
    `policy.scaling = "auto"` the genes are scaled, so that a change of 1 is about equally large for
    every gene.

    Attributes:
        follows_noise: A class attribute, which is False by default. If it is True,
            `learner.episodes` defaults to "auto", and groups of teams get different spawns. Before
            each `tell`, the trial also sets `state["pace"]` to the fraction of a full step to take.
            For `ask` to read this multiplier too, `start` must set it to 1, and `tell` must keep it
            in the new state. Likewise it sets `state["bias_indices"]` to the indices of the genes
            that are scaled biases.
    """

    renamed_methods: ClassVar[dict[str, str]] = {
        "advance_all": "update_subpopulations",
        "begin_all": "initialise_subpopulations",
        "whole_teams": "elite_team_count",
    }
    builtins: ClassVar[dict[str, str]] = {
        "adaptive": "coevo.optimisers.adaptive:AdaptiveStrategy",
        "ga": "coevo.optimisers.ga:GeneticAlgorithm",
        "es": "coevo.optimisers.es:SNES",
        "cma": "coevo.optimisers.cma:CMA",
    }
    follows_noise: ClassVar[bool] = False

    @classmethod
    def get_default_choice(cls, table: dict[str, Any]) -> str:
        """Return "ga" if `table` has any of that optimiser's settings, and otherwise "adaptive"."""
        return "ga" if any(key.startswith(_GA_SETTING_PREFIXES) for key in table) else "adaptive"

    @abstractmethod
    def start(self, genomes: np.ndarray) -> Arrays:
        """Return a subpopulation's first state, given its initial `genomes` [member, gene].

        The genomes are random, or inherited under `start_from`, when the first is the source's
        champion.
        """

    @abstractmethod
    def ask(self, state: Arrays, population: int, rng: np.random.Generator) -> np.ndarray:
        """Propose the genomes to evaluate next.

        Args:
            state: The result of `start`, or of the last `tell`. Do not modify it.
            population: How many genomes to return.
            rng: The trial's NumPy random number generator.

        Returns:
            The genomes, as [member, gene]. coevo raises ContractError if they have another shape or
            are not finite.
        """

    @abstractmethod
    def tell(
        self, state: Arrays, genomes: np.ndarray, fitness: np.ndarray, rng: np.random.Generator
    ) -> Arrays:
        """Learn from the fitness of the genomes that were evaluated, and return the next state.

        Args:
            state: The state that `ask` was given.
            genomes: The genomes that `ask` returned, as [member, gene].
            fitness: Each genome's fitness, as [member]. Higher is better.
            rng: The trial's NumPy random number generator.
        """

    def mean(self, state: Arrays) -> np.ndarray | None:
        """Return the genome [gene] that `state` samples around, or None if there is none.

        Under `learner.champion = "mean"`, this genome is the subpopulation's champion. With None,
        which is the default, coevo averages the fittest member and the fit members that resemble
        it.
        """
        return None

    def check(self, population: int, genes: int) -> None:
        """Raise InputError if this optimiser cannot evolve `population` genomes of up to `genes`
        genes each. This is called before training."""

    def estimate_memory(self, population_size: int, gene_count: int) -> int:
        """Return roughly the bytes that one subpopulation needs, beyond a few copies of its
        genomes."""
        return 0

    @property
    def elite_team_count(self) -> int:
        """How many of each subpopulation's first members the trial replaces with the best teams."""
        return 0

    def initialise_subpopulations(
        self, genomes: np.ndarray, genome_sizes: np.ndarray, rng: np.random.Generator
    ) -> Subpopulations:
        """Call `start` and then `ask` for every subpopulation."""
        states = [
            self.start(members[:, :size])
            for members, size in zip(genomes, genome_sizes, strict=True)
        ]
        return self._sample_subpopulations(Subpopulations(genomes, genome_sizes, states), rng)

    def update_subpopulations(
        self, subpopulations: Subpopulations, fitness: np.ndarray, rng: np.random.Generator
    ) -> Subpopulations:
        """Call `tell` and then `ask` for every subpopulation, given `fitness`
        [subpopulation, member]."""
        states = [
            self.tell(state, genomes[:, :size], scores, rng)
            for genomes, size, state, scores in zip(*subpopulations, fitness, strict=True)
        ]
        return self._sample_subpopulations(subpopulations._replace(states=states), rng)

    def _sample_subpopulations(
        self, subpopulations: Subpopulations, rng: np.random.Generator
    ) -> Subpopulations:
        genomes = subpopulations.genomes.copy()
        for members, size, state in zip(
            genomes, subpopulations.genome_sizes, subpopulations.states, strict=True
        ):
            axes = {"member": len(members), "gene": int(size)}
            members[:, :size] = self.check_shape("ask", self.ask(state, len(members), rng), axes)
        return subpopulations._replace(genomes=genomes)
