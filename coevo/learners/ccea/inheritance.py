"""Converts another trial's genomes into the initial subpopulations of a warm start."""

from collections.abc import Callable

import numpy as np

from coevo.learners.assignment import SubpopulationAssignment
from coevo.learners.evaluation import evaluate_team_returns, plan_blocks
from coevo.learners.scaling import CALIBRATION_TEAM_COUNT, Scaling
from coevo.learners.setup import Setup
from coevo.learners.warm_start import NO_SOURCE_AGENT, WarmStartGenomes
from coevo.rollouts.runner import sample_spawns

# The limits on comparing the policies that a pool could inherit.
WARM_START_EPISODE_COUNT = 8
MAX_SOURCE_CANDIDATES = 64


class WarmStart:
    """The genomes that a trial inherits from `source`.

    The source's champion becomes the first member, because `adaptive`, `es` and `cma` centre their
    search on that member. An agent with no source agent keeps the random genomes that it would have
    without `start_from`.

    Attributes:
        champion: The unscaled initial team [agent, gene]. `encode_members` and then
            `select_pool_policies` complete it.
        episode_count: The number of episodes that those two methods have run.
    """

    def __init__(
        self, setup: Setup, source: WarmStartGenomes, assignment: SubpopulationAssignment
    ) -> None:
        self.setup = setup
        self._groups = assignment.groups
        weights = np.concatenate([source.champion[:, None], source.members], axis=1)
        # The genome of a new kind of agent may be longer than any in the source trial.
        weights = weights[..., : setup.genes]
        self._source_weights = np.pad(
            weights, [(0, 0), (0, 0), (0, setup.genes - weights.shape[2])]
        )
        first_agents = [agents[0] for agents in assignment.groups]
        self._source_agent_indices = source.stand_ins[first_agents]  # [subpopulation]
        self._is_new_agent = source.stand_ins == NO_SOURCE_AGENT
        self._is_new_subpopulation = self._is_new_agent[first_agents]
        self.champion = self._source_weights[source.stand_ins, 0].astype(np.float32)
        self.episode_count = 0

    def encode_members(
        self, scaling: Scaling, random_genomes: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Calibrate `scaling` on the inherited members, and return their scaled genomes.

        `random_genomes` and the result are [subpopulation, member, gene].
        """
        is_new = self._is_new_subpopulation
        member_indices = np.arange(random_genomes.shape[1]) % self._source_weights.shape[1]
        weights = self._source_weights[self._source_agent_indices[:, None], member_indices]
        weights[is_new] = scaling.decode_genomes(random_genomes)[is_new]
        # Some inputs vary only for a trained team, so calibrate those before encoding the weights.
        self.episode_count += scaling.calibrate_inputs(weights[:, :CALIBRATION_TEAM_COUNT], rng)
        genomes = scaling.encode_weights(weights.astype(np.float32))
        genomes[is_new] = random_genomes[is_new]
        first_team = scaling.decode_teams(genomes[:, :1])[:, 0]
        self.champion[self._is_new_agent] = first_team[self._is_new_agent]
        return genomes

    def select_pool_policies(
        self,
        genomes: np.ndarray,
        pools: list[list[int]],
        make_rng: Callable[[], np.random.Generator],
    ) -> None:
        """Reorder `genomes` in place, so that each of `pools` starts from its best policy."""
        for pool in pools:
            agents = [agent for index in pool for agent in self._groups[index]]
            best_index = 0
            if len(pool) > 1 and not self._is_new_subpopulation[pool[0]]:
                spawns = sample_spawns(self.setup.domain, make_rng(), WARM_START_EPISODE_COUNT)
                best_index = self._find_best_policy(agents, spawns)
                genomes[pool] = np.roll(genomes[pool], -best_index, axis=0)
            # Agents that share or pool genomes all start from one policy, so step 0 tests that.
            self.champion[agents] = self.champion[agents[best_index]]

    def _find_best_policy(self, agents: list[int], spawns: np.ndarray) -> int:
        """Return the index in `agents` of the policy with the highest G when all of them use it."""
        policies = self.champion[agents]
        unique_indices = np.sort(np.unique(policies, axis=0, return_index=True)[1])
        candidate_indices = unique_indices[:MAX_SOURCE_CANDIDATES]
        if len(candidate_indices) == 1:
            return 0
        teams = np.repeat(self.champion[:, None], len(candidate_indices), axis=1)
        teams[agents] = policies[candidate_indices]
        blocks = plan_blocks(self.setup, len(candidate_indices), spawns.shape[-1])
        G = evaluate_team_returns(self.setup, blocks, teams, spawns)
        self.episode_count += G.size
        return int(candidate_indices[G.mean(axis=1).argmax()])
