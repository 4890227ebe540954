"""The state of a batch of rover episodes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from domains.rover.randomization import NoiseSamples

_EMPTY_HEADING_VECTORS = np.empty((2, 0, 0), np.float32)


class EpisodeBuffers(NamedTuple):
    """The data that all the states of one batch share."""

    noise_samples: NoiseSamples
    pois: np.ndarray  # [state or 1, poi, (x, y, value), batch], whether or not they have vanished
    position_history: np.ndarray  # [state, agent, xy, batch]: one array, so that scoring is fast
    readings: np.ndarray  # [agent + 1, observation, batch]: the sensor kernel's output buffer


class RoverState:
    """The agents and POIs of a batch of episodes, after `t` steps.

    `agents` holds the positions [agent, xy, batch]. `headings` is [agent, batch] in radians, or
    None if no agent has a heading. `pois` is [poi, (x, y, value), batch], with a value of 0 once a
    POI has vanished. `previous_positions` holds the positions one step earlier, and equals `agents`
    at the first state.
    """

    __slots__ = (
        "_heading_vectors",
        "agents",
        "buffers",
        "headings",
        "is_last",
        "pois",
        "previous_positions",
        "t",
    )

    def __init__(
        self,
        buffers: EpisodeBuffers,
        t: int,
        agents: np.ndarray,
        headings: np.ndarray | None,
        pois: np.ndarray,
        previous_positions: np.ndarray,
    ) -> None:
        self.buffers = buffers
        self.t = t
        self.agents = agents
        self.headings = headings
        self.pois = pois
        self.previous_positions = previous_positions
        self.is_last = False  # True if the next row of `buffers.position_history` is unused
        self._heading_vectors = _EMPTY_HEADING_VECTORS

    def set_headings(self, agents: np.ndarray, headings: np.ndarray) -> None:
        """Set the headings of the listed `agents` to `headings` [listed agent, batch]."""
        if self.headings is not None:
            self.headings[agents] = headings
            self._heading_vectors = _EMPTY_HEADING_VECTORS

    @property
    def heading_vectors(self) -> np.ndarray:
        """The headings as unit vectors [xy, agent, batch]. It is empty if no agent turns."""
        if self.headings is not None and self._heading_vectors is _EMPTY_HEADING_VECTORS:
            self._heading_vectors = np.empty((2, *self.headings.shape), np.float32)
            np.cos(self.headings, out=self._heading_vectors[0])
            np.sin(self.headings, out=self._heading_vectors[1])
        return self._heading_vectors


class LazyStateSequence(Sequence[RoverState]):
    """The states of episodes in which only the agents' positions change after `initial_state`.

    A state is built only when it is indexed, since most fitnesses read just the positions.
    """

    def __init__(self, initial_state: RoverState) -> None:
        self.initial_state = initial_state

    def __len__(self) -> int:
        return len(self.initial_state.buffers.position_history)

    def __getitem__(self, index: Any) -> Any:
        initial_state = self.initial_state
        t = range(len(self))[index]
        if isinstance(t, range):
            return [self[step] for step in t]
        history = initial_state.buffers.position_history
        previous_positions = history[max(t - 1, 0)]
        state = RoverState(
            initial_state.buffers,
            t,
            history[t],
            initial_state.headings,
            initial_state.pois,
            previous_positions,
        )
        state._heading_vectors = initial_state.heading_vectors  # the headings never change
        return state
