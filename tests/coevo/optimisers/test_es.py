import numpy as np
import pytest
from numpy.testing import assert_allclose

from coevo.optimisers.es import SNES, compute_utilities


def test_es_weights_members_by_rank_and_gives_ties_equal_weights():
    weights = compute_utilities(np.array([3.0, 0, 9, 0, 3, 0]))
    assert weights.sum() == pytest.approx(0)
    assert weights[2] > weights[0] == weights[4] > weights[1] == weights[3]
    assert_allclose(compute_utilities(np.ones(7)), 0, atol=1e-12)


def test_es_updates_its_mean_and_standard_deviations_as_the_paper_says():
    es = SNES(step_size=0.5)
    z = np.float32([[2, 0.5], [-1, 1], [0, -2], [1, 0]])
    state = es.start(np.ones((4, 2), np.float32))
    state = es.tell(state, 1 + 0.5 * z, np.array([9.0, 5, 1, 0]), None)
    # The better two of four get log 3 and log 1.5, normalised. Then 1/4 is taken from all.
    weights = np.log([3, 1.5, 1, 1]) / np.log(4.5) - 1 / 4
    learning_rate = (3 + np.log(2)) / (5 * np.sqrt(2))
    assert_allclose(es.mean(state), 1 + 0.5 * weights @ z, 1e-5)
    samples = es.ask(state, 40_000, np.random.default_rng(0))
    assert_allclose(
        samples.std(axis=0), 0.5 * np.exp(learning_rate / 2 * weights @ (z**2 - 1)), 0.015
    )
    assert_allclose(samples[:20_000] + samples[20_000:] - 2 * es.mean(state), 0, atol=1e-5)
