"""Counterfactuals, stored as sparse changes to which agents are present in a trajectory."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from domains.core.errors import InputError
from domains.kernels.compiled import kernel
from domains.kernels.lanes import LANES, popcount, round_up_to_lanes

MAX_PRESENCE = np.iinfo(np.int16).max


def _make_presence_error(name: str, value: Any) -> InputError:
    return InputError(
        f"`{name}` is how many times an agent counts, so it must be an integer from 0 to "
        f"{MAX_PRESENCE:,}, not {value}"
    )


def _validate_count(name: str, count: int) -> int:
    """Return one presence as an int, or raise InputError for the parameter called `name`."""
    if not (0 <= count <= MAX_PRESENCE and count == int(count)):
        raise _make_presence_error(name, count)
    return int(count)


def validate_presence(presence: Any, shape: tuple[int, int, int]) -> np.ndarray:
    """Return the `presence` argument of `team_reward` as a read-only int16 array.

    Args:
        presence: Integer values of any dtype, in an array that broadcasts to `shape`.
        shape: The trajectory's [state, agent, batch].

    Raises:
        InputError: If a value is negative or fractional, or the shapes do not match.
    """
    presence = np.asarray(presence)
    is_valid = (presence >= 0) & (presence <= MAX_PRESENCE)
    if presence.dtype.kind == "f":
        is_valid &= presence == np.floor(presence)
    if not is_valid.all():
        raise _make_presence_error("presence", presence[~is_valid][0])
    try:
        return np.broadcast_to(presence.astype(np.int16, copy=False), shape)
    except ValueError:
        raise InputError(
            f"`presence` has shape {presence.shape}, but [state, agent, batch] is {shape}"
        ) from None


def pack_bits(flags: np.ndarray) -> np.ndarray:
    """Pack bool `flags` [..., batch] into lane bits: uint16 [..., batch / LANES], rounded up."""
    if padding := round_up_to_lanes(flags.shape[-1]) - flags.shape[-1]:
        flags = np.pad(flags, [(0, 0)] * (flags.ndim - 1) + [(0, padding)])
    return np.ascontiguousarray(np.packbits(flags, axis=-1, bitorder="little")).view(np.uint16)


def unpack_bits(lane_bits: np.ndarray, batch_size: int) -> np.ndarray:
    """Return `lane_bits` as bool [..., batch]. This is the inverse of `pack_bits`."""
    return np.unpackbits(lane_bits.view(np.uint8), -1, batch_size, bitorder="little").view(bool)


class PresenceChange(NamedTuple):
    """Sets one agent's `presence` in some `counterfactuals`, at the states that `mask` marks."""

    agent: int
    counterfactuals: np.ndarray  # [row]
    presence: int
    mask: np.ndarray | None  # lane bits [row, state or 1, batch / LANES], or None for always


@dataclass
class Counterfactuals:
    """Variants of a trajectory with agents removed or copied, which `Domain.rescore` scores.

    Get them from `Trajectory.make_counterfactuals`, and then call `set_presence`. An agent's
    presence is how many times it counts at a state: 0 if it is removed, 1 as recorded, and more for
    copies. Iterating yields each variant's `presence`.

    Attributes:
        size: The number of variants.
        state_count, agent_count, batch_size: The lengths of the trajectory's axes.
        base: Every agent's presence wherever no change applies.
        changes: The changes made so far.
    """

    size: int
    state_count: int
    agent_count: int
    batch_size: int
    base: int = 1
    changes: list[PresenceChange] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.base = _validate_count("base", self.base)

    def set_presence(
        self,
        agent: int,
        counterfactuals: Sequence[int] | np.ndarray,
        count: int = 0,
        mask: np.ndarray | None = None,
    ) -> None:
        """Set one agent's presence in some variants. Change each agent at most once per variant.

        Args:
            agent: The agent's index.
            counterfactuals: The indices of the variants to change.
            count: The agent's new presence. The default of 0 removes the agent.
            mask: Where the change applies, as bool [listed variant, state or 1, batch], or the same
                array after `pack_bits`. None means at every state of every episode.

        Raises:
            ValueError: If there is no such agent, `count` is negative or fractional, or `mask` has
                the wrong dtype or shape.
        """
        count = _validate_count("count", count)
        if mask is not None and mask.dtype != np.uint16:
            if mask.dtype != bool:
                raise InputError(f"`mask` must have dtype bool, not {mask.dtype}")
            mask = pack_bits(mask)
        variants = np.asarray(counterfactuals, np.intp)
        valid_shapes = [
            (len(variants), state_count, round_up_to_lanes(self.batch_size) // LANES)
            for state_count in (self.state_count, 1)
        ]
        if not 0 <= agent < self.agent_count:
            raise ValueError(f"`agent` is {agent}, but must be an index below {self.agent_count}")
        if mask is not None and mask.shape not in valid_shapes:
            raise ValueError(
                "`mask` must be bool [counterfactual, state or 1, batch], which is "
                f"[{len(variants)}, {self.state_count} or 1, {self.batch_size}], "
                f"but its packed shape is {mask.shape}"
            )
        self.changes.append(PresenceChange(agent, variants, count, mask))

    def check_changes(self) -> None:
        """Raise InputError if a change names an unknown variant, or repeats an agent in a variant.

        Domains would otherwise disagree on what such a change means.
        """
        # These lists are short, so NumPy's overhead per call would be most of the time.
        variants_by_agent: dict[int, list[int]] = defaultdict(list)
        for change in self.changes:
            variants_by_agent[change.agent] += change.counterfactuals.tolist()
        for agent, variants in variants_by_agent.items():
            if variants and not 0 <= min(variants) <= max(variants) < self.size:
                raise InputError(
                    f"`set_presence` needs `counterfactuals` that are indices below {self.size}, "
                    f"but they range from {min(variants)} to {max(variants)}"
                )
            if len(set(variants)) < len(variants):
                raise InputError(
                    f"`set_presence` changes agent {agent} twice in counterfactual "
                    f"{Counter(variants).most_common(1)[0][0]}; combine the two masks in one call"
                )

    def __add__(self, other: Counterfactuals) -> Counterfactuals:
        """Return these variants followed by the other's, so that one call can score them all."""
        if other.base != self.base:
            raise ValueError(
                f"joined counterfactuals must have the same base, not {self.base} and {other.base}"
            )
        shifted_changes = [
            change._replace(counterfactuals=change.counterfactuals + self.size)
            for change in other.changes
        ]
        return replace(self, size=self.size + other.size, changes=self.changes + shifted_changes)

    def compute_presence(self, counterfactual: int) -> np.ndarray:
        """Return every agent's presence in the variant with index `counterfactual`.

        The result is int [state, agent, batch], as `Domain.team_reward` takes it.
        """
        shape = self.state_count, self.agent_count, self.batch_size
        presence = np.full(shape, self.base, np.int16)
        for agent, counterfactuals, count, mask in self.changes:
            for row in np.flatnonzero(counterfactuals == counterfactual):
                flags = True if mask is None else unpack_bits(mask[row], self.batch_size)
                np.copyto(presence[:, agent], count, where=flags)
        return presence

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.compute_presence, range(self.size))

    def compute_mean_change_counts(self, lanes: np.ndarray) -> np.ndarray:
        """Return the mean number of agents that each variant changes at a state: [counterfactual].

        The mean is over all states, and over the episodes for which bool `lanes` [batch] is True.
        """
        lane_mask = pack_bits(lanes)
        totals = np.zeros(self.size)
        for _, counterfactuals, _, mask in self.changes:
            if mask is None:
                totals[counterfactuals] += 1
            else:
                weight = 1 / (mask.shape[1] * np.count_nonzero(lanes))
                _accumulate_bit_counts(mask, lane_mask, counterfactuals, weight, totals)
        return totals


@kernel
def _accumulate_bit_counts(
    mask: np.ndarray,
    lane_mask: np.ndarray,
    variant_indices: np.ndarray,
    weight: float,
    totals: np.ndarray,
) -> None:
    """Add `weight` times the bit count of `mask[row] & lane_mask` to each row's variant total."""
    for row, variant_index in enumerate(variant_indices):
        bit_count = 0
        for t in range(mask.shape[1]):
            for lane_group in range(len(lane_mask)):
                bit_count += popcount(mask[row, t, lane_group] & lane_mask[lane_group])
        totals[variant_index] += weight * bit_count
