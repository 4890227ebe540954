"""A custom potential: the emptier an agent's section of the Beach, the better."""

import numpy as np

import coevo


def elbow_room(domain, cells, scale: float = 10.0):
    return scale / np.bincount(cells)[cells]


if __name__ == "__main__":
    settings = {"fitness.potential": elbow_room, "learner.episodes": 1000, "trials": 3}
    print(coevo.train("beach", settings, only=["G", "D"]))
