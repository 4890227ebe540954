"""A recurrent network: a gated recurrent unit (GRU) cell with a tanh output layer."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from coevo.policies.kernels import gru as gru_kernel
from coevo.policies.kernels.layers import pack_networks
from coevo.policies.padding import pad_actor
from coevo.policies.protocol import (
    Actor,
    CompiledActor,
    Dense,
    Memory,
    NativeActor,
    NetworkPolicy,
    Policy,
)
from domains.core.component import Count
from domains.core.errors import ContractError
from domains.core.protocol import Agent
from domains.core.reference_digests import reference_implementation
from domains.core.torch_device import TorchDevice
from domains.kernels.lanes import allocate_aligned

Layer = tuple[np.ndarray, np.ndarray]  # weights [unit, input, ...] and biases [unit, ...]


def _apply_layer(layer: Layer, inputs: np.ndarray) -> np.ndarray:
    weights, biases = layer
    return np.asarray(np.einsum("uib,ib->ub", weights, inputs) + biases)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))  # unlike exp(-x), this cannot overflow


class GRU(NetworkPolicy):
    """A recurrent network with `memory_size` gated units, and the equations of torch's GRUCell.

    Its genome lists three layers, each as all its weights and then its biases: from the
    observations to the gates, from the memory to the gates, and from the memory to the outputs.
    """

    fast_paths: ClassVar[dict[str, list[str]]] = {
        "make_actor": ["act", "split_layers", "get_layer_shapes"],
        "get_compiled_actor": ["act", "split_layers", "get_layer_shapes", "make_actor"],
        "fold_inputs": ["act", "split_layers", "get_layer_shapes", "make_actor", "genome_size"],
        "to_torch": ["act", "split_layers", "get_layer_shapes"],
        "supports_library": ["act", "split_layers", "get_layer_shapes", "make_actor"],
    }

    device: TorchDevice = "cpu"
    memory_size: Count = 8

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        if hasattr(cls, "build_module"):  # releases before 0.12 called it
            raise ContractError(
                f"{cls.__name__} defines `build_module`, which GRU does not call; override `act`, "
                'or pass the module as policy.module with policy.type = "torch"'
            )

    def get_layer_shapes(self, agent: Agent) -> list[tuple[int, int]]:
        """Return the numbers of units and inputs of each of the agent's three layers."""
        gate_count = 3 * self.memory_size
        return [
            (gate_count, agent.observations),
            (gate_count, self.memory_size),
            (agent.actions, self.memory_size),
        ]

    def genome_size(self, agent: Agent) -> int:
        return sum(
            unit_count * (input_count + 1)
            for unit_count, input_count in self.get_layer_shapes(agent)
        )

    def split_layers(self, agent: Agent, genomes: np.ndarray) -> list[Layer]:
        """Split `genomes` [gene, ...] into weights [unit, input, ...] and biases [unit, ...]."""
        layers = []
        for unit_count, input_count in self.get_layer_shapes(agent):
            weight_count = unit_count * input_count
            weights = genomes[:weight_count].reshape(unit_count, input_count, *genomes.shape[1:])
            layers.append((weights, genomes[weight_count : weight_count + unit_count]))
            genomes = genomes[weight_count + unit_count :]
        return layers

    def list_dense_layers(self, agent: Agent) -> list[Dense]:
        input_layer, *later_layers = self.split_layers(agent, np.arange(self.genome_size(agent)))
        return [
            Dense(*input_layer, np.arange(agent.observations)),
            *(Dense(*layer, np.full(self.memory_size, -1)) for layer in later_layers),
        ]

    def is_recurrent(self, agent: Agent) -> bool:
        return True

    @reference_implementation("442151c83996")
    def act(
        self, agent: Agent, genomes: np.ndarray, observations: np.ndarray, memory: Any
    ) -> tuple[np.ndarray, Any]:
        input_layer, memory_layer, output_layer = self.split_layers(agent, genomes)
        if memory is None:
            memory = np.zeros((self.memory_size, observations.shape[1]), np.float32)
        input_reset, input_update, input_new = np.split(_apply_layer(input_layer, observations), 3)
        memory_reset, memory_update, memory_new = np.split(_apply_layer(memory_layer, memory), 3)
        reset = _sigmoid(input_reset + memory_reset)
        update = _sigmoid(input_update + memory_update)
        candidate = np.tanh(input_new + reset * memory_new)
        memory = candidate + update * (memory - candidate)
        return np.tanh(_apply_layer(output_layer, memory)), memory

    def fold_inputs(
        self, agent: Agent, genomes: np.ndarray, constants: np.ndarray
    ) -> np.ndarray | None:
        extended_agent = agent.add_observations(len(constants))
        (weights, biases), *later_layers = self.split_layers(extended_agent, genomes.T)
        biases = biases + constants @ weights[:, agent.observations :]
        layers = (weights[:, : agent.observations], biases), *later_layers
        return np.vstack([genes.reshape(-1, len(genomes)) for layer in layers for genes in layer]).T

    @cached_property
    def _torch_policy(self) -> Policy:
        """The same network as a torch module, whose parameters are in the genome's order."""
        from coevo.policies.torch_policy import GRUNetwork, TorchPolicy

        arguments = {"memory_size": self.memory_size}
        return TorchPolicy(module=GRUNetwork, args=arguments, device=self.device)

    def supports_library(self, library: str) -> bool:
        return library == "torch"

    def make_native_actor(self, xp: Any, agent: Agent, genomes: Any) -> NativeActor:
        return self._torch_policy.make_native_actor(xp, agent, genomes)

    def to_torch(self, agent: Agent, genome: np.ndarray) -> Any:
        return self._torch_policy.to_torch(agent, genome)

    def get_compiled_actor(
        self, roster: Sequence[Agent], genomes: np.ndarray
    ) -> CompiledActor | None:
        if self.device != "cpu":
            return None
        networks = self._pack_networks(roster, genomes)
        return CompiledActor(gru_kernel.forward, networks, self.memory_size)

    def _pack_networks(
        self, roster: Sequence[Agent], genomes: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Return the kernel's first argument, in which each unit's bias follows its weights."""
        reordered = np.zeros(genomes.shape, np.float32)
        gene_orders = {}
        for index, agent in enumerate(roster):
            if agent.learns:
                if agent.spaces not in gene_orders:
                    layers = self.split_layers(agent, np.arange(self.genome_size(agent)))
                    rows = [np.column_stack(layer) for layer in layers]
                    gene_orders[agent.spaces] = np.concatenate(rows, axis=None)
                gene_order = gene_orders[agent.spaces]
                reordered[index, :, : len(gene_order)] = genomes[index].take(gene_order, axis=1)
        size = self.memory_size
        shapes = np.array([[3 * size, agent.observations, size, agent.actions] for agent in roster])
        return pack_networks(reordered, shapes, gru_kernel.SCRATCH_ROW_COUNT)

    def make_actor(self, roster: Sequence[Agent], genomes: np.ndarray, batch: int) -> Actor:
        if self.device != "cpu":
            return self._torch_policy.make_actor(roster, genomes, batch)
        networks = self._pack_networks(roster, genomes)

        def act(
            observations: np.ndarray, agents: np.ndarray, memory: Memory, out: np.ndarray
        ) -> Memory:
            # The kernel updates a copy, since counterfactuals repeat a step from the same memory.
            states = allocate_aligned(len(roster), self.memory_size, out.shape[2])
            next_memory = {index: states[index] for index in agents.tolist()}
            for index, state in next_memory.items():
                state[:] = memory.get(index, 0)
            # The kernel takes only contiguous float32 arrays, but a fitness may pass any others.
            inputs = np.ascontiguousarray(observations, np.float32)
            outputs = np.ascontiguousarray(out, np.float32)
            gru_kernel.forward(networks, agents, inputs, states, outputs)
            if outputs is not out:
                out[agents] = outputs[agents]
            return memory | next_memory

        return pad_actor(act, genomes.shape[1], batch)
