"""Feed-forward tanh networks."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from coevo.policies.kernels import mlp as mlp_kernel
from coevo.policies.kernels.layers import pack_networks
from coevo.policies.padding import pad_actor
from coevo.policies.protocol import Actor, CompiledActor, Dense, Memory, NativeActor, NetworkPolicy
from domains.core.component import Count
from domains.core.protocol import Agent
from domains.core.reference_digests import reference_implementation

_NO_MEMORY = np.zeros((0, 0, 0), np.float32)


class MLP(NetworkPolicy):
    """A multilayer perceptron. Its genome lists each unit in turn: the weights, then the bias."""

    renamed_methods: ClassVar[dict[str, str]] = {
        "all_dense_layers": "list_dense_layers",
        "layers": "split_layers",
        "widths": "get_layer_widths",
    }
    fast_paths: ClassVar[dict[str, list[str]]] = {
        "make_actor": ["act", "split_layers"],
        "get_compiled_actor": ["act", "split_layers", "make_actor"],
        "fold_inputs": ["act", "split_layers", "make_actor", "get_layer_widths", "genome_size"],
        "to_torch": ["act"],
        "supports_library": ["act", "split_layers", "make_actor"],
    }

    hidden: list[Count] = Field(default_factory=lambda: [15])

    def get_layer_widths(self, agent: Agent) -> list[int]:
        """Return the sizes of the agent's layers, from the observations to the outputs."""
        return [agent.observations, *self.hidden, agent.actions]

    def genome_size(self, agent: Agent) -> int:
        return sum(
            (input_count + 1) * unit_count
            for input_count, unit_count in pairwise(self.get_layer_widths(agent))
        )

    def split_layers(self, agent: Agent, genomes: np.ndarray) -> list[np.ndarray]:
        """Split `genomes` [gene, ...] into one array [unit, weights then bias, ...] per layer."""
        layers = []
        for input_count, unit_count in pairwise(self.get_layer_widths(agent)):
            gene_count = (input_count + 1) * unit_count
            genes = genomes[:gene_count]
            genomes = genomes[gene_count:]
            layers.append(genes.reshape(unit_count, input_count + 1, *genes.shape[1:]))
        return layers

    def list_dense_layers(self, agent: Agent) -> list[Dense]:
        layers = self.split_layers(agent, np.arange(self.genome_size(agent)))
        observation_indices = [
            np.arange(agent.observations),
            *(np.full(width, -1) for width in self.hidden),
        ]
        return [
            Dense(gene_indices[:, :-1], gene_indices[:, -1], reads)
            for gene_indices, reads in zip(layers, observation_indices, strict=True)
        ]

    @reference_implementation("89659220bce6")
    def act(
        self, agent: Agent, genomes: np.ndarray, observations: np.ndarray, memory: Any
    ) -> tuple[np.ndarray, Any]:
        values = observations
        for layer in self.split_layers(agent, genomes):
            sums = np.einsum("uib,ib->ub", layer[:, :-1], values) + layer[:, -1]
            values = np.tanh(sums)
        return sums if agent.discrete else values, memory

    def fold_inputs(
        self, agent: Agent, genomes: np.ndarray, constants: np.ndarray
    ) -> np.ndarray | None:
        extended_agent = agent.add_observations(len(constants))
        first_layer, *later_layers = self.split_layers(extended_agent, genomes.T)
        biases = first_layer[:, -1] + constants @ first_layer[:, agent.observations : -1]
        first_layer = np.hstack([first_layer[:, : agent.observations], biases[:, None]])
        return np.vstack(
            [layer.reshape(-1, len(genomes)) for layer in (first_layer, *later_layers)]
        ).T

    def bound_outputs(self, xp: Any, agent: Agent, outputs: Any) -> Any:
        return outputs if agent.discrete else xp.tanh(outputs)

    def supports_library(self, library: str) -> bool:
        return library in ("torch", "jax.numpy")

    def make_native_actor(self, xp: Any, agent: Agent, genomes: Any) -> NativeActor:
        layers = [layer_genes.swapaxes(0, 2) for layer_genes in self.split_layers(agent, genomes.T)]
        # Each layer's weights [team, input, unit] and biases [team, 1, unit].
        parameters = [(layer[:, :-1], layer[:, -1:]) for layer in layers]

        def act(observations: Any, memory: Any) -> tuple[Any, Any]:
            values = observations.swapaxes(0, 1)
            for weights, biases in parameters:
                sums = values @ weights + biases
                values = xp.tanh(sums)
            return (sums if agent.discrete else values).swapaxes(0, 1), memory

        return act

    def to_torch(self, agent: Agent, genome: np.ndarray) -> Any:
        from coevo.policies.export import build_tanh_network

        return build_tanh_network(self.split_layers(agent, genome), last_tanh=not agent.discrete)

    def get_compiled_actor(
        self, roster: Sequence[Agent], genomes: np.ndarray
    ) -> CompiledActor | None:
        return CompiledActor(mlp_kernel.forward, self._pack_networks(roster, genomes))

    def _pack_networks(
        self, roster: Sequence[Agent], genomes: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        shapes = np.array([[agent.discrete, *self.get_layer_widths(agent)] for agent in roster])
        return pack_networks(genomes, shapes, mlp_kernel.SCRATCH_ROW_COUNT)

    def make_actor(self, roster: Sequence[Agent], genomes: np.ndarray, batch: int) -> Actor:
        networks = self._pack_networks(roster, genomes)

        def act(
            observations: np.ndarray, agents: np.ndarray, memory: Memory, out: np.ndarray
        ) -> Memory:
            mlp_kernel.forward(networks, agents, observations, _NO_MEMORY, out)
            return memory

        return pad_actor(act, genomes.shape[1], batch)
