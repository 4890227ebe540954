import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from fitness.influence.causal import Causal
from fitness.influence.causal_measure import CausalMeasure
from tests.fitness.influence.support import (
    FOLLOWER_WEIGHTS,
    LEADER,
    OTHER,
    make_all_pairs,
    measure_dense_c,
    run_leader_rollout,
)
from tests.random_configs import make_random_config
from tests.support import build_setup, run_rollout


@pytest.mark.parametrize("hold", [0, 1, 5, 99])
def test_influence_starts_one_state_later_and_lasts_for_hold_more_states(hold):
    settings = {"type": "D_IND", "influence": "causal", "hold": hold, "causal_threshold": 0.3}
    setup = build_setup(make_random_config(4) | {"fitness": settings}, {"domain.steps": 12})
    rollout = run_rollout(setup)
    heuristic = setup.fitness.type.influence
    c = measure_dense_c(rollout, **heuristic.c.model_dump())
    expected = np.zeros((*c.shape[:2], 13, 32))
    for t in range(1, 12):
        window = expected[:, :, t + 1 : t + 2 + hold]
        np.maximum(window, (c * (c > 0.3))[:, :, t - 1, None], out=window)
    assert expected.any()
    for k, j in np.ndindex(c.shape[:2]):
        assert_allclose(heuristic.strengths(rollout, k, j), expected[k, j])
    for incoming in heuristic.measure_pairs(rollout, make_all_pairs(rollout)):
        assert_array_equal(
            incoming.get_mask(), expected[incoming.influencers, incoming.influenced] > 0
        )


def test_in_a_slow_domain_each_state_takes_c_from_the_nearest_measured_state(monkeypatch):
    monkeypatch.setattr(coevo.RoverDomain, "default_probe_count", 3)
    rollout = run_leader_rollout([4, 25], 100, FOLLOWER_WEIGHTS)
    measure = CausalMeasure(samples=8)
    _, _, measured_states, (c,), _ = measure(rollout, make_all_pairs(rollout))
    strengths = Causal(c=measure, hold=0, causal_threshold=0).strengths(rollout, LEADER, OTHER)
    assert len(np.unique(c, axis=0)) == 3
    for state in range(1, 10):
        nearest = min(range(3), key=lambda index: abs(measured_states[index] - state))
        assert_array_equal(strengths[state + 1], c[nearest])


def test_a_threshold_that_c_cannot_exceed_raises_input_error():
    with pytest.raises(coevo.InputError, match=r"causal_threshold = 1.7 can never be exceeded"):
        build_setup("pairs", {"fitness.causal_threshold": 1.7, "fitness.samples": 4}, "causal")
