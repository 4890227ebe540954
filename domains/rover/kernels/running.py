"""Computes G and its counterfactuals at every state, from the events that `nearest` finds."""

import numpy as np

from domains.kernels.compiled import kernel
from domains.kernels.lanes import LANES, allocate_aligned, load, maximum, splat, store
from domains.rover.kernels.counterfactual_table import CounterfactualTable
from domains.rover.kernels.nearest import gather_state_rewards, iter_event_rewards
from domains.rover.layout import PoiSet

_BASE_SCORES = 2  # the row of the scratch array, after the two that `gather_state_rewards` fills


def add_running_scores(
    poi_set: PoiSet,
    min_distance: float,
    score: str,
    poi_states: np.ndarray,
    positions: np.ndarray,
    table: CounterfactualTable,
    out: np.ndarray,
) -> None:
    """Add G to row 0 of `out` [state, row, batch], and to each further row the change in G under a
    counterfactual. `score` says how the rewards of the states so far are combined."""
    scratch = allocate_aligned(_BASE_SCORES + 1, len(positions), LANES)
    for metadata, rewards in iter_event_rewards(
        poi_set, min_distance, poi_states, positions, 0, table
    ):
        _accumulate_running_scores(
            metadata,
            rewards,
            len(poi_set.poi_indices),
            score == "sum",
            score == "best",
            scratch,
            out,
        )


@kernel
def _accumulate_running_scores(
    metadata: np.ndarray,
    rewards: np.ndarray,
    poi_count: int,
    is_summed: bool,
    keeps_best: bool,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    event = np.int64(0)
    block = np.int64(-1)
    while event < len(metadata):
        previous_block = block
        event, block, row = gather_state_rewards(metadata, rewards, event, block, 0, scratch)
        lane = block // poi_count * LANES
        score = splat(0)
        for t in range(len(out)):
            reward = load(scratch, min(row, 1), t, 0)
            if is_summed:
                score = score + reward
            else:
                score = maximum(score, reward) if keeps_best and t else reward
            base_score = splat(0) if block != previous_block else load(scratch, _BASE_SCORES, t, 0)
            store(out, load(out, t, row, lane) + (score - base_score), t, row, lane)
            store(scratch, base_score if row else score, _BASE_SCORES, t, 0)
