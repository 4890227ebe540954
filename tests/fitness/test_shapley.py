import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fitness import shapley
from tests.random_configs import make_random_config, make_variant_config
from tests.support import build_setup, compute_reference_G, run_rollout

SMALL_TEAM = {"domain.agents.rover.count": 3, "domain.agents.drone.count": 2, "domain.copies": 1}


def compute_exact_shapley(rollout):
    agent_count = len(rollout.domain.roster)
    values = np.zeros((agent_count, rollout.trajectory.batch))
    for presence in map(np.array, itertools.product([0, 1], repeat=agent_count)):
        G = compute_reference_G(rollout, presence)
        for i in range(agent_count):
            teammate_count = presence.sum() - presence[i]
            values[i] += (
                (2 * presence[i] - 1)
                * G
                / (agent_count * math.comb(agent_count - 1, teammate_count))
            )
    return values


@pytest.mark.parametrize("seed", range(5))
def test_shapley_with_every_order_equals_enumeration(seed, monkeypatch):
    monkeypatch.setattr(shapley, "_MAX_COALITIONS_PER_CALL", 2 + seed)
    fitness = {"fitness": {"type": "Shapley", "permutations": 120}}
    setup = build_setup(make_variant_config(seed) | fitness, SMALL_TEAM)
    rollout = run_rollout(setup, seed=seed)
    assert_allclose(
        setup.fitness.credit(rollout), compute_exact_shapley(rollout), rtol=1e-4, atol=1e-4
    )


def test_in_sampled_orders_each_agent_joins_early_as_often_as_late():
    fitness = shapley.Shapley(permutations=6)
    orders = np.array(list(fitness.iter_permutations(7, np.random.default_rng(0))))
    assert len(np.unique(orders, axis=0)) == 6
    assert orders.argsort(axis=1).mean(axis=0).tolist() == [3] * 7


def test_sampled_shapley_values_sum_to_G_and_approach_the_exact_ones():
    errors = []
    for permutation_count in 1, 100:
        fitness = {"type": "Shapley", "permutations": permutation_count}
        setup = build_setup(make_random_config(2) | {"fitness": fitness}, SMALL_TEAM)
        rollout = run_rollout(setup)
        credit = setup.fitness.credit(rollout)
        assert_allclose(credit.sum(axis=0), rollout.G, atol=1e-5)
        errors.append(abs(credit - compute_exact_shapley(rollout)).mean())
    assert 0 < errors[1] < errors[0] / 3
