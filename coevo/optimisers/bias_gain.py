"""Adapts the step size of a subpopulation's biases, relative to that of its weights.

Small biases make a network respond to its inputs, but a constant action needs large ones. So the
first few members are probes, whose biases deviate from the mean by MAX_GAIN times the step size.
The other members' biases deviate by `gain` times the step size. After each round,

    log gain  ←  log gain + GAIN_LEARNING_RATE × (selection + agreement) − GAIN_DECAY

within [1, MAX_GAIN]. `selection` measures how well the probes ranked, and `agreement` whether the
biases' gradient continues its earlier direction. Under random selection, both are z-scores.
"""

import math

import numpy as np

from domains.kernels.compiled import kernel

MAX_GAIN = 10.0
GAIN_LEARNING_RATE = 0.3
GAIN_DECAY = 0.3
INITIAL_PROBE_FRACTION = 0.25
PROBE_DECAY_ROUNDS = 20  # after this many rounds, half as many members are probes
BIAS_PATH_DECAY = 0.8


def count_probes(population_size: int, round_count: int) -> int:
    """Return how many members are probes. It falls, since they are wasted where `gain` stays 1."""
    fraction = INITIAL_PROBE_FRACTION / (1 + round_count / PROBE_DECAY_ROUNDS)
    return math.ceil(fraction * population_size)


def compute_member_gains(gains: np.ndarray, population_size: int, probe_count: int) -> np.ndarray:
    """Return the factor [..., member] on each member's bias deviations, given `gains` [...]."""
    member_gains = np.empty((*gains.shape, population_size), np.float32)
    member_gains[..., :probe_count] = MAX_GAIN
    member_gains[..., probe_count:] = gains[..., None]
    return member_gains


@kernel
def scale_biases(
    deviations: np.ndarray, bias_indices: np.ndarray, member_gains: np.ndarray
) -> None:
    """Multiply the biases in `deviations` [subpopulation, member, gene] by `member_gains`
    [member]. This is a kernel because NumPy indexes scattered columns slowly."""
    for gene in bias_indices:
        if not 0 <= gene < deviations.shape[2]:
            raise IndexError("`bias_indices` has an index that is not a gene's")
    for subpopulation in range(len(deviations)):
        for member in range(deviations.shape[1]):
            for gene in bias_indices:
                deviations[subpopulation, member, gene] *= member_gains[member]


def compute_probe_selection(weights: np.ndarray, probe_count: int) -> np.ndarray:
    """Return the z-score [...] of the probes' total weight, given `weights` [..., member] that sum
    to 0, with norm 1."""
    fraction = probe_count / weights.shape[-1]
    return np.asarray(weights[..., :probe_count].sum(axis=-1) / (fraction * (1 - fraction)) ** 0.5)


def update_paths(
    paths: np.ndarray, gradients: np.ndarray, decay: float
) -> tuple[np.ndarray, np.ndarray]:
    """Add the directions of `gradients` to `paths`, the decayed sums of earlier directions. Both
    are [path, gene].

    Returns:
        The new paths, and the agreement [path] of each gradient with its old path: their cosine
        similarity times √(gene count), which is a z-score if the gradients are independent.
    """
    directions = gradients / _compute_norms(gradients)[:, None]
    cosines = np.vecdot(directions, paths) / _compute_norms(paths)
    return decay * paths + directions, cosines.astype(float) * gradients.shape[1] ** 0.5


def _compute_norms(rows: np.ndarray) -> np.ndarray:
    # `np.sqrt` would round a few norms differently, and so change the result of every seed.
    return np.array([max(square**0.5, 1e-12) for square in np.vecdot(rows, rows)], rows.dtype)


def update_gain(gain: float, evidence: float) -> float:
    """Return the next gain, given `evidence`, which is selection + agreement."""
    return min(max(gain * math.exp(GAIN_LEARNING_RATE * evidence - GAIN_DECAY), 1.0), MAX_GAIN)
