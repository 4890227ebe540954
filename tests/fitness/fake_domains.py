"""Domains whose true per-agent rewards are known."""

import numpy as np

import coevo

WALKERS_TYPE = f"{__name__}:Walkers"


class Walkers(coevo.Domain):
    """Each agent's reward is how much closer it gets to its own goal.

    A state is [agent, 3, xy, batch]. The three rows are the offset to the agent's goal, the
    message that it has received, and noise that no agent observes.
    """

    steps: int = 8
    agent_count: int = 4
    has_speaker: bool = False  # whether the second agent observes the first one's action
    is_fully_observable: bool = False  # whether each agent observes all the others
    has_random_reward: bool = False  # whether the reward is noise
    padding: int = 0
    max_distance: float = 99  # an episode ends once the first agent is this far from its goal

    @property
    def roster(self):
        width = (4 * self.agent_count if self.is_fully_observable else 4) + self.padding
        return [
            coevo.Agent(f"walker_{index}", "walker", width, 2) for index in range(self.agent_count)
        ]

    def spawn(self, rng, episodes):
        return rng.uniform(-1, 1, (self.agent_count, 3, 2, episodes)) * [[[1]], [[0]], [[1]]]

    def observe(self, state):
        local_observations = state[:, :2].reshape(self.agent_count, 4, -1)
        observations = (
            np.tile(np.vstack(local_observations), (self.agent_count, 1, 1))
            if self.is_fully_observable
            else local_observations
        )
        return np.pad(observations, [(0, 0), (0, self.padding), (0, 0)])

    def step(self, state, actions):
        state = state.copy()
        state[:, 0] -= 0.15 * actions
        state[1, 1] = actions[0] * self.has_speaker
        state[:, 2] = np.sin(1e3 * (state[:, 2] + actions))
        return state

    def episode_lengths(self, states, batch):
        is_too_far = np.linalg.norm(np.array(states)[1:-1, 0, 0], axis=1) > self.max_distance
        if len(states) == 1:
            return np.zeros(batch, int)
        return 1 + (is_too_far.cumsum(axis=0) == 0).sum(axis=0)

    def rewards(self, trajectory):
        states = np.array(trajectory.states)
        if self.has_random_reward:
            return states[1:, :, 2, 0]
        return -np.diff(np.linalg.norm(states[:, :, 0], axis=2), axis=0)

    def team_reward(self, trajectory, presence):
        return (trajectory.rewards * presence[1:]).sum(axis=(0, 1))


class TerminalWalkers(Walkers):
    """The reward is minus each agent's distance from its goal, at an episode's last step only."""

    hides_final_state: bool = False  # whether observations are 0 from an episode's last state on
    has_varied_lengths: bool = False  # whether the spawn selects a length from 1 to `steps`
    padding_value: float = 0  # what agents observe after the last state

    def spawn(self, rng, episodes):
        state = super().spawn(rng, episodes)
        shortest = 1 if self.has_varied_lengths else self.steps
        state[:, 2] = rng.integers(shortest, self.steps + 1, episodes)  # the remaining steps
        return state

    def observe(self, state):
        remaining = state[0, 2, 0]
        observations = super().observe(state) * ((remaining > 0) | (not self.hides_final_state))
        return np.where(remaining < 0, self.padding_value, observations)

    def step(self, state, actions):
        next_state = super().step(state, actions)
        next_state[:, 2] = state[:, 2] - 1
        return next_state

    def episode_lengths(self, states, batch):
        return np.minimum(states[0][0, 2, 0].astype(int), len(states) - 1)

    def rewards(self, trajectory):
        states = np.array(trajectory.states[1:]).reshape(-1, *trajectory.states[0].shape)
        return -np.linalg.norm(states[:, :, 0], axis=2) * (states[:, :, 2, 0] == 0)
