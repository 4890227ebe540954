"""A two-agent rollout with known influence, and helpers that measure c."""

import numpy as np

from fitness.influence.causal_measure import CausalMeasure
from tests.support import build_setup, run_rollout

LEADER, OTHER = 0, 1
# Rows are dx and dy; columns are the four sectors and the bias.
FOLLOWER_WEIGHTS = 9 * np.array([[1, -1, -1, 1, 0], [1, 1, -1, -1, 0]])
BIAS_ONLY_WEIGHTS = [[0, 0, 0, 0, 3], [0, 0, 0, 0, 0]]


def make_all_pairs(rollout):
    return np.ones_like(rollout.domain.reach)


def measure_dense_c(rollout, **settings):
    """Return c for all pairs, as [k, j, measured state, batch]."""
    pairs = make_all_pairs(rollout)
    k, j, states, c, _ = CausalMeasure(**settings)(rollout, pairs)
    dense_c = np.zeros((*pairs.shape, len(states), c.shape[2]))
    dense_c[k, j] = c
    return dense_c


def run_leader_rollout(position, sensor_radius, weights, **settings):
    """Roll out a leader that moves east from (5, 25), and another agent with linear `weights`."""
    other = {"spawn": {"at": position}, "senses": ["leader"], "sensor_radius": sensor_radius}
    agents = {"leader": {"spawn": {"at": [5, 25]}}, "other": other | settings}
    domain = {"agents": agents, "steps": 10, "size": [100, 50], "falloff": "linear"}
    setup = build_setup({"domain": domain, "policy": {"hidden": []}})
    genomes = np.zeros((2, 16, 10), np.float32)
    genomes[LEADER, :, 0] = 3
    genomes[OTHER] = np.ravel(weights)
    return run_rollout(setup, genomes, episodes=8)
