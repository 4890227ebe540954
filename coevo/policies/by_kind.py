"""A policy for teams in which different kinds of agent use different policies."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from coevo.policies.protocol import Actor, Dense, Memory, NativeActor, Policy
from domains.core.protocol import Agent


class PerKindPolicy(Policy):
    """Delegates each agent to its kind's policy in `kinds`, or otherwise to `default_policy`."""

    default_policy: Policy
    kinds: dict[str, Policy]

    def get_policy(self, agent: Agent) -> Policy:
        """Return the policy that controls this agent."""
        return self.kinds.get(agent.kind, self.default_policy)

    def unwrap(self, agent: Agent) -> tuple[Policy, np.ndarray]:
        return self.get_policy(agent).unwrap(agent)

    def bound_outputs(self, xp: Any, agent: Agent, outputs: Any) -> Any:
        return self.get_policy(agent).bound_outputs(xp, agent, outputs)

    def genome_size(self, agent: Agent) -> int:
        return self.get_policy(agent).genome_size(agent)

    def dense_layers(self, agent: Agent) -> list[Dense]:
        return self.get_policy(agent).dense_layers(agent)

    def act(
        self, agent: Agent, genomes: np.ndarray, observations: np.ndarray, memory: Any
    ) -> tuple[np.ndarray, Any]:
        return self.get_policy(agent).act(agent, genomes, observations, memory)

    def supports_library(self, library: str) -> bool:
        return all(
            policy.supports_library(library)
            for policy in (self.default_policy, *self.kinds.values())
        )

    def make_native_actor(self, xp: Any, agent: Agent, genomes: Any) -> NativeActor:
        return self.get_policy(agent).make_native_actor(xp, agent, genomes)

    def to_torch(self, agent: Agent, genome: np.ndarray) -> Any:
        return self.get_policy(agent).to_torch(agent, genome)

    def make_actor(self, roster: Sequence[Agent], genomes: np.ndarray, batch: int) -> Actor:
        actors = []
        for policy in self.default_policy, *self.kinds.values():
            masked_roster = [
                replace(agent, learns=agent.learns and self.get_policy(agent) is policy)
                for agent in roster
            ]
            if genome_sizes := [
                policy.genome_size(agent) for agent in masked_roster if agent.learns
            ]:
                actor = policy.make_actor(masked_roster, genomes[..., : max(genome_sizes)], batch)
                is_controlled = np.array([agent.learns for agent in masked_roster])
                actors.append((is_controlled, actor))

        def act(
            observations: np.ndarray, agents: np.ndarray, memory: Memory, out: np.ndarray
        ) -> Memory:
            for is_controlled, actor in actors:
                memory = actor(observations, agents[is_controlled[agents]], memory, out)
            return memory

        return act
