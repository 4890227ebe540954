"""A PettingZoo environment whose episodes take a chosen time."""

import time
from typing import ClassVar

import numpy as np
from gymnasium.spaces import Box
from pettingzoo import ParallelEnv


class SlowEnv(ParallelEnv):
    """Three agents move towards a target. Each step also computes or sleeps for a fixed time."""

    metadata: ClassVar = {}
    possible_agents: ClassVar = ["agent_0", "agent_1", "agent_2"]
    agent_observation_space = Box(-np.inf, np.inf, (4,))
    agent_action_space = Box(-1, 1, (2,))

    def __init__(self, episode_seconds=0.01, max_cycles=25, sleeps=False):
        self.step_seconds = episode_seconds / max_cycles
        self.max_cycles = max_cycles
        self.sleeps = sleeps

    def observation_space(self, agent):
        return self.agent_observation_space

    def action_space(self, agent):
        return self.agent_action_space

    def get_observations(self):
        observations = np.hstack([self.positions, self.target - self.positions])
        return dict(zip(self.possible_agents, observations, strict=True))

    def reset(self, seed=None, options=None):
        rng = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.positions = rng.uniform(-1, 1, (3, 2))
        self.target = rng.uniform(-1, 1, 2)
        self.step_count = 0
        return self.get_observations(), {name: {} for name in self.agents}

    def step(self, actions):
        deadline = time.thread_time() + self.step_seconds
        if self.sleeps:
            time.sleep(self.step_seconds)
        while not self.sleeps and time.thread_time() < deadline:
            pass
        names = self.agents
        self.positions = self.positions + 0.1 * np.array([actions[name] for name in names])
        self.step_count += 1
        is_over = self.step_count >= self.max_cycles
        self.agents = [] if is_over else names
        return (
            self.get_observations(),
            dict.fromkeys(names, -float(abs(self.target - self.positions).mean())),
            dict.fromkeys(names, False),
            dict.fromkeys(names, is_over),
            {name: {} for name in names},
        )
