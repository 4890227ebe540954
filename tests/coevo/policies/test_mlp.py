import numpy as np
import pytest
from numpy.testing import assert_allclose

from coevo.policies.mlp import MLP
from domains.core.protocol import Agent


@pytest.mark.parametrize("hidden", [[], [1], [15], [8, 3, 5]])
@pytest.mark.parametrize(
    ("team_count", "episode_count"), [(1, 64), (16, 1), (32, 7), (4, 4), (5, 3), (21, 2), (16, 10)]
)
def test_every_team_runs_its_own_network(hidden, team_count, episode_count):
    rng = np.random.default_rng(team_count)
    policy = MLP(hidden=hidden)
    batch = team_count * episode_count
    roster = [Agent("a", "a", 4, 2), Agent("b", "b", 7, 3, discrete=True), Agent("c", "c", 0, 1)]
    genomes = rng.normal(size=(3, team_count, max(map(policy.genome_size, roster)))).astype(
        np.float32
    )
    observations = rng.normal(size=(3, 7, batch)).astype(np.float32)
    out = np.zeros((3, 3, batch), np.float32)
    policy.make_actor(roster, genomes, batch)(observations, np.arange(3), {}, out)
    for index, agent in enumerate(roster):
        genes = genomes[index, np.arange(batch) % team_count].T
        expected, _ = policy.act(agent, genes, observations[index, : agent.observations], None)
        assert_allclose(out[index, : agent.actions], expected, atol=1e-4)


def test_tanh_is_accurate_and_never_leaves_its_range():
    x = np.concatenate([np.linspace(-12, 12, 100_001), [-1e30, 1e30]])
    actor = MLP(hidden=[]).make_actor([Agent("a", "a", 1, 1)], np.float32([[[1, 0]]]), len(x))
    y = np.empty((1, 1, len(x)), np.float32)
    actor(np.float32([[x]]), np.arange(1), {}, y)
    assert abs(y - np.tanh(x)).max() < 2e-6
    assert abs(y).max() <= 1
