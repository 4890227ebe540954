"""`Rollout`: the batch of episodes that is passed to a fitness or an influence heuristic."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, Protocol

import numpy as np

from domains.core.errors import ContractError, InputError
from domains.core.presence import Counterfactuals
from domains.core.protocol import Domain
from domains.core.trajectory import BranchResponder, Trajectory

Arrays = Mapping[str, np.ndarray]


class NotRecordedError(InputError):
    """Raised when a fitness needs actions or policies, and the trajectory has only positions."""

    def __str__(self) -> str:
        return (
            "this fitness needs the agents' actions or policies, or their observations, which were "
            "not recorded; a CSV has none, and a Fitness that reads them must not set "
            "uses_policies = False unless it sets uses_observations = True"
        )


class Policies(Protocol):
    """The policies that generated a batch of episodes."""

    @property
    def outputs(self) -> np.ndarray:
        """The policies' outputs: [step, agent, action, batch]. A discrete agent's are scores."""

    def respond(self, state: Any, t: int, agents: np.ndarray, out: np.ndarray) -> object:
        """Write what `agents` would output in `state` into their rows of `out`
        [agent, action, batch]. The policies use the memory that they had at recorded state `t`."""

    def react(self, seen: np.ndarray, t: int, agents: np.ndarray, out: np.ndarray) -> object:
        """Do the same as `respond` for learning agents, but from the observations `seen`, which are
        float32 [agent, observation, batch]."""

    @property
    def branch_responder(self) -> BranchResponder | None:
        """The function from `Domain.run_branchable_rollout`, if that ran the episodes."""

    def make_native_responder(self, trajectory: Trajectory) -> Callable[[Any], np.ndarray] | None:
        """Return the result of `Domain.make_native_responder` for these policies."""

    @property
    def spawns(self) -> np.ndarray:
        """The spawns that the episodes started from: [..., batch]."""

    def replay(self, frozen: Sequence[int]) -> Trajectory:
        """Roll out the batch again, with the agents in `frozen` always taking their null action."""


@dataclass
class Rollout:
    """A batch of episodes, which is passed to a fitness or an influence heuristic.

    Each entry of the batch is one team's episode from one spawn. An optimiser iteration may be
    split into several rollouts, in different processes, so keep any state in `memory`.

    Attributes:
        trajectory: The `Trajectory` of the episodes.
        policies: The policies that generated it. `outputs` is what they returned, as
            [step, agent, action, batch]. `respond(state, t, agents, out)` and
            `react(seen, t, agents, out)` write into `out` [agent, action, batch] what they would
            have returned at state t, given another state or other observations. `replay(frozen)`
            returns the trajectory of a new rollout in which those agents take their null action.
        episode: int [batch]: the index of each entry's spawn. Entries with the same index have the
            same initial state.
        episodes: The number of spawns that `episode` indexes.
        teams: The stride of teams along the batch: entries b and b + `teams` have the same team.
        real: bool [batch]: False for entries that only pad the batch. See `Domain.batch_multiple`.
        generation: The generation's number, counted from 1. It is 0 outside training.
        seed: The seed of `rng`, as a tuple of integers.
        memory: The arrays from `remember` and `learn` in earlier iterations, by name.
        remembered: The amounts passed to `remember` in this rollout, by name.
        collected: The arrays passed to `collect` in this rollout, by name.
        set_sizes: The mean size of each agent's influence set, as [agent] or one number. A fitness
            may set it, for the training log.
    """

    trajectory: Trajectory
    policies: Policies
    episode: np.ndarray
    episodes: int
    teams: int
    real: np.ndarray
    generation: int = 0
    seed: tuple[int, ...] = (0,)
    memory: Arrays = field(default_factory=dict)
    remembered: dict[str, np.ndarray] = field(default_factory=dict)
    collected: dict[str, np.ndarray] = field(default_factory=dict)
    set_sizes: np.ndarray | float = 1.0

    @property
    def domain(self) -> Domain:
        """The `Domain` of the episodes."""
        return self.trajectory.domain

    @property
    def positions(self) -> np.ndarray:
        """The agents' positions: [state, agent, xy, batch]."""
        return self.trajectory.positions

    @property
    def lengths(self) -> np.ndarray:
        """int [batch]: how many steps each episode lasted, which is the index of its last state."""
        return self.trajectory.lengths

    @cached_property
    def actions(self) -> np.ndarray:
        """The agents' actions: [step, agent, action, batch], with 0 after an episode's end.

        A discrete agent's choice is an index in its first action slot. This raises InputError if
        the actions were not recorded.
        """
        if self.trajectory.actions is None:
            raise NotRecordedError
        if self.trajectory.ends_early:
            return np.where(self.trajectory.has_state[1:, None, None], self.trajectory.actions, 0)
        return self.trajectory.actions

    @cached_property
    def observations(self) -> np.ndarray:
        """The agents' observations: [state, agent, observation, batch], padded with 0.

        This raises InputError if the actions were not recorded.
        """
        if self.trajectory.actions is None:
            raise NotRecordedError
        if self.trajectory.observations is not None:
            return self.trajectory.observations
        domain = self.domain
        states = self.trajectory.states
        agents = np.arange(len(domain.roster))
        shape = len(states), len(agents), domain.observation_width, self.trajectory.batch
        observations = np.empty(shape, np.float32)
        for t, state in enumerate(states):
            observations[t] = domain.observe_some(state, agents)[: len(agents)]
        return observations

    @property
    def rewards(self) -> np.ndarray:
        """The per-agent rewards: [step, agent, batch], with 0 after an episode's end.

        This raises InputError if the domain does not define `rewards`.
        """
        return self.trajectory.rewards

    @cached_property
    def G(self) -> np.ndarray:
        """The team's reward in each episode: [batch]."""
        return self.domain.rescore(self.trajectory, self.trajectory.make_counterfactuals(0))[0]

    @cached_property
    def local_rewards(self) -> np.ndarray:
        """Each agent's local reward L in each episode: [agent, batch]."""
        return self.domain.local_rewards(self.trajectory)

    @cached_property
    def rng(self) -> np.random.Generator:
        """A random number generator for the fitness. It has the same seed in every rollout of an
        iteration, so draw per spawn and index by `episode` to give all teams the same numbers."""
        return np.random.default_rng(self.seed)

    def remember(self, name: str, amount: Any) -> None:
        """Add `amount`, a number or an array, to `memory[name]` from the next iteration on.

        The amounts from all of an iteration's rollouts are summed. Memory is saved in checkpoints.
        """
        self.remembered[name] = self.remembered.get(name, 0) + np.asarray(amount, np.float64)

    def collect(self, name: str, values: Any) -> None:
        """Keep `values` [..., batch] under `name` for the fitness's `learn` method.

        `learn` gets all of an iteration's values at once, without padding. This raises
        ContractError if the last axis is not the batch.
        """
        self.collected[name] = values = np.array(values)
        if values.shape[-1:] != (self.trajectory.batch,):
            raise ContractError(
                f"rollout.collect got shape {values.shape} for {name!r}, but its last axis must be "
                f"the batch size, {self.trajectory.batch}"
            )

    def compute_influence(self, influence: Any = "causal", **settings: Any) -> np.ndarray:
        """Return how strongly each agent influences each other, as D_IND measures it.

        Args:
            influence: The name of a built-in heuristic, or an `Influence`. A heuristic that learns,
                or has `counterfactuals = "model"` or `sampling = "recorded"`, must be the value of
                one of the fitness's own settings.
            **settings: The settings of a named heuristic, as in `[fitness]`, such as `hold=0`.

        Returns:
            A new float32 array [influencer, influenced, state, batch]. It is 0 where there is no
            influence, from an agent to itself, and after an episode's end.

        Raises:
            InputError: The heuristic or a setting is invalid, the domain does not support it, or
                the array would not fit in memory.
        """
        # The heuristics import this module, so they are loaded by name, as all built-ins are.
        compute_influence = resolve_name("fitness.influence.dense:compute_influence")
        return np.asarray(compute_influence(self, influence, settings))

    def rescore(self, counterfactuals: Counterfactuals) -> np.ndarray:
        """Return G under each of `counterfactuals`, as [counterfactual, batch].

        Make them with `trajectory.make_counterfactuals` or `make_agent_counterfactuals`. They
        change only which agents are present: the policies are not run again. One call for many
        counterfactuals is faster than a call for each.
        """
        counterfactuals.check_changes()
        scores = self.compute_scores(counterfactuals)
        if counterfactuals.base == 1:
            self.G = scores[0]
        return scores[1:]

    def compute_scores(self, counterfactuals: Counterfactuals) -> np.ndarray:
        """Return G with no change, and then under each of `counterfactuals`, as `Domain.rescore`
        does: [1 + counterfactual, batch]."""
        return self.domain.rescore(self.trajectory, counterfactuals)

    def G_without(self, *agents: int) -> np.ndarray:
        """Return G [batch] with the agents of these indices removed for the whole episode."""
        counterfactual = self.trajectory.make_counterfactuals(1)
        for agent in set(agents):
            counterfactual.set_presence(agent, [0])
        return self.rescore(counterfactual)[0]

    def make_agent_counterfactuals(self, count: int) -> Counterfactuals:
        """Return one counterfactual per agent, in which that agent is present `count` times.

        Pass the result to `rescore`. A `count` of 0 removes each agent in turn.
        """
        counterfactuals = self.trajectory.make_counterfactuals(len(self.domain.roster))
        for agent in np.flatnonzero(self.domain.scorers).tolist():
            counterfactuals.set_presence(agent, [agent], count)
        return counterfactuals


class UnavailablePolicies:
    """Replaces `Rollout.policies` for a trajectory read from a file. Any use raises an error."""

    def __getattr__(self, name: str) -> Any:
        raise NotRecordedError
