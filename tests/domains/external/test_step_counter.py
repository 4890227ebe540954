"""The step counter equals the steps that an environment really executes."""

import pytest

from domains.external.step_counter import get_simulator_step_count
from tests.domains.external.counter_environment import (
    CAUSAL_FITNESS,
    evaluate_teams,
    make_counter_subclass,
)
from tests.domains.external.fake_environments import TIME_LIMIT, make_line_table
from tests.support import build_setup, make_random_genomes, run_rollout


@pytest.mark.parametrize("fitness", [{"type": "D"}, CAUSAL_FITNESS])
def test_checks_replays_and_branches_are_counted(fitness):
    agent_steps = []
    env = make_counter_subclass(
        compute_reward=lambda self, action: agent_steps.append(1) or float(action[0])
    )
    initial_count = get_simulator_step_count()
    evaluate_teams(env, fitness)
    assert get_simulator_step_count() - initial_count == len(agent_steps) / 2


@pytest.mark.parametrize("keep_actions", [False, True])
def test_every_row_of_a_batched_environment_is_counted(keep_actions):
    setup = build_setup({"domain": make_line_table("vmas") | {"exact": False}})
    initial_count = get_simulator_step_count()
    run_rollout(setup, make_random_genomes(setup, 3), keep_actions=keep_actions)
    assert get_simulator_step_count() - initial_count == 3 * 2 * TIME_LIMIT
