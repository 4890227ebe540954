"""The interface of an evolved policy."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from domains.core.component import Component
from domains.core.errors import ContractError, InputError
from domains.core.protocol import Agent

Memory = dict[int, Any]  # by agent index; never modified, so that a past step can be repeated
# Maps observations [episode, team, observation] and memory to outputs [episode, team, action] and
# new memory.
NativeActor = Callable[[Any, Any], tuple[Any, Any]]


class Dense(NamedTuple):
    """The indices, within a genome, of one fully connected layer's weights and biases."""

    weights: np.ndarray  # gene indices [unit, input]
    biases: np.ndarray | None  # gene indices [unit]
    reads: np.ndarray  # [input]: the index of the observation that each input is, or -1 if none


class Actor(Protocol):
    """A policy bound to the genomes of some teams."""

    def __call__(
        self, observations: np.ndarray, agents: np.ndarray, memory: Memory, out: np.ndarray
    ) -> Memory:
        """Write the rows of `agents` in `out` [agent, action, batch]. Return the new memory."""


class CompiledActor(NamedTuple):
    """A policy's kernel, bound to the genomes of some teams.

    A domain calls `kernel(networks, agents, observations, memory, out)` at each step. The kernel
    updates `memory` [agent, memory_size, batch] in place, which is all zeros before the first step.
    """

    kernel: Any
    networks: Any
    memory_size: int = 0


class Policy(Component):
    """Maps a flat genome and an observation to an action in [-1, 1], or to a score per choice.

    A subclass defines `genome_size` and `act`, and its annotated fields are its settings in
    `[policy]`. The other methods are optional. In all of them, `agent` is an `Agent`.
    """

    renamed_methods: ClassVar[dict[str, str]] = {
        "actor": "make_actor",
        "bounded": "validate_outputs",
    }
    builtins: ClassVar[dict[str, str]] = {
        "mlp": "coevo.policies.mlp:MLP",
        "torch": "coevo.policies.torch_policy:TorchPolicy",
        "gru": "coevo.policies.gru:GRU",
    }

    @abstractmethod
    def genome_size(self, agent: Agent) -> int:
        """Return the number of genes that the policy needs for `agent`."""

    @abstractmethod
    def act(
        self, agent: Agent, genomes: np.ndarray, observations: np.ndarray, memory: Any
    ) -> tuple[np.ndarray, Any]:
        """Compute one agent's outputs for one step of a batch of episodes.

        Args:
            agent: The agent that acts.
            genomes: [gene, batch]: the agent's genome in each episode.
            observations: [observation, batch].
            memory: What this method returned as memory at the previous step, or None at the start
                of an episode. Do not modify it, since counterfactuals repeat past steps.

        Returns:
            The tuple `(outputs, memory)`, with outputs as [action, batch]. A continuous agent's
            outputs are clipped to [-1, 1], and a discrete agent takes the choice with the highest
            output. A policy without memory can return None for it.
        """

    def make_actor(self, roster: Sequence[Agent], genomes: np.ndarray, batch: int) -> Actor:
        """Return a function that acts for a batch of teams. By default it calls `act` per agent.

        Args:
            roster: The domain's agents.
            genomes: [agent, team, gene]. Entry b of the batch belongs to team b % teams.
            batch: The number of episodes in the batch.

        Returns:
            A function of `(observations, agents, memory, out)`. From observations
            [agent, observation, batch], it writes the rows of `out` [agent, action, batch] whose
            indices are in `agents`. It returns the new memory, which is a dict by agent index.
        """
        team_indices = np.arange(batch) % genomes.shape[1]
        agent_genomes = {
            index: genomes[index, team_indices, : self.genome_size(agent)].T
            for index, agent in enumerate(roster)
            if agent.learns
        }

        def act(
            observations: np.ndarray, agents: np.ndarray, memory: Memory, out: np.ndarray
        ) -> Memory:
            memory = dict(memory)
            for index in agents.tolist():
                agent = roster[index]
                agent_observations = observations[index, : agent.observations]
                result = self.act(
                    agent, agent_genomes[index], agent_observations, memory.get(index)
                )
                if not isinstance(result, tuple):
                    raise ContractError(
                        f"{self.label}.act must return (outputs, memory), "
                        f"not {type(result).__name__}"
                    )
                outputs, memory[index] = result
                out[index, : agent.actions] = self.validate_outputs(agent, outputs, batch)
            return memory

        return act

    def get_compiled_actor(
        self, roster: Sequence[Agent], genomes: np.ndarray
    ) -> CompiledActor | None:
        """Return a compiled actor for a compiled domain to call, or None if there is none.

        `roster` and `genomes` are as in `make_actor`.
        """
        return None

    def fold_inputs(
        self, agent: Agent, genomes: np.ndarray, constants: np.ndarray
    ) -> np.ndarray | None:
        """Return genomes [team, gene] for `agent` that act as `genomes` do when `constants` [input]
        are appended to each observation, or None if the policy has no such fast path."""
        return None

    def map_agents(self, source_names: dict[str, str]) -> Policy:
        """Return the policy under which each agent, by name, acts as its source agent does."""
        return self

    def unwrap(self, agent: Agent) -> tuple[Policy, np.ndarray]:
        """Return the policy that computes the outputs of `agent`, and the constant inputs [input]
        that follow its observations. By default they are this policy, and none."""
        return self, np.zeros(0, np.float32)

    def bound_outputs(self, xp: Any, agent: Agent, outputs: Any) -> Any:
        """Return the outputs of `agent`, given the `xp` array of those for `agent.remove_bounds()`.

        Exploration noise is added before this. By default a continuous agent's are clipped.
        """
        return outputs if agent.discrete else outputs.clip(-1, 1)

    def supports_library(self, library: str) -> bool:
        """Return whether `make_native_actor` supports the array module `library`, such as "torch"
        or "jax.numpy". The default is False."""
        return False

    def make_native_actor(self, xp: Any, agent: Agent, genomes: Any) -> NativeActor:
        """Return a version of `act` that works on another library's arrays.

        Args:
            xp: The array module, which `supports_library` has accepted.
            agent: The agent that acts.
            genomes: The agent's genomes, as an `xp` array [team, gene].

        Returns:
            A function from observations [episode, team, observation] and memory to outputs
            [episode, team, action] and new memory. PPO differentiates it with respect to `genomes`.
        """
        raise NotImplementedError

    def dense_layers(self, agent: Agent) -> list[Dense]:
        """Return the fully connected layers of `agent` whose genes to scale to their inputs.

        Each is a `coevo.policies.protocol.Dense`. Other genes are not scaled. The default is none.
        """
        return []

    def validate_outputs(self, agent: Agent, outputs: Any, batch: int) -> np.ndarray:
        """Return `outputs` [action, batch], clipped to [-1, 1] if `agent` is continuous.

        Raises ContractError if they are not finite, or do not have `batch` columns and a row for
        each action.
        """
        outputs = self.check_shape("act", outputs, {"action": agent.actions, "batch": batch})
        return outputs if agent.discrete else outputs.clip(-1, 1)

    def to_torch(self, agent: Agent, genome: np.ndarray) -> Any:
        """Return a torch module that acts as this policy does for `agent` with `genome` [gene].

        Define this to allow export. By default it raises InputError.
        """
        raise InputError(
            f"{self.label} defines no `to_torch` to match its `act`, so it cannot be exported"
        )


class NetworkPolicy(Policy):
    """A policy made of fully connected layers, whose genes can be scaled to the layers' inputs."""

    scaling: Literal["auto", "none"] = "auto"

    @abstractmethod
    def list_dense_layers(self, agent: Agent) -> list[Dense]:
        """Return the agent's layers, whether or not scaling is on."""

    def dense_layers(self, agent: Agent) -> list[Dense]:
        return self.list_dense_layers(agent) if self.scaling == "auto" else []

    def get_default_genome(self, agent: Agent) -> np.ndarray:
        """Return a new genome [gene], from which PPO takes the genes outside the dense layers."""
        return np.zeros(self.genome_size(agent), np.float32)

    def is_recurrent(self, agent: Agent) -> bool:
        """Return whether the agent's outputs depend on its memory of earlier steps."""
        return False
