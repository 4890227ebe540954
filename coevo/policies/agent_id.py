"""Agent IDs: a one-hot index that lets agents with one shared genome act differently."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from coevo.policies.protocol import Actor, CompiledActor, Dense, Memory, NativeActor, Policy
from domains.core.protocol import Agent
from domains.kernels.lanes import allocate_aligned


class AgentIdPolicy(Policy):
    """Wraps `policy`, and appends each agent's one-hot index in its kind to its observation.

    Attributes:
        policy: The wrapped policy. Its agents have one more observation per agent of their kind.
        indices: Each learning agent's index within its kind, by agent name.
        kind_sizes: The number of learning agents of each kind.
    """

    policy: Policy
    indices: dict[str, int]
    kind_sizes: dict[str, int]

    @classmethod
    def from_roster(cls, policy: Policy, roster: Sequence[Agent]) -> Self:
        """Wrap `policy`, and number the learning agents of each kind in the order of `roster`."""
        indices = {}
        kind_sizes = Counter[str]()
        for agent in roster:
            if agent.learns:
                indices[agent.name] = kind_sizes[agent.kind]
                kind_sizes[agent.kind] += 1
        return cls(policy=policy, indices=indices, kind_sizes=kind_sizes)

    def map_agents(self, source_names: dict[str, str]) -> Policy:
        indices = {name: self.indices[source] for name, source in source_names.items()}
        return self.model_copy(update={"indices": indices})

    def encode_id(self, agent: Agent) -> np.ndarray:
        """Return the agent's one-hot index, as float32 [agent of its kind]."""
        one_hot = np.zeros(self.kind_sizes[agent.kind], np.float32)
        one_hot[self.indices[agent.name]] = 1
        return one_hot

    def _extend_agent(self, agent: Agent) -> Agent:
        """Return `agent` as the wrapped policy sees it, with the ID among its observations."""
        if not agent.learns:
            return agent
        return agent.add_observations(self.kind_sizes[agent.kind])

    def unwrap(self, agent: Agent) -> tuple[Policy, np.ndarray]:
        return self.policy.unwrap(agent)[0], self.encode_id(agent)

    def bound_outputs(self, xp: Any, agent: Agent, outputs: Any) -> Any:
        return self.policy.bound_outputs(xp, agent, outputs)

    def genome_size(self, agent: Agent) -> int:
        return self.policy.genome_size(self._extend_agent(agent))

    def dense_layers(self, agent: Agent) -> list[Dense]:
        # An ID has no scale to measure, and only one of its inputs is active. So its weights stay
        # unscaled, and do not count towards the fan-in that scales the other weights.
        layers = []
        for layer in self.policy.dense_layers(self._extend_agent(agent)):
            is_scaled = layer.reads < agent.observations
            layers.append(Dense(layer.weights[:, is_scaled], layer.biases, layer.reads[is_scaled]))
        return layers

    def act(
        self, agent: Agent, genomes: np.ndarray, observations: np.ndarray, memory: Any
    ) -> tuple[np.ndarray, Any]:
        ids = np.repeat(self.encode_id(agent)[:, None], observations.shape[1], axis=1)
        inputs = np.concatenate([observations, ids])
        return self.policy.act(self._extend_agent(agent), genomes, inputs, memory)

    def make_actor(self, roster: Sequence[Agent], genomes: np.ndarray, batch: int) -> Actor:
        if (folded_genomes := self._fold_ids(roster, genomes)) is not None:
            return self.policy.make_actor(roster, folded_genomes, batch)
        extended_roster = [self._extend_agent(agent) for agent in roster]
        actor = self.policy.make_actor(extended_roster, genomes, batch)
        input_count = max(agent.observations for agent in extended_roster)

        def act(
            observations: np.ndarray, agents: np.ndarray, memory: Memory, out: np.ndarray
        ) -> Memory:
            # A new array for each call, since a policy may keep its inputs as memory.
            inputs = allocate_aligned(len(roster), input_count, batch)
            for index in agents.tolist():
                agent = roster[index]
                inputs[index, : agent.observations] = observations[index, : agent.observations]
                inputs[index, agent.observations :] = 0
                inputs[index, agent.observations + self.indices[agent.name]] = 1
            return actor(inputs, agents, memory, out)

        return act

    def get_compiled_actor(
        self, roster: Sequence[Agent], genomes: np.ndarray
    ) -> CompiledActor | None:
        folded_genomes = self._fold_ids(roster, genomes)
        if folded_genomes is None:
            return None
        return self.policy.get_compiled_actor(roster, folded_genomes)

    def _fold_ids(self, roster: Sequence[Agent], genomes: np.ndarray) -> np.ndarray | None:
        """Return genomes [agent, team, gene] with which the wrapped policy needs no ID inputs, or
        None if it has no such fast path."""
        folded_genomes = np.zeros(genomes.shape, np.float32)
        gene_count = 0
        for index, agent in enumerate(roster):
            if agent.learns:
                folded = self.policy.fold_inputs(agent, genomes[index], self.encode_id(agent))
                if folded is None:
                    return None
                folded_genomes[index, :, : folded.shape[1]] = folded
                gene_count = max(gene_count, folded.shape[1])
        return folded_genomes[..., :gene_count]

    def supports_library(self, library: str) -> bool:
        return self.policy.supports_library(library)

    def make_native_actor(self, xp: Any, agent: Agent, genomes: Any) -> NativeActor:
        inner_act = self.policy.make_native_actor(xp, self._extend_agent(agent), genomes)
        one_hot = self.encode_id(agent).tolist()

        def act(observations: Any, memory: Any) -> tuple[Any, Any]:
            # `full_like` keeps the device and dtype of `observations` in both torch and JAX.
            ids = [xp.full_like(observations[..., :1], value) for value in one_hot]
            return inner_act(xp.concatenate([observations, *ids], axis=-1), memory)

        return act

    def to_torch(self, agent: Agent, genome: np.ndarray) -> Any:
        from coevo.policies.export import append_inputs

        module = self.policy.to_torch(self._extend_agent(agent), genome)
        return append_inputs(module, self.encode_id(agent))
