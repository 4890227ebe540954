import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from coevo.learners.ccea.noise import (
    RELIABILITY_THRESHOLD,
    ReliabilityEstimator,
    assign_spawn_groups,
    subtract_group_means,
)
from tests.support import build_setup, run_trial


def make_estimator(reliability):
    estimator = ReliabilityEstimator()
    estimator.restore({"noise": np.array([reliability, 1.0])})
    return estimator


@pytest.mark.parametrize("episodes", [2, 8])
@pytest.mark.parametrize("reliability", [0.0, 0.1, 0.5, 1.0])
def test_the_reliability_is_the_fraction_of_variance_due_to_the_teams(reliability, episodes):
    rng = np.random.default_rng(0)
    estimator = ReliabilityEstimator()
    groups = assign_spawn_groups(64)
    for _ in range(150):
        signal = rng.normal(size=(6, 1, 64))
        noise = rng.normal(size=(6, episodes, 64))
        credit = reliability**0.5 * signal + (1 - reliability) ** 0.5 * noise
        credit += 9 * rng.normal(size=(episodes, 8))[:, groups]  # each spawn's difficulty
        credit *= np.array([0, 1, 1, 5, 100, 1])[:, None, None]  # one agent gets no reward
        estimator.update(credit, groups)
    assert estimator.reliability == pytest.approx(reliability, abs=0.02)


def sample_reliable_credit(rng):
    """Return credit [subpopulation, episode, team] with a reliability of 0.5."""
    return rng.normal(size=(2, 1, 64)) + rng.normal(size=(2, 2, 64))


def update_with_outliers(estimator, outlier, round_count=60):
    """Update `estimator` with credit that has `outlier` added in 2% of the episodes."""
    rng = np.random.default_rng(0)
    for _ in range(round_count):
        credit = sample_reliable_credit(rng) + outlier * (rng.random((2, 2, 64)) < 0.02)
        selection_credit = estimator.update(credit, assign_spawn_groups(64))
    return selection_credit


@pytest.mark.parametrize("penalty", [100, 1e6])
def test_rare_penalty_does_not_lower_the_reliability(penalty):
    estimator = ReliabilityEstimator()
    update_with_outliers(estimator, -penalty)
    assert estimator.reliability == pytest.approx(0.5, abs=0.07)


def test_rare_reward_counts_as_noise():
    estimator = ReliabilityEstimator()
    update_with_outliers(estimator, 100)
    assert estimator.reliability < RELIABILITY_THRESHOLD


def test_penalty_demotes_its_team_without_promoting_its_group():
    estimator = ReliabilityEstimator()
    groups = assign_spawn_groups(64)
    update_with_outliers(estimator, -100)
    credit = sample_reliable_credit(np.random.default_rng(1))
    expected = subtract_group_means(credit, groups)
    credit[0, 0, 3] -= 100
    expected[0, 0, 3] -= 100
    assert_allclose(estimator.update(credit, groups), expected, atol=0.5)


def test_outlier_filter_continues_exactly_from_a_snapshot():
    estimator = ReliabilityEstimator()
    restored = ReliabilityEstimator()
    update_with_outliers(estimator, -20)
    restored.restore(estimator.snapshot())
    assert_array_equal(
        update_with_outliers(restored, -20, 1), update_with_outliers(estimator, -20, 1)
    )
    assert restored.reliability == estimator.reliability
    assert_array_equal(restored.central_range_widths, estimator.central_range_widths)


def test_default_learner_solves_a_task_with_rare_penalties():
    def compute_penalised_credit(rollout):
        credit = np.where(rollout.rng.random(len(rollout.G)) < 0.02, -10, rollout.G)
        return np.tile(credit, (2, 1))

    overrides = {"fitness.type": compute_penalised_credit, "learner.generations": 40}
    setup = build_setup("poi-capture", overrides, "G")
    assert np.median([run_trial(setup, index).records["curve.G"][-1] for index in range(5)]) > 0.95


def test_one_episode_or_equal_credit_leaves_the_reliability_unchanged():
    estimator = make_estimator(0.05)
    estimator.update(np.random.default_rng(0).normal(size=(2, 1, 8)), assign_spawn_groups(8))
    estimator.update(np.full((2, 2, 24), 0.1), assign_spawn_groups(24))
    assert estimator.reliability == 0.05


@pytest.mark.parametrize(
    ("reliability", "rounds", "multiplier"),
    [
        (1, [2, 1, 1, 1, 1, 1, 1], 1),
        (RELIABILITY_THRESHOLD, [2, 2, 2, 2], 1),
        (RELIABILITY_THRESHOLD * 0.64, [4, 4], 0.512 * 2**0.5),
        (RELIABILITY_THRESHOLD * 0.36, [8], 0.216 * 2),
        (-0.01, [8], 0.12 * 2),
    ],
)
def test_more_noise_gives_more_episodes_per_round_and_smaller_steps(
    reliability, rounds, multiplier
):
    estimator = make_estimator(reliability)
    assert estimator.plan_rounds(8) == rounds
    assert estimator.compute_step_multiplier(rounds[-1]) == pytest.approx(multiplier)


@pytest.mark.parametrize(
    ("team_count", "group_count"), [(2, 1), (15, 1), (20, 2), (64, 8), (1000, 16)]
)
def test_spawn_groups_are_limited_in_number_and_nearly_equal_in_size(team_count, group_count):
    sizes = np.bincount(assign_spawn_groups(team_count))
    assert (len(sizes), np.ptp(sizes) <= 1) == (group_count, True)


@pytest.mark.parametrize(("episodes", "expected_task_count"), [("auto", 2), (8, 8)])
def test_only_the_blocks_of_one_round_count_as_parallel_tasks(
    episodes, expected_task_count, monkeypatch
):
    monkeypatch.setattr("coevo.learners.evaluation.MAX_BLOCK_BYTES", 1)  # one block per episode
    setup = build_setup("pairs", {"learner": {"episodes": episodes, "population": 16}}, "G")
    assert setup.learner.count_tasks_per_step(setup) == expected_task_count


@pytest.mark.parametrize("scale", [2.0**-900, 2.0**900])
def test_reliability_does_not_depend_on_the_scale_of_the_credit(scale):
    rng = np.random.default_rng(0)
    credit = rng.normal(size=(3, 1, 64)) + rng.normal(size=(3, 2, 64))
    unscaled, scaled = ReliabilityEstimator(), ReliabilityEstimator()
    unscaled.update(credit, assign_spawn_groups(64))
    scaled.update(scale * credit, assign_spawn_groups(64))
    assert scaled.reliability == unscaled.reliability > RELIABILITY_THRESHOLD
