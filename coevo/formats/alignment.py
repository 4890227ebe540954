"""Rules for trials that were tested at different steps, shared by marl-eval and CSV files."""

from collections.abc import Iterable, Sequence
from statistics import median_high

import numpy as np

LENGTH_TOLERANCE = 0.1  # the fraction of its length by which a trial may end early or start late


def find_finished_trials(steps_by_trial: Sequence[np.ndarray]) -> list[bool]:
    """Return whether each trial is finished: it has a test near or after the median last step."""
    median_end = median_high([steps[-1] for steps in steps_by_trial if len(steps)] or [0])
    minimum_end = (1 - LENGTH_TOLERANCE) * median_end
    return [bool(len(steps) and steps[-1] >= minimum_end) for steps in steps_by_trial]


def find_late_starts(steps_by_trial: Sequence[np.ndarray]) -> list[bool]:
    """Return whether each trial lacks the early tests, as one restored from a checkpoint does.

    A delay of one of the trial's own test intervals is not a late start.
    """
    earliest = min(steps[0] for steps in steps_by_trial)
    return [
        bool(steps[0] - earliest > max(LENGTH_TOLERANCE * steps[-1], np.ptp(steps[:2])))
        for steps in steps_by_trial
    ]


def interpolate_trials(
    steps: np.ndarray, curves: Iterable[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Return [trial, step]: each (steps, values) curve at `steps`, and NaN outside its range."""
    return np.array([np.interp(steps, *curve, left=np.nan, right=np.nan) for curve in curves])
