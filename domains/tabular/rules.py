"""Domains in which each agent occupies one of finitely many cells.

A tabular domain defines its rules once, as a table of moves and one compiled reward function. The
batched methods in this file and Q-learning's compiled loop both use those rules.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numba import types

from domains.core.presence import Counterfactuals, validate_presence
from domains.core.protocol import Agent, Domain
from domains.core.trajectory import Trajectory
from domains.kernels.compiled import higher_order_kernel

STAY = 0
LOCAL_REWARD, G_WITHOUT_AGENT = range(2)

# The signature of `Rules.reward_kernel`. Its arguments are constants, task_parameters, cells
# [agent], presence [agent] and out [LOCAL_REWARD or G_WITHOUT_AGENT, agent]. It returns G for one
# state, fills `out`, and may use `task_parameters` as scratch space.
REWARD_SIGNATURE = types.FunctionType(
    types.float64(
        types.float64[:, ::1],
        types.float64[::1],
        types.int32[::1],
        types.int16[::1],
        types.float64[:, ::1],
    )
)


class Rules(NamedTuple):
    """The tables and the reward function that define a tabular domain."""

    start_cells: np.ndarray  # int32 [agent]: each agent's first cell
    transitions: np.ndarray  # int32 [cell, action]: the cell reached; the action STAY does not move
    failure_probability: float  # the probability that an action leaves the agent where it was
    tiles: np.ndarray  # int32 [cell]: each cell's tile; agents cannot tell a tile's cells apart
    features: np.ndarray  # float32 [tile, observation]: what an agent observes on each tile
    reward_constants: np.ndarray  # passed to `reward_kernel`
    reward_kernel: Any  # a compiled function with the signature REWARD_SIGNATURE


class Heuristic(NamedTuple):
    """A potential Φ given as lookup tables, which `Potential.lookups` returns.

    An agent's potential is the sum of three optional terms.

    Attributes:
        by_cell: [agent, cell]: the potential of each agent on each cell. With a single row, all the
            agents share that row.
        by_crowd: [agents + 1]: the potential by the number of agents on the agent's cell, counting
            the agent itself.
        G_without: The weight of G without the agent, which is the counterfactual potential.
    """

    by_cell: np.ndarray | None = None
    by_crowd: np.ndarray | None = None
    G_without: float = 0.0


class TabularState(NamedTuple):
    """The cells that the agents are on after `t` steps."""

    cells: np.ndarray  # [agent, batch]
    t: int
    spawns: np.ndarray  # [value, batch]: task parameters, then a sample per step and agent


class TabularDomain(Domain):
    """A domain that is defined by its `rules`."""

    scores_last_step: ClassVar[bool]  # True to score the last step only; False to sum all steps
    fast_paths: ClassVar[dict[str, list[str]]] = {
        "rescore": ["team_reward"],
        "local_rewards": ["team_reward"],
        "compute_running_local_rewards": ["team_reward", "local_rewards"],
        "rescore_prefixes": ["team_reward", "rescore"],
        "rescore_states": ["team_reward", "rescore", "rescore_prefixes"],
        "step_rewards": ["team_reward", "rescore"],
        "reach": ["observe", "step"],
        "reachable_pair_count": ["observe", "step", "reach"],
    }

    @property
    @abstractmethod
    def rules(self) -> Rules:
        """The domain's moves, observations and reward function."""

    @abstractmethod
    def sample_task_parameters(self, rng: np.random.Generator) -> np.ndarray:
        """Draw the random values that are fixed before any move, such as which POI is the prize.

        Q-learning draws them once per trial, and other learners once per episode.
        """

    @property
    @abstractmethod
    def heuristics(self) -> Mapping[str, Callable[[], Heuristic]]:
        """Functions that build the domain's potentials, by name. Each raises InputError if its
        potential does not suit the domain's settings."""

    @abstractmethod
    def decode_tile_indices(self, observations: np.ndarray) -> np.ndarray:
        """Return the tile indices [batch] for one agent's observations [observation, batch]."""

    @cached_property
    def roster(self) -> Sequence[Agent]:
        sizes = self.rules.features.shape[1], self.rules.transitions.shape[1]
        return [
            Agent(f"agent_{index}", "agent", *sizes, discrete=True)
            for index in range(len(self.rules.start_cells))
        ]

    @cached_property
    def task_parameter_count(self) -> int:
        """How many numbers `sample_task_parameters` returns."""
        return len(self.sample_task_parameters(np.random.default_rng(0)))

    def spawn(self, rng: np.random.Generator, episodes: int) -> np.ndarray:
        sample_count = self.steps * len(self.roster) * (self.rules.failure_probability > 0)
        return np.transpose(
            [
                np.append(self.sample_task_parameters(rng), rng.random(sample_count))
                for _ in range(episodes)
            ]
        )

    def reset(self, spawns: np.ndarray) -> TabularState:
        return TabularState(
            self.rules.start_cells[:, None].repeat(spawns.shape[1], axis=1), 0, spawns
        )

    def observe(self, state: TabularState) -> np.ndarray:
        return self.rules.features.T.take(self.rules.tiles.take(state.cells), axis=1).swapaxes(0, 1)

    def step(self, state: TabularState, actions: np.ndarray) -> TabularState:
        action_indices = actions[:, 0].astype(np.intp)
        if self.rules.failure_probability:
            offset = self.task_parameter_count + state.t * len(action_indices)
            samples = state.spawns[offset : offset + len(action_indices)]
            action_indices[samples < self.rules.failure_probability] = STAY
        cells = self.rules.transitions[state.cells, action_indices]
        return TabularState(cells, state.t + 1, state.spawns)

    def _compute_reward_terms(
        self, trajectory: Trajectory, presence: np.ndarray | int, by_state: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return G [batch] and the kernel's `out` [term, agent, batch], over the scored steps.

        With `by_state`, every state is scored alone, and they are [state, batch] and
        [term, state, agent, batch].
        """
        states = trajectory.states
        first_state = -1 if self.scores_last_step else min(1, len(states) - 1)
        scored_states = slice(0 if by_state else first_state, None)
        cells = np.array([state.cells for state in states[scored_states]], np.int32)
        counts = np.broadcast_to(presence, (len(states), *cells.shape[1:]))[scored_states]
        G = np.zeros((len(states) if by_state else 1, trajectory.batch))
        terms = np.zeros((*G.shape, 2, cells.shape[1]))
        _accumulate_batch_rewards(
            self.rules.reward_kernel,
            self.rules.reward_constants,
            np.array(states[0].spawns[: self.task_parameter_count].T, order="C"),
            np.array(cells.transpose(2, 0, 1), order="C"),
            np.array(counts.transpose(2, 0, 1), np.int16, order="C"),
            G,
            terms,
            np.empty(terms.shape[2:]),
        )
        terms = terms.transpose(2, 0, 3, 1)
        return (G, terms) if by_state else (G[0], terms[:, 0])

    def _accumulate_states(self, rewards: np.ndarray) -> np.ndarray:
        """Return the score of each prefix, given each state's own `rewards` [state, ...]."""
        if self.scores_last_step:
            return rewards
        return np.concatenate([rewards[:1], rewards[1:].cumsum(axis=0)])

    def team_reward(self, trajectory: Trajectory, presence: np.ndarray) -> np.ndarray:
        shape = len(trajectory.states), len(self.roster), trajectory.batch
        return self._compute_reward_terms(trajectory, validate_presence(presence, shape))[0]

    def local_rewards(self, trajectory: Trajectory) -> np.ndarray:
        return self._compute_reward_terms(trajectory, 1)[1][LOCAL_REWARD]

    def compute_running_local_rewards(self, trajectory: Trajectory) -> np.ndarray:
        _, terms = self._compute_reward_terms(trajectory, 1, by_state=True)
        return self._accumulate_states(terms[LOCAL_REWARD])

    def rescore(self, trajectory: Trajectory, counterfactuals: Counterfactuals) -> np.ndarray:
        return self._score_counterfactuals(trajectory, counterfactuals, by_state=False)

    def rescore_states(
        self, trajectory: Trajectory, counterfactuals: Counterfactuals
    ) -> np.ndarray:
        return self._score_counterfactuals(trajectory, counterfactuals, by_state=True)

    def rescore_prefixes(
        self, trajectory: Trajectory, counterfactuals: Counterfactuals
    ) -> np.ndarray:
        rewards = self._score_counterfactuals(trajectory, counterfactuals, by_state=True)
        return self._accumulate_states(rewards)

    def step_rewards(self, trajectory: Trajectory) -> np.ndarray:
        G, _ = self._compute_reward_terms(trajectory, 1, by_state=True)
        return np.diff(self._accumulate_states(G), axis=0)

    def _score_counterfactuals(
        self, trajectory: Trajectory, counterfactuals: Counterfactuals, by_state: bool
    ) -> np.ndarray:
        """Score in one pass if each counterfactual removes just one agent, since the kernel
        returns G without each agent. Otherwise score each counterfactual separately."""
        changes = counterfactuals.changes
        variants = [variant for change in changes for variant in change.counterfactuals]
        only_removes = all(change.mask is None and change.presence == 0 for change in changes)
        G, terms = self._compute_reward_terms(trajectory, counterfactuals.base, by_state)
        scores = G[..., None, :].repeat(1 + counterfactuals.size, axis=-2)
        if only_removes and counterfactuals.base == 1 and len(set(variants)) == len(variants):
            G_without = terms[G_WITHOUT_AGENT]
            for change in changes:
                scores[..., 1 + change.counterfactuals, :] = G_without[..., change.agent, None, :]
        else:
            for row, presence in enumerate(counterfactuals, 1):
                scores[..., row, :], _ = self._compute_reward_terms(trajectory, presence, by_state)
        return scores

    @property
    def reach(self) -> np.ndarray:
        """All False, because an agent observes only its own cell."""
        return np.zeros((len(self.roster),) * 2, bool)

    @property
    def reachable_pair_count(self) -> int:
        return 0  # counting them would take seconds in the largest teams

    @property
    def state_bytes(self) -> int:
        return 4 * len(self.roster) * (4 + self.observation_width // self.steps)


@higher_order_kernel(REWARD_SIGNATURE)
def _accumulate_batch_rewards(
    reward_kernel: Any,
    constants: np.ndarray,
    task_parameters: np.ndarray,
    cells: np.ndarray,
    presence: np.ndarray,
    G: np.ndarray,
    totals: np.ndarray,
    terms: np.ndarray,
) -> None:
    """Add each state's rewards to `G` [state or 1, episode] and `totals` [state or 1, episode,
    term, agent]. `terms` is scratch space."""
    for episode in range(len(cells)):
        for t in range(cells.shape[1]):
            row = min(t, len(G) - 1)
            G[row, episode] += reward_kernel(
                constants, task_parameters[episode], cells[episode, t], presence[episode, t], terms
            )
            for term in range(2):
                for agent in range(terms.shape[1]):
                    totals[row, episode, term, agent] += terms[term, agent]
