"""A custom learner: hill climbing on the whole team."""

import numpy as np

import coevo


class HillClimbing(coevo.Learner):
    generations: int = 100
    width: float = 0.3

    def start(self, setup, number):
        return Climb(setup, number)


class Climb(coevo.Trial):
    def __init__(self, setup, number):
        super().__init__(setup, number)
        self.team = np.zeros((len(setup.domain.roster), setup.genes), np.float32)

    def step(self):
        self.steps += 1
        rng = self.stream(self.steps)
        agent_count, gene_count = self.team.shape
        shape = agent_count, 32, gene_count
        teams = rng.normal(self.team[:, None], self.setup.learner.width, shape)
        scores = self.score(teams, self.setup.domain.spawn(rng, 8))
        self.team = teams[:, scores.G.argmax()]
        self.test(self.team)

    def snapshot(self):
        return {"champion": self.team}

    def restore(self, state):
        self.team = state["champion"]


if __name__ == "__main__":
    config = {"extends": "poi-capture", "learner": HillClimbing(generations=20), "trials": 2}
    print(coevo.train(config, only="G"))
