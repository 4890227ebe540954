"""The target that `episodes_to_target` counts up to: the user's, or the default."""

from contextlib import suppress

import numpy as np

from coevo.results import statistics
from coevo.results.curves import Curve
from domains.core.errors import InputError

DEFAULT_TARGET_FRACTION = 0.9  # of the upper bound, or of the best improvement


def compute_relative_target(curves: list[Curve]) -> float:
    """Return the G that is 90% of the way from the untrained G to the best row's final G.

    It is NaN if no row that trains ends above the untrained G.
    """
    finals = [curve.finals.mean() for curve in curves if curve.episodes[-1]]
    if not finals:
        return np.nan
    cold_starts = [curve for curve in curves if not curve.record.has_warm_start]
    untrained = [
        np.mean(values, dtype=float)
        for curve in cold_starts
        if (values := [trial.G[0] for trial in curve.included_trials if trial.steps[0] == 0])
    ]
    # Without a test at step 0, the first tests are the nearest estimate.
    first_tests = untrained or [
        np.mean([trial.G[0] for trial in curve.trials_from_start], dtype=float)
        for curve in cold_starts or curves
    ]
    best = max(finals)
    start = np.mean(first_tests)
    if untrained and start + DEFAULT_TARGET_FRACTION * (best - start) <= max(untrained):
        start = max(untrained)  # otherwise that row would reach the target without training
    if best - start <= statistics.ROUNDING_TOLERANCE * abs(best):
        return np.nan
    return float(start + DEFAULT_TARGET_FRACTION * (best - start))


def parse_target(target: float | str) -> tuple[float, bool]:
    """Return a target's value, and whether that value is a fraction of the upper bound."""
    text = str(target).strip()
    with suppress(ValueError):
        if np.isfinite(value := float(text.removesuffix("%"))):
            return (value / 100, True) if text.endswith("%") else (value, False)
    raise InputError(f"`target` {text} must be a G, such as 4.5, or a percentage, such as 80%")
