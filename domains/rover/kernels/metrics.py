"""Computes the rover domain's metrics: `distance_travelled` and `captured_fraction`."""

from typing import Any, NamedTuple

import numpy as np

from domains.core.trajectory import Trajectory
from domains.kernels.compiled import inline_kernel, kernel
from domains.kernels.lanes import (
    LANES,
    fma,
    from_bitmask,
    load,
    splat,
    sqrt,
    store,
    to_bitmask,
    where,
)
from domains.rover.kernels.counterfactual_table import ALL_LANES
from domains.rover.kernels.paths import allocate_paths, gather_paths, is_bounding_box_in_range
from domains.rover.layout import Layout

_NO_ROLE = -1


class CaptureRules(NamedTuple):
    """The agents that each POI needs within its capture radius. A set is one table of POIs."""

    scorers: np.ndarray  # the indices of the agents that can capture any POI
    set_indices: np.ndarray  # [poi]
    squared_radii: np.ndarray  # [set]
    has_drift: np.ndarray  # bool [set]
    roles: np.ndarray  # [set, scorer], or _NO_ROLE for an agent that does not count
    required_counts: np.ndarray  # [set, role], padded with 0

    @classmethod
    def from_layout(cls, layout: Layout) -> CaptureRules:
        """Return the rules of the POIs in `layout`."""
        poi_sets = layout.poi_sets
        scorers = np.flatnonzero(layout.can_capture)
        set_indices = np.empty(len(layout.pois), np.int64)
        roles = np.full((len(poi_sets), len(scorers)), _NO_ROLE)
        role_count = max((len(poi_set.required_counts) for poi_set in poi_sets), default=0)
        required_counts = np.zeros((len(poi_sets), role_count), np.float32)
        for index, poi_set in enumerate(poi_sets):
            set_indices[poi_set.poi_indices] = index
            roles[index, np.searchsorted(scorers, poi_set.scorers)] = poi_set.roles
            required_counts[index, : len(poi_set.required_counts)] = poi_set.required_counts
        radii = np.array([poi_set.group.capture_radius for poi_set in poi_sets], np.float32)
        has_drift = np.array([bool(poi_set.group.drift) for poi_set in poi_sets], bool)
        return cls(scorers, set_indices, radii**2, has_drift, roles, required_counts)


def compute_mean_distances(trajectory: Trajectory) -> np.ndarray:
    """Return the length of an agent's path, averaged over the agents: [batch]."""
    positions = trajectory.lane_positions
    totals = np.empty(positions.shape[3], np.float32)
    _sum_path_lengths(positions, totals)
    return np.divide(totals, positions.shape[1], dtype=np.float64)


def compute_captured_fractions(
    trajectory: Trajectory, rules: CaptureRules, first_state: int
) -> np.ndarray:
    """Return the fraction [batch] of the POIs that are captured at or after `first_state`."""
    positions = trajectory.lane_positions
    state_count, _, _, batch_size = positions.shape
    poi_states = trajectory.states[0].buffers.pois
    poi_shape = len(rules.set_indices), 3, batch_size
    if 1 < len(poi_states) < state_count or poi_states.shape[1:] != poi_shape:
        raise ValueError(
            f"`trajectory` has POIs of shape {poi_states.shape}; "
            f"expected {poi_shape} in 1 or all {state_count} states"
        )
    counts = np.empty(batch_size, np.float32)
    paths = allocate_paths(len(rules.scorers), state_count)
    candidates = np.empty(len(rules.scorers), np.int64)
    _count_captured_pois(rules, poi_states, positions, first_state, paths, candidates, counts)
    return np.divide(counts, len(rules.set_indices), dtype=np.float64)


@kernel
def _sum_path_lengths(positions: np.ndarray, out: np.ndarray) -> None:
    for lane in range(0, len(out), LANES):
        total = splat(0)
        for t in range(1, len(positions)):
            step_total = splat(0)  # partial sums limit float32 rounding in a large team
            for agent in range(positions.shape[1]):
                dx = load(positions, t, agent, 0, lane) - load(positions, t - 1, agent, 0, lane)
                dy = load(positions, t, agent, 1, lane) - load(positions, t - 1, agent, 1, lane)
                step_total += sqrt(fma(dx, dx, dy * dy))
            total += step_total
        store(out, total, lane)


@inline_kernel
def _find_satisfied_lanes(
    rules: CaptureRules,
    set_index: int,
    paths: np.ndarray,
    candidates: np.ndarray,
    t: int,
    x: Any,
    y: Any,
) -> int:
    """Return the lanes in which a POI at (x, y) has all its required scorers at state `t`."""
    lanes = ALL_LANES
    for role in range(rules.required_counts.shape[1]):
        count = splat(0)
        for scorer in candidates:
            if rules.roles[set_index, scorer] == role:
                dx = load(paths, scorer, t, 0, 0) - x
                dy = load(paths, scorer, t, 1, 0) - y
                count += where(fma(dx, dx, dy * dy) <= rules.squared_radii[set_index], 1, 0)
        lanes &= to_bitmask(count >= rules.required_counts[set_index, role])
    return lanes


@kernel
def _count_captured_pois(
    rules: CaptureRules,
    poi_states: np.ndarray,
    positions: np.ndarray,
    first_state: int,
    paths: np.ndarray,
    candidates: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each episode's number of captured POIs into `out` [batch].

    `poi_states` is [state or 1, poi, (x, y, value), batch]. `paths` and `candidates` are scratch
    space.
    """
    for lane_group in range(len(out) // LANES):
        lane = lane_group * LANES
        gather_paths(positions, rules.scorers, first_state, lane_group, paths)
        captured_count = splat(0)
        for poi in range(len(rules.set_indices)):
            set_index = rules.set_indices[poi]
            is_moving = rules.has_drift[set_index] and len(poi_states) > 1
            x = load(poi_states, 0, poi, 0, lane)
            y = load(poi_states, 0, poi, 1, lane)
            squared_radius = rules.squared_radii[set_index]
            candidate_count = 0
            for scorer in range(len(rules.scorers)):
                if is_moving or is_bounding_box_in_range(paths, scorer, x, y, squared_radius):
                    candidates[candidate_count] = scorer
                    candidate_count += 1
            captured_lanes = 0
            # Agents usually end at their POIs, so a backward search can stop sooner.
            for t in range(len(positions) - 1, first_state - 1, -1):
                if is_moving:
                    x = load(poi_states, t, poi, 0, lane)
                    y = load(poi_states, t, poi, 1, lane)
                captured_lanes |= _find_satisfied_lanes(
                    rules, set_index, paths, candidates[:candidate_count], t, x, y
                )
                if captured_lanes == ALL_LANES or not candidate_count:
                    break
            captured_count += where(from_bitmask(captured_lanes), 1, 0)
        store(out, captured_count, lane)
