"""Branches start from copies of an environment only if that changes no result."""

import threading

import numpy as np
import pytest
from gymnasium.utils import EzPickle
from numpy.testing import assert_array_equal

from domains.external.step_counter import get_simulator_step_count
from tests.domains.external.counter_environment import (
    CAUSAL_FITNESS,
    CounterEnv,
    make_config,
    make_counter_subclass,
)
from tests.domains.external.fake_environments import make_line_table, sample_line_options
from tests.support import build_setup, make_random_genomes, run_rollout


def measure_influence(config, use_copies=True):
    """Return the causal measure c, and the simulator steps that it took for each episode."""
    setup = build_setup(config)
    vars(setup.domain)["can_copy"] = setup.domain.can_copy and use_copies
    rollout = run_rollout(setup, make_random_genomes(setup, 3))
    step_count = get_simulator_step_count()
    c = setup.fitness.causal_measures[0](rollout, setup.domain.reach).c
    assert c.any()
    return c, (get_simulator_step_count() - step_count) / 6


@pytest.mark.parametrize("seed", range(7))
def test_copies_give_the_influence_of_replays(seed):
    options = sample_line_options(seed)
    domain = make_line_table("gymnasium" if seed % 3 == 0 else "pettingzoo", options)
    config = {"domain": domain, "fitness": CAUSAL_FITNESS | {"horizon": 1 + seed % 2}}
    c, step_count = measure_influence(config)
    expected_c, replay_step_count = measure_influence(config, use_copies=False)
    assert_array_equal(c, expected_c)
    is_copyable = options.container != "closure" and options.noise_source != "global"
    assert (step_count < replay_step_count) == is_copyable


def test_all_influencers_share_one_replay():
    config = make_config(make_counter_subclass(episode_length=40), CAUSAL_FITNESS)
    assert measure_influence(config)[1] < 40 + 2 * 3


class GlobalNoiseEnv(CounterEnv):
    def get_observation(self):
        return super().get_observation() + np.float32(np.random.normal())  # noqa: NPY002


class LateLockEnv(CounterEnv):
    """It cannot be copied at a state that the check's copies skip."""

    episode_length = 20

    def get_info(self):
        self.lock = threading.Lock() if self.t == 3 else None
        return {}


@pytest.mark.parametrize("env", [GlobalNoiseEnv, LateLockEnv])
def test_copies_are_exact_at_every_state(env):
    config = make_config(env, CAUSAL_FITNESS | {"probes": 99})
    assert build_setup(config).domain.can_copy
    assert_array_equal(measure_influence(config)[0], measure_influence(config, False)[0])


class PickledArgumentsEnv(CounterEnv, EzPickle):
    def __init__(self):
        EzPickle.__init__(self)


class ArrayViewEnv(CounterEnv):
    """A copy's `view` no longer shares memory with its `buffer`."""

    def __init__(self):
        self.buffer = np.zeros(2, np.float32)
        self.view = self.buffer[:]

    def get_observation(self):
        self.buffer[:] = super().get_observation()
        return self.view.copy()


class LargeEnv(CounterEnv):
    def __init__(self):
        self.terrain = np.zeros(10**6)


@pytest.mark.parametrize("env", [PickledArgumentsEnv, ArrayViewEnv, LargeEnv])
def test_an_inexact_or_large_copy_is_not_used(env):
    assert not build_setup(make_config(env, CAUSAL_FITNESS)).domain.can_copy
