"""A genetic algorithm with DEAP's operators."""

from itertools import cycle, islice
from typing import Any, ClassVar

import numpy as np
from deap import tools
from pydantic import Field, NonNegativeInt

from coevo.core.records import Arrays
from coevo.optimisers.operators import (
    PROPORTIONAL_SELECTIONS,
    TRUNCATION_SELECTIONS,
    Individual,
    check_operator,
    get_bounds,
    get_isolated_deap,
    mutate_gaussian,
    select_by_tournament,
)
from coevo.optimisers.protocol import Optimiser, PositiveScale, Subpopulations
from domains.core.component import Probability
from domains.core.errors import InputError, check_choices


class GeneticAlgorithm(Optimiser):
    """Applies selection, optional crossover, and mutation, with elitism.

    A new subpopulation holds, in order: slots for the elite teams, the elites, and the offspring.
    """

    fast_paths: ClassVar[dict[str, list[str]]] = {
        "initialise_subpopulations": ["start", "ask", "tell"],
        "update_subpopulations": ["start", "ask", "tell"],
    }

    elites: NonNegativeInt | None = None
    elite_teams: NonNegativeInt = 0
    selection: str = "selTournament"
    tournament_size: int = Field(default=8, gt=0, le=10_000)
    selection_args: dict[str, Any] = Field(default_factory=dict)
    crossover: str | None = None
    crossover_rate: Probability = 0.5
    crossover_args: dict[str, Any] = Field(default_factory=dict)
    mutation: str = "gaussian"
    mutation_rate: Probability = 0.2
    mutation_width: PositiveScale = 0.3
    mutation_args: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def has_setting(cls, key: str, table: dict[str, Any]) -> bool:
        tournament = table.get("selection", "selTournament") == "selTournament"
        gaussian = table.get("mutation", "gaussian") == "gaussian"
        return {
            "tournament_size": tournament,
            "selection_args": not tournament,
            "crossover_rate": bool(table.get("crossover")),
            "crossover_args": bool(table.get("crossover")),
            "mutation_rate": gaussian,
            "mutation_width": gaussian,
            "mutation_args": not gaussian,
            "elite_teams": not table.get("hall_of_fame"),
        }.get(key, True)

    def get_elite_count(self, population_size: int) -> int:
        """Return `elites`, or if that is unset, a sixth of the population and at most 10."""
        return min(10, (population_size + 4) // 6) if self.elites is None else self.elites

    @property
    def elite_team_count(self) -> int:
        return self.elite_teams

    def check(self, population: int, genes: int) -> None:
        if (elite_count := self.get_elite_count(population)) + self.elite_teams >= population:
            elite_teams_text = (
                f" with learner.elite_teams = {self.elite_teams}" if self.elite_teams else ""
            )
            raise InputError(
                f"learner.elites = {elite_count}{elite_teams_text} leaves no offspring in "
                f"learner.population = {population}; use fewer elites or a larger population"
            )
        if self.selection in TRUNCATION_SELECTIONS:
            self._check_truncation(population)
        elif self.selection != "selTournament":
            check_operator("selection", self.selection, self.selection_args, genes)
        if self.crossover is not None:
            check_operator("crossover", self.crossover, self.crossover_args, genes)
        if self.mutation != "gaussian":
            check_operator("mutation", self.mutation, self.mutation_args, genes)

    def _check_truncation(self, population_size: int) -> None:
        description = f"argument of {self.selection} called"
        check_choices("learner.selection_args", self.selection_args, ["k"], description)
        k = self.selection_args.get("k")
        if "k" in self.selection_args and not (type(k) is int and 0 < k < population_size):
            raise InputError(
                f"learner.selection_args.k = {k!r} is the number of parents for {self.selection}, "
                f"so it must be an integer above 0 and below learner.population = {population_size}"
            )

    def estimate_memory(self, population_size: int, gene_count: int) -> int:
        return 40 * population_size * self.tournament_size

    def start(self, genomes: np.ndarray) -> Arrays:
        return {"genomes": genomes}

    def ask(self, state: Arrays, population: int, rng: np.random.Generator) -> np.ndarray:
        return state["genomes"]

    def tell(
        self, state: Arrays, genomes: np.ndarray, fitness: np.ndarray, rng: np.random.Generator
    ) -> Arrays:
        genome_sizes = np.array(genomes.shape[1:])
        offspring = self._create_offspring(genomes[None], genome_sizes, fitness[None], rng)
        return {"genomes": offspring[0]}

    # These two overrides process all subpopulations at once, which is faster. They keep no state
    # other than the genomes.

    def initialise_subpopulations(
        self, genomes: np.ndarray, genome_sizes: np.ndarray, rng: np.random.Generator
    ) -> Subpopulations:
        return Subpopulations(genomes, genome_sizes, [{} for _ in genome_sizes])

    def update_subpopulations(
        self, subpopulations: Subpopulations, fitness: np.ndarray, rng: np.random.Generator
    ) -> Subpopulations:
        genomes, genome_sizes, states = subpopulations
        offspring = self._create_offspring(genomes, genome_sizes, fitness, rng)
        return Subpopulations(offspring, genome_sizes, states)

    def _create_offspring(
        self,
        genomes: np.ndarray,
        genome_sizes: np.ndarray,
        fitness: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return the next `genomes` [subpopulation, member, gene]: select, cross over, mutate."""
        survivor_count = self.elite_teams + self.get_elite_count(genomes.shape[1])
        parent_indices = self._select_parents(fitness, survivor_count, rng)
        offspring = genomes[np.arange(len(genomes))[:, None], parent_indices]
        offspring_views = [
            members[survivor_count:, :size]
            for members, size in zip(offspring, genome_sizes, strict=True)
        ]
        for children in offspring_views if self.crossover else []:
            self._apply_crossover(children, rng)
        if self.mutation == "gaussian":
            mutate_gaussian(
                offspring,
                survivor_count,
                genome_sizes,
                self.mutation_rate,
                self.mutation_width,
                rng,
            )
        else:
            for children in offspring_views:
                self._apply_mutation(children)
        return offspring

    def _select_parents(
        self, fitness: np.ndarray, survivor_count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return [subpopulation, member]: the parent of each member of the next generation."""
        deap = get_isolated_deap()
        elite_team_count = self.elite_teams
        offspring_count = fitness.shape[1] - survivor_count
        parent_indices = np.empty(fitness.shape, np.intp)
        parent_indices[:, :elite_team_count] = range(elite_team_count)
        if uses_tournament := self.selection == "selTournament":
            parent_indices[:, survivor_count:] = select_by_tournament(
                fitness, offspring_count, self.tournament_size, rng
            )
        if not uses_tournament or self.crossover or self.mutation != "gaussian":
            deap.random.seed(rng.bit_generator.random_raw())
        if self.selection in PROPORTIONAL_SELECTIONS:  # these need every fitness to be above 0
            fitness = fitness - fitness.min(axis=1, keepdims=True) + 1e-9
        for row, scores in zip(parent_indices, fitness, strict=True):
            members = deap.get_individuals(scores)
            selected = tools.selBest(members, survivor_count - elite_team_count, "score")
            if not uses_tournament:
                selected += self._apply_selection(members, offspring_count)
            selected_indices = [member.index for member in selected]
            row[elite_team_count : elite_team_count + len(selected)] = selected_indices
        return parent_indices

    def _apply_selection(self, members: list[Individual], parent_count: int) -> list[Individual]:
        """Return `parent_count` parents, as chosen by the DEAP operator that `selection` names."""
        select = get_isolated_deap().get_operator("selection", self.selection)
        if self.selection in TRUNCATION_SELECTIONS:
            k = self.selection_args.get("k", max(len(members) // 2, 1))
            parents = select(members, k, "score")
            return list(islice(cycle(parents), parent_count))
        return select(members, parent_count, **self.selection_args)

    # DEAP's variation operators are given lists, because its crossovers corrupt NumPy views.

    def _apply_crossover(self, children: np.ndarray, rng: np.random.Generator) -> None:
        deap = get_isolated_deap()
        gene_count = children.shape[1]
        mate = deap.get_operator("crossover", str(self.crossover))
        bounds = get_bounds(self.crossover_args, gene_count)
        rng.shuffle(children)  # some selections return copies of one parent side by side
        for pair_start in range(0, len(children) - 1, 2):
            if gene_count > 1 and deap.random.random() < self.crossover_rate:
                pair = children[pair_start : pair_start + 2]
                pair[:] = mate(*pair.clip(*bounds).tolist(), **self.crossover_args)

    def _apply_mutation(self, children: np.ndarray) -> None:
        mutate = get_isolated_deap().get_operator("mutation", self.mutation)
        bounds = get_bounds(self.mutation_args, children.shape[1])
        for child in children:
            (child[:],) = mutate(child.clip(*bounds).tolist(), **self.mutation_args)
