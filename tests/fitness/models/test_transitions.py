from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from fitness.models.transitions import (
    encode_one_hot,
    get_transitions,
    subtract_spawn_means,
)
from tests.fitness.fake_domains import Walkers
from tests.support import build_setup, run_rollout


def test_one_hot_encodes_choices_and_leaves_continuous_actions_unchanged():
    roster = [coevo.Agent("a", "a", 1, 3, discrete=True), coevo.Agent("b", "b", 1, 3)]
    actions = np.array([[[2, 0, 0], [0.5, -1, 0]]])[..., None]
    encoded = encode_one_hot(SimpleNamespace(roster=roster), actions)
    assert encoded[0, ..., 0].tolist() == [[0, 0, 1], [0.5, -1, 0]]


def test_an_agent_that_leaves_early_has_its_own_terminal_step():
    rollout = run_rollout(build_setup({"domain": Walkers()}))
    rollout.trajectory.plays[3:, 1] = False
    transitions = get_transitions(rollout, np.arange(8)[:, None].repeat(32, axis=1))
    assert np.argwhere(transitions.is_terminal[:, :2, 0, 0]).tolist() == [[2, 1], [7, 0]]
    assert not any(values[3:, 1].any() for values in transitions)


def test_a_zero_terminal_observation_is_replaced_by_the_previous_observation():
    observations = np.float32([1, 2, 0]).reshape(3, 1, 1, 1)  # [state, agent, observation, batch]
    rollout = SimpleNamespace(
        domain=SimpleNamespace(roster=[coevo.Agent("a", "a", 1, 1)]),
        trajectory=SimpleNamespace(batch=1, plays=np.array([True, True, False]).reshape(3, 1, 1)),
        observations=observations,
        actions=np.zeros((2, 1, 1, 1), np.float32),
    )
    _, next_observations, _, is_terminal = get_transitions(rollout, np.array([[0], [1]]))
    assert is_terminal.ravel().tolist() == [False, True]
    assert next_observations.ravel().tolist() == [2, 2]


def test_subtract_spawn_means_centres_each_spawn():
    values = np.array([[1.0, 10, 3, 20, 7]])
    spawn = np.array([4, 2, 4, 2, 9])
    assert subtract_spawn_means(values, spawn).tolist() == [[-1, -5, 1, 5, 0]]


@pytest.mark.parametrize("preset", ["spread", "mirror", "classic"])
def test_a_rover_domains_step_rewards_sum_to_the_increase_in_G(preset):
    setup = build_setup(preset, {"fitness.type": "D_MODEL", "domain.steps": 6}, "G")
    rollout = run_rollout(setup, keep_actions=False, record_observations=True)
    assert_array_equal(rollout.observations, run_rollout(setup).observations)
    shorter = rollout
    if preset != "classic":
        shorter = run_rollout(build_setup(preset, {"domain.steps": 2}, "G"))
    later_reward = setup.domain.step_rewards(rollout.trajectory)[len(shorter.actions) :].sum(axis=0)
    assert_allclose(later_reward, rollout.G - shorter.G, atol=1e-5)
    assert setup.fitness.credit(rollout).shape == (len(setup.domain.roster), 32)
