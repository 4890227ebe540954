"""The settings of cooperative coevolution, their checks, and values that are derived from them."""

from collections import defaultdict
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import model_validator

from coevo.learners.ccea.noise import MAX_GROUP_COUNT, ReliabilityEstimator, assign_spawn_groups
from coevo.learners.evaluation import compute_block_capacity, estimate_episode_bytes, plan_blocks
from coevo.learners.generational import GenomeLearner
from coevo.learners.setup import Setup
from coevo.optimisers.partial_pooling import supports_partial_pooling
from coevo.optimisers.protocol import Optimiser
from domains.core.component import Count, make_union_validator
from domains.core.errors import InputError
from domains.kernels.lanes import round_up_to_lanes
from fitness.influence.causal_measure import estimate_sampling_bytes

MAX_AGENTS = 2048
DEFAULT_EPISODES_PER_TEAM = 8  # per team and generation, unless `episodes` is set to a number


class CoevolutionSettings(GenomeLearner):
    """The `[learner]` table with `type = "ccea"`. docs/config.md explains each setting."""

    memory_hint: ClassVar[str] = (
        "the population, episodes, steps, samples or team size, or keep fewer champions"
    )

    population: Count = 64
    episodes: Annotated[Count | Literal["auto"], make_union_validator('a count, or "auto"')] = (
        "auto"
    )
    optimiser: Optimiser
    champion: Literal["mean", "fittest"] = "mean"
    teams_per_individual: Count = 1
    team_fitness: Literal["mean", "best"] = "mean"
    hall_of_fame: bool = False
    pooled: Annotated[
        bool | Literal["partial"], make_union_validator('true, false or "partial"')
    ] = False

    @model_validator(mode="before")
    @classmethod
    def _set_default_episodes(cls, table: dict[str, Any]) -> dict[str, Any]:
        if not getattr(table.get("optimiser"), "follows_noise", False):
            table = {"episodes": DEFAULT_EPISODES_PER_TEAM} | table
        return table

    @classmethod
    def has_setting(cls, key: str, table: dict[str, Any]) -> bool:
        if key in ("teams_per_individual", "team_fitness"):
            return not table.get("hall_of_fame")
        return super().has_setting(key, table)

    @property
    def allowance(self) -> int:
        """The episodes per team in a generation, summed over the generation's rounds."""
        return DEFAULT_EPISODES_PER_TEAM if self.episodes == "auto" else self.episodes

    def get_spawn_groups(self, setup: Setup) -> np.ndarray | None:
        """Return each team's spawn group as int [team], or None if all teams share their spawns.

        With a hall of fame, all teams must be evaluated on the same spawns.
        """
        uses_groups = self.optimiser.follows_noise and not self.hall_of_fame
        return assign_spawn_groups(self.count_teams(setup)) if uses_groups else None

    def list_subpopulations(self, setup: Setup) -> list[list[int]]:
        """Return, for each subpopulation, the indices of the agents that use its genomes."""
        groups: dict[str, list[int]] = {}
        for index in self.list_trained_agents(setup):
            agent = setup.domain.roster[index]
            groups.setdefault(agent.kind if self.shared_genomes else agent.name, []).append(index)
        return list(groups.values())

    def list_pools(self, setup: Setup) -> list[list[int]]:
        """Return the pools: lists of the indices of subpopulations that are optimised together.

        Under `pooled`, a pool covers the agents of one kind with equal interface signatures.
        Otherwise each subpopulation is a pool of its own.
        """
        domain = setup.domain
        pools = defaultdict(list)
        for subpopulation_index, (agent_index, *_) in enumerate(self.list_subpopulations(setup)):
            agent = domain.roster[agent_index]
            pool_key = (
                (agent.kind, agent.spaces, domain.meaning(agent_index))
                if self.pooled
                else subpopulation_index
            )
            pools[pool_key].append(subpopulation_index)
        return list(pools.values())

    def list_pool_agents(self, setup: Setup) -> list[list[int]]:
        """Return, for each subpopulation, the indices of all the agents in its pool."""
        groups = self.list_subpopulations(setup)
        pool_agents = list(groups)
        for pool in self.list_pools(setup):
            agents = [agent for index in pool for agent in groups[index]]
            for index in pool:
                pool_agents[index] = agents
        return pool_agents

    def count_teams(self, setup: Setup) -> int:
        """Return the number of teams that each round evaluates."""
        if self.hall_of_fame:
            return 1 + self.population * len(self.list_subpopulations(setup))
        return self.population * self.teams_per_individual

    def count_episodes_per_step(self, setup: Setup) -> int:
        return self.count_teams(setup) * self.allowance

    def count_tasks_per_step(self, setup: Setup) -> int:
        """Return the first round's block count, since a generation's rounds run in sequence."""
        episode_count = self.allowance
        if self.episodes == "auto":
            episode_count = ReliabilityEstimator().plan_rounds(self.allowance)[0]
        return len(plan_blocks(setup, self.count_teams(setup), episode_count))

    def check(self, setup: Setup) -> None:
        super().check(setup)
        roster = setup.domain.roster
        if len(roster) > MAX_AGENTS:
            raise InputError(
                f"domain: it has {len(roster):,} agents, but ccea's limit is {MAX_AGENTS:,}"
            )
        self.optimiser.check(self.population, setup.genes)
        if self.pooled == "partial" and not supports_partial_pooling(self.optimiser):
            raise InputError(
                'learner.pooled = "partial" combines the search gradients of '
                'learner.optimiser = "adaptive", and supports no other optimiser or override of '
                "`ask` or `tell`; remove learner.optimiser and any setting that selects ga, such "
                "as mutation_width, or set learner.pooled to true or false"
            )
        if self.pooled and self.shared_genomes:
            raise InputError(
                "learner.pooled gives each agent of a kind a separate member, and "
                "learner.shared_genomes = true gives them all the same one; choose one of the two"
            )
        for agents in self.list_subpopulations(setup):
            if len({roster[index].spaces for index in agents}) > 1:
                raise InputError(
                    "learner.shared_genomes = true, but the agents of kind "
                    f"{roster[agents[0]].kind!r} differ in their observations or actions; "
                    "give them different kinds, or set it to false"
                )

    def estimate_memory(self, setup: Setup) -> int:
        domain = setup.domain
        team_count = self.count_teams(setup)
        spawn_count = self.allowance * (MAX_GROUP_COUNT if self.optimiser.follows_noise else 1)
        spawn_bytes = domain.state_bytes * 8 * (spawn_count + self.test_episodes)
        agent_bytes = len(domain.roster) * self._estimate_agent_bytes(setup.genes, team_count)
        return (
            agent_bytes + spawn_bytes + self._estimate_block_bytes(setup, team_count, spawn_count)
        )

    def _estimate_agent_bytes(self, gene_count: int, team_count: int) -> int:
        """Return the bytes of one agent's genomes, scores, optimiser and archived champions."""
        episode_count = team_count * self.allowance
        archive_size = self.count_archived_champions(episode_count)
        genome_bytes = 4 * gene_count * (6 * self.population + 2 * team_count + 3 * archive_size)
        optimiser_bytes = self.optimiser.estimate_memory(self.population, gene_count)
        return genome_bytes + 16 * episode_count + optimiser_bytes

    def _estimate_block_bytes(self, setup: Setup, team_count: int, spawn_count: int) -> int:
        """Return the bytes needed to roll out and score one block."""
        domain = setup.domain
        capacity = compute_block_capacity(setup, self.allowance)
        batch_size = min(capacity, round_up_to_lanes(team_count) * self.allowance)
        # Influence takes two bits per pair of agents and state. Causal influence adds a float.
        measures = setup.fitness.causal_measures
        causal_bytes = 8 * domain.reachable_pair_count if measures else 0
        influence_bytes = (len(domain.roster) ** 2 // 4 + causal_bytes) * (domain.steps + 1)
        total = batch_size * (3 * estimate_episode_bytes(setup) + influence_bytes)
        for component in setup.fitness.credit_components:
            total += component.estimate_memory(domain, team_count * self.allowance, batch_size)
        sample_count = max((measure.samples for measure in measures), default=0)
        return total + estimate_sampling_bytes(domain, sample_count, spawn_count, batch_size)
