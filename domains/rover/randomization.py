"""Randomness in a rover domain: spawns, noise, drift, POI values and initial headings.

A spawn holds each entity's position and, if anything else is random, a seed. Noise, drift, values
and headings are all drawn from that seed, so a counterfactual gets the same random numbers as the
recorded episode.
"""

from functools import cached_property

import numpy as np

from domains.kernels.lanes import allocate_aligned
from domains.rover.layout import Layout

# The ids of the random streams.
_VALUE_STREAM, _HEADING_STREAM, _DRIFT_STREAM, _SENSOR_STREAM, _ACTION_STREAM = range(5)


class NoiseParameters:
    """The ranges and standard deviations of everything that is random in a domain."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        settings = layout.settings
        roster = layout.roster
        self.value_ranges = _stack_ranges([poi.group.value for poi in layout.pois])
        self.heading_ranges = np.radians(
            _stack_ranges([agent.group.heading or 0 for agent in layout.agents])
        )
        self.drift = np.array([poi.group.drift for poi in layout.pois])
        self.sensor_noise_std = np.zeros(
            (len(roster), max(a.observations for a in roster)), np.float32
        )
        self.action_noise_std = np.zeros((len(roster), max(a.actions for a in roster)), np.float32)
        for index, (agent, (*_, group)) in enumerate(zip(roster, layout.agents, strict=True)):
            sensor_noise = settings.get_group_setting(group, "sensor_noise")
            self.sensor_noise_std[index, : agent.observations] = sensor_noise
            if not agent.discrete and group.behaviour != "still":
                self.action_noise_std[index, :2] = settings.get_group_setting(group, "action_noise")
        self.has_ring_spawns = bool(layout.spawn_radius.any())
        self.has_drift = bool(self.drift.any())
        self.has_sensor_noise = bool(self.sensor_noise_std.any())
        self.has_action_noise = bool(self.action_noise_std.any())
        self.has_step_noise = self.has_drift or self.has_sensor_noise or self.has_action_noise
        has_ranges = (
            np.ptp(self.value_ranges, axis=0).any() or np.ptp(self.heading_ranges, axis=0).any()
        )
        self.needs_seed = bool(has_ranges) or self.has_step_noise

    def sample_spawns(self, rng: np.random.Generator, episode_count: int) -> np.ndarray:
        """Return spawns [row, xy, episode]. The rows are the agents, the POIs, and any seed."""
        layout = self.layout
        entity_count = len(self.layout.entities)
        samples = rng.random((episode_count, entity_count + self.needs_seed, 2))
        positions = layout.spawn_corner + layout.spawn_size * samples[:, :entity_count]
        if self.has_ring_spawns:
            ring = layout.spawn_radius * np.exp(2j * np.pi * samples[:, :entity_count, 0])
            positions += ring.view(float).reshape(positions.shape)
        samples[:, :entity_count] = positions
        if self.needs_seed:
            samples[:, -1] = np.floor(samples[:, -1] * 2**24)  # integers that are exact in float32
        return samples.transpose(1, 2, 0).astype(np.float32, order="C")


def _stack_ranges(settings: list[float | tuple[float, float]]) -> np.ndarray:
    """Return [low or high, entity, 1], given a number or a (low, high) range for each entity."""
    return np.reshape([np.resize(setting, 2) for setting in settings], (-1, 2)).T[..., None]


class NoiseSamples:
    """The random values of one batch of episodes, drawn from the seeds in its spawns.

    A run is a sequence of `run_length` consecutive batch entries that share a seed.
    """

    def __init__(self, parameters: NoiseParameters, spawns: np.ndarray) -> None:
        self.parameters = parameters
        self.spawns = spawns
        self.batch_size = spawns.shape[2]
        self.state_count = parameters.layout.settings.steps + 1
        if parameters.needs_seed:
            # Episodes with the same spawn are adjacent in the batch, so they can share one sample.
            seeds = (spawns[-1, 0].astype(np.int64) << 24) + spawns[-1, 1].astype(np.int64)
            self.run_length = int(
                np.gcd.reduce(np.flatnonzero(np.diff(seeds)) + 1, initial=self.batch_size)
            )
            self.seeds, self.seed_index_by_run = np.unique(
                seeds[:: self.run_length], return_inverse=True
            )

    def _sample_stream(self, stream_id: int, method: str, *shape: int) -> np.ndarray:
        """Return [*shape, run]: samples of the generator's `method`, from stream `stream_id`."""
        generators = (np.random.default_rng([seed, stream_id]) for seed in self.seeds.tolist())
        samples = np.stack([getattr(rng, method)(shape, np.float32) for rng in generators], axis=-1)
        return samples.take(self.seed_index_by_run, axis=-1)

    def _sample_uniform(self, stream_id: int, ranges: np.ndarray) -> np.ndarray:
        """Return uniform values [entity, batch or 1] within `ranges` [low or high, entity, 1]."""
        low, high = ranges
        if not (self.parameters.needs_seed and (low != high).any()):
            return np.asarray(low)
        samples = self._sample_stream(stream_id, "random", len(low))
        return np.repeat(low + (high - low) * samples, self.run_length, -1)

    def sample_headings(self) -> np.ndarray:
        """Return the agents' initial headings in radians: [agent, batch]."""
        headings = self._sample_uniform(_HEADING_STREAM, self.parameters.heading_ranges)
        return np.broadcast_to(headings, (len(headings), self.batch_size)).astype(
            np.float32, order="C"
        )

    def sample_pois(self) -> np.ndarray:
        """Return the POIs [state, poi, (x, y, value), batch], with one state if none drifts."""
        parameters = self.parameters
        layout = self.parameters.layout
        initial_positions = self.spawns[len(layout.agents) : len(layout.entities)]
        pois = allocate_aligned(
            self.state_count if parameters.has_drift else 1,
            len(initial_positions),
            3,
            self.batch_size,
        )
        pois[0, :, :2] = initial_positions
        pois[:, :, 2] = self._sample_uniform(_VALUE_STREAM, parameters.value_ranges)
        if parameters.has_drift:  # a step of length `drift` in any direction, within the map
            shape = self.state_count, len(initial_positions)
            angles = 2 * np.pi * self._sample_stream(_DRIFT_STREAM, "random", *shape)
            path = np.stack([np.cos(angles), np.sin(angles)], 2) * parameters.drift[:, None, None]
            path[0] = initial_positions[..., :: self.run_length]
            low, high = layout.map_corners[..., None]
            for t in range(1, self.state_count):
                path[t] = np.minimum(np.maximum(path[t - 1] + path[t], low), high)
            by_run = pois.reshape(*pois.shape[:3], -1, self.run_length)
            by_run[:, :, :2] = path[..., None].astype(np.float32)
        return pois

    @cached_property
    def _sensor_noise(self) -> np.ndarray:
        return self._sample_gaussian_noise(_SENSOR_STREAM, self.parameters.sensor_noise_std)

    @cached_property
    def action_noise(self) -> np.ndarray:
        """The noise to add to the actions: [state, agent, action, run, 1]."""
        return self._sample_gaussian_noise(_ACTION_STREAM, self.parameters.action_noise_std)

    def _sample_gaussian_noise(self, stream_id: int, std: np.ndarray) -> np.ndarray:
        samples = self._sample_stream(stream_id, "standard_normal", self.state_count, *std.shape)
        return np.asarray(samples * std[..., None])[..., None]

    def add_sensor_noise(self, readings: np.ndarray, t: int) -> None:
        """Add the noise of state `t` to `readings` [agent, observation, batch], in place."""
        by_run = readings.reshape(
            *readings.shape[:2], self.batch_size // self.run_length, self.run_length
        )
        by_run += self._sensor_noise[t % self.state_count]

    def apply_action_noise(self, actions: np.ndarray, t: int) -> np.ndarray:
        """Return `actions` [agent, action, batch] plus the noise of step `t`."""
        by_run = actions.reshape(*actions.shape[:2], -1, self.run_length)
        return np.asarray(by_run + self.action_noise[t % self.state_count]).reshape(actions.shape)
