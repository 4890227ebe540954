import numpy as np
import pytest
from numpy.testing import assert_allclose

from fitness.influence.causal import Causal
from fitness.influence.causal_measure import CausalMeasure
from tests.random_configs import make_variant_config
from tests.support import build_setup, compute_reference_G, run_rollout, run_trial

PLUS_CONFIG = {"fitness": {"type": "D_IND+"}}


@pytest.mark.parametrize("seed", range(8))
def test_D_IND_plus_matches_its_equations(seed):
    setup = build_setup(make_variant_config(seed) | PLUS_CONFIG, {"domain.steps": 9})
    rollout = run_rollout(setup, seed=seed)
    agent_count = len(setup.domain.roster)
    mask = np.zeros((agent_count, 10, agent_count, 32), bool)  # [k, state, j, batch]
    pairs = np.ones((agent_count, agent_count), bool)
    for incoming in Causal(c=CausalMeasure()).measure_pairs(rollout, pairs):
        if setup.domain.scorers[incoming.influenced]:
            mask[incoming.influencers, :, incoming.influenced] = incoming.get_strengths() > 0
    exclusivities = mask / np.maximum(mask.sum(axis=0), 1) ** 2
    is_scored = np.isin(np.arange(10), [1, 5, 9])[:, None, None]
    G = compute_reference_G(rollout, 1)
    actual = setup.fitness.credit(rollout)
    for i, is_i in enumerate(np.eye(agent_count, dtype=bool)[:, :, None]):
        D = G - compute_reference_G(rollout, ~is_i.T)
        D_IND = G - compute_reference_G(rollout, ~(mask[i] | is_i))
        coalition = (mask[i] | (mask.any(axis=0) & is_i)) & is_scored
        A = compute_reference_G(rollout, coalition) - compute_reference_G(rollout, 0)
        exclusivity_sum, influence_count = (
            values[i].sum(axis=(0, 1)) + values[:, :, i].sum(axis=(0, 1))
            for values in (exclusivities, mask)
        )
        w = exclusivity_sum / np.maximum(influence_count, 1)
        assert_allclose(actual[i], (1 - w) * D + w * (D_IND + A) / 2, rtol=1e-4, atol=1e-4)


def test_D_IND_plus_equals_D_without_influence():
    overrides = {"domain.agents.rover.senses": ["poi"]}
    plus_setup, D_setup = (
        build_setup("crowd", overrides | {"fitness.type": name}, "G") for name in ("D_IND+", "D")
    )
    assert D_setup.fitness.credit(run_rollout(D_setup)).any()
    assert_allclose(
        plus_setup.fitness.credit(run_rollout(plus_setup)),
        D_setup.fitness.credit(run_rollout(D_setup)),
    )


def test_D_IND_plus_trains_drones_to_guide_rovers():
    overrides = {"domain.copies": 2, "learner.generations": 40} | PLUS_CONFIG
    trial = run_trial(build_setup("pairs", overrides, "G"))
    assert trial.records["curve.G"][-1] > 0.85 * 2
