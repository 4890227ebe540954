import re

import numpy as np
import pytest
from scipy import stats

import coevo
from tests.support import QUICK_OVERRIDES, run_cli

THRESHOLD = "fitness.distance_threshold"


def train_study(config="poi-capture", overrides=None, **options):
    return coevo.train(config, QUICK_OVERRIDES | (overrides or {}), jobs=1, quiet=True, **options)


def count_tests(results):
    return results.comparisons.groupby(["condition", "other_condition"]).size().to_dict()


def test_sweep_points_are_compared_along_one_axis_and_with_the_baseline():
    sweep = {THRESHOLD: [2, 5, 9], "learner.episodes": [1, 2]}
    results = train_study(overrides={"learner.generations": 1}, only=["G", "dynamic"], sweep=sweep)
    assert count_tests(results) == {("G", "G"): 1, ("G", "dynamic"): 6, ("dynamic", "dynamic"): 9}


def test_a_long_sweep_compares_neighbours():
    overrides = {"learner.generations": 1}
    results = train_study(
        overrides=overrides, only=["G", "dynamic"], sweep={THRESHOLD: range(1, 31)}
    )
    assert count_tests(results) == {("G", "dynamic"): 30, ("dynamic", "dynamic"): 29}


def test_many_conditions_are_each_compared_with_the_first():
    conditions = {f"c{seed}": {"seed": seed} for seed in range(14)}
    config = {"extends": "poi-capture", "conditions": conditions}
    results = train_study(config, {"learner.generations": 1}, only=[*conditions])
    assert list(results.comparisons["condition"]) == ["c0"] * 13


def test_a_paired_test_uses_the_means_that_the_summary_shows():
    overrides = {"conditions.D.learner.generations": 60}
    results = train_study(overrides=overrides, only=["G", "D"], out="run")
    (test,) = results.comparisons.itertuples()
    first, second = results.summary["mean"]
    assert (test.steps, test.other_steps) == (20, 60)
    assert [test.mean, test.other_mean] == [first, second]
    assert test.difference == pytest.approx(first - second)
    means = re.search(r"G − D +2 +(\S+) − (\S+)", run_cli("merge", "run", "--out", "copy")).groups()
    assert list(map(float, means)) == pytest.approx([first, second], abs=0.005)


def test_coevolution_is_not_compared_with_q_learning():
    learners = {"q": {"type": "q-learning", "episodes": 20}, "evolved": {"generations": 20}}
    conditions = {name: {"learner": learner} for name, learner in learners.items()}
    config = {"trials": 2, "domain": {"type": "beach", "agents": 4}, "conditions": conditions}
    assert coevo.train(config, jobs=1).comparisons.empty


def test_a_baseline_is_compared_only_with_the_sweep_point_that_has_its_domain():
    train_study(only="G", out="run")
    results = train_study(only="D", sweep={"domain.steps": [20, 50]}, out="run")
    against_G = results.comparisons.query("condition == 'G'")
    assert against_G["other_domain.steps"].tolist() == [50]


def test_rows_with_different_upper_bounds_are_not_compared():
    results = train_study("pairs", only=["G", "D"], sweep={"domain.copies": [1, 2]})
    tests = results.comparisons
    assert tests["domain.copies"].tolist() == tests["other_domain.copies"].tolist() == [1, 2]


def test_runs_that_are_loaded_together_are_tested_within_each_world():
    near = train_study(only=["G", "D"], out="near")
    far = train_study(overrides={"domain.steps": 20}, only=["G", "D"], out="far")
    train_study(only="dynamic", out="more")
    tests = coevo.load("near", "far").comparisons
    assert tests["world"].tolist() == ["near", "far"]
    assert tests["p"].tolist() == [*near.comparisons["p"], *far.comparisons["p"]]
    together = coevo.load("near", "far", "more")
    assert together.summary["world"].tolist() == ["near"] * 3 + ["far"] * 2
    assert together.select(where={"world": "far"}).summary["condition"].tolist() == ["G", "D"]


def test_areas_are_tested_over_the_common_episode_range():
    overrides = {"conditions.D.learner.episodes": 16, "learner.test_every": 5, "trials": 3}
    results = train_study(overrides=overrides, only=["G", "D"])
    end = results.summary["episodes"].min()
    x = np.linspace(results.points["episodes"].min(), end, 100_001)
    areas = {"G": [], "D": []}
    for (name, _), trial_points in results.points.groupby(["condition", "trial"]):
        areas[name].append(np.interp(x, trial_points["episodes"], trial_points["G"]).mean())
    (test,) = results.comparisons.itertuples()
    assert test.auc_difference == pytest.approx(np.subtract(*areas.values()).mean(), abs=1e-4)
    assert test.auc_p == pytest.approx(stats.ttest_rel(*areas.values()).pvalue, rel=0.01)
