import io

import numpy as np
import pandas as pd
import pytest

import coevo
from tests.marl_eval_files import write_task
from tests.support import QUICK_OVERRIDES, run_cli


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = QUICK_OVERRIDES | {"trials": 5, "learner.generations": 48, "learner.test_every": 4}
    options = {"sweep": {"domain.pois.poi.value": [1, 3]}, "only": ["D", "dynamic"], "jobs": 1}
    return coevo.train("poi-capture", settings, out=tmp_path_factory.mktemp("run"), **options).path


KEY_COLUMNS = ["condition", "domain.pois.poi.value"]


def compute_episodes_to_target(points, targets):
    """Return each trial's episodes to its target, computed by looping over its tests."""
    return [
        next((test.episodes for test in tests.itertuples() if targets[value] <= test.G), np.inf)
        for (_, value, _), tests in points.groupby([*KEY_COLUMNS, "trial"], sort=False)
    ]


def test_the_points_are_every_stored_test(run):
    points = coevo.load(run).points
    value_columns = ["G", "share", "distance_travelled", "captured_fraction"]
    assert list(points) == ["world", *KEY_COLUMNS, "trial", "step", "episodes", *value_columns]
    assert set(points["world"]) == {"poi-capture"}
    assert points["share"].tolist() == pytest.approx(
        (points["G"] / points[KEY_COLUMNS[1]]).tolist()
    )
    stored = pd.concat(map(pd.read_csv, run.glob("trials/*/*.csv")))["G"].dropna()
    assert sorted(points["G"]) == pytest.approx(sorted(stored))


@pytest.mark.parametrize(
    ("target", "by_value"), [(None, {1: 0.9, 3: 2.7}), ("50%", {1: 0.5, 3: 1.5}), (2, {1: 2, 3: 2})]
)
def test_a_trial_that_misses_the_target_counts_as_infinite_episodes(run, target, by_value):
    results = coevo.load(run, target=target)
    expected = np.array(compute_episodes_to_target(results.points, by_value), float)
    summary = results.summary
    assert np.isinf(expected).any()
    assert np.isfinite(expected).any()
    assert results.trials["episodes_to_target"].astype(float).fillna(np.inf).tolist() == [*expected]
    by_row = expected.reshape(4, 5)
    medians = summary["episodes_to_target"].astype(float).fillna(np.inf)
    assert medians.tolist() == np.median(by_row, axis=1).tolist()
    assert summary["reached"].tolist() == np.isfinite(by_row).sum(axis=1).tolist()
    assert summary["share"].tolist() == pytest.approx((summary["mean"] / [1, 3, 1, 3]).tolist())


def test_the_target_lies_between_untrained_and_best_G_if_no_row_nears_the_bound(run):
    results = coevo.load(run).select("D", {KEY_COLUMNS[1]: 3})
    untrained = results.points.query("step == 0")["G"].mean()
    best = results.summary["mean"].item()
    assert results.summary["target"].item() == pytest.approx(untrained + 0.9 * (best - untrained))


def test_a_target_is_a_G_or_a_percentage(run):
    table = pd.read_csv(io.StringIO(run_cli("table", run, "--target", "25%", "--format", "csv")))
    assert set(table["target"]) == {0.25, 0.75}  # the upper bounds are 1 and 3
    with pytest.raises(coevo.InputError, match="--target high must be a G"):
        run_cli("table", run, "--target", "high")


def test_results_with_another_target_cannot_replace_the_files_of_the_run(run):
    with pytest.raises(coevo.InputError, match="their own output directory"):
        coevo.load(run, target=1).write()


def test_under_a_budget_convergence_is_in_episodes():
    settings = {"learner.budget": 40_000, "learner.test_every": 5, "trials": 2}
    results = coevo.train("poi-capture", settings, only="dynamic", jobs=1, quiet=True)
    assert results.summary["converged_at"].item() in set(results.curves["episodes"][1:])


@pytest.mark.parametrize(
    "curves",
    [
        {"a": [{0: 5, 100: 3}]},
        {"a": [{0: 5, 100: 5}]},
        {"a": [{50: 5, 100: 3}]},
        {"a": [{0: -10, 100: -30}], "b": [{0: -100, 100: -50}]},
    ],
)
def test_there_is_no_default_target_if_no_row_ends_above_the_untrained_G(curves):
    summary = coevo.load(write_task("a.json", curves)).summary
    assert summary[["target", "episodes_to_target"]].isna().all(axis=None)
    assert not summary["reached"].any()


def test_the_default_target_is_above_the_untrained_G_of_every_row():
    curves = {"a": [{0: 95, 100: 90}], "b": [{0: 0, 100: 100}]}
    assert coevo.load(write_task("a.json", curves)).summary["reached"].tolist() == [0, 1]
