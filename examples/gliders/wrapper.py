import numpy as np
from gymnasium.spaces import Box
from pettingzoo import ParallelEnv
from soaring import RADIUS, Soaring, compute_lift


class SoaringEnv(ParallelEnv):
    def __init__(self, **args):
        self.sim = Soaring(**args)
        self.possible_agents, self.max_cycles = self.sim.names, self.sim.duration
        self.observation_space = lambda agent: Box(-np.inf, np.inf, (2,))
        self.action_space = lambda agent: Box(-1, 1, (2,))

    def reset(self, seed=None, options=None):
        self.sim.reset(seed)
        self.agents = self.possible_agents
        return dict(zip(self.agents, self.sim.observe(), strict=True)), {}

    def step(self, actions):
        lift, energy = self.sim.step(np.array([actions[agent] for agent in self.agents]))
        observations = dict(zip(self.agents, self.sim.observe(), strict=True))
        results = lift, False, self.sim.time == self.sim.duration  # reward, terminated, truncated
        return observations, *(dict.fromkeys(self.agents, x) for x in results), {"energy": energy}

    def get_positions(self):
        return self.sim.positions

    def get_landmarks(self):
        thermals = enumerate(self.sim.thermals)
        return {f"thermal_{i}": {"position": xy, "radius": RADIUS} for i, xy in thermals}

    def save_state(self):
        return self.sim.positions, self.sim.thermals


def compute_team_reward(states, presence):
    positions, thermals = map(np.array, zip(*states[1:], strict=True))
    return compute_lift(positions, thermals, is_included=presence[1:] > 0)
