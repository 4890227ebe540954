import numpy as np
import pandas as pd
import pytest

import coevo
from tests.support import DATA, build_setup, read_csv_files, run_trial

REFERENCE = pd.read_csv(DATA / "q-learning.csv").query("preset in ('beach', 'gridworld')")


@pytest.mark.parametrize(
    "row", list(REFERENCE.itertuples()), ids=lambda row: f"{row.preset} {row.condition}"
)
def test_final_performance_matches_an_independent_prototype(row):
    setup = build_setup(row.preset, only=row.condition)
    final_G = [
        run_trial(setup, trial_index).records["curve.G"][-150:].mean() for trial_index in range(12)
    ]
    error = row.sd * np.sqrt(1 / row.trials + 1 / len(final_G))
    assert abs(np.mean(final_G) - row.mean) <= max(4 * error, 0.01)


def test_resume_and_workers_do_not_change_the_results():
    for episodes, directory, jobs in (
        (147, "resumed", 1),
        (400, "resumed", 1),
        (400, "uninterrupted", 2),
    ):
        overrides = {"learner.episodes": episodes, "trials": 2}
        coevo.train("gridworld-large", overrides, only=["CaP", "DRiP"], out=directory, jobs=jobs)
    assert read_csv_files("resumed") == read_csv_files("uninterrupted")


@pytest.mark.parametrize("preset", ["beach", "gridworld"])
def test_metrics_come_from_the_episodes_that_give_G(preset):
    overrides = {"learner.episodes": 60}
    base_setup = build_setup(preset, overrides, "G")

    class Measured(type(base_setup.domain)):
        def compute_metrics(self, trajectory):
            cells = np.array([state.cells for state in trajectory.states])
            targets = self.rules.transitions[cells[:-1], trajectory.actions[:, :, 0].astype(int)]
            is_legal = (cells[1:] == targets) | (cells[1:] == cells[:-1])
            return {"score": self.team_reward(trajectory, 1), "legal": is_legal.all(axis=(0, 1))}

    setup = build_setup(preset, overrides | {"domain.type": Measured}, "G")
    trial = setup.learner.start(setup, 0)
    trial.test_untrained()
    trial.step(25)
    trial.step()
    records = trial.records
    np.testing.assert_allclose(records["curve.metric.score"], records["curve.G"])
    assert records["curve.metric.legal"].tolist() == [1] * 61
    np.testing.assert_equal(trial.Q, run_trial(base_setup).Q)
