"""A baseline that does not learn: each test is of a new team of random policies."""

import numpy as np

from coevo.core.records import Arrays
from coevo.learners.assignment import SubpopulationAssignment
from coevo.learners.generational import GenerationalLearner
from coevo.learners.protocol import Trial
from coevo.learners.scaling import CALIBRATION_TEAM_COUNT, Scaling
from coevo.learners.setup import Setup


class RandomTeams(GenerationalLearner):
    """Samples genes uniformly within ± `initial_range`, and scales them as coevolution does."""

    def start(self, setup: Setup, number: int) -> RandomTrial:
        return RandomTrial(setup, number)


class RandomTrial(Trial):
    """A trial of `RandomTeams`. Its champion is the most recently sampled team."""

    def __init__(self, setup: Setup, number: int) -> None:
        super().__init__(setup, number)
        groups = [[agent] for agent in setup.domain.learners.tolist()]
        self.assignment = SubpopulationAssignment(setup, groups)
        self.scaling = Scaling(setup, self.assignment)
        self.scaling.calibrate_if_due(1, self._sample_genomes(CALIBRATION_TEAM_COUNT), self.stream)
        self.champion = np.zeros((len(setup.domain.roster), setup.genes), np.float32)

    def _sample_genomes(self, team_count: int) -> np.ndarray:
        shape = len(self.assignment.groups), team_count, self.setup.genes
        return np.asarray(self.setup.learner.sample_genomes(self.stream(0, self.steps), *shape))

    def _sample_teams(self, team_count: int) -> np.ndarray:
        return self.scaling.decode_teams(self._sample_genomes(team_count))

    def untrained_team(self) -> np.ndarray:
        self.champion = self._sample_teams(1)[:, 0]
        return self.champion

    def step(self) -> None:
        settings = self.setup.learner
        was_finished = self.is_finished
        self.steps += 1
        if settings.is_test_due(self, was_finished):
            self.champion = self._sample_teams(1)[:, 0]
            self.test(self.champion, settings.is_test_scheduled(self))

    def compute_regression_outputs(self) -> Arrays:
        max_episodes = self.setup.max_sample_episodes
        teams = self._sample_teams(max_episodes or CALIBRATION_TEAM_COUNT)
        return {"G": self.score(teams, self._test_spawns[..., : 1 if max_episodes else 4]).G}

    def snapshot(self) -> Arrays:
        return {"champion": self.champion}

    def restore(self, state: Arrays) -> None:
        self.champion = state["champion"]
