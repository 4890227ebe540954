"""A simulator of one episode at a time, in which scouts lead gliders to thermals.

A glider gains lift in a thermal, but senses only the nearest scout. A scout senses the nearest
thermal, but gains no lift. There are as many scouts as gliders and thermals, and scouts come first.
"""

import numpy as np

RADIUS = 2.0  # of a thermal


def compute_lift(positions, thermals, is_included=None):
    """Return the team's total lift. Each thermal lifts only the nearest included glider.

    The arguments are [aircraft, xy], [thermal, xy] and bool [aircraft]. They may all have a leading
    axis of steps.
    """
    gliders = slice(thermals.shape[-2], None)
    offsets = thermals[..., None, :] - positions[..., None, gliders, :]
    lifts = np.exp(-np.vecdot(offsets, offsets) / RADIUS**2)
    if is_included is not None:
        lifts *= is_included[..., None, gliders]
    return lifts.max(axis=-1).sum()


def find_nearest_offsets(sources, targets):
    """Return the vector from each of `sources` to the nearest of `targets`."""
    offsets = targets - sources[:, None]
    return offsets[np.arange(len(sources)), np.vecdot(offsets, offsets).argmin(axis=1)]


class Soaring:
    """Each scout and glider start at one airfield, 5 away from a thermal in a random direction."""

    def __init__(self, pair_count=4, duration=12):
        self.names = [f"{kind}_{i}" for kind in ("scout", "glider") for i in range(pair_count)]
        self.airfields = np.array([divmod(i, 2) for i in range(pair_count)]) * 14.0
        self.duration = duration

    def reset(self, seed):
        bearings = np.random.default_rng(seed).uniform(0, 2 * np.pi, len(self.airfields))
        self.thermals = self.airfields + 5 * np.column_stack([np.cos(bearings), np.sin(bearings)])
        self.positions = np.vstack([self.airfields, self.airfields])
        self.time = 0

    def observe(self):
        """Return each aircraft's sensor reading, as [aircraft, xy]."""
        scouts, gliders = self.positions.reshape(2, -1, 2)
        scout_readings = find_nearest_offsets(scouts, self.thermals)
        return np.concatenate([scout_readings, find_nearest_offsets(gliders, scouts)])

    def step(self, velocities):
        """Fly at `velocities` [aircraft, xy]. Return the lift, and each aircraft's energy use."""
        self.positions += velocities
        self.time += 1
        return compute_lift(self.positions, self.thermals), np.vecdot(velocities, velocities)
