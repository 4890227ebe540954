import torch
import vmas
from numpy.testing import assert_allclose
from vmas.scenarios import navigation

from domains.external.vmas_isolation import isolate_rows
from tests.support import build_setup, make_random_genomes, run_rollout

GAPS = [-0.01, 0.003, 0.5]  # between two agents: an overlap, a near miss and a clear miss


def make_navigation(gaps, scenario="navigation"):
    env = vmas.make_env(scenario, len(gaps), seed=0, n_agents=2)
    first, second = env.agents
    positions = torch.zeros(len(gaps), 2)
    first.set_pos(positions.clone(), None)
    positions[:, 0] = first.shape.radius + second.shape.radius + torch.tensor(gaps)
    second.set_pos(positions, None)
    return env


def compute_collision_rewards(env):
    env.scenario.reward(env.agents[0])
    return env.agents[0].agent_collision_rew.tolist()


def test_a_near_miss_has_the_reward_that_it_has_alone():
    expected = [compute_collision_rewards(make_navigation([gap]))[0] for gap in GAPS]
    assert expected == [-1, 0, 0]
    env = make_navigation(GAPS)
    assert compute_collision_rewards(env) == [-1, -1, 0]
    isolate_rows(env)
    assert compute_collision_rewards(env) == expected


def test_a_custom_reward_gets_the_true_distances():
    class DistanceScenario(navigation.Scenario):
        def reward(self, agent):
            self.world.collides(*self.world.agents)
            return self.world.get_distance(*self.world.agents)

    env = make_navigation(GAPS, DistanceScenario())
    isolate_rows(env)
    assert_allclose(env.scenario.reward(env.agents[0]), GAPS, atol=1e-6)


def test_only_the_builtin_reward_is_isolated_in_a_subclass():
    class InheritingScenario(navigation.Scenario):
        pass

    env = make_navigation(GAPS, InheritingScenario())
    isolate_rows(env)
    assert compute_collision_rewards(env) == [-1, 0, 0]
    assert env.world.collides(*env.agents)
    assert_allclose(env.world.get_distance(*env.agents), GAPS, atol=1e-6)


def test_give_way_has_the_obstacle_penalties_that_each_row_has_alone():
    def compute_penalties(heights):
        env = vmas.make_env("give_way", len(heights), seed=0, obstacle_collision_penalty=-1)
        isolate_rows(env)
        agent = env.agents[0]
        agent.set_pos(torch.tensor([[-1, height] for height in heights]), None)
        agent.action.u = torch.zeros(len(heights), 2)
        env.scenario.reward(agent)
        return agent.obstacle_collision_rew.tolist()

    heights = [0.0, 0.1]
    assert compute_penalties(heights) == [compute_penalties([y])[0] for y in heights] == [0, -1]


def test_training_gives_each_episode_of_navigation_the_G_of_any_other_batch():
    setup = build_setup({"domain": {"type": "vmas", "scenario": "navigation", "steps": 30}})
    genomes = make_random_genomes(setup, 64)
    all_G = run_rollout(setup, genomes, episodes=4).G.reshape(4, 64)
    first_G = run_rollout(setup, genomes[:, :8], episodes=4).G.reshape(4, 8)
    assert_allclose(first_G, all_G[:, :8], atol=1e-4)
