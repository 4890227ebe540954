"""The interface of a domain: the methods that it must define, and the optional ones.

Every array has the batch of simultaneous episodes as its last axis.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from domains.core import prefixes
from domains.core.component import Component, Count
from domains.core.errors import InputError
from domains.core.presence import Counterfactuals
from domains.core.trajectory import BranchResponder, Trajectory

MASKED_ACTION_SCORE = -1e9  # the policy output that is given to a masked-out discrete action


@dataclass(frozen=True)
class Agent:
    """The description of one member of the team, as listed in `Domain.roster`.

    Attributes:
        name: The agent's unique name, such as "rover_0".
        kind: The agent's type, such as "rover". A config can set a policy or fitness by kind.
        observations: How many numbers the agent observes.
        actions: For a continuous agent, how many numbers its action has, each in [-1, 1]. For a
            discrete agent, how many choices it has.
        discrete: Whether the agent makes one choice. Its policy gives a score for each choice, and
            the domain receives the index of the highest as `actions[agent, 0]`.
        learns: False for a scripted agent. The domain must then define `script`, which supplies the
            agent's action at each step. The agent keeps its row on every agent axis and can be
            removed in counterfactuals, but the learner gives it no subpopulation, no policy is run
            for it, and its row of the genomes is ignored. At least one agent must learn.
    """

    name: str
    kind: str
    observations: int
    actions: int
    discrete: bool = False
    learns: bool = True

    @property
    def spaces(self) -> tuple[int, int, bool]:
        """The tuple `(observations, actions, discrete)`. Agents with equal spaces can use each
        other's genomes."""
        return self.observations, self.actions, self.discrete

    def add_observations(self, count: int) -> Agent:
        """Return a copy of this agent that observes `count` more numbers."""
        return replace(self, observations=self.observations + count)

    def remove_bounds(self) -> Agent:
        """Return a discrete copy of this agent, for which a policy does not bound its outputs."""
        return replace(self, discrete=True)


class Landmark(NamedTuple):
    """A location that figures draw, such as a point of interest (POI), in a batch of episodes.

    Attributes:
        name: The landmark's name.
        position: Its coordinates, as [xy, batch]. For a moving landmark, this is the last position.
        radius: The capture radius to draw around it.
        captured: bool [batch]: whether the team captured it in each episode.
        is_poi: False for a marker that only highlights a POI, such as the Gridworld's prize. A
            marker is drawn differently, and is left out of capture rates.
        path: Its position at each state, as [state, xy, batch], or None if it does not move.
        value: Its value in each episode, as [batch], or None if the value is not random.
    """

    name: str
    position: np.ndarray
    radius: float
    captured: np.ndarray
    is_poi: bool = True
    path: np.ndarray | None = None
    value: np.ndarray | None = None


class Domain(Component):
    """An environment that simulates a batch of episodes in parallel.

    A subclass must define `roster`, `spawn`, `observe`, `step` and `team_reward`. The other methods
    are optional. Annotated fields are the domain's settings in `[domain]`. A state can be any
    object, and holds the whole batch. An episode of n steps has n + 1 states.

    Attributes:
        steps: The setting for the greatest number of steps in an episode.
        batch_multiple: A class attribute. Every batch is padded with repeated episodes to a
            multiple of this size. It is 1 by default, and 16 in the rover domain, whose kernels
            compute 16 episodes at once. So the batch axis can be longer than teams × episodes, and
            `Rollout.real` is False for the padding. If you call the domain's methods yourself, pass
            a multiple of this many spawns.
        batch_limit: A class attribute for slow domains: the maximum episode count of one parallel
            task. With None, the limit is chosen from the memory and work that an episode needs.
        has_slow_spawns: A class attribute. True says that a batch costs much less if its episodes
            share spawns, so PPO runs several episodes from each.
        keeps_actions: A class attribute. False guarantees that neither a state nor the scoring
            refers to the array of actions after `step`, so a rollout may reuse that array.
    """

    renamed_methods: ClassVar[dict[str, str]] = {
        "affordable_probes": "default_probe_count",
        "output_noise": "get_output_noise",
        "own_actions": "make_action_converter",
        "require_counterfactuals": "check_counterfactual_support",
    }
    builtins: ClassVar[dict[str, str]] = {
        "rover": "domains.rover.domain:RoverDomain",
        "beach": "domains.tabular.beach:Beach",
        "gridworld": "domains.tabular.gridworld:Gridworld",
        "pettingzoo": "domains.external.pettingzoo_domain:PettingZoo",
        "gymnasium": "domains.external.gymnasium_domain:Gymnasium",
        "vmas": "domains.external.vmas_domain:VMAS",
        "jaxmarl": "domains.external.jaxmarl_domain:JaxMARL",
    }
    batch_multiple: ClassVar[int] = 1
    batch_limit: ClassVar[int | None] = None
    has_slow_spawns: ClassVar[bool] = False
    keeps_actions: ClassVar[bool] = True

    steps: Count = 50

    @property
    @abstractmethod
    def roster(self) -> Sequence[Agent]:
        """The list of `Agent`s, in the order of every array's agent axis."""

    @abstractmethod
    def spawn(self, rng: np.random.Generator, episodes: int) -> np.ndarray:
        """Draw from `rng` all the random numbers that `episodes` episodes need: [..., episode].

        Include any noise for later steps, so that `reset` and `step` are deterministic.
        """

    def reset(self, spawns: np.ndarray) -> Any:
        """Return the first state, given `spawns` [..., batch] from `spawn`. By default, the spawns
        are the first state."""
        return spawns

    @abstractmethod
    def observe(self, state: Any) -> np.ndarray:
        """Return what each agent observes in `state`: [agent, observation, batch], padded to the
        longest observation."""

    @abstractmethod
    def step(self, state: Any, actions: np.ndarray) -> Any:
        """Return the state that follows `state` under `actions` [agent, action, batch].

        Do not modify `state`: it is recorded, and counterfactuals step from it again.
        """

    @abstractmethod
    def team_reward(self, trajectory: Trajectory, presence: np.ndarray) -> np.ndarray:
        """Return the team's reward G for each episode, as [batch].

        Args:
            trajectory: The recorded episodes, whose `states` are those from `reset` and `step`.
            presence: int [state, agent, batch]: how many times to count each agent at each state.
                It is 1 for an unchanged agent, 0 for a removed agent, and more for D++'s copies.
        """

    def is_over(self, state: Any) -> bool:
        """Return whether every episode in the batch has ended at `state`. If so, the rollout stops
        without running all its `steps`."""
        return False

    def episode_lengths(self, states: Sequence[Any], batch: int) -> np.ndarray:
        """Return how many steps each of the `batch` episodes in `states` lasted: int [batch].

        Define this if the episodes of a batch can end at different steps.
        """
        return np.full(batch, len(states) - 1)

    def allowed(self, state: Any) -> np.ndarray | None:
        """Return the action mask at `state`, or None if every action is allowed.

        The mask is bool [agent, action, batch], and False forbids a discrete agent's choice.
        """
        return None

    def get_output_noise(self, state: Any) -> np.ndarray | None:
        """Return the noise to add to the policies' outputs at `state`, as [agent, action, batch],
        or None for no noise."""
        return None

    def playing(self, state: Any) -> np.ndarray | None:
        """Return which agents are still in their episode at `state`, as bool [agent, batch], or
        None if agents never leave."""
        return None

    def get_end_flags(self, state: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return which agents are terminated and which are truncated at `state`.

        `coevo.parallel_env` reports these, and itself truncates the episode after `steps`. By
        default an agent is terminated if `is_over` is true or it is not `playing`. Override this if
        `is_over` includes a time limit.

        Returns:
            The terminations and the truncations, each as bool [agent, batch or 1].
        """
        terminated = np.full((len(self.roster), 1), bool(self.is_over(state)))
        if (playing := self.playing(state)) is not None:
            terminated = terminated | np.logical_not(playing)
        return terminated, np.zeros_like(terminated)

    def meaning(self, agent: int) -> str:
        """Return text that describes the observations and actions of the agent with index `agent`.

        A trained policy may run in another domain only if this text is the same there. Extend the
        text if a setting can reorder or replace the observations or actions without changing their
        number.
        """
        return f"what {type(self).observe.__qualname__} gives"

    def check_trainable(self) -> None:
        """Raise InputError if no team could be trained in this domain."""

    def check_counterfactual_support(self) -> None:
        """Raise InputError if this domain's episodes cannot be rescored or branched."""

    def check_rescoring_support(self) -> None:
        """Raise InputError if G cannot be computed with agents removed.

        By default that needs counterfactuals and null actions.
        """
        self.check_counterfactual_support()
        _ = self.null_actions  # raises InputError if an external environment's are unknown

    def positions(self, states: Sequence[Any]) -> np.ndarray:
        """Return the agents' positions in a list of `states`: [state, agent, xy, batch].

        Influence by distance and figures use this. By default it raises InputError.
        """
        raise InputError(f"{self.label} has no positions")

    @property
    def has_positions(self) -> bool:
        """Whether the domain defines `positions`."""
        return type(self).positions is not Domain.positions

    def branch(self, trajectory: Trajectory, start: int, actions: np.ndarray) -> Any:
        """Return the state that different actions would have led to from a recorded state.

        Everything else, such as the noise in those steps, stays as it was recorded.

        Args:
            trajectory: The recorded episodes.
            start: The index of the state to start from.
            actions: The actions to take from there, as [step, agent, action, batch].
        """
        state = trajectory.states[start]
        for joint_action in actions:
            state = self.step(state, joint_action)
        return state

    def script(self, state: Any, agents: np.ndarray, actions: np.ndarray) -> None:
        """Choose the actions of scripted agents. Define this if any agent has `learns=False`.

        Args:
            state: The state in which the agents act.
            agents: The indices of the scripted agents whose actions are needed.
            actions: The joint action [agent, action, batch]. Write the rows of `agents` in place.
                For a discrete agent, write a score for each choice, as a policy would.
        """
        raise NotImplementedError(
            f"{self.label} has agents that do not learn, so it must define `script`"
        )

    @property
    def null_actions(self) -> np.ndarray:
        """The action that makes each agent do nothing, as [agent, action]. It is 0 by default.

        A frozen agent takes this action.
        """
        return np.zeros((len(self.roster), self.action_width), np.float32)

    def rescore(self, trajectory: Trajectory, counterfactuals: Counterfactuals) -> np.ndarray:
        """Return G of `trajectory` under each of `counterfactuals`: [1 + counterfactual, batch].

        Row 0 is G with no change, where every agent's presence is `counterfactuals.base`. By
        default, `team_reward` is called once for each row.
        """
        base_presence = trajectory.make_counterfactuals(1, counterfactuals.base).compute_presence(0)
        axes = {"batch": trajectory.batch}

        def compute_G(presence: np.ndarray) -> np.ndarray:
            return self.check_shape("team_reward", self.team_reward(trajectory, presence), axes)

        return np.array([compute_G(base_presence), *map(compute_G, counterfactuals)], np.float64)

    def rescore_prefixes(
        self, trajectory: Trajectory, counterfactuals: Counterfactuals
    ) -> np.ndarray:
        """Return the running G under `counterfactuals`: [state, 1 + counterfactual, batch].

        Entry t is `rescore` of `trajectory` up to state t. Per-step credit is computed from it. The
        default rescores at most 16 evenly spaced prefixes, and repeats each score until the next.
        """
        has_step_rewards = bool(self.list_overrides(Domain, "step_rewards"))
        return prefixes.rescore_prefixes(trajectory, counterfactuals, has_step_rewards)

    def rescore_states(
        self, trajectory: Trajectory, counterfactuals: Counterfactuals
    ) -> np.ndarray:
        """Return each state's own team reward: [state, 1 + counterfactual, batch].

        The counterfactual potential is this value without the agent. By default it is how much the
        state adds to the running G of `trajectory` under `counterfactuals`.
        """
        return np.diff(self.rescore_prefixes(trajectory, counterfactuals), axis=0, prepend=0)

    def rewards(self, trajectory: Trajectory) -> np.ndarray:
        """Return each agent's individual reward at each step of `trajectory`: [step, agent, batch].

        Define this if the domain rewards agents individually. By default it raises InputError.
        """
        raise InputError(
            f"{self.label} has no per-agent rewards. Implement `rewards(trajectory)`, "
            "returning shape (step, agent, batch)."
        )

    def shaped_rewards(self, trajectory: Trajectory) -> np.ndarray:
        """Return the extra rewards in `trajectory` that `fitness.shaped_reward` adds.

        They are [step, agent, batch]. They guide learning, and are not part of G. By default this
        raises InputError.
        """
        raise InputError(f"{self.label} gives no shaped rewards")

    @property
    def has_shaped_rewards(self) -> bool:
        """Whether the domain defines `shaped_rewards`."""
        return bool(self.list_overrides(Domain, "shaped_rewards"))

    def step_rewards(self, trajectory: Trajectory) -> np.ndarray:
        """Return how much each step of `trajectory` increased its episode's G: [step, batch].

        The default rescores the trajectory up to each state, so an override can be much faster.
        """
        return np.diff(prefixes.score_every_prefix(trajectory), axis=0)

    def local_rewards(self, trajectory: Trajectory) -> np.ndarray:
        """Return each agent's local reward L in `trajectory`: [agent, batch].

        L is the sum of the agent's `rewards` if the domain defines them, and otherwise G with all
        the other agents removed.
        """
        if self.list_overrides(Domain, "rewards"):
            return np.asarray(trajectory.rewards.sum(axis=0))
        return self.rescore(trajectory, prefixes.make_solo_counterfactuals(trajectory))[1:]

    def compute_running_local_rewards(self, trajectory: Trajectory) -> np.ndarray:
        """Return `local_rewards` of `trajectory` up to each state: [state, agent, batch]."""
        if self.list_overrides(Domain, "local_rewards"):
            return prefixes.score_prefixes(trajectory, self.local_rewards, "local_rewards")
        if self.list_overrides(Domain, "rewards"):
            return prefixes.accumulate_rewards(trajectory.rewards)
        counterfactuals = prefixes.make_solo_counterfactuals(trajectory)
        return self.rescore_prefixes(trajectory, counterfactuals)[:, 1:]

    # Optional fast paths, for domains that are compiled or that run in another library.

    def run_native_rollout(
        self, policy: Any, genomes: np.ndarray, spawns: np.ndarray
    ) -> Trajectory | None:
        """Run complete episodes in the domain's own library or kernel, if the policy can run there.

        Args:
            policy: The `Policy` of the learning agents.
            genomes: [agent, team, gene]. Entry b of the batch belongs to team b % teams.
            spawns: [..., batch], from `spawn`.

        Returns:
            The `Trajectory`, or None to have coevo step the episodes itself, which is the default.
        """
        return None

    def run_branchable_rollout(
        self, policy: Any, genomes: np.ndarray, spawns: np.ndarray
    ) -> tuple[Trajectory, BranchResponder] | None:
        """Do the same as `run_native_rollout`, but record actions, and also return a function that
        branches from all states in one call. The policy must have no memory, and its outputs must
        be the actions."""
        return None

    def record_native_rollout(
        self, policy: Any, genomes: np.ndarray, spawns: np.ndarray
    ) -> Trajectory | None:
        """Do the same as `run_native_rollout`, but also record actions and observations."""
        return None

    def record_noisy_rollout(
        self, policy: Any, genomes: np.ndarray, spawns: np.ndarray, noise: np.ndarray
    ) -> tuple[Trajectory, np.ndarray] | None:
        """Do the same as `record_native_rollout`, with `noise` added to the policies' outputs
        before `Policy.bound_outputs`.

        Returns:
            The `Trajectory` and the outputs after noise and masks, or None, which is the default.
            `noise` and the outputs are [step, agent, action, batch].
        """
        return None

    def make_native_responder(
        self, policy: Any, genomes: np.ndarray, trajectory: Trajectory
    ) -> Callable[[np.ndarray], np.ndarray] | None:
        """Return a function that finds the policies' responses to counterfactual actions.

        Args:
            policy: The `Policy` that generated `trajectory`.
            genomes: Its genomes, as [agent, team, gene].
            trajectory: The recorded episodes.

        Returns:
            A function from counterfactual actions to the policies' outputs after each step, had
            only that step's actions been replaced. Both are [variant, step, agent, action, batch].
            The result is None if the policy cannot run on the domain's arrays, and causal influence
            then calls `branch` for each step.
        """
        return None

    def make_action_converter(self, agent: int, xp: Any, array: Any) -> Callable[[Any], Any] | None:
        """Return a function that converts a policy's outputs to the domain's own action format.

        Exported policies use this.

        Args:
            agent: The agent's index.
            xp: The array module that the function must use, such as `torch`.
            array: A function that converts a NumPy array to an array of `xp`.

        Returns:
            A function of outputs [batch, action], or None if they need no conversion.
        """
        return None

    @property
    def default_probe_count(self) -> int | None:
        """How many states of an episode causal influence branches from by default, in a domain
        where branching is slow. None means every state."""
        return None

    # Optional hints, which let coevo skip work that cannot affect a result. The defaults skip none.

    @property
    def reach(self) -> np.ndarray:
        """bool [k, j]: whether agent k's actions can ever change what agent j observes."""
        return ~np.eye(len(self.roster), dtype=bool)

    @property
    def parties(self) -> np.ndarray:
        """int [agent]: a label for each independent group of agents.

        Agents in one party never change what another party's agents observe, at any later
        step. A domain with several parties must not end its episodes early.
        """
        return np.zeros(len(self.roster), int)

    @property
    def scorers(self) -> np.ndarray:
        """bool [agent]: whether removing the agent can ever change G."""
        return np.ones(len(self.roster), bool)

    @property
    def useful_copies(self) -> int | None:
        """The maximum number of extra copies of an agent that D++ needs to try, or None if the
        domain cannot count an agent more than once."""
        return len(self.roster) - 1

    def observe_some(self, state: Any, agents: np.ndarray) -> np.ndarray:
        """Return float32 observations [agent, observation, batch] at `state`, like `observe`.

        Only the rows with the indices in `agents` need to be correct, and the next call may
        overwrite the array.
        """
        observations = np.ascontiguousarray(self.observe(state), np.float32)
        axes = {"agent": len(self.roster), "observation": self.observation_width}
        return self.check_shape("observe", observations, axes | {"batch": observations.shape[-1]})

    # For tables and figures.

    def compute_metrics(self, trajectory: Trajectory) -> dict[str, np.ndarray]:
        """Return the metrics of each episode in `trajectory`, by name. There are none by default.

        Each test records the champion's mean of every metric beside G. Metrics never affect
        training.

        Returns:
            A dict of finite arrays [batch], with the same keys in every call.
        """
        return {}

    @property
    def has_custom_metrics(self) -> bool:
        """Whether a plug-in defines `compute_metrics`. Tests then record `Trajectory.actions`,
        which the built-in metrics do not read."""
        return not type(self).compute_metrics.__module__.startswith("domains.")

    @property
    def upper_bound(self) -> float | None:
        """A value of G that no team can exceed, or None if none is known."""
        return None

    @property
    def optimum(self) -> float | None:
        """The highest G that a team can reach, or None if it is not known."""
        return None

    def landmarks(self, trajectory: Trajectory) -> list[Landmark]:
        """Return a `Landmark` for each POI in `trajectory`, for figures and capture rates."""
        return []

    @property
    def has_landmarks(self) -> bool:
        """Whether the domain defines `landmarks`."""
        return bool(self.list_overrides(Domain, "landmarks"))

    def agent_headings(self, states: Sequence[Any]) -> np.ndarray | None:
        """Return the direction that each agent faces in `states`, or None if no agent has one.

        The result is [state, agent, batch] in radians, with NaN for an agent with no heading.
        """
        return None

    @property
    def map_corners(self) -> np.ndarray | None:
        """The corners of the map, as [low or high, xy], or None if the domain has no map."""
        return None

    @property
    def fence_corners(self) -> dict[int, np.ndarray]:
        """The corners [low or high, xy] of the box that confines an agent, by agent index.

        Agents that are not confined are left out.
        """
        return {}

    def occupancy(self, trajectory: Trajectory) -> np.ndarray:
        """Return how many agents are in each section in `trajectory`: [state, section, batch].

        Figures of a domain without positions use this. By default it raises InputError.
        """
        raise InputError(f"{self.label} cannot be drawn; define `positions` or `occupancy`")

    @property
    def landmark_names(self) -> list[str]:
        """The landmarks' names. A trajectory's CSV file may have columns for them."""
        return []

    def build_trajectory(self, columns: Mapping[str, np.ndarray]) -> Trajectory:
        """Build a `Trajectory` from a CSV file's episode, for `coevo.score`.

        Args:
            columns: Positions [state, xy] under each agent's or landmark's name, and a landmark's
                values [state] under `NAME_value`.

        Returns:
            A batch in which every entry is a copy of that episode.

        Raises:
            InputError: If the domain cannot be scored from positions, which is the default.
        """
        raise InputError(f"{self.label} cannot be scored from positions alone")

    @property
    def state_bytes(self) -> int:
        """Roughly how many bytes one state of one episode takes. coevo uses this to split a large
        batch into blocks that fit in memory."""
        return 4 * len(self.roster) * max(self.observation_width, 2)

    @cached_property
    def can_end_early(self) -> bool:
        """Whether an episode can last fewer than `steps` steps."""
        return bool(self.list_overrides(Domain, "is_over", "episode_lengths"))

    @cached_property
    def reachable_pair_count(self) -> int:
        """The number of pairs of agents for which `reach` is True."""
        return int(np.count_nonzero(self.reach))

    @cached_property
    def names(self) -> list[str]:
        """Each agent's name."""
        return [agent.name for agent in self.roster]

    @cached_property
    def kinds(self) -> list[str]:
        """Each agent's kind."""
        return [agent.kind for agent in self.roster]

    def agents_called(self, words: Sequence[str]) -> list[int]:
        """Return the indices of the agents whose name or kind is in `words`."""
        return [i for i, agent in enumerate(self.roster) if {agent.name, agent.kind} & {*words}]

    @cached_property
    def learners(self) -> np.ndarray:
        """The indices of the agents that learn."""
        return np.flatnonzero([agent.learns for agent in self.roster])

    @cached_property
    def observation_width(self) -> int:
        """The length of the longest observation."""
        return max(agent.observations for agent in self.roster)

    @cached_property
    def action_width(self) -> int:
        """The length of the action axis: the largest `actions` of any agent."""
        return max(agent.actions for agent in self.roster)
