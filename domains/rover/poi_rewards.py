"""POI reward functions, which the `worth` setting selects, and the choice of a POI's scorers.

A reward function takes the POI's value [...] and the distances [k, ...] of its k nearest scorers at
one state. It is called only where all k are within the capture radius, and the distances are
clipped from below at `min_distance`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from domains.core.component import resolve_function
from domains.core.reference_digests import reference_implementation


def product(value: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return value × k × Π 1 / d. With k = 1, this is Equation 6 of the influence paper."""
    return np.asarray(value * len(distances) / distances.prod(axis=0))


def mean_distance(value: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return value / mean d."""
    return np.asarray(value / distances.mean(axis=0))


def inverse_square(value: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return value / mean d²."""
    return np.asarray(value / (distances**2).mean(axis=0))


def binary(value: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return the full value, whatever the distances."""
    return value


POI_REWARD_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "product": product,
    "mean-distance": mean_distance,
    "inverse-square": inverse_square,
    "binary": binary,
}
SCORE_REDUCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {  # from rewards [state, batch]
    "best": lambda rewards: rewards.max(axis=0),
    "final": lambda rewards: rewards[-1],
    "sum": lambda rewards: rewards.sum(axis=0),
}


@reference_implementation("b379ee65170e")
def resolve_poi_reward(setting: Any) -> Callable[..., np.ndarray]:
    """Return the function for a `worth` setting. The digest covers `POI_REWARD_FUNCTIONS`."""
    return resolve_function(setting, POI_REWARD_FUNCTIONS)


def select_nearest_scorers(
    distances: np.ndarray, presence: np.ndarray, roles: np.ndarray, required_counts: Sequence[int]
) -> np.ndarray:
    """Return the distances [k, ...] of the scorers that count for a POI.

    The POI needs `required_counts[role]` scorers in each role. A role is one kind of agent, or any
    kind if the coupling is a single number. The result is ordered by role and then by distance, and
    is infinite where a scorer is missing. `distances` and `presence` are [scorer, ...], and a
    scorer that is out of range has an infinite distance.
    """
    nearest = [
        np.full((count, *distances.shape[1:]), np.inf, np.float32) for count in required_counts
    ]
    for distance, count, role in zip(distances, presence, roles, strict=True):
        _insert_distance(nearest[role], np.where(count > 0, distance, np.inf))
    # Each extra copy, as D++ adds them, is assigned to the first role that lacks a scorer.
    for distance, count, role in zip(distances, presence, roles, strict=True):
        for copy_index in range(1, count.max()):
            is_unfilled = np.isinf([role_distances[-1] for role_distances in nearest])
            copy_role = np.where(is_unfilled.any(axis=0), is_unfilled.argmax(axis=0), role)
            for role_index, role_distances in enumerate(nearest):
                is_assigned = (count > copy_index) & (copy_role == role_index)
                _insert_distance(role_distances, np.where(is_assigned, distance, np.inf))
    return np.concatenate(nearest)


def _insert_distance(nearest: np.ndarray, distance: np.ndarray) -> None:
    """Insert `distance` into the sorted array `nearest` in place, dropping the largest entry."""
    for row in nearest:
        row[:], distance = np.minimum(row, distance), np.maximum(row, distance)
