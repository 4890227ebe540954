"""A rover domain with a custom POI reward function, sensor, motion and behaviour."""

import numpy as np

import coevo


def gaussian(value, distances, width=3.0):
    """POI reward: a Gaussian of the farthest scorer's distance."""
    return value * np.exp(-((distances.max(axis=0) / width) ** 2))


def compass(sensed):
    """Sensor: the mean direction to the entities in range, weighted towards the nearer ones."""
    weights = sensed.value / np.maximum(sensed.distance, 1) ** 2
    return np.stack([(weights * sensed.dx).sum(axis=1), (weights * sensed.dy).sum(axis=1)], axis=1)


def in_a_current(agents, actions, current=0.2):
    """Motion: the usual moves, in water that flows east."""
    return agents.position + agents.speed * actions + np.float32([[current], [0]])


def to_the_nearest_poi(agents, sensed):
    """Behaviour: head for the nearest POI in range, and stop on it."""
    is_target = (sensed.value > 0) & ~sensed.is_agent[:, None]
    nearest = np.where(is_target, sensed.distance, np.inf).argmin(axis=1, keepdims=True)
    offsets = [np.take_along_axis(d * is_target, nearest, axis=1) for d in (sensed.dx, sensed.dy)]
    return np.concatenate(offsets, axis=1) / agents.speed


if __name__ == "__main__":
    components = {
        "domain.pois.poi.worth": gaussian,
        "domain.agents.drone.sensor": compass,
        "domain.agents.rover.motion": in_a_current,
    }
    sweep = {"domain.agents.rover.motion_args.current": [0, 0.5]}
    settings = components | {"learner.generations": 30, "trials": 2}
    print(coevo.train("poi-capture", settings, sweep=sweep, only="dynamic"))
