"""The mapping from subpopulations to the agents that they supply genomes for."""

from collections.abc import Sequence

import numpy as np

from coevo.learners.setup import Setup


class SubpopulationAssignment:
    """Maps each agent to the source of its genome.

    `groups` lists the agents of each subpopulation. The `frozen_agents` have no subpopulation, and
    always use their row of `frozen_genomes` [frozen agent, gene].
    """

    def __init__(
        self, setup: Setup, groups: list[list[int]], frozen_agents: Sequence[int] = ()
    ) -> None:
        self.groups = groups
        self.frozen_agents = list(frozen_agents)
        self.frozen_genomes = np.zeros((len(frozen_agents), setup.genes), np.float32)
        # Each agent's index in `groups`.
        self.subpopulation_indices = np.zeros(len(setup.domain.roster), np.intp)
        self.is_evolving = np.zeros(len(setup.domain.roster), bool)
        for index, agents in enumerate(groups):
            self.subpopulation_indices[agents] = index
            self.is_evolving[agents] = True

    def set_frozen_genomes(self, team: np.ndarray) -> None:
        """Copy the frozen agents' genomes from the unscaled `team` [agent, gene]."""
        self.frozen_genomes[:] = team[self.frozen_agents]

    def average_by_subpopulation(self, values: np.ndarray) -> np.ndarray:
        """Average `values` [agent, ...] over each subpopulation's agents: [subpopulation, ...]."""
        if len(self.groups) == len(values):
            return values
        return np.array([values[agents].mean(axis=0) for agents in self.groups])

    def build_team_genomes(self, genomes: np.ndarray) -> np.ndarray:
        """Return genomes [agent, team, gene], given unscaled `genomes`
        [subpopulation, team, gene]."""
        if len(genomes) == len(self.subpopulation_indices):
            return genomes
        teams = genomes[self.subpopulation_indices]
        teams[self.frozen_agents] = self.frozen_genomes[:, None]
        return teams
