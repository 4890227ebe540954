"""Conversion between coevo's actions and an external environment's actions.

Gymnasium, Gym and JaxMARL each have their own space classes, so a space is recognised by its class
name and attributes. Decoding works on NumPy, torch and JAX arrays alike: `xp` is the array module.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from domains.core.errors import InputError
from domains.core.protocol import Agent

# Maps coevo's actions [batch, slot], and a mask [batch, output] or None, to the environment's
# actions [batch, ...].
Decoder = Callable[[Any, Any], Any]
NUMBER_SUFFIX = r"[-_ ]?\d+"


class ActionSpace(ABC):
    """One agent's action space. `null_action` [slot] is in coevo's format, or None if unknown."""

    discrete = False
    output_count: int
    signature: str  # distinguishes spaces that interpret the same number of outputs differently

    def __init__(self, name: str, null_action: Any) -> None:
        self.name = name
        self.null_action = (
            None if null_action is None else self._encode_action(np.ravel(null_action))
        )
        if null_action is not None and self.null_action is None:
            raise InputError(f"domain.null_action: {null_action} is not an action of {name}")

    @property
    def slot_count(self) -> int:
        """The number of values that the agent's action occupies in a joint action."""
        return 1 if self.discrete else self.output_count

    def make_agent(self, kind: str, observation_size: int) -> Agent:
        """Return the `Agent` that acts in this space and observes `observation_size` values."""
        return Agent(self.name, kind, observation_size, self.output_count, self.discrete)

    @abstractmethod
    def _encode_action(self, action: np.ndarray) -> np.ndarray | None:
        """Convert an action from the environment's format to coevo's, or return None if invalid."""

    @abstractmethod
    def make_decoder(self, xp: Any, from_numpy: Callable[[np.ndarray], Any]) -> Decoder:
        """Return a function that converts coevo's actions to the environment's.

        `from_numpy` converts a NumPy array to the environment's array type, on its device.
        """


class DiscreteActionSpace(ActionSpace):
    """A Discrete space. A masked choice is replaced by the null action if that is allowed, and
    otherwise by the first allowed choice."""

    discrete = True
    signature = "Discrete"

    def __init__(self, name: str, space: Any, null_action: Any) -> None:
        self.output_count = int(space.n)
        self.start = int(getattr(space, "start", 0))
        super().__init__(name, null_action)

    def _encode_action(self, action: np.ndarray) -> np.ndarray | None:
        index = action - self.start
        return index if len(index) == 1 and index[0] in range(self.output_count) else None

    def make_decoder(self, xp: Any, from_numpy: Callable[[np.ndarray], Any]) -> Decoder:
        indices = np.arange(self.output_count)
        choices = from_numpy(indices)
        is_null = from_numpy(1 * (indices == self.null_action))

        def decode_actions(actions: Any, mask: Any) -> Any:
            ranks = 2 * (actions == choices) + is_null
            return (ranks if mask is None else xp.where(mask, ranks, -1)).argmax(-1) + self.start

        return decode_actions


class MultiDiscreteActionSpace(ActionSpace):
    """A MultiDiscrete space. The policy scores every option of each choice, in [-1, 1]."""

    def __init__(self, name: str, space: Any, null_action: Any) -> None:
        counts = np.asarray(space.nvec if hasattr(space, "nvec") else space.num_categories)
        self.shape = counts.shape
        self.counts = counts.ravel()
        self.starts = np.ravel(getattr(space, "start", 0 * counts))
        self.offsets = np.append(0, self.counts.cumsum()).tolist()
        self.output_count = self.offsets[-1]
        self.signature = f"MultiDiscrete({self.counts.tolist()})"
        super().__init__(name, null_action)

    def _encode_action(self, action: np.ndarray) -> np.ndarray | None:
        if len(action) not in (1, len(self.counts)):
            return None
        indices = action - self.starts
        if not all(
            index in range(count) for index, count in zip(indices, self.counts, strict=True)
        ):
            return None
        return np.where(np.isin(range(self.output_count), indices + self.offsets[:-1]), 1.0, -1.0)

    def make_decoder(self, xp: Any, from_numpy: Callable[[np.ndarray], Any]) -> Decoder:
        starts = from_numpy(self.starts)
        # Below every score, and highest for the null option, which is selected if all are masked.
        masked_scores = from_numpy(
            np.full(self.output_count, -2.0) if self.null_action is None else self.null_action - 3
        )

        def decode_actions(actions: Any, mask: Any) -> Any:
            scores = actions if mask is None else xp.where(mask, actions, masked_scores)
            indices = [scores[:, start:stop].argmax(-1) for start, stop in pairwise(self.offsets)]
            return (xp.stack(indices, -1) + starts).reshape(-1, *self.shape)

        return decode_actions


class BoxActionSpace(ActionSpace):
    """A Box space, onto whose bounds [-1, 1] is mapped linearly.

    An infinite bound is replaced by the negative of the other bound, or by a bound 2 away from the
    other if that is wider. A range with no bounds becomes [-1, 1].
    """

    signature = "Box"

    def __init__(self, name: str, space: Any, null_action: Any) -> None:
        self.shape = tuple(space.shape)
        low, high = (
            np.broadcast_to(bound, self.shape).ravel().astype(float)
            for bound in (space.low, space.high)
        )
        finite_low = np.where(np.isfinite(high), np.minimum(high - 2, -high), -1)
        self.low = np.where(np.isfinite(low), low, finite_low)
        self.high = np.where(np.isfinite(high), high, np.maximum(self.low + 2, -self.low))
        self.output_count = len(low)
        self.is_integer = np.dtype(space.dtype).kind != "f"
        # Strictly inside the bounds, 0 usually means no force or speed. On a bound, it may not.
        is_signed = ((low < 0) & (high > 0)).all()
        super().__init__(name, 0 if null_action is None and is_signed else null_action)

    def _encode_action(self, action: np.ndarray) -> np.ndarray | None:
        has_valid_size = len(action) in (1, self.output_count)
        if not has_valid_size or ((action < self.low) | (action > self.high)).any():
            return None
        return np.asarray(2 * (action - self.low) / np.maximum(self.high - self.low, 1e-30) - 1)

    def make_decoder(self, xp: Any, from_numpy: Callable[[np.ndarray], Any]) -> Decoder:
        low, high = from_numpy(self.low), from_numpy(self.high)

        def decode_actions(actions: Any, mask: Any) -> Any:
            scaled = (low + (actions + 1) / 2 * (high - low)).clip(low, high)
            return (scaled.round() if self.is_integer else scaled).reshape(-1, *self.shape)

        return decode_actions


def parse_agent_kind(name: str, suffix: str | None = None) -> str:
    """Return `name` without the regular expression `suffix` at its end.

    The default suffix is a number, which gives "agent" for "agent_0", "agent0" and "0".
    """
    return re.sub(f"(?:{suffix or NUMBER_SUFFIX})$", "", name) or "agent"


_SPACE_CLASSES: dict[str, Callable[[str, Any, Any], ActionSpace]] = {
    "Discrete": DiscreteActionSpace,
    "MultiDiscrete": MultiDiscreteActionSpace,
    "Box": BoxActionSpace,
}


def make_action_space(name: str, space: Any, null_action: Any) -> ActionSpace:
    """Wrap a library's `space` for the agent `name`. `null_action` is in the environment's format,
    or None."""
    for base in type(space).__mro__:
        if base.__name__ in _SPACE_CLASSES:
            return _SPACE_CLASSES[base.__name__](name, space, null_action)
    raise InputError(
        f"{name} has the action space {space}; only Box, Discrete and MultiDiscrete are supported"
    )
