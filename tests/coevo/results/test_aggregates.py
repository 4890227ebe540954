import numpy as np
import pytest

from coevo.results.aggregates import (
    compute_bootstrap_interval,
    compute_improvement_probability,
    compute_iqm,
    compute_performance_profile,
)


def test_a_tie_counts_as_half_an_improvement():
    assert compute_improvement_probability([np.array([1, 1, 2.0])], [np.array([1, 0.0])]) == 5 / 6


def test_a_performance_profile_weights_worlds_equally():
    scores = [np.array([0.2, 0.9]), np.array([0.6] * 4)]
    profile = compute_performance_profile(scores, np.array([0.1, 0.5, 0.7]))
    assert profile.tolist() == [1, 0.75, 0.25]


def test_the_bootstrap_resamples_within_worlds():
    scores = [np.full(4, 0.1), np.full(4, 0.9)]
    assert compute_bootstrap_interval(compute_iqm, scores) == pytest.approx([0.5] * 3)


def test_the_bootstrap_interval_covers_the_true_value():
    scores = list(np.random.default_rng(0).normal(size=(3, 300, 5)))  # [world, study, trial]
    _, low, high = compute_bootstrap_interval(compute_iqm, scores, 500)
    assert 0.92 < np.mean((low < 0) & (high > 0)) < 0.99
