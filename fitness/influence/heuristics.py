"""Two influence heuristics: by distance, and from a fixed table."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from domains.core.errors import InputError, check_choices
from domains.core.presence import unpack_bits
from domains.core.protocol import Domain
from domains.core.trajectory import Trajectory
from domains.kernels.compiled import inline_kernel, kernel
from domains.kernels.lanes import (
    LANES,
    allocate_aligned,
    fma,
    from_bitmask,
    load,
    splat,
    store,
    to_bitmask,
    where,
)
from fitness.protocol import Influence, Influences, group_by_influenced
from fitness.rollout import Rollout
from fitness.schedules import evaluate_schedule, make_scheduled_type

Radius = make_scheduled_type("a number above 0 and at most 1e9", gt=0, le=1e9)


class BulkInfluence(Influence):
    """The base of heuristics that measure many pairs at once, in `measure_in_bulk`."""

    fast_paths: ClassVar[dict[str, list[str]]] = {"measure_pairs": ["strengths"]}

    @abstractmethod
    def measure_in_bulk(self, rollout: Rollout, pairs: np.ndarray) -> Iterator[Influences]:
        """Yield the influences for bool `pairs` [k, j]. `measure_pairs` and `strengths` call it."""

    def measure_pairs(self, rollout: Rollout, pairs: np.ndarray) -> Iterator[Influences]:
        return self.measure_in_bulk(rollout, pairs)

    def strengths(self, rollout: Rollout, k: int, j: int) -> np.ndarray:
        pairs = np.zeros((len(rollout.domain.roster),) * 2, bool)
        pairs[k, j] = True
        for influences in self.measure_in_bulk(rollout, pairs):
            return influences.get_strengths()[0]
        return np.zeros((len(rollout.trajectory.states), rollout.trajectory.batch))


class Distance(BulkInfluence):
    """k influences j while they are within `distance_threshold`, with strength 1 / distance²."""

    uses_policies: ClassVar[bool] = False
    fast_paths: ClassVar[dict[str, list[str]]] = {"uses_policies": ["strengths", "measure_pairs"]}

    distance_threshold: Radius = 5.0  # type: ignore[valid-type]

    def check(self, domain: Domain) -> None:
        if not domain.has_positions:
            hint = " without domain.positions" * ("positions" in domain.get_field_names())
            raise InputError(
                f'fitness.influence = "distance" needs positions, and {domain.label} has none{hint}'
            )

    def measure_in_bulk(self, rollout: Rollout, pairs: np.ndarray) -> Iterator[Influences]:
        trajectory = rollout.trajectory
        threshold = evaluate_schedule(self.distance_threshold, rollout.generation)
        positions = trajectory.lane_positions
        low = trajectory.bounding_boxes[0].min(axis=2).T
        high = trajectory.bounding_boxes[1].max(axis=2).T
        is_apart = (low[:, :, None] - high[:, None, :] > 1.001 * threshold).any(axis=0)
        pairs = pairs & ~is_apart & ~is_apart.T
        js, ks = np.ascontiguousarray(np.nonzero(pairs.T))
        packed_mask = np.empty((len(js), len(positions), positions.shape[3] // LANES), np.uint16)
        _compute_proximity_mask(positions, ks, js, threshold, packed_mask)
        start = 0
        for j, influencers in group_by_influenced(pairs):
            end = start + len(influencers)
            yield _DistanceInfluences(j, influencers, packed_mask[start:end], trajectory)
            start = end


class _DistanceInfluences(Influences):
    """Influence by distance, stored as one bit per state. Strengths are computed only on request,
    since most set rules do not need them."""

    def __init__(
        self,
        influenced: int,
        influencers: np.ndarray,
        packed_mask: np.ndarray,
        trajectory: Trajectory,
    ) -> None:
        self.influenced = influenced
        self.influencers = influencers
        self.packed_mask = packed_mask
        self.trajectory = trajectory

    def get_packed_mask(self) -> np.ndarray:
        return self.packed_mask

    def get_mask(self) -> np.ndarray:
        return unpack_bits(self.packed_mask, self.trajectory.batch)

    def get_strengths(self) -> np.ndarray:
        positions = self.trajectory.lane_positions
        out = allocate_aligned(*self.packed_mask.shape[:2], positions.shape[3])
        _compute_distance_strengths(
            positions, self.influencers, self.influenced, self.packed_mask, out
        )
        return out[..., : self.trajectory.batch]


@inline_kernel
def _compute_squared_distance(positions: np.ndarray, t: int, k: int, j: int, lane: int) -> Any:
    dx = load(positions, t, k, 0, lane) - load(positions, t, j, 0, lane)
    dy = load(positions, t, k, 1, lane) - load(positions, t, j, 1, lane)
    return fma(dx, dx, dy * dy)


@kernel
def _compute_proximity_mask(
    positions: np.ndarray,
    influencers: np.ndarray,
    influenced: np.ndarray,
    threshold: float,
    out: np.ndarray,
) -> None:
    squared_threshold = splat(threshold * threshold)
    for t in range(len(positions)):  # outermost, so that one state's positions stay in cache
        for pair in range(len(influencers)):
            k, j = influencers[pair], influenced[pair]
            row = out[pair, t]
            for group in range(len(row)):
                squared = _compute_squared_distance(positions, t, k, j, group * LANES)
                row[np.uint64(group)] = to_bitmask(squared <= squared_threshold)


@kernel
def _compute_distance_strengths(
    positions: np.ndarray, influencers: np.ndarray, j: int, mask: np.ndarray, out: np.ndarray
) -> None:
    for t in range(len(positions)):
        for row, k in enumerate(influencers):
            for group in range(mask.shape[2]):
                strength = splat(0)
                if mask[row, t, group]:
                    squared = _compute_squared_distance(positions, t, k, j, group * LANES)
                    strength = where(from_bitmask(mask[row, t, group]), 1 / (squared + 1e-6), 0)
                store(out, strength, row, t, group * LANES)


class Fixed(BulkInfluence):
    """Constant influence. `table` maps an agent's name to the agents that it always influences."""

    uses_policies: ClassVar[bool] = False
    fast_paths: ClassVar[dict[str, list[str]]] = {"uses_policies": ["strengths", "measure_pairs"]}

    table: dict[str, list[str]] = Field(default_factory=dict)

    def check(self, domain: Domain) -> None:
        for influencer, influenced in self.table.items():
            check_choices("fitness.table", [influencer, *influenced], domain.names, "agent")

    def measure_in_bulk(self, rollout: Rollout, pairs: np.ndarray) -> Iterator[Influences]:
        indices = {name: index for index, name in enumerate(rollout.domain.names)}
        is_listed = np.zeros_like(pairs)
        for influencer, influenced in self.table.items():
            is_listed[indices[influencer], [indices[name] for name in influenced]] = True
        shape = len(rollout.trajectory.states), rollout.trajectory.batch
        for j, influencers in group_by_influenced(pairs & is_listed):
            yield Influences(j, influencers, np.ones((len(influencers), *shape), np.float32))
