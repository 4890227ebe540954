"""Repeatable episodes in environments that use the global generators of NumPy, Python or torch."""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

RNG_LOCK = threading.RLock()  # all threads share the global generators


@contextmanager
def preserve_rng_states() -> Iterator[None]:
    """Lock the global generators during a `with` block, and restore their states after it."""
    with RNG_LOCK:
        outer_states = _get_rng_states()
        try:
            yield
        finally:
            _set_rng_states(outer_states)


class GlobalRngState:
    """One episode's private states of the global generators, isolated from other episodes.

    The generators start from `seed`. The list `states` is replaced and never modified, so a
    reference to it is a valid snapshot.
    """

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.states: list[Any] = []

    @contextmanager
    def activate_rng_state(self) -> Iterator[None]:
        """Swap this episode's states into the global generators during a `with` block."""
        with preserve_rng_states():
            self.load_states()
            try:
                yield
            finally:
                self.save_states()

    def load_states(self) -> None:
        """Overwrite the global generators' states. Call this within `preserve_rng_states`."""
        # Importing torch or initializing CUDA adds generators, even during an episode.
        if not self.states or len(self.states[2:]) < len(_get_torch_generators()):
            _seed_generators(self.seed)
        if self.states:
            _set_rng_states(self.states)

    def save_states(self) -> None:
        """Take the global generators' current states as this episode's."""
        self.states = _get_rng_states()

    def has_advanced_since(self, states: list[Any]) -> bool:
        """Return whether any random number has been drawn since the snapshot `states`."""
        return not are_rng_states_equal(states, self.states)


def are_rng_states_equal(states: list[Any], other_states: list[Any]) -> bool:
    """Return whether two lists of generator states are equal."""

    def is_equal(state: Any, other: Any) -> bool:
        if isinstance(state, tuple) and isinstance(state[1], np.ndarray):  # a NumPy state
            return bool(state[2:] == other[2:] and np.array_equal(state[1], other[1]))
        return bool(state == other if isinstance(state, tuple) else state.equal(other))

    return len(states) == len(other_states) and all(
        map(is_equal, states, other_states, strict=True)
    )


def _get_torch_generators() -> list[Any]:
    """Return torch's CPU generator, and one generator per GPU if CUDA is initialized."""
    torch = sys.modules.get("torch")
    return [torch.default_generator, *torch.cuda.default_generators] if torch else []


def _get_rng_states() -> list[Any]:
    torch_states = [generator.get_state() for generator in _get_torch_generators()]
    return [np.random.get_state(), random.getstate(), *torch_states]  # noqa: NPY002


def _set_rng_states(states: list[Any]) -> None:
    np.random.set_state(states[0])  # noqa: NPY002
    random.setstate(states[1])
    for generator, state in zip(_get_torch_generators(), states[2:], strict=False):
        generator.set_state(state)


def _seed_generators(seed: int) -> None:
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)
    for generator in _get_torch_generators():
        generator.manual_seed(seed)
