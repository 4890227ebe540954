"""A minimal PettingZoo environment, which tests subclass to add one irregularity at a time."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from tests.support import build_setup, make_random_genomes, run_rollout

SMALL_LEARNER = {"population": 4, "episodes": 2, "test_episodes": 2, "generations": 1}
CAUSAL_FITNESS = {"type": "D_IND", "influence": "causal"}


class CounterEnv(ParallelEnv):
    """Two agents add their actions to a counter for six steps. Each reward equals the action."""

    metadata: ClassVar = {}
    possible_agents: ClassVar = ["a_0", "a_1"]
    agent_action_space = spaces.Box(-2, 2, (1,))
    agent_observation_space = spaces.Box(-np.inf, np.inf, (2,))
    episode_length = 6

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def action_space(self, agent):
        return self.agent_action_space

    def observation_space(self, agent):
        return self.agent_observation_space

    def get_observation(self):
        return np.float32([self.t, self.total / 9])

    def get_info(self):
        return {}

    def compute_reward(self, action):
        return float(np.sum(action))

    def reset(self, seed=None, options=None):
        self.t = 0
        self.total = 0.0
        self.agents = list(self.possible_agents)
        observations = dict.fromkeys(self.agents, self.get_observation())
        return observations, dict.fromkeys(self.agents, self.get_info())

    def step(self, actions):
        assert all(map(self.agent_action_space.contains, actions.values()))
        rewards = {agent: self.compute_reward(action) for agent, action in actions.items()}
        self.t += 1
        self.total += float(np.sum([*actions.values()]))
        self.agents = self.agents if self.t < self.episode_length else []
        observations = dict.fromkeys(actions, self.get_observation())
        terminations = dict.fromkeys(actions, not self.agents)
        infos = dict.fromkeys(actions, self.get_info())
        return observations, rewards, terminations, dict.fromkeys(actions, False), infos

    def render(self):
        return np.full((8, 8, 3), 40 * self.t, np.uint8) if self.render_mode else None


def make_counter_subclass(**attributes):
    return type("CounterSubclass", (CounterEnv,), attributes)


def make_config(env, fitness=None, **domain_settings):
    domain = {"type": "pettingzoo", "env": env, **domain_settings}
    return {"domain": domain, "fitness": fitness or {}, "learner": SMALL_LEARNER, "trials": 1}


def evaluate_teams(env, fitness=None, **domain_settings):
    """Roll out four random teams in `env`, and return the rollout and its credit."""
    setup = build_setup(make_config(env, fitness, **domain_settings))
    rollout = run_rollout(setup, make_random_genomes(setup, 4))
    return rollout, setup.fitness.credit(rollout)
