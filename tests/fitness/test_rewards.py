import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.fitness.fake_domains import Walkers
from tests.fitness.support import (
    compute_credit,
)
from tests.random_configs import make_random_config
from tests.support import (
    build_setup,
    compute_reference_G,
    run_rollout,
)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("fitness_type", ["G", "L", "D"])
def test_G_L_and_D_match_their_definitions(seed, fitness_type):
    rollout, actual = compute_credit(make_random_config(seed), seed, type=fitness_type)
    domain = rollout.domain

    def compute_G(presence):
        return compute_reference_G(rollout, presence)[5]

    for i, only_i in enumerate(np.eye(len(domain.roster), dtype=int)):
        team_G = compute_G(only_i | 1)
        expected = {"G": team_G, "L": compute_G(only_i), "D": team_G - compute_G(1 - only_i)}[
            fitness_type
        ]
        assert actual[i, 5] == pytest.approx(expected, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("preset", ["poi-capture", "pairs", "crowd", "relay"])
def test_a_drones_D_is_zero(preset):
    setup = build_setup(preset, only="D")
    D = setup.fitness.credit(run_rollout(setup, episodes=16))
    is_drone = np.array(setup.domain.kinds) == "drone"
    assert not D[is_drone].any()
    assert D[~is_drone].any()


def test_L_is_the_sum_of_a_domains_per_agent_rewards():
    class ZeroTeamReward(Walkers):
        def team_reward(self, trajectory, presence):
            return np.zeros(trajectory.batch)

    setup = build_setup({"domain": ZeroTeamReward(max_distance=1), "fitness": {"type": "L"}})
    rollout = run_rollout(setup)
    distances = np.linalg.norm(np.array(rollout.trajectory.states)[:, :, 0], axis=2)
    last_distances = np.take_along_axis(distances, rollout.lengths[None, None], axis=0)[0]
    assert rollout.trajectory.ends_early
    assert_allclose(setup.fitness.credit(rollout), distances[0] - last_distances, atol=1e-6)
