"""A learnt Q-table as a policy, so that it can be replayed like any other policy."""

from typing import Any

import numpy as np

from coevo.policies.protocol import Policy
from domains.core.protocol import Agent
from domains.tabular.rules import TabularDomain


class GreedyPolicy(Policy):
    """The greedy policy of a Q-table. The genome is the flattened table [tile, action], and the
    outputs are the row for the agent's current tile."""

    domain: TabularDomain

    def genome_size(self, agent: Agent) -> int:
        return len(self.domain.rules.features) * agent.actions

    def act(
        self, agent: Agent, genomes: np.ndarray, observations: np.ndarray, memory: Any
    ) -> tuple[np.ndarray, Any]:
        row_offsets = self.domain.decode_tile_indices(observations) * agent.actions
        gene_indices = row_offsets + np.arange(agent.actions)[:, None]
        return np.take_along_axis(genomes, gene_indices, axis=0), memory

    def to_torch(self, agent: Agent, genome: np.ndarray) -> Any:
        from coevo.policies.export import NearestNeighbourLookup

        return NearestNeighbourLookup(self.domain.rules.features, genome.reshape(-1, agent.actions))
