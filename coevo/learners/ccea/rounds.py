"""Splits a generation into rounds, and adapts them to the evaluation noise."""

import numpy as np

from coevo.core.records import Arrays
from coevo.learners.assignment import SubpopulationAssignment
from coevo.learners.ccea.noise import ReliabilityEstimator
from coevo.learners.ccea.pools import Pooling
from coevo.learners.ccea.settings import CoevolutionSettings
from coevo.learners.evaluation import Scores
from coevo.learners.setup import Setup
from coevo.optimisers.protocol import BIAS_INDICES_KEY, STEP_MULTIPLIER_KEY
from coevo.rollouts.runner import sample_spawns


class RoundController:
    """Sets each round's episode count, spawns and step size. A round is one optimiser iteration.

    Attributes:
        spawn_groups: Each team's spawn group [team], or None if all teams share their spawns.
        estimator: The reliability estimate, or None if no setting depends on it.
    """

    def __init__(
        self,
        setup: Setup,
        settings: CoevolutionSettings,
        assignment: SubpopulationAssignment,
        pooling: Pooling,
        bias_indices: list[np.ndarray],
    ) -> None:
        self.domain = setup.domain
        self.settings = settings
        self.assignment = assignment
        self.bias_indices = bias_indices
        # Under partial pooling, every agent of a pool contributes its episodes to one step.
        self._agent_counts = {pool[0]: 1 for pool in pooling.pools} | {
            index: len(pool) for pool in pooling.partial_pools for index in pool
        }
        self.spawn_groups = settings.get_spawn_groups(setup)
        is_adaptive = settings.optimiser.follows_noise or settings.episodes == "auto"
        self.estimator = ReliabilityEstimator() if is_adaptive else None

    @property
    def centres_credit(self) -> bool:
        """Whether `compute_selection_credit` subtracts the mean of each spawn group."""
        return self.estimator is not None

    def plan_rounds(self) -> list[int]:
        """Return the episodes per team of each round of the next generation."""
        if self.estimator and self.settings.episodes == "auto":
            return self.estimator.plan_rounds(self.settings.allowance)
        return [self.settings.allowance]

    def sample_spawns(self, episode_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return spawns [..., episode], with `episode_count` of them for each spawn group."""
        group_count = 1 if self.spawn_groups is None else int(self.spawn_groups[-1] + 1)
        return sample_spawns(self.domain, rng, episode_count * group_count)

    def compute_selection_credit(self, scores: Scores) -> np.ndarray:
        """Return the mean credit [subpopulation, team] to select by, and update `estimator`."""
        if not self.estimator:
            return self.assignment.average_by_subpopulation(scores.credit)
        episode_count, team_count = scores.G_by_episode.shape
        groups = np.zeros(team_count, int) if self.spawn_groups is None else self.spawn_groups
        credit = self.assignment.average_by_subpopulation(scores.credit_by_episode)
        return np.asarray(self.estimator.update(credit, groups).sum(axis=1) / episode_count)

    def prepare_optimiser_states(self, states: list[Arrays], episode_count: int) -> None:
        """Write the step-size multiplier and the bias indices to the optimiser's `states`, if it
        `follows_noise`."""
        if self.estimator and self.settings.optimiser.follows_noise:
            multipliers = {
                count: np.array(self.estimator.compute_step_multiplier(count * episode_count))
                for count in set(self._agent_counts.values())
            }
            for index, agent_count in self._agent_counts.items():
                states[index][STEP_MULTIPLIER_KEY] = multipliers[agent_count]
                states[index][BIAS_INDICES_KEY] = self.bias_indices[index]

    def snapshot(self) -> Arrays:
        """Return the estimator's state, for a checkpoint."""
        return self.estimator.snapshot() if self.estimator else {}

    def restore(self, state: Arrays) -> None:
        """Restore the estimator from a `state` that `snapshot` returned."""
        if self.estimator:
            self.estimator.restore(state)
