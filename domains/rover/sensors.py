"""What agents sense. A sensor turns the entities of one kind into [agent, reading, batch]."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from domains.core.component import resolve_function
from domains.core.reference_digests import reference_implementation


class SensorParameters(NamedTuple):
    """The settings of a sensor."""

    radius: float
    min_distance: float
    sectors: int
    falloff: str
    aggregate: str
    empty: float
    gain: float = 1.0


@dataclass
class SensorInput:
    """A sensor's input: the entities of one kind, relative to each sensing agent.

    The arrays are [agent, entity, batch]. For an agent with a heading, +dx is ahead and +dy is to
    its left.
    """

    dx: np.ndarray
    dy: np.ndarray
    distance: np.ndarray
    value: np.ndarray  # a POI's value, or 1 for an agent; 0 if it is out of range or has vanished
    optics: SensorParameters

    @classmethod
    def from_positions(
        cls,
        positions: np.ndarray,
        heading: np.ndarray | None,
        entities: np.ndarray,
        parameters: SensorParameters,
    ) -> SensorInput:
        """Build the input from the agents' `positions` [agent, xy, batch].

        `heading` is [agent, batch] or None. `entities` is [agent, entity, xy, batch], or for POIs
        [agent, entity, (x, y, value), batch].
        """
        dx = entities[:, :, 0] - positions[:, None, 0]
        dy = entities[:, :, 1] - positions[:, None, 1]
        distance = np.sqrt(dx * dx + dy * dy)
        if heading is not None:
            cos, sin = np.cos(heading[:, None]), np.sin(heading[:, None])
            dx, dy = cos * dx + sin * dy, cos * dy - sin * dx
        value = entities[:, :, 2] if entities.shape[2] > 2 else np.float32(1)
        return cls(dx, dy, distance, value * (distance <= parameters.radius), parameters)


FALLOFFS: dict[str, Callable[[np.ndarray, SensorParameters], np.ndarray]] = {
    "inverse": lambda d, parameters: 1 / np.maximum(d, parameters.min_distance),
    "inverse-square": lambda d, parameters: 1 / np.maximum(d, parameters.min_distance) ** 2,
    "linear": lambda d, parameters: 1 - d / parameters.radius,
    # The cap keeps the reading above 0, since 0 would mean that nothing is sensed.
    "exponential": lambda d, parameters: np.exp(-np.minimum(d, 80)),
}


def sectors(seen: SensorInput) -> np.ndarray:
    """Return each sector's total of gain × value × falloff.

    With a gain of 1, these are Equations 4 and 5 of the influence paper.
    """
    parameters = seen.optics
    strengths = (
        parameters.gain * seen.value * FALLOFFS[parameters.falloff](seen.distance, parameters)
    )
    sector_indices = compute_sector_indices(seen.dx, seen.dy, parameters.sectors)
    readings = []
    for sector in range(parameters.sectors):
        is_inside = (sector_indices == sector) & (seen.value > 0)
        sector_strengths = strengths * is_inside
        if parameters.aggregate == "max":
            reading = sector_strengths.max(axis=1, initial=0)
        else:
            reading = sector_strengths.sum(axis=1)
        if parameters.aggregate == "mean":
            reading /= np.maximum(is_inside.sum(axis=1), 1)
        readings.append(np.where(reading > 0, reading, parameters.empty))
    return np.stack(readings, axis=1)


def compute_sector_indices(dx: np.ndarray, dy: np.ndarray, sector_count: int) -> np.ndarray:
    """Return the index of the sector that each offset is in, counting anticlockwise from +x.

    With four sectors, dx = 0 counts as right and dy = 0 as up. With any other number, an entity on
    an edge is in the earlier sector.
    """
    if sector_count == 4:
        return np.where(dy >= 0, np.where(dx >= 0, 0, 1), np.where(dx >= 0, 3, 2))
    turns = np.arctan2(dy + 0.0, dx + 0.0, dtype=float) / (2 * np.pi) % 1
    return np.asarray(np.ceil(np.round(turns * sector_count, 9)).clip(min=1) - 1)


def ranges(seen: SensorInput) -> np.ndarray:
    """Return one reading for each entity: its distance as a fraction of the sensor's radius."""
    return np.where(seen.value > 0, seen.distance / seen.optics.radius, seen.optics.empty)


SENSORS: dict[str, Callable[..., np.ndarray]] = {"sectors": sectors, "ranges": ranges}


@reference_implementation("52413abb3412")
def resolve_sensor(setting: Any) -> Callable[..., np.ndarray]:
    """Return the function for a `sensor` setting. The digest covers all of `SENSORS`."""
    return resolve_function(setting, SENSORS)
