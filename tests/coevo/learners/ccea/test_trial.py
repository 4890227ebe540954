import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import coevo
from coevo.core.records import append_records
from tests.support import PAPER_OVERRIDES, QUICK_OVERRIDES, build_setup, read_csv_files, run_trial


def compute_mean_final_G(preset, condition, trial_count, **overrides):
    setup = build_setup(preset, overrides, condition)
    return np.mean(
        [run_trial(setup, trial_index).records["curve.G"][-1] for trial_index in range(trial_count)]
    )


def test_a_drone_learns_to_guide_under_D_IND_but_not_under_D():
    short = {"learner.generations": 60}
    assert compute_mean_final_G("poi-capture", "dynamic", 3, **short) > 0.95
    assert compute_mean_final_G("poi-capture", "D", 3, **short) < 0.3


def test_a_trial_depends_on_the_seed_and_its_number_alone():
    def train_genomes(trial_index, **overrides):
        return run_trial(
            build_setup("poi-capture", QUICK_OVERRIDES | overrides, "G"), trial_index
        ).genomes

    assert_array_equal(train_genomes(0), train_genomes(0, trials=7))
    assert not np.array_equal(train_genomes(0), train_genomes(1))
    assert not np.array_equal(train_genomes(1), train_genomes(0, seed=1))


def test_testing_the_champion_does_not_affect_training():
    frequent = {"learner.test_every": 1, "learner.test_episodes": 5, "learner.test_seed": 9}
    trials = [
        run_trial(build_setup("poi-capture", QUICK_OVERRIDES | overrides, "dynamic"))
        for overrides in ({}, frequent)
    ]
    assert_array_equal(trials[0].genomes, trials[1].genomes)
    assert [len(trial.records["curve.G"]) for trial in trials] == [2, 20]


def test_a_trial_stepped_past_its_length_keeps_its_test_schedule():
    trial = coevo.start(overrides={"learner.generations": 3}, only="G")
    assert [step for step in range(1, 13) if trial.step().G is not None] == [3, 10]


def test_training_leaves_the_global_random_generators_unchanged():
    before = random.getstate(), str(np.random.get_state())  # noqa: NPY002
    run_trial(build_setup("poi-capture", QUICK_OVERRIDES))
    assert (random.getstate(), str(np.random.get_state())) == before  # noqa: NPY002


def test_a_restored_trial_continues_exactly_and_drops_its_unscheduled_test():
    short_setup, long_setup = (
        build_setup("relay", QUICK_OVERRIDES | {"learner.generations": generation_count}, "dynamic")
        for generation_count in (13, 30)
    )
    first = run_trial(short_setup)
    second = long_setup.learner.start(long_setup, 0)
    assert first.records["curve.step"].tolist() == [10, 13]
    second.load(first.save())
    while second.steps < 30:
        second.step()
    joined = append_records(first.records, second.records)
    uninterrupted = run_trial(long_setup).records
    for name, expected in uninterrupted.items():
        assert_array_equal(joined[name], expected)


@pytest.mark.parametrize(
    ("learner", "team_count"),
    [({}, 16), ({"teams_per_individual": 3}, 48), ({"hall_of_fame": True}, 33)],
)
def test_a_budget_ends_a_trial_at_the_first_generation_that_reaches_it(learner, team_count):
    settings = {
        "trials": 2,
        "learner": {"population": 16, "budget": 5000} | learner,
    } | PAPER_OVERRIDES
    results = coevo.train(overrides=settings, only="G", jobs=1)
    step_count = -(-5000 // (8 * team_count))
    for table in (
        results.trials,
        results.summary,
        results.curves.tail(1).rename(columns={"step": "steps"}),
    ):
        assert set(zip(table["steps"], table["episodes"], strict=True)) == {
            (step_count, step_count * 8 * team_count)
        }
    line = results.plot_curves(axis="episodes").axes[0].lines[0]
    assert line.get_xdata().tolist() == results.curves["episodes"].tolist()


def test_a_budget_can_be_raised_and_counts_the_calibration_episodes():
    for budget, directory in (
        (1500, "resumed"),
        (1501, "resumed"),
        (4000, "resumed"),
        (4000, "uninterrupted"),
    ):
        settings = {"trials": 2, "learner.population": 16, "learner.budget": budget}
        results = coevo.train(overrides=settings, only="dynamic", out=directory, jobs=1)
    assert read_csv_files("resumed") == read_csv_files("uninterrupted")
    assert results.curves["episodes"][:2].tolist() == [0, 10 * 16 * 8 + 2 * 16 * 8]
