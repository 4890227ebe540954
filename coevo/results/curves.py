"""A condition's mean learning curve, with the trials that it averages."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np

from coevo.formats.alignment import find_late_starts, interpolate_trials
from coevo.results import statistics
from coevo.results.condition_results import ConditionResult, TrialCurve


@dataclass(kw_only=True)
class Curve(ConditionResult):
    """A result with its included trials as arrays, from which its mean curve is computed.

    A run's row has the steps at which all its trials were tested. An imported row has the steps at
    which any was, with each trial interpolated between its own tests, and NaN outside them.
    """

    steps: np.ndarray = field(repr=False)  # [test]
    episodes: np.ndarray = field(repr=False)  # [test]: training episodes, averaged over trials
    G: np.ndarray = field(repr=False)  # [trial, test]
    finals: np.ndarray = field(repr=False)  # [trial]
    metric_finals: dict[str, np.ndarray] = field(repr=False)  # [trial] by name, or NaN if unknown

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The lowest and highest possible G, or infinities if the world has no upper bound.

        The lowest is taken to be 0 if the world has an upper bound and no test gave a negative G.
        """
        if not self.record.upper_bound or self.record.upper_bound < 0:
            return -np.inf, np.inf
        return 0 if np.nanmin(self.G) >= 0 else -np.inf, self.record.upper_bound

    @cached_property
    def trials_from_start(self) -> list[TrialCurve]:
        """The included trials that have their early tests. A restored trial may lack them."""
        trials = self.included_trials
        late_starts = find_late_starts([trial.steps for trial in trials])
        return [trial for trial, is_late in zip(trials, late_starts, strict=True) if not is_late]

    @cached_property
    def median_trial_curve(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The steps, episodes and mean G [test], at the tests of a trial of median length.

        So one longer or more densely tested trial does not decide a statistic of the mean curve.
        """
        trials = sorted(
            self.trials_from_start, key=lambda trial: (trial.steps[-1], len(trial.steps))
        )
        is_tested = np.isin(self.steps, trials[len(trials) // 2].steps)
        mean = statistics.compute_mean(self.G)
        return self.steps[is_tested], self.episodes[is_tested], mean[is_tested]

    def smooth_trials(self, window: int) -> np.ndarray:
        """Return `G` [trial, test] after a moving mean over `window` of each trial's own tests."""
        curves = (
            (trial.steps, statistics.compute_moving_mean(trial.G.astype(float), window))
            for trial in self.included_trials
        )
        return interpolate_trials(self.steps, curves)

    def compute_aucs(self, start: float, end: float) -> np.ndarray:
        """Return the mean height [trial] of `trials_from_start`, between two counts of episodes."""
        trials = self.trials_from_start
        return np.array(
            [
                statistics.compute_normalised_auc(trial.episodes, trial.G, start, end)
                for trial in trials
            ]
        )


def compute_common_episode_range(curves: Iterable[Curve]) -> tuple[float, float]:
    """Return the range of training episodes that every trial covers, apart from late starts.

    A trial without training episodes, such as a random baseline's, is ignored.
    """
    trials = (trial for curve in curves for trial in curve.trials_from_start)
    ranges = [trial.episodes[[0, -1]] for trial in trials if trial.episodes[-1]]
    starts, ends = np.transpose(ranges or [np.zeros(2)])
    return float(starts.max()), float(ends.min())


def build_curve(
    result: ConditionResult, finals: np.ndarray, metric_finals: dict[str, np.ndarray]
) -> Curve:
    """Return the `Curve` of a result whose included trials have these `finals` [trial]."""
    trials = result.included_trials
    distinct_steps = {trial.steps.tobytes(): trial.steps for trial in trials}.values()
    steps = reduce(np.union1d if trials[0].record else np.intersect1d, distinct_steps)
    G = interpolate_trials(steps, ((trial.steps, trial.G) for trial in trials))
    episodes = interpolate_trials(steps, ((trial.steps, trial.episodes) for trial in trials))
    mean_episodes = statistics.compute_mean(episodes).round().astype(int)
    return Curve(
        **result.fields,
        steps=steps,
        episodes=mean_episodes,
        G=G,
        finals=finals,
        metric_finals=metric_finals,
    )
