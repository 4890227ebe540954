"""Statistics over many worlds, with intervals from a stratified bootstrap.

Agarwal, Schwarzer, Castro, Courville and Bellemare, "Deep Reinforcement Learning at the Edge of the
Statistical Precipice", NeurIPS 2021. A method's scores are a list with one array [..., trial] for
each world, and trials are resampled within each world.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import stats

Scores = Sequence[np.ndarray]
RESAMPLE_COUNT = 2000
# The minimum numbers of trials for a bootstrap interval.
MIN_TRIALS_PER_WORLD = 3
MIN_TOTAL_TRIALS = 5


def compute_iqm(scores: Scores) -> np.ndarray:
    """Return the interquartile mean: the mean of the middle half of all the scores."""
    return np.asarray(stats.trim_mean(np.concatenate(scores, axis=-1), 0.25, axis=-1))


def compute_performance_profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """Return [threshold, ...]: the fraction of trials over each threshold, averaged over worlds."""
    by_world = [np.greater.outer(world_scores, thresholds).mean(axis=-2) for world_scores in scores]
    return np.moveaxis(np.mean(by_world, axis=0), -1, 0)


def compute_improvement_probability(scores: Scores, baseline: Scores) -> np.ndarray:
    """Return the probability that a trial outscores a baseline trial in the same world.

    A tie counts as half, and the result is averaged over worlds.
    """
    probabilities = []
    for world_scores, baseline_scores in zip(scores, baseline, strict=True):
        count = world_scores.shape[-1]
        ranks = stats.rankdata(np.concatenate([world_scores, baseline_scores], axis=-1), axis=-1)
        mann_whitney_u = ranks[..., :count].sum(axis=-1) - count * (count + 1) / 2
        probabilities.append(mann_whitney_u / (count * baseline_scores.shape[-1]))
    return np.asarray(np.mean(probabilities, axis=0))


def compute_bootstrap_interval(
    statistic: Callable[[Scores], np.ndarray], scores: Scores, resample_count: int = RESAMPLE_COUNT
) -> np.ndarray:
    """Return a statistic and its 95% bootstrap interval, as [estimate, low or high, ...].

    The bootstrap has a fixed seed, so the interval is deterministic. With too few trials the
    interval is NaN: no resample can leave the range of those trials, so it would be too narrow.
    """
    estimate = statistic(scores)
    trial_counts = [world_scores.shape[-1] for world_scores in scores]
    if min(trial_counts) < MIN_TRIALS_PER_WORLD or sum(trial_counts) < MIN_TOTAL_TRIALS:
        return np.array([estimate, np.nan * estimate, np.nan * estimate])
    # The bootstrap underestimates the variance of a small sample. Expanded percentiles correct for
    # that (Hesterberg, "What Teachers Should Know About the Bootstrap", 2015).
    mean_count = stats.hmean(trial_counts)
    degrees_of_freedom = sum(trial_counts) - len(trial_counts)
    z_score = np.sqrt(mean_count / (mean_count - 1)) * stats.t.ppf(0.975, degrees_of_freedom)
    bootstrap = stats.bootstrap(
        scores,
        lambda *resampled, axis: statistic(resampled),
        n_resamples=resample_count,
        batch=max(1, 2**19 // sum(world_scores.size for world_scores in scores)),
        axis=-1,
        method="percentile",
        confidence_level=min(2 * stats.norm.cdf(z_score) - 1, 0.9999),
        rng=np.random.default_rng(0),
    )
    return np.array([estimate, *bootstrap.confidence_interval])
