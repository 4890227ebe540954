"""Causal influence, which needs no heuristic: section 3.1 of the influence paper."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import NonNegativeInt, model_validator

from domains.core.errors import InputError
from domains.core.presence import pack_bits, unpack_bits
from domains.core.trajectory import Trajectory
from fitness.influence.causal_measure import CausalMeasure, CausalMeasurement
from fitness.influence.heuristics import BulkInfluence
from fitness.protocol import Influences
from fitness.rollout import Rollout
from fitness.schedules import evaluate_schedule, get_schedule_maximum, make_scheduled_type

Threshold = make_scheduled_type("a number of 0 or more", ge=0)


class Causal(BulkInfluence):
    """Decides who influences whom from the causal measure c.

    If c from k to j exceeds the threshold at state t, then k influences j at state t + 1 and at the
    next `hold` states.
    """

    c: CausalMeasure
    causal_threshold: Threshold = 0.001  # type: ignore[valid-type]
    hold: NonNegativeInt = 3

    @model_validator(mode="after")
    def _check_threshold_reachable(self) -> Self:
        threshold = get_schedule_maximum(self.causal_threshold)
        max_c = math.log(self.c.samples + 1)
        if threshold >= max_c:
            raise InputError(
                f"fitness.causal_threshold = {threshold} can never be exceeded: with "
                f"fitness.samples = {self.c.samples}, c is at most {max_c:.3f}"
            )
        return self

    def measure_in_bulk(self, rollout: Rollout, pairs: np.ndarray) -> Iterator[Influences]:
        trajectory = rollout.trajectory
        measurement = self.c(rollout, pairs)
        if not self.c.probes and rollout.domain.default_probe_count:
            measurement = _interpolate_nearest_states(measurement, trajectory)
        influencers, influenced, states, c, _ = measurement
        c *= c > evaluate_schedule(self.causal_threshold, rollout.generation)
        for j in np.unique(influenced).tolist():
            rows = np.flatnonzero(influenced == j)
            yield _WindowedInfluences(
                j, influencers[rows], c[rows], states + 1, trajectory, self.hold
            )


def _interpolate_nearest_states(
    measurement: CausalMeasurement, trajectory: Trajectory
) -> CausalMeasurement:
    """Give each state the c of the nearest measured state. Slow domains measure only a few."""
    if not len(measurement.states):
        return measurement
    states = np.arange(1, len(trajectory.states) - 1)
    distances = abs(states[:, None] - measurement.states)[..., None]  # [state, measured state, 1]
    nearest = np.where(measurement.is_measured, distances, np.inf).argmin(axis=1)
    is_active = states[:, None] < trajectory.lengths
    c = np.take_along_axis(measurement.c, nearest[None], axis=1) * is_active
    return measurement._replace(states=states, c=c, is_measured=is_active)


@dataclass
class _WindowedInfluences(Influences):
    """The influences on one agent, each of which lasts for `hold` more states after it begins.

    `c` is [influencer, measured state, batch], and `first_states` [measured state] gives the state
    at which each influence begins.
    """

    influenced: int
    influencers: np.ndarray
    c: np.ndarray
    first_states: np.ndarray
    trajectory: Trajectory
    hold: int

    def get_strengths(self) -> np.ndarray:
        strengths = self._apply_hold_window(self.c, np.maximum)
        return strengths * self.trajectory.has_state if self.trajectory.ends_early else strengths

    def get_mask(self) -> np.ndarray:
        return unpack_bits(self.get_packed_mask(), self.c.shape[2])

    def get_packed_mask(self) -> np.ndarray:
        return self._packed_mask

    @cached_property
    def _packed_mask(self) -> np.ndarray:
        bits = self._apply_hold_window(pack_bits(self.c > 0), np.bitwise_or)
        return bits & pack_bits(self.trajectory.has_state) if self.trajectory.ends_early else bits

    def _apply_hold_window(self, values: np.ndarray, maximum: np.ufunc) -> np.ndarray:
        """Put `values` at their `first_states`, and give each state the maximum of itself and the
        `hold` states before it. The window doubles in each pass."""
        state_count = len(self.trajectory.states)
        maxima = np.zeros((len(values), state_count, values.shape[2]), values.dtype)
        maxima[:, self.first_states] = values
        hold = min(self.hold, state_count - 1)
        window_length = 0
        while window_length < hold:
            shift = min(window_length + 1, hold - window_length)
            maxima[:, shift:] = maximum(maxima[:, shift:], maxima[:, :-shift])
            window_length += shift
        return maxima
