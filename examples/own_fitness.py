"""A custom fitness: a blend of G and D."""

import numpy as np

import coevo


def blend(rollout, weight: float = 0.5):
    agents = range(len(rollout.domain.roster))
    return np.array([rollout.G - weight * rollout.G_without(i) for i in agents])


if __name__ == "__main__":
    settings = {"fitness.type": blend, "learner.generations": 30}
    print(coevo.train("pairs", settings, sweep={"fitness.weight": [0, 0.5, 1]}, only="G"))
