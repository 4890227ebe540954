"""Computes G and its counterfactuals for POIs with any reward function.

One kernel finds each POI's k nearest scorers. The POI's reward function then converts their
distances to rewards in NumPy, and a second kernel accumulates the rewards.

A block is one POI in one group of lanes. An event is one block at one state, for which a reward is
needed: either in the recorded episode, if the POI may score there, or under a counterfactual that
changes its nearest scorers. A candidate is a scorer that comes within the POI's range.
"""

from collections.abc import Iterator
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
from domains.rover.layout import PoiSet

_EVENTS_PER_CALL = 2048  # per call of the reward function, so that its arrays stay in cache
# The columns of `EventBuffer.metadata`. _LANES holds the lane bits in which the event applies, and
# _SATISFIED_LANES those in which the POI has all its required scorers.
_POI_BLOCK, _OUT_ROW, _STATE, _LANES, _SATISFIED_LANES = range(5)


class ScoringInput(NamedTuple):
    """The inputs for scoring one table of POIs."""

    poi_indices: np.ndarray
    scorers: np.ndarray
    roles: np.ndarray
    role_offsets: np.ndarray  # [role + 1]: where each role's scorers start among the k
    capture_radius: np.float32
    min_distance: np.float32
    poi_states: np.ndarray  # [state or 1, poi, (x, y, value), batch]
    positions: np.ndarray
    first_state: int


class ScratchBuffers(NamedTuple):
    """Temporary arrays for one block."""

    paths: np.ndarray  # for the entire group of lanes; see `allocate_paths`
    candidates: np.ndarray  # [candidate]: its index among the scorers
    squared_distances: np.ndarray  # [candidate, state, lane]: its squared distance
    in_range: np.ndarray  # lane bits [candidate, state]
    contributing_lanes: np.ndarray  # lane bits [candidate, state]: among the k of a POI that scores
    nearest_distances: np.ndarray  # [k, lane], squared
    in_range_counts: np.ndarray  # [role, state, lane]: how many scorers are in range
    changed_lanes: np.ndarray  # lane bits [counterfactual, state]
    has_changes: np.ndarray  # bool [counterfactual]: whether it has any bit set in `changed_lanes`


class EventBuffer(NamedTuple):
    """The events that `_find_events` found, with the arguments for the reward function."""

    metadata: np.ndarray  # [event, _POI_BLOCK ... _SATISFIED_LANES]
    values: np.ndarray  # [event, lane]
    distances: np.ndarray  # [k, event, lane]


def add_scores(
    poi_set: PoiSet,
    min_distance: float,
    is_summed: bool,
    poi_states: np.ndarray,
    positions: np.ndarray,
    first_state: int,
    table: CounterfactualTable,
    out: np.ndarray,
) -> None:
    """Add G to out[0], and to each further row the change in G under a counterfactual."""
    state_rewards = allocate_aligned(2, len(positions), LANES)
    for metadata, rewards in iter_event_rewards(
        poi_set, min_distance, poi_states, positions, first_state, table
    ):
        _accumulate_scores(
            metadata, rewards, len(poi_set.poi_indices), first_state, is_summed, state_rewards, out
        )


def iter_event_rewards(
    poi_set: PoiSet,
    min_distance: float,
    poi_states: np.ndarray,
    positions: np.ndarray,
    first_state: int,
    table: CounterfactualTable,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the `EventBuffer.metadata` and the rewards [event, lane] of a few blocks at a time."""
    state_count = len(positions)
    row_count = len(table.row_indices)
    scorer_count = len(poi_set.scorers)
    k = int(poi_set.required_counts.sum())
    distance_limits = np.float32(poi_set.group.capture_radius), np.float32(min_distance)
    role_offsets = np.append(0, poi_set.required_counts.cumsum())
    inputs = ScoringInput(
        poi_set.poi_indices,
        poi_set.scorers,
        poi_set.roles,
        role_offsets,
        *distance_limits,
        poi_states,
        positions,
        first_state,
    )
    scratch = ScratchBuffers(
        allocate_paths(scorer_count, state_count),
        np.empty(scorer_count, np.int64),
        allocate_aligned(scorer_count, state_count, LANES),
        np.empty((scorer_count, state_count), np.uint16),
        np.empty((scorer_count, state_count), np.uint16),
        allocate_aligned(k, LANES),
        allocate_aligned(len(poi_set.required_counts), state_count, LANES),
        np.zeros((row_count, state_count), np.uint16),
        np.zeros(row_count, bool),
    )
    # The last block can exceed _EVENTS_PER_CALL by one event for each output row and each state.
    capacity = _EVENTS_PER_CALL + row_count * state_count
    events = EventBuffer(
        np.empty((capacity, 5), np.int64),
        allocate_aligned(capacity, LANES),
        allocate_aligned(k, capacity, LANES),
    )
    block = 0
    while block < len(poi_set.poi_indices) * (positions.shape[3] // LANES):
        block, event_count = _find_events(inputs, table, scratch, block, events)
        if event_count:
            with np.errstate(over="ignore", under="ignore"):  # a product of distances can overflow
                rewards = poi_set.reward_function.call(
                    events.values[:event_count], events.distances[:, :event_count]
                )
            rewards = np.ascontiguousarray(
                poi_set.reward_function.check_result(rewards, (event_count, LANES))
            )
            yield events.metadata[:event_count], rewards


@inline_kernel
def _find_candidates(inputs: ScoringInput, poi: int, lane: int, scratch: ScratchBuffers) -> int:
    """Record a POI's candidates and their distances in `scratch`, and return their number."""
    candidate_count = 0
    squared_radius = inputs.capture_radius * inputs.capture_radius
    has_drift = len(inputs.poi_states) > 1
    for role in range(len(scratch.in_range_counts)):
        for t in range(inputs.first_state, len(inputs.positions)):
            store(scratch.in_range_counts, splat(0), role, t, 0)
    for scorer in range(len(inputs.scorers)):
        x, y = load(inputs.poi_states, 0, poi, 0, lane), load(inputs.poi_states, 0, poi, 1, lane)
        if not (has_drift or is_bounding_box_in_range(scratch.paths, scorer, x, y, squared_radius)):
            continue
        any_lanes = 0
        role = inputs.roles[scorer]
        for t in range(inputs.first_state, len(inputs.positions)):
            if has_drift:
                x = load(inputs.poi_states, t, poi, 0, lane)
                y = load(inputs.poi_states, t, poi, 1, lane)
            dx = load(scratch.paths, scorer, t, 0, 0) - x
            dy = load(scratch.paths, scorer, t, 1, 0) - y
            squared_distance = fma(dx, dx, dy * dy)
            store(scratch.squared_distances, squared_distance, candidate_count, t, 0)
            scratch.in_range[candidate_count, t] = to_bitmask(squared_distance <= squared_radius)
            scratch.contributing_lanes[candidate_count, t] = 0
            any_lanes |= to_bitmask(squared_distance <= squared_radius)
            increment = where(squared_distance <= squared_radius, 1, 0)
            in_range_count = load(scratch.in_range_counts, role, t, 0) + increment
            store(scratch.in_range_counts, in_range_count, role, t, 0)
        if any_lanes:
            scratch.candidates[candidate_count] = scorer
            candidate_count += 1
    return candidate_count


@inline_kernel
def _insert_distance(
    inputs: ScoringInput, role: int, squared_distance: Any, lanes: int, nearest: np.ndarray
) -> None:
    """In `lanes`, insert `squared_distance` into a role's sorted slots of `nearest`."""
    squared_distance = where(from_bitmask(lanes), squared_distance, np.inf)
    for slot in range(inputs.role_offsets[role], inputs.role_offsets[role + 1]):
        stored = load(nearest, slot, 0)
        store(nearest, minimum(stored, squared_distance), slot, 0)
        squared_distance = maximum(stored, squared_distance)


@inline_kernel
def _find_filled_lanes(inputs: ScoringInput, role: int, nearest: np.ndarray) -> int:
    """Return the lanes in which a role has all the scorers that it needs."""
    return int(to_bitmask(load(nearest, inputs.role_offsets[role + 1] - 1, 0) < np.inf))


@inline_kernel
def _find_scorable_lanes(
    inputs: ScoringInput, table: CounterfactualTable, scratch: ScratchBuffers, t: int
) -> int:
    """Return the lanes where enough scorers are in range at the recorded state `t`."""
    lanes = ALL_LANES
    for role in range(len(scratch.in_range_counts) if table.base <= 1 else 0):
        required_count = inputs.role_offsets[role + 1] - inputs.role_offsets[role]
        lanes &= to_bitmask(load(scratch.in_range_counts, role, t, 0) >= required_count)
    return lanes


@inline_kernel
def _select_nearest_scorers(
    inputs: ScoringInput,
    table: CounterfactualTable,
    scratch: ScratchBuffers,
    candidate_count: int,
    variant: int,
    t: int,
    lane_group: int,
    lane_mask: int,
) -> int:
    """Fill `scratch.nearest_distances` for one event, like `poi_rewards.select_nearest_scorers`.

    Returns the lanes of `lane_mask` in which every role has all the scorers that it needs.
    """
    nearest = scratch.nearest_distances
    role_count = len(inputs.role_offsets) - 1
    for slot in range(len(nearest)):
        store(nearest, splat(np.inf), slot, 0)
    has_copies = False
    for candidate in range(candidate_count):
        if scratch.in_range[candidate, t] & lane_mask:
            scorer = scratch.candidates[candidate]
            row = table.row_indices[variant, inputs.scorers[scorer]]
            has_copies |= table.base > 1 or (row != UNCHANGED and table.presence[row] > 1)
            lanes = scratch.in_range[candidate, t] & get_present_lanes(table, row, t, lane_group, 0)
            _insert_distance(
                inputs,
                inputs.roles[scorer],
                load(scratch.squared_distances, candidate, t, 0),
                lanes,
                nearest,
            )
    for candidate in range(candidate_count if has_copies else 0):
        scorer = scratch.candidates[candidate]
        squared_distance = load(scratch.squared_distances, candidate, t, 0)
        row = table.row_indices[variant, inputs.scorers[scorer]]
        for copy in range(1, 2 * len(nearest)):
            unassigned_lanes = scratch.in_range[candidate, t] & get_present_lanes(
                table, row, t, lane_group, copy
            )
            if not unassigned_lanes:
                break
            for role in range(role_count):
                unfilled_lanes = unassigned_lanes & ~_find_filled_lanes(inputs, role, nearest)
                _insert_distance(inputs, role, squared_distance, unfilled_lanes, nearest)
                unassigned_lanes &= ~unfilled_lanes
            _insert_distance(
                inputs, inputs.roles[scorer], squared_distance, unassigned_lanes, nearest
            )
    satisfied = lane_mask
    for role in range(role_count):
        satisfied &= _find_filled_lanes(inputs, role, nearest)
    return satisfied


@inline_kernel
def _record_event(
    inputs: ScoringInput,
    scratch: ScratchBuffers,
    events: EventBuffer,
    event: int,
    metadata: Any,
    value: Any,
) -> None:
    """Write one event to `events`, with the distances in `scratch.nearest_distances`."""
    for index in range(5):
        events.metadata[event, index] = metadata[index]
    store(events.values, value, event, 0)
    for slot in range(len(scratch.nearest_distances)):
        # A missing scorer gets the capture radius, so the reward function gets no infinity.
        distance = minimum(sqrt(load(scratch.nearest_distances, slot, 0)), inputs.capture_radius)
        store(events.distances, maximum(distance, inputs.min_distance), slot, event, 0)


@inline_kernel
def _mark_changes(
    inputs: ScoringInput,
    table: CounterfactualTable,
    scratch: ScratchBuffers,
    candidate_count: int,
    lane_group: int,
) -> None:
    """Mark where each counterfactual removes a scorer that counts, or adds one that is in range."""
    for candidate in range(candidate_count):
        agent = inputs.scorers[scratch.candidates[candidate]]
        for row in range(table.agent_offsets[agent], table.agent_offsets[agent + 1]):
            adds_agent = table.presence[row] > table.base
            variant = table.counterfactual[row]
            any_lanes = 0
            relevant_lanes = (
                scratch.in_range[candidate] if adds_agent else scratch.contributing_lanes[candidate]
            )
            for t in range(np.uint64(inputs.first_state), np.uint64(len(inputs.positions))):
                scratch.changed_lanes[variant, t] |= (
                    relevant_lanes[t] & table.mask[lane_group, row, t]
                )
                any_lanes |= scratch.changed_lanes[variant, t]
            scratch.has_changes[variant] = any_lanes != 0


@kernel
def _find_events(
    inputs: ScoringInput,
    table: CounterfactualTable,
    scratch: ScratchBuffers,
    block: int,
    events: EventBuffer,
) -> tuple[int, int]:
    """Fill `events` from `block` on, until it holds _EVENTS_PER_CALL or no blocks are left.

    Returns the next block, and the number of events.
    """
    variant_count = len(table.row_indices) - 1
    event_count = 0
    while (
        block < len(inputs.poi_indices) * (inputs.positions.shape[3] // LANES)
        and event_count < _EVENTS_PER_CALL
    ):
        lane_group = block // len(inputs.poi_indices)
        poi = inputs.poi_indices[block % len(inputs.poi_indices)]
        if block % len(inputs.poi_indices) == 0:
            gather_paths(
                inputs.positions, inputs.scorers, inputs.first_state, lane_group, scratch.paths
            )
        value = load(inputs.poi_states, 0, poi, 2, lane_group * LANES)
        candidate_count = _find_candidates(inputs, poi, lane_group * LANES, scratch)
        # Row 0 of the output is the recorded episode, which is the last variant in `table`.
        for out_row in range(1 + variant_count if candidate_count else 0):
            variant = out_row - 1 if out_row else variant_count
            if out_row == 1:
                _mark_changes(inputs, table, scratch, candidate_count, lane_group)
            if out_row and not scratch.has_changes[variant]:
                continue
            for t in range(inputs.first_state, len(inputs.positions)):
                lanes = (
                    scratch.changed_lanes[variant, t]
                    if out_row
                    else _find_scorable_lanes(inputs, table, scratch, t)
                )
                if not lanes:
                    continue
                satisfied = _select_nearest_scorers(
                    inputs, table, scratch, candidate_count, variant, t, lane_group, lanes
                )
                _record_event(
                    inputs,
                    scratch,
                    events,
                    event_count,
                    (block, out_row, t, np.int64(lanes), satisfied),
                    value,
                )
                event_count += 1
                scratch.changed_lanes[variant, t] = 0
                for candidate in range(
                    candidate_count if satisfied and variant_count and not out_row else 0
                ):
                    last_slot = (
                        inputs.role_offsets[inputs.roles[scratch.candidates[candidate]] + 1] - 1
                    )
                    distance = load(scratch.squared_distances, candidate, t, 0)
                    is_near = distance <= load(scratch.nearest_distances, last_slot, 0)
                    scratch.contributing_lanes[candidate, t] = satisfied & to_bitmask(is_near)
            scratch.has_changes[variant] = False
        block += 1
    return block, event_count


@inline_kernel
def _reduce_over_states(
    state_rewards: np.ndarray, buffer_index: int, first_state: int, is_summed: bool
) -> Any:
    total = load(state_rewards, buffer_index, first_state, 0)
    for t in range(first_state + 1, state_rewards.shape[1]):
        reward = load(state_rewards, buffer_index, t, 0)
        total = total + reward if is_summed else maximum(total, reward)
    return total


@inline_kernel
def gather_state_rewards(
    metadata: np.ndarray,
    rewards: np.ndarray,
    event: int,
    previous_block: int,
    first_state: int,
    state_rewards: np.ndarray,
) -> tuple[int, int, int]:
    """Write the reward at each state for the block and output row that start at `event`.

    Row 0 of `state_rewards` [row, state, lane] is for the recorded episode, and is kept while the
    block stays the same. Row 1 is for a counterfactual. Returns the next event, the block and the
    output row.
    """
    block = metadata[event, _POI_BLOCK]
    row = metadata[event, _OUT_ROW]
    buffer_index = min(row, 1)
    for t in range(first_state, state_rewards.shape[1]):
        reward = splat(0) if block != previous_block else load(state_rewards, 0, t, 0)
        store(state_rewards, reward, 0, t, 0)
        store(state_rewards, reward, 1, t, 0)
    while (
        event < len(metadata)
        and metadata[event, _POI_BLOCK] == block
        and metadata[event, _OUT_ROW] == row
    ):
        reward = where(from_bitmask(metadata[event, _SATISFIED_LANES]), load(rewards, event, 0), 0)
        t = metadata[event, _STATE]
        lanes = from_bitmask(metadata[event, _LANES])
        reward = where(lanes, reward, load(state_rewards, buffer_index, t, 0))
        store(state_rewards, reward, buffer_index, t, 0)
        event += 1
    return event, block, row


@kernel
def _accumulate_scores(
    metadata: np.ndarray,
    rewards: np.ndarray,
    poi_count: int,
    first_state: int,
    is_summed: bool,
    state_rewards: np.ndarray,
    out: np.ndarray,
) -> None:
    """Combine the events' `rewards` over states, and add each block's score or its change to `out`.

    `state_rewards` [2, state, lane] is scratch space for `gather_state_rewards`.
    """
    event = np.int64(0)
    block = np.int64(-1)
    base_score = splat(0)
    while event < len(metadata):
        if metadata[event, _POI_BLOCK] != block:
            base_score = splat(0)
        event, block, row = gather_state_rewards(
            metadata, rewards, event, block, first_state, state_rewards
        )
        score = _reduce_over_states(state_rewards, min(row, 1), first_state, is_summed)
        lane = block // poi_count * LANES
        store(out, load(out, row, lane) + (score - base_score), row, lane)
        base_score = base_score if row else score


@kernel
def hide_captured_pois(
    poi_indices: np.ndarray,
    scorers: np.ndarray,
    roles: np.ndarray,
    required_counts: np.ndarray,
    radius: np.float32,
    positions: np.ndarray,
    poi_states: np.ndarray,
) -> None:
    """Zero the sensed value, `poi_states[poi, 2]`, of each listed POI that scores at this state."""
    for poi in poi_indices:
        for lane in range(0, positions.shape[2], LANES):
            x = load(poi_states, poi, 0, lane)
            y = load(poi_states, poi, 1, lane)
            value = load(poi_states, poi, 2, lane)
            satisfied = value > 0
            for role in range(len(required_counts) if to_bitmask(satisfied) else 0):
                in_range = splat(0)
                for scorer, agent in enumerate(scorers):
                    if roles[scorer] == role:
                        dx = load(positions, agent, 0, lane) - x
                        dy = load(positions, agent, 1, lane) - y
                        in_range += where(fma(dx, dx, dy * dy) <= radius * radius, 1, 0)
                satisfied = satisfied & (in_range >= required_counts[role])
            store(poi_states, where(satisfied, 0, value), poi, 2, lane)
