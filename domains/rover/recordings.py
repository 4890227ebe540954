"""Converting between rover trajectories and the positions in figures and CSV files."""

from collections.abc import Mapping

import numpy as np

from domains.core.errors import InputError
from domains.core.protocol import Domain, Landmark
from domains.core.trajectory import Trajectory
from domains.kernels.lanes import LANES
from domains.rover import reference
from domains.rover.engine import Engine
from domains.rover.layout import Layout
from domains.rover.state import RoverState


def build_landmarks(layout: Layout, trajectory: Trajectory) -> list[Landmark]:
    """Return a `Landmark` for each POI. It counts as captured in the episodes where it scored."""
    poi_states = trajectory.states[0].buffers.pois[: len(trajectory.states)]
    scores = reference.compute_poi_scores(
        layout, trajectory, trajectory.make_counterfactuals(1).compute_presence(0)
    )
    return [
        Landmark(
            name,
            poi_states[-1, index, :2],
            group.capture_radius,
            scores[index] != 0,
            path=poi_states[:, index, :2] if group.drift else None,
            value=poi_states[0, index, 2] if isinstance(group.value, tuple) else None,
        )
        for index, (name, *_, group) in enumerate(layout.pois)
    ]


def build_trajectory(
    domain: Domain, engine: Engine, columns: Mapping[str, np.ndarray]
) -> Trajectory:
    """Build a batch of copies of one recorded episode. `columns` holds positions [state, xy] by
    name, and POI values [state] under `NAME_value`."""
    layout = engine.layout
    state_count = len(columns[domain.names[0]])
    history = np.stack([columns[name] for name in domain.names], axis=1)
    pois: np.ndarray = np.empty((state_count, len(layout.pois), 3))
    for index, (name, *_, group) in enumerate(layout.pois):
        if name not in columns and (group.spawn.at is None or group.drift):
            reason = "drifts" if group.drift else "spawns at random"
            raise InputError(
                f"{name} {reason}, so it needs columns of its own: {name}_x and {name}_y"
            )
        pois[:, index, :2] = columns.get(name, layout.spawn_corner[len(layout.agents) + index])
        if not group.drift and np.ptp(pois[:, index, :2], axis=0).max() > 1e-3:
            raise InputError(f"{name} moves, but it has no `drift`")
        if isinstance(group.value, tuple) and f"{name}_value" not in columns:
            raise InputError(f"{name} has a random value, so it needs numbers under {name}_value")
        pois[:, index, 2] = (
            columns[f"{name}_value"][0] if isinstance(group.value, tuple) else group.value
        )
    history, pois = (
        np.repeat(array[..., None], LANES, axis=-1).astype(np.float32) for array in (history, pois)
    )
    initial_state = engine.reset(
        engine.noise_parameters.sample_spawns(np.random.default_rng(0), LANES)
    )
    buffers = initial_state.buffers._replace(position_history=history, pois=pois)
    states = [
        RoverState(buffers, t, history[t], initial_state.headings, pois[t], history[max(t - 1, 0)])
        for t in range(state_count)
    ]
    return Trajectory(domain, states, LANES)
