import numpy as np
import pytest
from numpy.testing import assert_array_equal

import coevo
from tests.fitness.fake_domains import Walkers
from tests.support import (
    build_setup,
    run_rollout,
)


def test_observations_are_the_inputs_of_the_policies():
    setup = build_setup("relay", {"domain.sensor_noise": 0.1, "domain.steps": 5}, "G")
    rollout = run_rollout(setup)
    out = np.zeros_like(rollout.actions[0])
    agents = np.arange(9)
    for t, actions in enumerate(rollout.actions):
        rollout.policies.react(rollout.observations[t], t, agents, out)
        assert_array_equal(out, actions)
    assert rollout.observations.shape == (6, 9, 8, 32)


@pytest.mark.parametrize("method", ["rewards", "shaped_rewards", "step_rewards"])
def test_check_domain_names_rewards_of_the_wrong_shape(method):
    attributes = {method: lambda self, trajectory: np.zeros(3), "__module__": __name__}
    attributes["team_reward"] = lambda self, trajectory, presence: np.zeros(trajectory.batch)
    with pytest.raises(coevo.ContractError, match=rf"\.{method} returned"):
        coevo.check_domain(type("InvalidWalkers", (Walkers,), attributes)())


def test_reading_per_agent_rewards_that_a_domain_lacks_raises_input_error():
    with pytest.raises(coevo.InputError, match="has no per-agent rewards"):
        _ = run_rollout(build_setup("poi-capture", only="G")).rewards
