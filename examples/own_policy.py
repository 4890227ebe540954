"""A custom policy: linear, with momentum as its memory."""

import numpy as np

import coevo


class Momentum(coevo.Policy):
    inertia: float = 0.5

    def genome_size(self, agent):
        return agent.actions * agent.observations

    def act(self, agent, genomes, observations, memory):
        weights = genomes.reshape(agent.actions, agent.observations, -1)
        action = np.tanh((weights * observations).sum(axis=1))
        if memory is not None:
            action = self.inertia * memory + (1 - self.inertia) * action
        return action, action


if __name__ == "__main__":
    settings = {"policy": Momentum(inertia=0.3), "learner.generations": 30, "trials": 2}
    print(coevo.train("poi-capture", settings, only="dynamic"))
