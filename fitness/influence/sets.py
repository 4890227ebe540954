"""The set rules: static and dynamic sets from section 2.2.2 of the influence paper, and shared
static sets and adaptive sets from AADILab/influence-shaping."""

from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from domains.core.reference_digests import reference_implementation
from fitness.protocol import Influences, SetRule


def _compute_argmax_mask(values: np.ndarray) -> np.ndarray:
    """Return a mask of the influencer with the highest value, if that value is above 0.

    The influencers are on the leading axis, and the first of them wins a tie.
    """
    order = np.arange(len(values), 0, -1, dtype=np.uint16)[:, None, None]
    # This avoids argmax, which is slow along the leading axis. NumPy vectorises max there.
    priorities = (values == values.max(axis=0)) * order
    return np.asarray((priorities == priorities.max(axis=0)) & (values > 0))


def _to_mask(strengths: np.ndarray) -> np.ndarray:
    return strengths if strengths.dtype == bool else strengths > 0


def _count_true(mask: np.ndarray, axis: int) -> np.ndarray:
    return mask.view(np.uint8).sum(axis, np.min_scalar_type(mask.shape[axis]), keepdims=True)


def _find_last_true_state(mask: np.ndarray) -> np.ndarray:
    """Return, for each state of bool `mask` [influencer, state, batch], the index of the latest
    state up to it that is True, or -1 if there is none."""
    states = np.arange(mask.shape[1], dtype=np.int32)[:, None]
    return np.maximum.accumulate(np.where(mask, states, -1), axis=1)


class Dynamic(SetRule):
    """Agent j is in the set F_k at exactly the states where k influences j.

    When several agents influence j at once, `credit` selects whose sets j joins: all of them
    ("shared"), none ("sole"), or the strongest influencer's ("strongest").
    """

    fast_paths: ClassVar[dict[str, list[str]]] = {"select_members": ["members"]}

    credit: Literal["shared", "sole", "strongest"] = "shared"

    @reference_implementation("79413b00d91a")
    def members(self, strengths: np.ndarray) -> np.ndarray:
        if self.credit == "strongest":
            return _compute_argmax_mask(strengths)
        mask = _to_mask(strengths)
        if self.credit == "sole":
            mask = mask & (_count_true(mask, axis=0) == 1)
        return mask

    def select_members(self, influences: Influences) -> np.ndarray:
        if self.credit == "shared":
            return influences.get_packed_mask()
        return self.members(
            influences.get_mask() if self.credit == "sole" else influences.get_strengths()
        )


class Static(SetRule):
    """Agent j is in F_k for the whole episode if k influenced j at more states than others did.

    With `credit = "shared"`, j is in the set of every agent that influenced it at any state.
    """

    fast_paths: ClassVar[dict[str, list[str]]] = {"select_members": ["members"]}

    credit: Literal["shared"] | None = None

    @classmethod
    def has_setting(cls, key: str, table: dict[str, Any]) -> bool:
        # A study may set these values for all its conditions, and they apply to dynamic sets only.
        return key != "credit" or table.get("credit") not in ("sole", "strongest")

    @reference_implementation("2ae8765a72c0")
    def members(self, strengths: np.ndarray) -> np.ndarray:
        counts = _count_true(_to_mask(strengths), axis=1)
        return counts > 0 if self.credit == "shared" else _compute_argmax_mask(counts)

    def select_members(self, influences: Influences) -> np.ndarray:
        return self.members(influences.get_mask())


class Adaptive(SetRule):
    """Agent j joins F_k when k influences it, and stays for some states after the influence ends.

    It stays until `handovers` other agents have each influenced j after k last did and then
    stopped, and then for `extra_steps` more states. With both at 0, these are dynamic sets.
    """

    fast_paths: ClassVar[dict[str, list[str]]] = {"select_members": ["members"]}

    handovers: int = Field(default=0, ge=0, le=10**9)
    extra_steps: int = Field(default=0, ge=0, le=10**9)

    @reference_implementation("2b9316df28a2")
    def members(self, strengths: np.ndarray) -> np.ndarray:
        members = _to_mask(strengths)
        if self.handovers:
            members = self._extend_by_handovers(members)
        last_member_state = _find_last_true_state(members)
        states = np.arange(members.shape[1], dtype=np.int32)[:, None]
        return (last_member_state >= 0) & (states - last_member_state <= self.extra_steps)

    def _extend_by_handovers(self, mask: np.ndarray) -> np.ndarray:
        """Return bool [influencer, state, batch]: where the influencer has had an influence, and
        fewer than `handovers` others have had one that ended since."""
        last_influence_state = _find_last_true_state(mask)
        stops = np.zeros_like(mask)
        stops[:, 1:] = mask[:, :-1] & ~mask[:, 1:]
        # A stop at state s ends an influence at s - 1. Each influencer counts once, so the set
        # is lost if the `handovers`-th latest of their ends is after the set owner's influence.
        latest_ends = np.sort(_find_last_true_state(stops) - 1, axis=0)
        cutoff_state = latest_ends[-self.handovers] if self.handovers <= len(mask) else 0
        return np.asarray(last_influence_state >= np.maximum(cutoff_state, 0))

    def select_members(self, influences: Influences) -> np.ndarray:
        return self.members(influences.get_mask())
