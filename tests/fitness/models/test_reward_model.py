import tracemalloc
from types import SimpleNamespace

import numpy as np
from numpy.testing import assert_allclose

from domains.core.protocol import Agent
from fitness.models import reward_model
from fitness.models.transitions import STEPS_PER_EPISODE, TrainingData, Transitions

OBSERVATION_WIDTH = 3
EPISODE_COUNT = 256


def sample_training_data(kinds, action_weights):
    """Return a domain and its data, whose reward is the agents' actions times `action_weights`."""
    roster = [Agent(str(index), kind, OBSERVATION_WIDTH, 1) for index, kind in enumerate(kinds)]
    domain = SimpleNamespace(roster=roster, observation_width=OBSERVATION_WIDTH, action_width=1)
    rng = np.random.default_rng(0)
    before, after, actions = (
        rng.standard_normal((STEPS_PER_EPISODE, len(kinds), width, EPISODE_COUNT), np.float32)
        for width in (OBSERVATION_WIDTH, OBSERVATION_WIDTH, 1)
    )
    transitions = Transitions(before, after, actions, rng.random(actions.shape) < 0.2)
    reward = np.einsum("a,sae->se", action_weights, actions[:, :, 0])
    return domain, TrainingData(transitions, reward, np.zeros(EPISODE_COUNT, int))


def test_each_kind_gets_its_own_weights_when_kinds_are_interleaved():
    domain, data = sample_training_data("babca", [2, -1, 2, 3, -1])
    weights = reward_model.update_model(domain, {}, data)["D_MODEL.reward_weights"]
    expected = np.zeros_like(weights)
    expected[:, 4 * OBSERVATION_WIDTH] = 2, -1, 3  # the action follows the observation's features
    assert_allclose(weights, expected, atol=0.05)


def test_a_fit_of_a_large_team_stays_within_the_memory_estimate():
    domain, data = sample_training_data("a" * 40, np.ones(40))
    tracemalloc.start()
    reward_model.update_model(domain, {}, data)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < reward_model.estimate_memory(domain, EPISODE_COUNT) < 3 * peak_bytes
