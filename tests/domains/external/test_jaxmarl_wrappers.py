"""JaxMARL environments inside the library's wrappers."""

import jax
import jaxmarl
import numpy as np
from jaxmarl.wrappers.baselines import LogWrapper
from numpy.testing import assert_allclose

from domains.external.jaxmarl_domain import JaxSimulator
from tests.domains.external.fake_environments import (
    LineOptions,
    define_jaxmarl_line,
)

MASKED_OPTIONS = LineOptions(goal_distance=0.5, is_discrete=True, has_masks=True)


def make_wrapped_line():
    env = define_jaxmarl_line()(MASKED_OPTIONS)
    env.num_agents = 2
    env.get_avail_actions = vars(env).pop("get_legal_moves")
    return LogWrapper(env)


def test_a_wrapped_environment_keeps_its_masks():
    simulator = JaxSimulator(make_wrapped_line(), jax.devices("cpu")[0])
    assert simulator.reset(np.arange(1)).masks[0].tolist() == [[True, False, True]]


def test_a_wrapped_environment_is_not_reset_at_its_last_step():
    simulator = JaxSimulator(make_wrapped_line(), jax.devices("cpu")[0])
    env_state = simulator.reset(np.arange(1)).env_state
    time_step, _, is_over = jax.jit(simulator.step)(env_state, [np.array([2])] * 2)
    assert is_over[0]
    assert_allclose(time_step.observations[0], [[1, 1, 1 / 3]])


def test_a_wrapped_environment_keeps_its_null_actions_and_positions():
    env = LogWrapper(jaxmarl.make("MPE_simple_v3"))
    simulator = JaxSimulator(env, jax.devices("cpu")[0])
    env_state = simulator.reset(np.arange(1)).env_state
    assert (simulator.null_actions, simulator.extra_steps) == ([0], 1)
    assert_allclose(simulator.get_positions(env_state), env_state[0].env_state.p_pos[:, :1])
