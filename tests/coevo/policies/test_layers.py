import numpy as np
import pytest
from numpy.testing import assert_allclose

from coevo.learners.ccea.team_formation import form_hall_of_fame_teams
from coevo.policies.gru import GRU
from coevo.policies.kernels.layers import pack_networks
from coevo.policies.mlp import MLP
from domains.core.protocol import Agent
from domains.kernels.lanes import LANES


def test_only_consecutive_equal_groups_share_their_weights():
    genomes = np.ones((3, 4 * LANES + 3, 21), np.float32)
    genomes[1, 3 * LANES - 1, -1] = 2
    genomes[2, -1, 0] = 2
    *_, source_groups = pack_networks(genomes, np.array([[0, 6, 3]] * 3), 2)
    assert source_groups.tolist() == [[0, 0, 0, 0, 0], [0, 0, 2, 3, 3], [0, 0, 0, 0, 4]]


@pytest.mark.parametrize("policy", [MLP(), GRU()], ids=["mlp", "gru"])
def test_teams_that_share_weights_match_the_reference(policy):
    rng = np.random.default_rng(0)
    roster = [Agent(name, name, 4, 2) for name in "abcd"]
    members = np.float32(rng.normal(size=(4, 22, policy.genome_size(roster[0]))))
    genomes = form_hall_of_fame_teams(members[:, 1:], members[:, 0]).gather_genomes()
    batch = genomes.shape[1]
    observations = np.float32(rng.normal(size=(4, 4, batch)))
    out = np.zeros((4, 2, batch), np.float32)
    policy.make_actor(roster, genomes, batch)(observations, np.arange(4), {}, out)
    for index, agent in enumerate(roster):
        expected, _ = policy.act(agent, genomes[index].T, observations[index], None)
        assert_allclose(out[index], expected, atol=1e-4)
