"""Counterfactuals in the form that the scoring kernels read."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from domains.core.presence import Counterfactuals
from domains.kernels.compiled import inline_kernel, kernel
from domains.kernels.lanes import LANES

ALL_LANES = (1 << LANES) - 1
UNCHANGED = -1


class CounterfactualTable(NamedTuple):
    """Counterfactuals as a table, sorted by agent. A row changes one agent in one variant."""

    base: int
    has_additions: bool  # whether any row sets a presence above `base`
    agent_offsets: np.ndarray  # [agent + 1]: where each agent's rows start
    counterfactual: np.ndarray  # [row]
    presence: np.ndarray  # [row]
    mask: np.ndarray  # lane bits [batch / LANES, row, state]
    # [counterfactual + 1, agent]: the index of a row, or UNCHANGED. The extra last counterfactual
    # is the recorded episode, and changes no agent.
    row_indices: np.ndarray


def build_counterfactual_table(counterfactuals: Counterfactuals) -> CounterfactualTable:
    """Rearrange counterfactuals for the scoring kernels."""
    if counterfactuals.size or counterfactuals.changes:
        return _build_table(counterfactuals)
    return _get_empty_table(counterfactuals.agent_count, counterfactuals.base)


@lru_cache(maxsize=8)
def _get_empty_table(agent_count: int, base: int) -> CounterfactualTable:
    """Return an empty table. It is cached, because every computation of G alone needs one."""
    return _build_table(Counterfactuals(0, 0, agent_count, 0, base))


def _build_table(counterfactuals: Counterfactuals) -> CounterfactualTable:
    changes = sorted(counterfactuals.changes, key=lambda change: change.agent)
    row_offsets = np.cumsum([0] + [len(change.counterfactuals) for change in changes])
    variant_indices, presence = np.empty((2, row_offsets[-1]), np.int32)
    mask = np.empty(
        (counterfactuals.batch_size // LANES, row_offsets[-1], counterfactuals.state_count),
        np.uint16,
    )
    row_indices = np.full(
        (counterfactuals.size + 1, counterfactuals.agent_count), UNCHANGED, np.int32
    )
    for change, start, end in zip(changes, row_offsets, row_offsets[1:], strict=False):
        variant_indices[start:end] = change.counterfactuals
        presence[start:end] = change.presence
        if change.mask is None:
            mask[:, start:end] = ALL_LANES
        else:
            _transpose_lane_bits(change.mask, start, mask)
        row_indices[change.counterfactuals, change.agent] = np.arange(start, end)
    if (
        len(variant_indices)
        and not 0 <= variant_indices.min() <= variant_indices.max() < counterfactuals.size
    ):
        raise ValueError(
            f"a change's `counterfactuals` must be indices below {counterfactuals.size}, "
            f"but they range from {variant_indices.min()} to {variant_indices.max()}"
        )
    base = counterfactuals.base
    agent_indices = [change.agent for change in changes]
    agent_offsets = row_offsets[
        np.searchsorted(agent_indices, np.arange(counterfactuals.agent_count + 1))
    ]
    has_additions = any(change.presence > base for change in changes)
    return CounterfactualTable(
        base, has_additions, agent_offsets, variant_indices, presence, mask, row_indices
    )


@inline_kernel
def get_present_lanes(
    table: CounterfactualTable, row: int, t: int, lane_group: int, copy: int
) -> int:
    """Return the lanes in which the agent of `row` has a presence above `copy` at state `t`."""
    base_lanes = ALL_LANES if table.base > copy else 0
    if row == UNCHANGED:
        return base_lanes
    mask = np.int64(table.mask[lane_group, row, t])
    return int((mask if table.presence[row] > copy else 0) | (base_lanes & ~mask))


@kernel
def _transpose_lane_bits(source: np.ndarray, first_row: int, mask: np.ndarray) -> None:
    """Copy lane bits `source` [row, state or 1, group] into `mask` [group, row, state].

    A kernel works on one group at a time, so this makes that group's bits contiguous.
    """
    stride = int(source.shape[1] > 1)
    for lane_group in range(len(mask)):
        for row in range(len(source)):
            lanes = source[row, :, lane_group]
            target = mask[lane_group, first_row + row]
            for t in range(len(target)):
                target[t] = lanes[np.uint64(t * stride)]
