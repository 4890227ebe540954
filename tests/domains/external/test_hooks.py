"""The `positions` hook."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from domains.external.hooks import save_state_copy
from tests.domains.external.counter_environment import CounterEnv, make_config
from tests.domains.external.fake_environments import LineOptions, make_line_table
from tests.support import build_setup, make_random_genomes, run_rollout


@pytest.mark.parametrize("library", ["pettingzoo", "gymnasium"])
def test_positions_come_from_the_hook(library):
    domain = make_line_table(library) | {"positions": lambda env: [(x, env.t) for x in env.x]}
    setup = build_setup({"domain": domain, "fitness": {"type": "D_IND", "influence": "distance"}})
    rollout = run_rollout(setup, make_random_genomes(setup, 2))
    assert_allclose(rollout.positions[1:, :, 0], rollout.actions[:, :, 0].cumsum(axis=0), atol=1e-5)
    assert_array_equal(rollout.positions[:, 0, 1, 0], range(8))


def test_an_agent_that_has_left_keeps_its_last_position():
    def get_positions(env):
        return [(0, env.t), (0, env.t if env.t < 3 else np.nan)]

    domain = make_line_table("pettingzoo", LineOptions(termination_step=3))
    setup = build_setup({"domain": domain | {"positions": get_positions}})
    rollout = run_rollout(setup, make_random_genomes(setup, 1))
    assert_array_equal(rollout.positions[:, 1, 1, 0], [0, 1, 2, 2, 2, 2, 2, 2])


@pytest.mark.parametrize(
    ("positions", "message"),
    [
        (lambda env: env.missing, r"positions raised AttributeError.*\(test_hooks.py, line \d+\)"),
        (lambda env: np.zeros((2, 3)), r"positions must return.*\(2, 2\).*shape \(2, 3\)"),
        (lambda env: [(0, 0)] * len(env.agents), r"positions must return.*shape \(0,\)"),
        (lambda env: [(0, 0), (0,)], r"positions must return.*\[\(0, 0\), \(0,\)\]"),
        (lambda env: {"a_0": (0, 0)}, "positions must return.*a_0"),
        (lambda env: [(0, 0), (0, np.nan)], "positions returned NaN or infinity for a_1"),
        ("numpy:missing", "domain.positions = .*missing"),
    ],
)
def test_an_invalid_positions_hook_is_named_before_training(positions, message):
    with pytest.raises(coevo.InputError, match=message):
        build_setup(make_config(CounterEnv, positions=positions))


@pytest.mark.parametrize(
    ("fitness", "setting"), [({"type": "D++"}, "team_reward"), ({"type": "D_IND"}, "positions")]
)
def test_a_fitness_names_the_hook_that_it_needs(fitness, setting):
    with pytest.raises(coevo.InputError, match=rf"without domain\.{setting}"):
        build_setup(make_config(CounterEnv, fitness))


def test_a_saved_state_is_a_read_only_copy():
    array = np.zeros(2)
    (saved_array,) = save_state_copy(lambda env: {"arrays": [array]}, None)["arrays"]
    array += 1
    assert saved_array.tolist() == [0, 0]
    assert not saved_array.flags.writeable
