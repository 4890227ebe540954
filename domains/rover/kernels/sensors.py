"""Kernels for the `sectors` and `ranges` sensors."""

from typing import Any, NamedTuple

import numpy as np

from domains.kernels.compiled import callback_kernel, inline_kernel
from domains.kernels.lanes import LANES, exp, fma, load, maximum, splat, sqrt, store, where
from domains.rover.layout import Layout

INVERSE, INVERSE_SQUARE, LINEAR, EXPONENTIAL, _COUNT = range(5)  # with _COUNT, each entity reads 1
_FALLOFF_CODES = {
    "inverse": INVERSE,
    "inverse-square": INVERSE_SQUARE,
    "linear": LINEAR,
    "exponential": EXPONENTIAL,
}

# One agent's sensor for one kind. It senses entity_indices[start:stop].
SENSOR_DTYPE = np.dtype(
    [(name, np.int32) for name in ("start", "stop", "slot", "sectors", "falloff")]
    + [(name, np.float32) for name in ("radius", "min_distance", "empty", "gain")]
    + [(name, np.bool_) for name in ("is_poi", "has_heading", "is_ranges", "is_custom")]
    + [(name, np.bool_) for name in ("uses_mean", "uses_max")],
    align=True,
)


class SectorOptions(NamedTuple):
    """The options for filling a sensor's sectors. Pass constants to compile away their branches."""

    falloff: int
    senses_pois: bool
    uses_heading: bool
    uses_max: bool


def build_sensor_tables(layout: Layout) -> tuple[np.ndarray, ...]:
    """Return the `tables` of `compute_observations`: all the sensors, the index of each agent's
    first sensor, the indices of the sensed entities, and the edges of the sectors."""
    sensors = []
    sensor_offsets = [0]
    entity_indices: list[int] = []
    for agent in range(len(layout.agents)):
        agent_set = layout.agent_set_by_index[agent]
        name = agent_set.group.sensor
        row = agent_set.agents.searchsorted(agent)
        for kind_indices, is_poi, slots, parameters in agent_set.sensed_kinds:
            span = len(entity_indices), len(entity_indices) + kind_indices.shape[1], slots.start
            geometry = (
                parameters.sectors,
                _FALLOFF_CODES[parameters.falloff],
                parameters.radius,
                parameters.min_distance,
            )
            flags = (
                is_poi,
                agent_set.has_heading,
                name == "ranges",
                name not in ("sectors", "ranges"),
            )
            aggregate = parameters.aggregate == "mean", parameters.aggregate == "max"
            sensors.append(
                (*span, *geometry, parameters.empty, parameters.gain, *flags, *aggregate)
            )
            entity_indices += kind_indices[row].tolist()
        sensor_offsets.append(len(sensors))
    table = np.array(sensors, SENSOR_DTYPE)
    edges = _compute_sector_edges(int(table["sectors"].max(initial=1)))
    return table, np.array(sensor_offsets), np.array(entity_indices, np.uint32), edges


@inline_kernel
def _compute_reading(
    sensor: Any,
    options: SectorOptions,
    entities: np.ndarray,
    entity: int,
    x: Any,
    y: Any,
    lane: int,
) -> Any:
    """Return the offset (dx, dy) to one entity, and the reading that the entity adds to its sector.

    A POI's reading is multiplied by its value, which is its third row in `entities`.
    """
    dx, dy = load(entities, entity, 0, lane) - x, load(entities, entity, 1, lane) - y
    squared_distance = fma(dx, dx, dy * dy)
    value = (
        load(entities, entity, 2, lane) * sensor.gain if options.senses_pois else splat(sensor.gain)
    )
    falloff = options.falloff
    clipped = maximum(squared_distance, sensor.min_distance * sensor.min_distance)
    if falloff == INVERSE:
        reading = value / sqrt(clipped)
    elif falloff == INVERSE_SQUARE:
        reading = value / clipped
    elif falloff == LINEAR:
        reading = value * (1 - sqrt(squared_distance) / sensor.radius)
    elif falloff == EXPONENTIAL:
        reading = value * exp(-sqrt(squared_distance))
    else:
        reading = where(value == 0, 0, 1)
    return dx, dy, where(squared_distance <= sensor.radius * sensor.radius, reading, 0)


@inline_kernel
def _aggregate_reading(options: SectorOptions, total: Any, reading: Any, inside: Any) -> Any:
    """Combine a sector's `total` with one more `reading`, by maximum or by sum.

    `inside` is 1 in the lanes where the reading counts, and otherwise 0.
    """
    return maximum(total, reading * inside) if options.uses_max else fma(reading, inside, total)


@inline_kernel
def _fill_sectors(
    sensor: Any, options: SectorOptions, inputs: Any, out: np.ndarray, row: int
) -> None:
    """Write one sensor's totals to its slots of out[row]."""
    sensed_indices, positions, agent, heading_vectors, entities, edges = inputs
    sector_count = sensor.sectors
    slot = sensor.slot
    for lane in range(0, positions.shape[2], LANES):
        x, y = load(positions, agent, 0, lane), load(positions, agent, 1, lane)
        cos, sin = splat(1), splat(0)
        if options.uses_heading:
            cos, sin = load(heading_vectors, 0, agent, lane), load(heading_vectors, 1, agent, lane)
        if sector_count == 4:  # by far the commonest case, so keep its totals in registers
            total_0 = total_1 = total_2 = total_3 = splat(0)
            for entity in sensed_indices:
                dx, dy, reading = _compute_reading(sensor, options, entities, entity, x, y, lane)
                if options.uses_heading:
                    dx, dy = cos * dx + sin * dy, cos * dy - sin * dx
                right, left = where(dx >= 0, 1, 0), where(dx >= 0, 0, 1)
                upper, lower = where(dy >= 0, reading, 0), where(dy >= 0, 0, reading)
                total_0 = _aggregate_reading(options, total_0, upper, right)
                total_1 = _aggregate_reading(options, total_1, upper, left)
                total_2 = _aggregate_reading(options, total_2, lower, left)
                total_3 = _aggregate_reading(options, total_3, lower, right)
            store(out, total_0, row, slot, lane)
            store(out, total_1, row, slot + 1, lane)
            store(out, total_2, row, slot + 2, lane)
            store(out, total_3, row, slot + 3, lane)
            continue
        for sector in range(sector_count):
            store(out, splat(0), row, slot + sector, lane)
        for entity in sensed_indices:
            dx, dy, reading = _compute_reading(sensor, options, entities, entity, x, y, lane)
            if options.uses_heading:
                dx, dy = cos * dx + sin * dy, cos * dy - sin * dx
            lower = dy < 0
            unassigned = reading  # 0 in the lanes where an earlier sector has the reading
            for sector in range(sector_count):
                edge_x, edge_y = edges[sector_count, sector, 0], edges[sector_count, sector, 1]
                left = edge_x * dy > edge_y * dx
                is_past_edge = (
                    (left | lower) if 2 * (sector + 1) <= sector_count else (left & lower)
                )
                remainder = where(is_past_edge, unassigned, 0)
                total = _aggregate_reading(
                    options, load(out, row, slot + sector, lane), unassigned - remainder, 1
                )
                store(out, total, row, slot + sector, lane)
                unassigned = remainder


@inline_kernel
def _fill_ranges(sensor: Any, inputs: Any, out: np.ndarray) -> None:
    """Write one `ranges` sensor's readings to its agent's row of `out`."""
    sensed_indices, positions, agent, _, entities, _ = inputs
    count_options = SectorOptions(_COUNT + 0, sensor.is_poi, False, False)
    for index, entity in enumerate(sensed_indices):
        for lane in range(0, positions.shape[2], LANES):
            x, y = load(positions, agent, 0, lane), load(positions, agent, 1, lane)
            dx, dy, visible = _compute_reading(sensor, count_options, entities, entity, x, y, lane)
            reading = where(
                visible > 0, sqrt(fma(dx, dx, dy * dy)) * (1 / sensor.radius), sensor.empty
            )
            store(out, reading, agent, sensor.slot + index, lane)


def _compute_sector_edges(max_sector_count: int) -> np.ndarray:
    """Return the unit vector along each sector's last edge: [number of sectors, sector, xy].

    An entity on an edge belongs to the sector before the edge.
    """
    angles = (
        2
        * np.pi
        * np.arange(1, max_sector_count + 1)
        / np.maximum(np.arange(max_sector_count + 1), 1)[:, None]
    )
    return np.stack([np.cos(angles), np.sin(angles)], -1).round(9).astype(np.float32)


@callback_kernel
def compute_observations(
    tables: Any,
    positions: np.ndarray,
    heading_vectors: np.ndarray,
    pois: np.ndarray,
    observers: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the observations of `observers` to their rows of `out` [agent + 1, observation, batch].

    The last row of `out` is scratch space. `heading_vectors` is [xy, agent, batch], and is read
    only for agents that have a heading.
    """
    sensors, sensor_offsets, entity_indices, edges = tables
    scratch_row = len(positions)
    for agent in observers:
        if not 0 <= agent < len(positions):
            raise IndexError("`observers` has an index that is not an agent's")
        for index in range(sensor_offsets[agent], sensor_offsets[agent + 1]):
            sensor = sensors[index]
            sensed_indices = entity_indices[sensor.start : sensor.stop]
            entities = pois if sensor.is_poi else positions
            inputs = sensed_indices, positions, agent, heading_vectors, entities, edges
            if sensor.is_custom:
                continue
            if sensor.is_ranges:
                _fill_ranges(sensor, inputs, out)
                continue
            if sensor.falloff == INVERSE and not (sensor.has_heading or sensor.uses_max):
                if sensor.is_poi:
                    _fill_sectors(
                        sensor, SectorOptions(INVERSE + 0, True, False, False), inputs, out, agent
                    )
                else:
                    _fill_sectors(
                        sensor, SectorOptions(INVERSE + 0, False, False, False), inputs, out, agent
                    )
                passes = range(1, 1 + sensor.uses_mean)
            else:
                passes = range(1 + sensor.uses_mean)
            for is_count_pass in passes:
                falloff, row = (
                    (_COUNT, scratch_row) if is_count_pass else (sensor.falloff + 0, agent)
                )
                options = SectorOptions(falloff, sensor.is_poi, sensor.has_heading, sensor.uses_max)
                _fill_sectors(sensor, options, inputs, out, row)
            for slot in range(sensor.slot, sensor.slot + sensor.sectors):
                for lane in range(
                    0, positions.shape[2] if sensor.uses_mean or sensor.empty else 0, LANES
                ):
                    reading = load(out, agent, slot, lane)
                    if sensor.uses_mean:
                        reading = reading / maximum(load(out, scratch_row, slot, lane), 1)
                    store(out, where(reading > 0, reading, sensor.empty), agent, slot, lane)
