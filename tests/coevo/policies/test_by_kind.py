import pytest
import torch
from numpy.testing import assert_allclose

import coevo
from coevo.policies.mlp import MLP
from tests.support import QUICK_OVERRIDES


def test_a_kind_can_have_its_own_policy():
    kinds = {"policy.kinds.drone": {"type": "gru"}, "policy.hidden": [3], "domain.steps": 9}
    kinds["learner.generations"] = 2
    champion = coevo.train("relay", QUICK_OVERRIDES | kinds, only="causal", jobs=1).champion()
    assert champion.evaluate().mean() == champion.final
    rollout = champion.play()
    rover, drone, *_ = champion.setup.domain.roster
    observations = rollout.domain.observe(rollout.trajectory.states[0])
    outputs, _ = champion.to_torch(drone.name)(torch.tensor(observations[1].T))
    assert_allclose(outputs.detach().T, rollout.actions[0, 1], atol=1e-5)
    genome = champion.genomes[0, :, None].repeat(observations.shape[2], axis=1)
    outputs, _ = MLP(hidden=[3]).act(rover, genome, observations[0, :4], None)
    assert_allclose(outputs, rollout.actions[0, 0], atol=1e-5)
    with pytest.raises(coevo.InputError, match="did you mean 'drone'"):
        coevo.build(overrides={"policy.kinds.dron.hidden": [2]}, only="G")
