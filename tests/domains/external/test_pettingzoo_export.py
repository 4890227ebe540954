"""Domains exported as PettingZoo environments."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pettingzoo.test import parallel_api_test, parallel_seed_test

import coevo
from examples.own_domain import Lookout
from tests.domains.external.fake_environments import (
    TIME_LIMIT,
    LineOptions,
    PettingZooLine,
    make_line_table,
)
from tests.support import build_setup, make_random_genomes, run_rollout

LIBRARIES = ["pettingzoo", "gymnasium", "vmas", "jaxmarl"]


def run_episode(env, action=1):
    """Return the results of every step of an episode in which all agents take `action`."""
    env.reset(seed=0)
    results = []
    while env.agents:
        actions = {agent: np.full(env.action_space(agent).shape, action) for agent in env.agents}
        results.append(env.step(actions))
    return results


def get_flags(result, agent):
    """Return whether `agent` is terminated and whether it is truncated in a step's `result`."""
    return result[2][agent], result[3][agent]


@pytest.mark.parametrize("library", LIBRARIES)
def test_an_episode_that_terminates_at_the_last_step_returns_its_final_observation(library):
    domain = make_line_table(library, LineOptions(goal_distance=1.5)) | {"steps": 2}
    env = coevo.parallel_env({"domain": domain})
    agent = env.possible_agents[0]
    result = run_episode(env)[-1]
    assert_allclose(result[0][agent][:2], [2, 2])
    assert get_flags(result, agent) == (True, False)


class TruncatingLine(PettingZooLine):
    def step(self, actions):
        observations, rewards, terminations, truncations, infos = super().step(actions)
        return observations, rewards, truncations, terminations, infos


@pytest.mark.parametrize(
    ("library", "settings", "expected_length"),
    [
        ("pettingzoo", {"steps": 3}, 3),
        ("pettingzoo", {"env": TruncatingLine, "steps": 20}, TIME_LIMIT),
        ("gymnasium", {"args": {"options": LineOptions(), "max_episode_steps": 3}, "steps": 20}, 3),
        ("vmas", {"args": {"options": LineOptions(), "max_steps": 3}}, 3),
        ("jaxmarl", {"env": "MPE_simple_v3", "args": {"max_steps": 2}, "null_action": {}}, 3),
    ],
)
def test_a_time_limit_truncates(library, settings, expected_length):
    env = coevo.parallel_env({"domain": make_line_table(library) | settings})
    results = run_episode(env)
    assert len(results) == expected_length
    assert get_flags(results[-1], env.possible_agents[0]) == (False, True)


def test_an_agent_that_leaves_early_gets_its_final_observation():
    domain = make_line_table("pettingzoo", LineOptions(termination_step=3))
    result = run_episode(coevo.parallel_env({"domain": domain}))[2]
    assert_allclose(result[0]["a_1"], [3, 3, 1])
    assert result[2] == {"a_0": False, "a_1": True}


class Race(Lookout):
    def is_over(self, state):
        return bool((state[0] > 0.5).all())


def test_actions_are_clipped_to_their_space():
    results = run_episode(coevo.parallel_env({"domain": Race}), action=np.float32(9))
    assert len(results) == 3  # the number of steps that `Race` takes with actions of 1
    assert get_flags(results[-1], "seeker") == (True, False)


def test_a_custom_domain_that_is_over_at_its_last_step_terminates():
    env = coevo.parallel_env({"domain": Race}, {"domain.steps": 3})
    assert get_flags(run_episode(env)[-1], "seeker") == (True, False)


def test_the_state_holds_observations_then_positions_then_elapsed_time():
    env = coevo.parallel_env({"domain": make_line_table("vmas")})
    env.reset(seed=0)
    env.step({"a_0": [0.5, 0.25], "a_1": [-1, 0]})
    assert_allclose(env.state(), [0.5, -1, 0.5, -1, 0.5, 0.25, -1, 0, 1 / TIME_LIMIT], 1e-6)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "config",
    [
        "herding",
        "gridworld",
        {"domain": {"type": "beach"}, "learner": {"type": "q-learning"}},
        {"domain": Lookout},
        {"domain": make_line_table("pettingzoo", LineOptions(termination_step=3))},
        {"domain": make_line_table("gymnasium", LineOptions(is_discrete=True, has_masks=True))},
    ],
    ids=["rover", "gridworld", "beach", "custom", "pettingzoo", "gymnasium"],
)
def test_every_family_of_domains_follows_the_parallel_api(config):
    env = coevo.parallel_env(config)
    parallel_api_test(env, num_cycles=60)
    assert env.state_space.contains(env.state())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("relay", {}),
        ("poi-capture", {"domain.agents.rover.behaviour": "follow"}),
        ("gridworld", {}),
    ],
)
def test_built_in_domains_pass_pettingzoos_own_tests(preset, overrides):
    parallel_api_test(coevo.parallel_env(preset, overrides), num_cycles=100)
    parallel_seed_test(lambda: coevo.parallel_env(preset, overrides))


class ScriptedSenderDomain(coevo.Domain):
    """A scripted agent always takes action 2, which the learning agent then observes."""

    steps: int = 2

    @property
    def roster(self):
        return [
            coevo.Agent("sender", "sender", 1, 3, discrete=True, learns=False),
            coevo.Agent("receiver", "receiver", 1, 1),
        ]

    def spawn(self, rng, episodes):
        return np.zeros((2, 1, episodes))

    def observe(self, state):
        return state

    def script(self, state, agents, actions):
        actions[0] = [[0.25], [-1], [0.5]]

    def step(self, state, actions):
        return actions[[0, 0], :1]

    def team_reward(self, trajectory, presence):
        return trajectory.states[-1][1, 0]


def test_an_exported_scripted_agent_takes_the_choice_with_its_highest_score():
    env = coevo.parallel_env({"domain": ScriptedSenderDomain})
    env.reset(seed=0)
    assert env.step({"receiver": [0]})[0]["receiver"] == [2]


class MaskedDomain(ScriptedSenderDomain):
    """The discrete agent may not repeat its last action, and is terminated by action 2."""

    steps: int = 4

    @property
    def roster(self):
        return [coevo.Agent("selector", "a", 1, 3, discrete=True), coevo.Agent("mover", "b", 1, 4)]

    def allowed(self, state):
        return np.array([np.arange(4)[:, None] != state[0], np.ones((4, state.shape[2]), bool)])

    def get_output_noise(self, state):
        return np.float32([7, 0.5])[:, None, None] + np.zeros((4, state.shape[2]))

    def playing(self, state):
        return state[:, 0] != 2

    def step(self, state, actions):
        return actions[:, :1]

    @property
    def null_actions(self):
        raise coevo.InputError("no null action is known")


def test_a_step_applies_the_domains_masks_and_noise():
    env = coevo.parallel_env({"domain": MaskedDomain})
    assert env.reset(seed=0)[1]["selector"]["action_mask"].tolist() == [0, 1, 1]
    observations, *_, infos = env.step({"selector": 1, "mover": [0.25] * 4})
    assert (observations["selector"], observations["mover"], infos["mover"]) == ([1], [0.75], {})
    assert infos["selector"]["action_mask"].tolist() == [1, 0, 1]
    assert env.step({"selector": 0, "mover": [0.75] * 4})[0]["mover"] == [1]


def test_an_omitted_action_requires_a_known_null_action():
    env = coevo.parallel_env({"domain": MaskedDomain})
    env.reset(seed=0)
    with pytest.raises(coevo.InputError, match="no null action"):
        env.step({"selector": 1})


def test_an_inactive_agent_is_terminated_while_the_others_continue():
    env = coevo.parallel_env({"domain": MaskedDomain})
    env.reset(seed=0)
    assert env.step({"selector": 2, "mover": [0] * 4})[2] == {"selector": True, "mover": False}
    assert [list(values) for values in env.step({"mover": [0] * 4})] == [["mover"]] * 5
    assert env.agents == ["mover"]


def test_an_exported_rover_domains_rewards_sum_to_G():
    direct_setup = build_setup("crowd", only="G")
    wrapped_setup = build_setup(
        {"domain": {"type": "pettingzoo", "env": "coevo:parallel_env", "args": {"config": "crowd"}}}
    )
    genomes = make_random_genomes(direct_setup, 1)
    wrapped_rollout = run_rollout(wrapped_setup, genomes, episodes=1)
    seed = int(wrapped_rollout.trajectory.states[0].replay_log.seeds[0])
    assert wrapped_rollout.G[0] == pytest.approx(
        run_rollout(direct_setup, genomes, episodes=1, seed=seed).G[0], rel=1e-3
    )
    assert wrapped_rollout.G[0] > 0
