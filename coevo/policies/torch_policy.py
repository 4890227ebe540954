"""Evolving any torch module as a policy, and the module with which `gru` runs in torch."""

import copy
import threading
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import batched
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field

from coevo.policies.protocol import Actor, Dense, Memory, NativeActor, NetworkPolicy
from coevo.policies.torch_network import Network
from domains.core.errors import InputError
from domains.core.protocol import Agent
from domains.core.torch_device import TorchDevice

_SEED_LOCK = threading.Lock()
_MAX_ROWS_PER_CALL = 4096  # of agents × batch, which bounds the memory of the activations


class BaseTorchPolicy(NetworkPolicy):
    """The base of policies that are torch modules. A subclass defines `build_module`."""

    fast_paths: ClassVar[dict[str, list[str]]] = {
        "make_actor": ["act"],
        "to_torch": ["act"],
        "supports_library": ["act"],
    }

    device: TorchDevice = "cpu"

    @abstractmethod
    def build_module(self, input_count: int, output_count: int) -> Any:
        """Return a new module with the given numbers of inputs and outputs."""

    @cached_property
    def _networks(self) -> dict[tuple[int, int, bool], Network]:
        return {}

    def get_network(self, agent: Agent) -> Network:
        """Return the network for this agent. Agents with equal spaces share one cached network."""
        key = agent.spaces
        if key not in self._networks:
            # A fixed seed makes what is not evolved, such as random buffers, equal in all workers.
            with _SEED_LOCK, torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                module = self.build_module(agent.observations, agent.actions)
            self._networks[key] = Network(module, agent, self.device, self.label)
        return self._networks[key]

    def genome_size(self, agent: Agent) -> int:
        return sum(self.get_network(agent).sizes)

    def list_dense_layers(self, agent: Agent) -> list[Dense]:
        return self.get_network(agent).dense_layers

    def get_default_genome(self, agent: Agent) -> np.ndarray:
        return self.get_network(agent).get_module_genome()

    def is_recurrent(self, agent: Agent) -> bool:
        return self.get_network(agent).is_recurrent

    def act(
        self, agent: Agent, genomes: np.ndarray, observations: np.ndarray, memory: Any
    ) -> tuple[np.ndarray, Any]:
        network = self.get_network(agent)
        inputs = network.to_tensor(observations.T[:, None])  # one episode per team
        outputs, memory = network.bind_genomes(genomes.T)(inputs, memory)
        return outputs[:, 0].cpu().numpy().T, memory

    def make_actor(self, roster: Sequence[Agent], genomes: np.ndarray, batch: int) -> Actor:
        team_count = genomes.shape[1]

        @lru_cache(maxsize=2)  # each entry holds a copy of its agents' weights
        def bind_groups(agents: tuple[int, ...]) -> list[tuple[list[int], Network, Any]]:
            return [
                (group, network, network.bind_genomes(np.concatenate(genomes[group])))
                for network, group in self._group_agents(roster, agents, batch)
            ]

        def act(
            observations: np.ndarray, agents: np.ndarray, memory: Memory, out: np.ndarray
        ) -> Memory:
            memory = dict(memory)
            for group, network, forward in bind_groups(tuple(agents.tolist())):
                # Further agents count as further teams: [agent × team, episode, observation].
                shape = len(group) * team_count, batch // team_count, network.agent.observations
                inputs = observations[group, : shape[2]].reshape(
                    len(group), shape[2], shape[1], team_count
                )
                outputs, memory[group[0]] = forward(
                    network.to_tensor(inputs.swapaxes(1, 3).reshape(shape)), memory.get(group[0])
                )
                outputs = outputs.cpu().numpy()
                for index, start in zip(group, range(0, shape[0], team_count), strict=True):
                    agent_outputs = outputs[start : start + team_count].T.reshape(-1, batch)
                    out[index, : network.agent.actions] = self.validate_outputs(
                        roster[index], agent_outputs, batch
                    )
            return memory

        return act

    def _group_agents(
        self, roster: Sequence[Agent], agents: Iterable[int], batch: int
    ) -> Iterator[tuple[Network, list[int]]]:
        """Yield each network with some of `agents` that can share one call of it.

        A call costs more than a small network's arithmetic. A recurrent agent gets a separate call,
        since any subset of the agents may later resume from its memory.
        """
        agents_by_network = defaultdict(list)
        for index in dict.fromkeys(agents):
            agents_by_network[self.get_network(roster[index])].append(index)
        for network, indices in agents_by_network.items():
            group_size = 1 if network.is_recurrent else max(_MAX_ROWS_PER_CALL // batch, 1)
            for group in batched(indices, group_size, strict=False):
                yield network, list(group)

    def supports_library(self, library: str) -> bool:
        return library == "torch"

    def make_native_actor(self, xp: Any, agent: Agent, genomes: Any) -> NativeActor:
        forward = self.get_network(agent).bind_genomes(genomes)

        def act(observations: Any, memory: Any) -> tuple[Any, Any]:
            inputs = observations.transpose(0, 1).to(self.device, torch.float32).contiguous()
            outputs, memory = forward(inputs, memory)
            outputs = outputs.transpose(0, 1).to(observations.device)
            return outputs if agent.discrete else outputs.clamp(-1, 1), memory

        return act

    def to_torch(self, agent: Agent, genome: np.ndarray) -> Any:
        return self.get_network(agent).build_standalone_module(genome)


class TorchPolicy(BaseTorchPolicy):
    """A user's torch module, made by calling `module(inputs, outputs, **args)`.

    From Python, `module` may also be a module instance, which is copied.
    """

    module: Callable[..., Any]
    args: dict[str, Any] = Field(default_factory=dict)

    @property
    def label(self) -> str:
        return str(getattr(self.module, "__name__", type(self.module).__name__))

    def build_module(self, input_count: int, output_count: int) -> Any:
        if isinstance(self.module, torch.nn.Module):
            return copy.deepcopy(self.module)
        try:
            module = self.module(input_count, output_count, **self.args)
        except Exception as error:
            raise InputError(
                f"policy.module: {self.label}({input_count}, {output_count}, **args) "
                f"raised {error!r}"
            ) from error
        if not isinstance(module, torch.nn.Module):
            raise InputError(
                f"policy.module: {self.label} must return a torch.nn.Module, "
                f"not {type(module).__name__}"
            )
        return module


class GRUNetwork(torch.nn.Module):
    """A GRU cell with a tanh output layer.

    It has the equations of torch's GRUCell, written with linear layers so that vmap can batch it.
    """

    def __init__(self, input_count: int, output_count: int, memory_size: int) -> None:
        super().__init__()
        self.memory_size = memory_size
        self.from_input = torch.nn.Linear(input_count, 3 * memory_size)
        self.from_memory = torch.nn.Linear(memory_size, 3 * memory_size)
        self.head = torch.nn.Linear(memory_size, output_count)

    def forward(self, observations: Any, memory: Any) -> tuple[Any, Any]:
        reset, update, new = self.from_input(observations).chunk(3, dim=-1)
        memory_reset, memory_update, memory_new = self.from_memory(memory).chunk(3, dim=-1)
        candidate = torch.tanh(new + torch.sigmoid(reset + memory_reset) * memory_new)
        memory = candidate + torch.sigmoid(update + memory_update) * (memory - candidate)
        return torch.tanh(self.head(memory)), memory
