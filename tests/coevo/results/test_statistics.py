import numpy as np
import pytest
from scipy import stats

from coevo.core.records import MetricSpec
from coevo.results import statistics


def compare_values(values, other_values, other_first_seed=0):
    other_sample = dict(enumerate(other_values, other_first_seed))
    return statistics.compare_samples(dict(enumerate(values)), other_sample)


@pytest.mark.parametrize("seed", range(5))
def test_standard_errors_t_tests_and_intervals_agree_with_scipy(seed):
    a, b = np.random.default_rng(seed).normal([[0], [0.5]], size=(2, 25))
    assert statistics.compute_sem(a) == pytest.approx(stats.sem(a))
    assert compare_values(a, b).p == pytest.approx(stats.ttest_rel(a, b).pvalue)
    assert statistics.compute_confidence_interval(a - b) == pytest.approx(
        stats.ttest_rel(a, b).confidence_interval()
    )


@pytest.mark.parametrize("trial_count", [2, 5, 20])
def test_the_interval_covers_95_percent(trial_count):
    samples = np.random.default_rng(0).normal(size=(trial_count, 20_000))
    low, high = statistics.compute_confidence_interval(samples)
    assert np.mean((low < 0) & (high > 0)) == pytest.approx(0.95, abs=0.005)


def test_one_trial_gives_no_standard_error_interval_or_p_value():
    values = np.array([0.4])
    assert np.isnan(statistics.compute_sem(values))
    assert np.isnan(statistics.compute_confidence_interval(values)).all()
    assert np.isnan(compare_values(values, 2 * values).p)


def test_identical_conditions_get_a_p_value_of_1():
    assert compare_values(np.zeros(5), np.zeros(5)).p == 1


@pytest.mark.parametrize("other_first_seed", [0, 100])
def test_rounding_error_is_not_a_difference(other_first_seed):
    assert compare_values([0.1 + 0.2] * 10, [0.3] * 10, other_first_seed).p == 1


@pytest.mark.parametrize(("other_first_seed", "expected"), [(0, 2 / 8), (100, 2 / 20)])
def test_zero_variance_gives_the_p_value_of_a_permutation_test(other_first_seed, expected):
    assert compare_values([1] * 3, [0] * 3, other_first_seed).p == pytest.approx(expected)


@pytest.mark.parametrize("other_first_seed", [4, 100])
def test_samples_with_few_shared_seeds_get_welchs_test(other_first_seed):
    rng = np.random.default_rng(0)
    values = rng.normal(size=6)
    other_values = rng.normal(1, 3, size=9)
    expected = stats.ttest_ind(values, other_values, equal_var=False).pvalue
    assert compare_values(values, other_values, other_first_seed).p == pytest.approx(expected)


def test_a_paired_test_uses_only_the_shared_seeds():
    values, other_values = np.random.default_rng(0).normal(size=(2, 6))
    expected = stats.ttest_rel(values[1:], other_values[:-1]).pvalue
    assert compare_values(values, other_values, 1).p == pytest.approx(expected)


def test_holm_steps_down_and_skips_missing_tests():
    corrected = statistics.apply_holm_correction(np.array([0.04, np.nan, 0.01, 0.03, 0.6]))
    assert corrected == pytest.approx([0.09, np.nan, 0.04, 0.09, 0.6], nan_ok=True)


def test_the_area_under_a_curve_is_its_mean_height():
    x = np.array([10, 20, 40])
    curve = np.array([0, 1, 1.0])
    assert statistics.compute_normalised_auc(x, curve, 10, 40) == pytest.approx(25 / 30)
    assert statistics.compute_normalised_auc(x, curve, 15, 25) == pytest.approx((0.75 + 1) / 2)
    # Without training, x is constant.
    assert statistics.compute_normalised_auc(0 * x, curve, 0, 99) == pytest.approx(2 / 3)


def test_convergence_needs_a_run_of_points_near_a_plateau_that_has_stopped_rising():
    metric = MetricSpec("episode", "G", 4, 4, 3)
    curve = np.array([0, 10, 10, 5, 9.6, 10, 10, 10, 10])
    assert statistics.find_convergence_index(curve, metric) == 4
    assert statistics.find_convergence_index(np.arange(9.0), metric) is None
    assert statistics.find_convergence_index(50 + np.arange(50.0), metric) is None


@pytest.mark.parametrize("trial_count", [3, 5, 20])
def test_near_the_upper_bound_the_interval_allows_for_rare_low_scores(trial_count):
    finals = np.array([0.75, 0.95, 0.96, 0.98, *[1.0] * 56])
    samples = np.random.default_rng(0).choice(finals, (trial_count, 4000))
    low, high = statistics.compute_confidence_interval(samples, 0, 1)
    assert high.max() == 1
    assert np.mean((low <= finals.mean()) & (high >= finals.mean())) > 0.9


def test_the_interval_is_clipped_to_the_bounds():
    assert statistics.compute_confidence_interval(np.array([0, 0.2]), 0, 1).tolist() == [0, 1]


def test_smoothing_keeps_the_length_and_narrows_its_window_at_the_ends():
    assert statistics.compute_moving_mean(np.array([3.0, 3, 6, 3]), 3).tolist() == [3, 4, 4, 4.5]


def test_the_jackknife_over_pairs_leaves_out_one_trial_at_a_time():
    values = np.random.default_rng(0).random((5, 5))

    def compute_mean(indices):
        return np.mean(
            [values[row, column] for row in indices for column in indices if row != column]
        )

    means = np.array([compute_mean({*range(5)} - {trial}) for trial in range(5)])
    expected = compute_mean(range(5)), np.sqrt(4 / 5 * ((means - means.mean()) ** 2).sum())
    assert statistics.compute_off_diagonal_mean(values) == pytest.approx(expected)


@pytest.mark.parametrize(("other_first_seed", "expected_test"), [(1, "paired"), (2, "welch")])
def test_trials_are_paired_only_if_over_half_share_a_seed(other_first_seed, expected_test):
    assert compare_values([1, 2, 4, 8], [3, 1, 4, 1], other_first_seed).test == expected_test
