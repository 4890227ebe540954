"""Estimates how noisy fitness is, and chooses the episodes per round and the step size to suit.

The reliability r is the correlation between a team's credit in one episode and in another. The
lower it is, the less weight one episode gets:

    confidence weight = (r / RELIABILITY_THRESHOLD) ^ 1.5, from MIN_CONFIDENCE_WEIGHT to 1
    episode count     = 2 / confidence weight, rounded to a power of 2, at most a generation's total
    step multiplier   = confidence weight × √(episode count / 2), at most 1

So as noise grows, the learner first runs more episodes per round, and then takes smaller steps.

A rare, large penalty can mask a reliable signal. So while r is below RELIABILITY_THRESHOLD, it is
also estimated without low outliers. If that estimate is clearly higher, the learner uses it, and
excludes the outliers from the groups' means too.
"""

import numpy as np

from coevo.core.records import Arrays

RELIABILITY_THRESHOLD = 0.12
MIN_CONFIDENCE_WEIGHT = 0.12
SINGLE_EPISODE_RELIABILITY = 0.95  # at or above this reliability, one episode per round is enough
DECAY_FACTOR = 0.95  # the running sums decay by this factor in each round
# The prior counts as this many reliable rounds, since a trial's first few are uninformative.
PRIOR_ROUND_COUNT = 5
TAIL_FRACTION = 1 / 6  # the central range of the credit excludes this fraction at each end
FENCE_WIDTH = 4  # an outlier lies more than this many central-range widths below that range
# Outliers are filtered if that raises the reliability r above FILTER_GAIN × r + FILTER_MARGIN.
FILTER_GAIN = 1.5
FILTER_MARGIN = 0.01
TEAMS_PER_GROUP = 8  # the teams in a group share their spawns
MAX_GROUP_COUNT = 16


def assign_spawn_groups(team_count: int) -> np.ndarray:
    """Return each team's group, as int [team]. Each group has different spawns.

    If all members were evaluated on the same few spawns, selection would overfit to those spawns.
    """
    group_count = min(max(team_count // TEAMS_PER_GROUP, 1), MAX_GROUP_COUNT)
    return np.arange(team_count) * group_count // team_count


def subtract_group_means(credit: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return `credit` [..., team] minus the mean of each team's group.

    This removes the advantage of a group that had easier spawns. `groups` [team] must be sorted.
    """
    group_sizes = np.bincount(groups)
    group_starts = group_sizes.cumsum() - group_sizes
    # Subtract the group's first credit beforehand, so that equal credits come out as exactly 0.
    credit = credit - credit[..., group_starts[groups]]
    group_means = np.add.reduceat(credit, group_starts, axis=-1) / group_sizes
    return np.asarray(credit - group_means[..., groups])


def accumulate_correlations(sums: np.ndarray, credit: np.ndarray) -> np.ndarray:
    """Return the running `sums` of correlations and of weights, updated with one round's centred
    `credit` [subpopulation, episode, team]."""
    episode_count = credit.shape[1]
    # Scaling by a power of 2 is exact, and keeps the squares from overflowing or underflowing.
    credit = np.ldexp(credit, -np.frexp(abs(credit).max())[1])
    variances = np.square(credit).sum(axis=(1, 2))
    if episode_count == 1 or not (has_variance := variances > 0).any():
        return sums
    total_variances = np.square(credit.sum(axis=1)).sum(axis=1)
    variance_ratios = total_variances[has_variance] / variances[has_variance]
    correlations = (variance_ratios - 1) / (episode_count - 1)
    return DECAY_FACTOR * sums + np.array([correlations.sum(), has_variance.sum()]) / len(credit)


def compute_reliability(sums: np.ndarray) -> float:
    """Return the mean correlation, from 0 to 1, given the `sums` of correlations and of weights."""
    return max(float(sums[0] / sums[1]), 0.0)


def filter_outliers(credit: np.ndarray, range_widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Replace each subpopulation's low outliers by its median credit.

    High outliers are kept, since they are indistinguishable from the first successes of a sparse
    reward.

    Args:
        credit: [subpopulation, episode, team].
        range_widths: [subpopulation]: the maximum width of the central range in earlier calls. The
            current width alone would make every failure of a converged subpopulation an outlier.

    Returns:
        The filtered `credit`, and the updated `range_widths`.
    """
    sorted_credit = np.sort(credit.reshape(len(credit), -1))
    tail_count = int(sorted_credit.shape[1] * TAIL_FRACTION)
    range_widths = np.maximum(
        range_widths, sorted_credit[:, -1 - tail_count] - sorted_credit[:, tail_count]
    )
    fences = sorted_credit[:, tail_count] - FENCE_WIDTH * range_widths
    medians = sorted_credit[:, sorted_credit.shape[1] // 2]
    return np.where(credit < fences[:, None, None], medians[:, None, None], credit), range_widths


class ReliabilityEstimator:
    """A running estimate of the reliability, over all of a trial's subpopulations."""

    def __init__(self) -> None:
        # The running sums of correlations and of weights.
        self.sums = PRIOR_ROUND_COUNT * np.array([RELIABILITY_THRESHOLD, 1])
        self.filtered_sums = self.sums  # the same without outliers
        self.central_range_widths = np.zeros(1)  # the state of `filter_outliers`

    def update(self, credit: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Update the estimate with one round, and return the centred credit to select by.

        `credit` and the result are [subpopulation, episode, team]. `groups` [team] must be sorted.
        """
        centred_credit = subtract_group_means(credit, groups)
        self.sums = accumulate_correlations(self.sums, centred_credit)
        if compute_reliability(self.sums) >= RELIABILITY_THRESHOLD:
            self.filtered_sums = self.sums
            return centred_credit
        filtered_credit, self.central_range_widths = filter_outliers(
            credit, self.central_range_widths
        )
        outlier_excess = credit - filtered_credit
        filtered_credit = subtract_group_means(filtered_credit, groups)
        self.filtered_sums = accumulate_correlations(self.filtered_sums, filtered_credit)
        # A penalty may be caused by the policy, so the team that incurred it keeps it.
        return filtered_credit + outlier_excess if self.is_filtering else centred_credit

    @property
    def is_filtering(self) -> bool:
        """Whether the credit is clearly more reliable without its outliers."""
        threshold = FILTER_GAIN * compute_reliability(self.sums) + FILTER_MARGIN
        return compute_reliability(self.filtered_sums) > threshold

    @property
    def reliability(self) -> float:
        """The correlation between a team's credit in two episodes, from 0 to 1."""
        return compute_reliability(self.filtered_sums if self.is_filtering else self.sums)

    @property
    def confidence_weight(self) -> float:
        """The weight of one episode, from MIN_CONFIDENCE_WEIGHT to 1 (in a reliable task)."""
        weight = float((self.reliability / RELIABILITY_THRESHOLD) ** 1.5)
        return min(max(weight, MIN_CONFIDENCE_WEIGHT), 1.0)

    def plan_rounds(self, total_episode_count: int) -> list[int]:
        """Return each round's episodes per team, which sum to at most `total_episode_count`."""
        if self.reliability >= SINGLE_EPISODE_RELIABILITY:
            # The first round needs two episodes to measure the noise.
            return [2] + [1] * (total_episode_count - 2)
        episode_count = min(2 ** round(np.log2(2 / self.confidence_weight)), total_episode_count)
        return [episode_count] * (total_episode_count // episode_count)

    def compute_step_multiplier(self, episode_count: int) -> float:
        """Return the fraction of a full step to take after `episode_count` episodes per team."""
        return min(self.confidence_weight * float(max(episode_count / 2, 1) ** 0.5), 1.0)

    def snapshot(self) -> Arrays:
        """Return the running sums, for a checkpoint."""
        return {
            "noise": self.sums,
            "noise.filtered": self.filtered_sums,
            "noise.spreads": self.central_range_widths,
        }

    def restore(self, state: Arrays) -> None:
        """Restore the running sums from a `state` that `snapshot` returned."""
        self.sums = state["noise"]
        # Checkpoints up to format 6 have no outlier filter.
        self.filtered_sums = state.get("noise.filtered", self.sums)
        self.central_range_widths = state.get("noise.spreads", np.zeros(1))
