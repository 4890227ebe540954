"""Summarises a generation as a row of the trial's "log" table."""

from typing import Any, NamedTuple

import numpy as np

from coevo.learners.assignment import SubpopulationAssignment
from coevo.learners.ccea.diversity import compute_diversity
from coevo.learners.ccea.pools import PooledOptimiser, TrialOptimiser, flatten_pool
from coevo.learners.evaluation import Scores
from coevo.optimisers.partial_pooling import PartiallyPooledOptimiser
from coevo.optimisers.protocol import Subpopulations


class GenerationLogger(NamedTuple):
    """Builds the log's rows. Under full pooling, diversity is measured over a whole pool."""

    assignment: SubpopulationAssignment
    optimiser: TrialOptimiser

    def build_row(
        self, generation: int, round_scores: list[Scores], subpopulations: Subpopulations
    ) -> dict[str, Any]:
        """Return the row's columns, given each round's scores and the last round's members."""
        credit = np.hstack([scores.credit for scores in round_scores])[None]
        G = np.hstack([scores.G for scores in round_scores])
        set_sizes = sum(scores.set_sizes for scores in round_scores) / len(round_scores)
        row = {
            "step": [generation],
            "scheduled": [True],
            "fitness": credit.sum(axis=2) / credit.shape[2],
            "best_fitness": credit.max(axis=2),
            "set_size": np.array([set_sizes]),
            "diversity": self._compute_agent_diversity(subpopulations)[None],
            "training_G": [G.sum() / len(G)],
            "best_training_G": [G.max()],
        }
        if isinstance(self.optimiser, PartiallyPooledOptimiser):
            offsets = self.optimiser.compute_relative_offsets(subpopulations.states)
            row["offset"] = self._map_to_agents(offsets, np.nan)[None]
        return row

    def _compute_agent_diversity(self, subpopulations: Subpopulations) -> np.ndarray:
        """Return the diversity [agent] of each agent's members, or 0 if it does not evolve."""
        genomes, genome_sizes, _ = subpopulations
        diversity = compute_diversity(genomes, genome_sizes)
        for pool in self.optimiser.pools if isinstance(self.optimiser, PooledOptimiser) else []:
            diversity[pool] = compute_diversity(flatten_pool(genomes[pool]), genome_sizes[pool[:1]])
        return self._map_to_agents(diversity, 0)

    def _map_to_agents(self, values: np.ndarray, default: float) -> np.ndarray:
        """Return `values` [subpopulation] as [agent], or `default` if an agent does not evolve."""
        assignment = self.assignment
        return np.where(assignment.is_evolving, values[assignment.subpopulation_indices], default)
