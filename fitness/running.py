"""Per-step credit, from the same equation as an episode's credit.

An equation is evaluated on running scores, which gives the credit earned up to each state. A step's
credit is the change in that running credit, so the steps sum to the episode's credit minus the
initial state's.
"""

from collections.abc import Callable
from dataclasses import fields
from functools import cached_property

import numpy as np

from domains.core.presence import Counterfactuals
from domains.core.protocol import Domain
from domains.core.trajectory import Trajectory
from fitness.rollout import Rollout


class RunningRollout(Rollout):
    """A view of the rollout `source`, in which every score has a leading state axis.

    `G` is [state, 1, batch], so it broadcasts against `rescore` and `local_rewards` as an episode's
    G does. The view shares the source's trajectory, memory and collected arrays.
    """

    def __init__(self, source: Rollout) -> None:
        super().__init__(**{field.name: getattr(source, field.name) for field in fields(source)})
        self.source = source

    @cached_property
    def G(self) -> np.ndarray:
        return self.compute_scores(self.trajectory.make_counterfactuals(0))

    @cached_property
    def local_rewards(self) -> np.ndarray:
        rewards = self.domain.compute_running_local_rewards(self.trajectory)
        rows = {"agent": len(self.domain.roster)}
        return self._check_shape("compute_running_local_rewards", rewards, rows)

    @cached_property
    def step_rewards(self) -> np.ndarray:
        """The team's reward at each step, as [step, batch]."""
        if self.domain.list_overrides(Domain, "rescore_prefixes"):
            return np.diff(self.G[:, 0], axis=0)
        return self.trajectory.step_rewards  # the general running G skips states

    def compute_scores(self, counterfactuals: Counterfactuals) -> np.ndarray:
        scores = self.domain.rescore_prefixes(self.trajectory, counterfactuals)
        rows = {"1 + counterfactual": 1 + counterfactuals.size}
        return self._check_shape("rescore_prefixes", scores, rows)

    def rescore(self, counterfactuals: Counterfactuals) -> np.ndarray:
        counterfactuals.check_changes()
        scores = self.compute_scores(counterfactuals)
        if counterfactuals.base == 1:
            self.G = scores[:, :1]
        return scores[:, 1:]

    def _check_shape(self, method: str, result: np.ndarray, rows: dict[str, int]) -> np.ndarray:
        axes = {"state": len(self.trajectory.states), **rows, "batch": self.trajectory.batch}
        return self.domain.check_shape(method, result, axes)


def get_source_rollout(rollout: Rollout) -> Rollout:
    """Return the rollout that scores whole episodes, which is what influence heuristics expect."""
    return rollout.source if isinstance(rollout, RunningRollout) else rollout


def split_credit(rollout: Rollout, equation: Callable[[RunningRollout], np.ndarray]) -> np.ndarray:
    """Return how much each step changes the result of `equation`: [step, agent, batch].

    `equation` returns [agent, batch] for a Rollout, and must broadcast over the leading state axis
    of a `RunningRollout`.
    """
    running_rollout = RunningRollout(rollout)
    running_credit = equation(running_rollout)
    rollout.set_sizes = running_rollout.set_sizes
    trajectory = rollout.trajectory
    if trajectory.ends_early:
        # A replay can outlast its recorded episode, whose last step then gets the remainder.
        is_before_end = trajectory.has_state[1:, None]
        running_credit[:-1] = np.where(is_before_end, running_credit[:-1], running_credit[-1])
    return np.diff(running_credit, axis=0)


def assign_to_last_step(trajectory: Trajectory, credit: np.ndarray) -> np.ndarray:
    """Return [step, agent, batch], with `credit` [agent, batch] at each episode's last step."""
    is_last_step = np.arange(1, len(trajectory.states))[:, None] == trajectory.lengths
    return np.where(is_last_step[:, None], credit, 0.0)
