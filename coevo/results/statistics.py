"""Error bars, summaries of a curve, and significance tests."""

from collections.abc import Mapping
from math import comb
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit  # scipy.stats would add a second to every command

from coevo.core.records import MetricSpec

MIN_RELATIVE_STD = 0.03  # a fraction of the upper bound; docs/statistics.md gives the coverage
ROUNDING_TOLERANCE = 1e-10  # a relative difference below this is floating-point error


def count_trials(values: np.ndarray) -> np.ndarray:
    """Return the number of values that are not NaN, over the first axis."""
    return np.asarray(np.count_nonzero(~np.isnan(values), axis=0))


def compute_mean(values: np.ndarray) -> np.ndarray:
    """Return the mean over the first axis, ignoring NaN."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis=0) / count_trials(values))


def compute_sem(values: np.ndarray) -> np.ndarray:
    """Return the standard error of the mean over the first axis, ignoring NaN.

    It is NaN for fewer than two trials.
    """
    counts = count_trials(values)
    squared_error = np.nansum((values - compute_mean(values)) ** 2, axis=0)
    return np.asarray(np.sqrt(squared_error / np.where(counts > 1, counts * (counts - 1), np.nan)))


def get_t_critical_value(trial_count: int | np.ndarray) -> np.ndarray:
    """Return the half-width of Student's 95% interval, in standard errors."""
    return np.asarray(stdtrit(trial_count - 1, 0.975))


def compute_confidence_interval(
    values: np.ndarray, lower_bound: float = -np.inf, upper_bound: float = np.inf
) -> np.ndarray:
    """Return the 95% interval of the mean over the first axis, as [low or high, ...].

    It is Student's interval, clipped to the bounds. Near `upper_bound` the distribution is skewed
    by rare low scores, which a small sample usually misses. So there the lower margin assumes a
    standard deviation of at least `MIN_RELATIVE_STD * upper_bound`.
    """
    mean = compute_mean(values)
    counts = count_trials(values).clip(min=1)
    margin = get_t_critical_value(counts) * compute_sem(values)
    is_near_bound = mean >= 0.9 * upper_bound
    min_margin = np.where(is_near_bound, 2 * MIN_RELATIVE_STD * upper_bound / counts**0.5, 0)
    interval = mean - np.maximum(margin, min_margin), mean + margin
    # Rounding error can put a mean just above `upper_bound`.
    return np.asarray(np.clip(interval, lower_bound, np.maximum(upper_bound, mean)))


def compute_off_diagonal_mean(values: np.ndarray) -> tuple[float, float]:
    """Return the off-diagonal mean of `values` [trial, trial], and its jackknife standard error."""
    count = len(values)
    off_diagonal = values - np.diag(values.diagonal())
    total = off_diagonal.sum()
    mean = float(total / (count * (count - 1)))
    if count < 3:
        return mean, np.nan
    leave_one_out_sums = total - off_diagonal.sum(axis=0) - off_diagonal.sum(axis=1)
    leave_one_out_means = leave_one_out_sums / ((count - 1) * (count - 2))
    return mean, float(np.sqrt((count - 1) * leave_one_out_means.var()))


def interpolate_curve(points: np.ndarray, x: np.ndarray, curve: np.ndarray) -> np.ndarray:
    """Interpolate a curve at `points`. If `x` is constant, every point gets the curve's mean."""
    if x[0] == x[-1]:
        return np.full(len(points), curve.mean(dtype=float))
    return np.asarray(np.interp(points, x, curve))


def compute_normalised_auc(x: np.ndarray, curve: np.ndarray, start: float, end: float) -> float:
    """Return a curve's mean height from `start` to `end`: its area divided by that width."""
    points = np.concatenate([[start], x[(x > start) & (x < end)], [end]])
    values = interpolate_curve(points, x, curve)
    if end <= start:
        return float(values[0]) if end == start else np.nan
    return float((values[1:] + values[:-1]) @ np.diff(points) / (2 * (end - start)))


def find_convergence_index(curve: np.ndarray, metric: MetricSpec) -> int | None:
    """Return the index at which a curve has converged, or None if it has not.

    That index begins the first run of points within 5% of the final plateau, which is the rule in
    section 4.3 of the 2014 paper. The rule would find a plateau at the end of any slow climb, so
    the last quarter of the curve must also be within 5% of the quarter before it.
    """
    if len(curve) < max(metric.settled_points, 4):
        return None
    plateau = curve[-metric.plateau_points :].mean()
    quarter = len(curve) // 4
    margin = 0.05 * abs(plateau)
    if abs(curve[-quarter:].mean() - curve[-2 * quarter : -quarter].mean()) > margin:
        return None
    is_near_plateau = np.abs(curve - plateau) <= margin
    windows = np.lib.stride_tricks.sliding_window_view(is_near_plateau, metric.settled_points)
    is_converged = windows.all(axis=1)
    return int(is_converged.argmax()) if is_converged.any() else None


class TTestResult(NamedTuple):
    """A two-sided test of the difference between two means, over the trials that it uses."""

    test: str  # "paired" or "welch"
    trials: int
    other_trials: int
    mean: float
    other_mean: float
    difference: float
    sem: float
    p: float


def compare_samples(sample: Mapping[Any, float], other_sample: Mapping[Any, float]) -> TTestResult:
    """Test whether two samples, which map each trial's seed to its value, differ in their means.

    If most seeds of the smaller sample are also in the other, this is a paired t-test over the
    shared seeds. Otherwise it is Welch's t-test over all the trials.
    """
    shared_seeds = [seed for seed in sample if seed in other_sample]
    is_paired = 2 * len(shared_seeds) > min(len(sample), len(other_sample))
    values, other_values = (
        np.array([by_seed[seed] for seed in (shared_seeds if is_paired else by_seed)], float)
        for by_seed in (sample, other_sample)
    )
    count = len(values)
    other_count = len(other_values)
    difference = float(values.mean() - other_values.mean())
    if is_paired:
        errors = np.array([compute_sem(values - other_values)])
        degrees_of_freedom = np.array([count - 1])
    else:
        errors = np.array([compute_sem(values), compute_sem(other_values)])
        degrees_of_freedom = np.array([count - 1, other_count - 1])
    error = float(np.linalg.norm(errors))
    tolerance = ROUNDING_TOLERANCE * np.abs([*values, *other_values]).max()
    if np.isnan(error):
        p = np.nan
    elif abs(difference) <= tolerance:
        p = 1.0
    elif error <= tolerance:  # t is infinite, so use the exact permutation test
        p = 2 / (2**count if is_paired else comb(count + other_count, count))
    else:  # the Welch-Satterthwaite equation, which for one term gives `count - 1`
        effective_degrees = 1 / np.sum((errors / error) ** 4 / degrees_of_freedom)
        p = float(2 * stdtr(effective_degrees, -abs(difference) / error))
    means = float(values.mean()), float(other_values.mean())
    test = "paired" if is_paired else "welch"
    return TTestResult(test, count, other_count, *means, difference, error, p)


def apply_holm_correction(p_values: np.ndarray) -> np.ndarray:
    """Return p-values with Holm's step-down correction. A NaN stays NaN, and counts as no test."""
    test_count = np.count_nonzero(~np.isnan(p_values))
    order = np.argsort(p_values)[:test_count]
    scaled = p_values[order] * np.arange(test_count, 0, -1)
    corrected = np.full(len(p_values), np.nan)
    corrected[order] = np.maximum.accumulate(scaled).clip(max=1)
    return corrected


def compute_moving_mean(curves: np.ndarray, window: int) -> np.ndarray:
    """Return the centred moving mean along the last axis. The window narrows at the ends."""
    if window <= 1:
        return curves
    indices = np.arange(curves.shape[-1])
    starts = (indices - (window - 1) // 2).clip(min=0)
    stops = (indices + window // 2 + 1).clip(max=len(indices))
    sums = np.insert(np.nancumsum(curves, axis=-1), 0, 0, axis=-1)
    counts = np.insert(np.isfinite(curves).cumsum(axis=-1), 0, 0, axis=-1)
    with np.errstate(invalid="ignore"):  # a window of NaNs gives NaN
        return np.asarray(
            (sums[..., stops] - sums[..., starts]) / (counts[..., stops] - counts[..., starts])
        )
