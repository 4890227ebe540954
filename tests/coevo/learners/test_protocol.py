import numpy as np
import pytest

import coevo
from examples.own_learner import Climb, HillClimbing
from tests.support import read_csv_files, run_cli


@pytest.mark.parametrize("learner", [HillClimbing, "random"])
def test_custom_and_random_learners_resume_and_their_champions_can_be_evaluated(learner):
    for generations, directory in (7, "resumed"), (20, "resumed"), (20, "uninterrupted"):
        settings = {"trials": 2, "learner.type": learner, "learner.generations": generations}
        results = coevo.train(overrides=settings, only="G", out=directory, jobs=1)
    assert read_csv_files("resumed") == read_csv_files("uninterrupted")
    table = results.evaluate()
    assert table["G"].tolist() == table["final"].tolist()
    assert results.summary["episodes"][0] == (0 if learner == "random" else 20 * 32 * 8)
    assert run_cli("plot", "uninterrupted", "--axis", "episodes")
    with pytest.raises(coevo.InputError, match="no log of fitness"):
        results.plot_agents()


def test_a_trial_that_never_tests_is_reported():
    class UntestedTrial(Climb):
        def step(self):
            self.steps += 1

    class UntestedLearner(HillClimbing):
        def start(self, setup, number):
            return UntestedTrial(setup, number)

    with pytest.raises(coevo.TrialsFailed, match="must call `test`"):
        coevo.train(overrides={"learner.type": UntestedLearner, "trials": 1}, only="G", jobs=1)


class NoOpLearner(coevo.Learner):
    generations: int = 1
    behaviour: str

    def start(self, setup, number):
        return NoOpTrial(setup, number)


class NoOpTrial(coevo.Trial):
    def __init__(self, setup, number):
        super().__init__(setup, number)
        self.zeros = np.zeros((len(setup.domain.roster), setup.genes), np.float32)
        if setup.learner.behaviour != "late":
            self.team = self.zeros

    def step(self):
        if self.setup.learner.behaviour == "tests first":
            self.test(self.team)
        self.steps = 1
        self.team = self.zeros
        self.test(self.team)

    def snapshot(self):
        return {"champion": self.team}

    def restore(self, state):
        self.team = state["champion"]


@pytest.mark.parametrize(
    ("behaviour", "steps"), [("default", [0, 1]), ("late", [1]), ("tests first", [0, 1])]
)
def test_a_users_learner_is_tested_once_at_step_0_if_it_has_a_team(behaviour, steps):
    overrides = {"learner.type": NoOpLearner, "learner.behaviour": behaviour}
    trial = coevo.start("poi-capture", overrides, only="G")
    trial.test_untrained()
    trial.step()
    assert trial.records["curve.step"].tolist() == steps
