"""Computes G and its counterfactuals for POIs whose score depends only on the closest approach.

That holds for a stationary POI that needs one scorer, has a reward of value / d^power, and counts
its best or final state. A counterfactual is rescored only where it removes the closest agent at its
closest state, or adds an agent. With many candidates, the kernel then tries each lane's agents in
order of distance, and stops at the first that cannot improve on the current minimum.

A candidate is a scorer that comes within the POI's range. All distances here are squared.
"""

from typing import Any, NamedTuple

import numpy as np

from domains.kernels.compiled import inline_kernel, kernel
from domains.kernels.lanes import (
    LANES,
    allocate_aligned,
    fma,
    from_bitmask,
    load,
    maximum,
    minimum,
    popcount,
    splat,
    sqrt,
    store,
    to_bitmask,
    where,
)
from domains.rover.kernels.counterfactual_table import (
    ALL_LANES,
    UNCHANGED,
    CounterfactualTable,
    get_present_lanes,
)
from domains.rover.kernels.paths import allocate_paths, gather_paths, is_bounding_box_in_range

DISTANCE_EXPONENTS = {"binary": 0, "product": 1, "mean-distance": 1, "inverse-square": 2}
POI_DTYPE = np.dtype(
    [("index", np.int32), ("power", np.int32), ("radius", np.float32), ("min_distance", np.float32)]
)
_SCORER, _AGENT, _IN_RANGE = range(3)
_CANDIDATE, _MIN_DISTANCE = range(2)
_RANKING_THRESHOLD = 12  # ranking saves time with more candidates and counterfactuals than this


class ScratchBuffers(NamedTuple):
    """Temporary arrays for one group of lanes."""

    paths: np.ndarray  # see `allocate_paths`
    min_distances: np.ndarray  # [candidate, lane], or infinity if out of range
    ranking: np.ndarray  # [rank, _CANDIDATE or _MIN_DISTANCE, lane]: nearest first
    added_min_distances: np.ndarray  # [counterfactual, lane]: the minimum over the added agents
    candidates: np.ndarray  # [candidate, _SCORER or _AGENT or _IN_RANGE]
    closest_states: np.ndarray  # [approach, (state, lane bits)]
    affected_lanes: np.ndarray  # lane bits [counterfactual]
    pending_variants: np.ndarray  # the counterfactuals with any bit set in `affected_lanes`


class PoiBlock(NamedTuple):
    """One POI in one group of lanes."""

    x: Any
    y: Any
    min_squared_distance: Any  # the distance within which the reward is constant
    first_state: int
    state_count: int
    lane_group: int


def add_scores(
    pois: np.ndarray,
    poi_states: np.ndarray,
    scorers: np.ndarray,
    positions: np.ndarray,
    first_state: int,
    table: CounterfactualTable,
    out: np.ndarray,
) -> None:
    """Add G to out[0], and to each further row the change in G under a counterfactual."""
    scorer_count = len(scorers)
    # One allocation is faster than three.
    buffer = allocate_aligned(3 * scorer_count + len(out), LANES)
    scratch = ScratchBuffers(
        allocate_paths(scorer_count, len(positions)),
        buffer[:scorer_count],
        buffer[scorer_count : 3 * scorer_count].reshape(scorer_count, 2, LANES),
        buffer[3 * scorer_count :],
        np.empty((scorer_count, 3), np.int64),
        np.empty((LANES, 2), np.int64),
        np.zeros(len(out), np.int64),
        np.empty(len(out), np.int64),
    )
    _score_pois(pois, poi_states, scorers, positions, first_state, table, scratch, out)


@inline_kernel
def _compute_squared_distance(paths: np.ndarray, scorer: int, t: int, block: PoiBlock) -> Any:
    dx, dy = load(paths, scorer, t, 0, 0) - block.x, load(paths, scorer, t, 1, 0) - block.y
    return fma(dx, dx, dy * dy)


@inline_kernel
def _compute_poi_reward(poi: Any, value: Any, squared_distance: Any) -> Any:
    """Return a POI's score, given the `squared_distance` of the closest approach."""
    clipped = maximum(squared_distance, poi.min_distance * poi.min_distance)
    closeness = splat(1)
    if poi.power:
        closeness = 1 / (sqrt(clipped) if poi.power == 1 else clipped)
    return value * where(squared_distance <= poi.radius * poi.radius, closeness, 0)


@inline_kernel
def _update_min_distance(
    block: PoiBlock,
    candidate: int,
    table: CounterfactualTable,
    variant: int,
    lanes: int,
    nearest: Any,
    scratch: ScratchBuffers,
) -> Any:
    """Return the minimum of `nearest` and a candidate's distances while it is present.

    The result is valid only in `lanes`.
    """
    closest = load(scratch.min_distances, candidate, 0)
    closer_lanes = lanes & to_bitmask(closest < nearest)
    if not closer_lanes:
        return nearest
    scorer = scratch.candidates[candidate, _SCORER]
    row = table.row_indices[variant, scratch.candidates[candidate, _AGENT]]
    if row == UNCHANGED:
        return minimum(nearest, closest) if table.base else nearest
    min_distance = splat(np.inf)
    for t in range(np.uint64(block.first_state), np.uint64(block.state_count)):
        present_lanes = closer_lanes & get_present_lanes(table, row, t, block.lane_group, 0)
        if present_lanes:
            squared_distance = _compute_squared_distance(scratch.paths, scorer, t, block)
            min_distance = minimum(
                min_distance, where(from_bitmask(present_lanes), squared_distance, np.inf)
            )
    return minimum(nearest, maximum(min_distance, block.min_squared_distance))


@inline_kernel
def _compute_min_distance(
    block: PoiBlock,
    candidate_count: int,
    table: CounterfactualTable,
    variant: int,
    lanes: int,
    scratch: ScratchBuffers,
) -> Any:
    """Return, in `lanes`, the minimum distance of any agent that is present in a counterfactual."""
    nearest = where(from_bitmask(lanes), np.inf, 0)
    for candidate in range(candidate_count):
        nearest = _update_min_distance(block, candidate, table, variant, lanes, nearest, scratch)
    return nearest


@inline_kernel
def _compute_added_min_distances(
    block: PoiBlock,
    candidate_count: int,
    pending_count: int,
    table: CounterfactualTable,
    scratch: ScratchBuffers,
) -> None:
    """Fill `scratch.added_min_distances` for the pending counterfactuals, whose `base` is 0.

    Each counterfactual adds few agents, so this loops over each candidate's changes instead.
    """
    for pending_index in range(pending_count):
        store(
            scratch.added_min_distances, splat(np.inf), scratch.pending_variants[pending_index], 0
        )
    for candidate in range(candidate_count):
        agent = scratch.candidates[candidate, _AGENT]
        for row in range(table.agent_offsets[agent], table.agent_offsets[agent + 1]):
            variant = np.int64(table.counterfactual[row])
            lanes = scratch.affected_lanes[variant]
            nearest = load(scratch.added_min_distances, variant, 0)
            nearest = _update_min_distance(
                block, candidate, table, variant, lanes, nearest, scratch
            )
            store(scratch.added_min_distances, nearest, variant, 0)


@inline_kernel
def _rank_next_candidate(candidate_count: int, rank: int, scratch: ScratchBuffers) -> None:
    """Fill one more row of `scratch.ranking`. Equally close candidates rank by their index."""
    last_candidate = splat(-1)
    last_distance = splat(-1)
    if rank:
        last_candidate = load(scratch.ranking, rank - 1, _CANDIDATE, 0)
        last_distance = load(scratch.ranking, rank - 1, _MIN_DISTANCE, 0)
    min_distance = splat(np.inf)
    best_candidate = splat(0)
    index = splat(0)
    for candidate in range(candidate_count):
        closest = load(scratch.min_distances, candidate, 0)
        closest = where(
            (closest > last_distance) | ((closest == last_distance) & (index > last_candidate)),
            closest,
            np.inf,
        )
        best_candidate = where(closest < min_distance, index, best_candidate)
        min_distance = minimum(min_distance, closest)
        index += 1
    store(scratch.ranking, best_candidate, rank, _CANDIDATE, 0)
    store(scratch.ranking, min_distance, rank, _MIN_DISTANCE, 0)


@inline_kernel
def _compute_min_distance_by_rank(
    block: PoiBlock,
    candidate_count: int,
    ranked_count: int,
    table: CounterfactualTable,
    variant: int,
    lanes: int,
    scratch: ScratchBuffers,
) -> Any:
    """Do the same as `_compute_min_distance`, but stop once no further candidate can come closer.

    `ranked_count` is the number of filled rows in the ranking. Its new value is returned too.
    """
    nearest = where(from_bitmask(lanes), np.inf, 0)
    for rank in range(candidate_count):
        if rank == ranked_count:
            _rank_next_candidate(candidate_count, rank, scratch)
            ranked_count += 1
        unresolved_lanes = np.int64(
            to_bitmask(load(scratch.ranking, rank, _MIN_DISTANCE, 0) < nearest)
        )
        if not unresolved_lanes:
            break
        while unresolved_lanes:
            lowest_lane = popcount(~unresolved_lanes & (unresolved_lanes - 1))
            candidate = np.int64(scratch.ranking[rank, _CANDIDATE, lowest_lane])
            candidate_lanes = unresolved_lanes & to_bitmask(
                load(scratch.ranking, rank, _CANDIDATE, 0) == candidate
            )
            nearest = _update_min_distance(
                block, candidate, table, variant, candidate_lanes, nearest, scratch
            )
            unresolved_lanes &= ~candidate_lanes
    return nearest, ranked_count


@inline_kernel
def _find_candidates(
    poi: Any, block: PoiBlock, scorers: np.ndarray, base: int, scratch: ScratchBuffers
) -> Any:
    """List the POI's candidates. Return their number, and the minimum distance of any of them."""
    candidate_count = 0
    nearest = splat(np.inf)
    squared_radius = poi.radius * poi.radius
    for scorer, agent in enumerate(scorers):
        if not is_bounding_box_in_range(scratch.paths, scorer, block.x, block.y, squared_radius):
            continue
        # If `base` is 0, distances are needed only at the states where an agent is added. Until
        # then, 0 is a lower bound on its distance.
        closest = splat(np.inf if base else 0)
        for t in range(block.first_state, block.state_count if base else 0):
            closest = minimum(closest, _compute_squared_distance(scratch.paths, scorer, t, block))
        in_range = to_bitmask(closest <= squared_radius)
        if in_range:
            closest = where(
                closest <= squared_radius, maximum(closest, block.min_squared_distance), np.inf
            )
            store(scratch.min_distances, closest, candidate_count, 0)
            scratch.candidates[candidate_count, _SCORER] = scorer
            scratch.candidates[candidate_count, _AGENT] = agent
            scratch.candidates[candidate_count, _IN_RANGE] = in_range
            candidate_count += 1
            nearest = minimum(nearest, closest)
    return candidate_count, nearest


@inline_kernel
def _find_affected_variants(
    block: PoiBlock,
    candidate_count: int,
    nearest: Any,
    table: CounterfactualTable,
    scratch: ScratchBuffers,
) -> int:
    """List the counterfactuals that may change this POI's score, and return their number."""
    pending_count = 0
    unassigned_lanes = np.int64(ALL_LANES)
    for candidate in range(candidate_count):
        scorer = scratch.candidates[candidate, _SCORER]
        agent = scratch.candidates[candidate, _AGENT]
        in_range = scratch.candidates[candidate, _IN_RANGE]
        # In each lane where this candidate is the first closest one, find its closest state.
        search_lanes = (
            unassigned_lanes
            & in_range
            & to_bitmask(load(scratch.min_distances, candidate, 0) <= nearest)
        )
        approach_count = 0
        unassigned_lanes &= ~search_lanes
        for t in range(block.first_state, block.state_count):
            if not search_lanes:
                break
            lanes = search_lanes & to_bitmask(
                _compute_squared_distance(scratch.paths, scorer, t, block) <= nearest
            )
            if lanes:
                scratch.closest_states[approach_count, 0] = t
                scratch.closest_states[approach_count, 1] = lanes
                approach_count += 1
                search_lanes &= ~lanes
        if not (approach_count or table.has_additions):
            continue
        for row in range(table.agent_offsets[agent], table.agent_offsets[agent + 1]):
            lanes = in_range if table.presence[row] > table.base else 0
            for approach in range(approach_count):
                t = scratch.closest_states[approach, 0]
                lanes |= scratch.closest_states[approach, 1] & table.mask[block.lane_group, row, t]
            variant = table.counterfactual[row]
            if lanes and not scratch.affected_lanes[variant]:
                scratch.pending_variants[pending_count] = variant
                pending_count += 1
            scratch.affected_lanes[variant] |= lanes
    return pending_count


@kernel
def _score_pois(
    pois: np.ndarray,
    poi_states: np.ndarray,
    scorers: np.ndarray,
    positions: np.ndarray,
    first_state: int,
    table: CounterfactualTable,
    scratch: ScratchBuffers,
    out: np.ndarray,
) -> None:
    """Do the work of `add_scores`, for one group of lanes and one POI at a time."""
    for lane_group in range(positions.shape[3] // LANES):
        lane = lane_group * LANES
        gather_paths(positions, scorers, first_state, lane_group, scratch.paths)
        for poi in pois:
            x, y = load(poi_states, poi.index, 0, lane), load(poi_states, poi.index, 1, lane)
            value = load(poi_states, poi.index, 2, lane)
            min_squared_distance = minimum(
                poi.min_distance * poi.min_distance, poi.radius * poi.radius
            )
            block = PoiBlock(x, y, min_squared_distance, first_state, len(positions), lane_group)
            candidate_count, nearest = _find_candidates(poi, block, scorers, table.base, scratch)
            if not table.base:
                nearest = splat(np.inf)
            base_reward = _compute_poi_reward(poi, value, nearest)
            store(out, load(out, 0, lane) + base_reward, 0, lane)
            if len(out) == 1 or not candidate_count:
                continue
            pending_count = _find_affected_variants(block, candidate_count, nearest, table, scratch)
            ranked_count = np.int64(0)
            if not table.base:
                _compute_added_min_distances(block, candidate_count, pending_count, table, scratch)
            for pending_index in range(pending_count):
                variant = scratch.pending_variants[pending_index]
                lanes = scratch.affected_lanes[variant]
                scratch.affected_lanes[variant] = 0
                if not table.base:
                    variant_distance = load(scratch.added_min_distances, variant, 0)
                elif candidate_count > _RANKING_THRESHOLD and pending_count > _RANKING_THRESHOLD:
                    variant_distance, ranked_count = _compute_min_distance_by_rank(
                        block, candidate_count, ranked_count, table, variant, lanes, scratch
                    )
                else:
                    variant_distance = _compute_min_distance(
                        block, candidate_count, table, variant, lanes, scratch
                    )
                change = where(
                    from_bitmask(lanes),
                    _compute_poi_reward(poi, value, variant_distance) - base_reward,
                    0,
                )
                store(out, load(out, 1 + variant, lane) + change, 1 + variant, lane)
