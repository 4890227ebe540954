"""The record of a batch of episodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from domains.core.presence import Counterfactuals
from domains.kernels.lanes import round_up_to_lanes


class BranchResponder(Protocol):
    """Finds what the policies of recorded episodes would have output after other actions."""

    def __call__(
        self, steps: np.ndarray, actions: np.ndarray, agents: np.ndarray, out: np.ndarray
    ) -> None:
        """Write the outputs of `agents` after each of `steps`, had only that step's joint action
        been replaced by its row of `actions`.

        `actions` and `out` are [listed step, agent, action, batch]. Other agents' rows of `out`
        may be overwritten.
        """


@dataclass
class Trajectory:
    """The record of a batch of episodes, which the papers call T.

    Attributes:
        domain: The `Domain` that generated the episodes.
        states: The states that `reset` and `step` returned, each of which holds the entire batch.
            There is one more state than there were steps.
        batch: The number of episodes, including any padding.
        actions: The actions as [step, agent, action, batch], or None if they were not recorded.
        replayed: How many extra episodes the domain has simulated to rescore these episodes.
        observations: The observations as [state, agent, observation, batch], or None if they were
            not recorded.
    """

    domain: Any  # importing Domain for this annotation would be circular
    states: Sequence[Any]
    batch: int
    actions: np.ndarray | None = None
    replayed: int = 0
    observations: np.ndarray | None = None

    @cached_property
    def lengths(self) -> np.ndarray:
        """int [batch]: how many steps each episode lasted, which is the index of its last state.

        An episode that ends early keeps its batch index while the others continue. Ignore
        whatever is recorded for it after its last state.
        """
        return self.domain.episode_lengths(self.states, self.batch)

    @cached_property
    def has_state(self) -> np.ndarray:
        """bool [state, batch]: True up to and including each episode's last state."""
        return np.arange(len(self.states))[:, None] <= self.lengths

    @cached_property
    def ends_early(self) -> bool:
        """Whether any episode has ended before the last state."""
        return self.domain.can_end_early and bool(self.lengths.min() < len(self.states) - 1)

    @cached_property
    def plays(self) -> np.ndarray:
        """bool [state, agent, batch]: whether each agent takes an action at each state.

        It is False from an episode's last state onwards, and after the agent has left the episode.
        """
        is_acting = np.empty((len(self.states), len(self.domain.roster), self.batch), bool)
        for t, state in enumerate(self.states):
            is_acting[t] = t < self.lengths
            if (playing := self.domain.playing(state)) is not None:
                is_acting[t] &= playing
        return is_acting

    @cached_property
    def rewards(self) -> np.ndarray:
        """Each agent's individual reward: [step, agent, batch], with 0 after an episode's end.

        This raises InputError if the domain does not define `rewards`.
        """
        return self._compute_agent_rewards("rewards")

    @cached_property
    def shaped_rewards(self) -> np.ndarray:
        """The domain's shaped rewards: [step, agent, batch], with 0 after an episode's end.

        This raises InputError if the domain does not define `shaped_rewards`.
        """
        return self._compute_agent_rewards("shaped_rewards")

    @cached_property
    def step_rewards(self) -> np.ndarray:
        """The team's reward at each step, which is how much the step increased G: [step, batch]."""
        axes = {"step": len(self.states) - 1, "batch": self.batch}
        return np.asarray(
            self.domain.check_shape("step_rewards", self.domain.step_rewards(self), axes)
        )

    def _compute_agent_rewards(self, method: str) -> np.ndarray:
        axes = {"step": len(self.states) - 1, "agent": len(self.domain.roster), "batch": self.batch}
        rewards = self.domain.check_shape(method, getattr(self.domain, method)(self), axes)
        return np.where(self.has_state[1:, None], rewards, 0.0).astype(float)

    @cached_property
    def positions(self) -> np.ndarray:
        """The agents' positions: [state, agent, xy, batch].

        After an episode's end, its last positions are repeated. This raises InputError if the
        domain does not define `positions`.
        """
        positions = self.domain.positions(self.states)
        if not self.ends_early:
            return positions
        state_indices = np.minimum(np.arange(len(self.states))[:, None], self.lengths)
        return np.take_along_axis(positions, state_indices[:, None, None], axis=0)

    @cached_property
    def lane_positions(self) -> np.ndarray:
        """The `positions` in the form that kernels read: float32, padded to a multiple of LANES."""
        positions = self.positions
        if padding := round_up_to_lanes(self.batch) - self.batch:
            positions = np.pad(positions, ((0, 0),) * 3 + ((0, padding),), mode="edge")
        return np.ascontiguousarray(positions, np.float32)

    @cached_property
    def bounding_boxes(self) -> np.ndarray:
        """The bounding box of each agent's path: [low or high, agent, xy, padded batch]."""
        return np.array([self.lane_positions.min(axis=0), self.lane_positions.max(axis=0)])

    def make_counterfactuals(self, size: int, base: int = 1) -> Counterfactuals:
        """Return `size` variants of this trajectory, in which every agent's presence is `base`.

        Remove or add agents with the result's `set_presence`, and pass it to `Domain.rescore`.
        """
        return Counterfactuals(size, len(self.states), len(self.domain.roster), self.batch, base)
