"""The rover domain's reference implementation: sensing, motion and scoring in NumPy."""

from typing import cast

import numpy as np

from domains.core.reference_digests import reference_implementation
from domains.core.trajectory import Trajectory
from domains.rover.behaviours import BehaviourInput
from domains.rover.layout import HIGH, LOW, AgentSet, BoundFunction, Layout, PoiSet
from domains.rover.poi_rewards import SCORE_REDUCTIONS, select_nearest_scorers
from domains.rover.sensors import SensorInput
from domains.rover.state import RoverState


def compute_observations(agent_set: AgentSet, state: RoverState, out: np.ndarray) -> None:
    """Write the observations of a set of agents into their rows of `out`
    [agent, observation, batch]."""
    positions = state.agents[agent_set.agents]
    heading = None
    if agent_set.has_heading and state.headings is not None:
        heading = state.headings[agent_set.agents]
    for entity_indices, is_poi, slots, parameters in agent_set.sensed_kinds:
        entities = (state.pois if is_poi else state.agents)[entity_indices]
        shape = len(positions), slots.stop - slots.start, positions.shape[2]
        if not entity_indices.size and agent_set.group.sensor != "ranges":
            # Pass one entity of value 0, so that a sensor never gets an empty array.
            entities = np.zeros((len(positions), 1, 3, positions.shape[2]), np.float32)
        sensor_input = SensorInput.from_positions(positions, heading, entities, parameters)
        readings = agent_set.sensor.call(sensor_input)
        out[agent_set.agents, slots] = agent_set.sensor.check_result(readings, shape)


@reference_implementation("f7d2592b2ca3")
def compute_scripted_actions(layout: Layout, agent_set: AgentSet, state: RoverState) -> np.ndarray:
    """Return the actions [agent, 2, batch] of a set of scripted agents."""
    positions = state.agents[agent_set.agents]
    behaviour = cast(BoundFunction, agent_set.behaviour)
    heading = np.zeros_like(positions[:, 0])
    if state.headings is not None:
        heading = state.headings[agent_set.agents]
    behaviour_input = _build_behaviour_input(layout, agent_set, state, heading)
    motion_input = agent_set.make_motion_input(state.agents, heading, state.previous_positions)
    actions = behaviour.call(motion_input, behaviour_input)
    return behaviour.check_result(actions, positions.shape).clip(-1, 1)


def _build_behaviour_input(
    layout: Layout, agent_set: AgentSet, state: RoverState, heading: np.ndarray
) -> BehaviourInput:
    entity_indices, kinds, radii = agent_set.sensed_entities
    agent_count, _, batch_size = state.agents.shape
    # A row for each agent and POI holds x, y, value and facing. The last row, of value 0, is used
    # if nothing is sensed, so that a behaviour never gets an empty array.
    rows = np.zeros((len(layout.entities) + 1, 5, batch_size), np.float32)
    rows[:agent_count, :2] = state.agents
    rows[:agent_count, 2] = 1
    rows[agent_count:-1, :3] = state.pois
    if state.headings is not None:
        rows[:agent_count, 3:] = (
            state.heading_vectors.swapaxes(0, 1) * layout.has_heading[:, None, None]
        )
    entities = rows[entity_indices]
    positions = state.agents[agent_set.agents]
    # The radius depends on the entity's kind, so it is applied afterwards.
    unlimited = agent_set.sensor_parameters._replace(radius=np.inf)
    sensor_input = SensorInput.from_positions(
        positions, heading if agent_set.has_heading else None, entities, unlimited
    )
    sensor_input.value *= sensor_input.distance <= radii[:, None]
    sensor_input.optics = agent_set.sensor_parameters
    x, y = entities[:, :, 3], entities[:, :, 4]
    cos, sin = np.cos(heading[:, None]), np.sin(heading[:, None])
    facing = np.array([cos * x + sin * y, cos * y - sin * x])
    return BehaviourInput(
        **vars(sensor_input), kind=kinds, is_agent=entity_indices[0] < agent_count, facing=facing
    )


@reference_implementation("5c57cbd0fda4")
def move_agents(
    layout: Layout,
    agent_set: AgentSet,
    state: RoverState,
    actions: np.ndarray,
    next_state: RoverState,
) -> None:
    """Write these agents' new positions and headings into `next_state`."""
    set_actions = actions[agent_set.agents, :2]
    rows = agent_set.agents
    if agent_set.group.motion != "pick":
        set_actions = np.minimum(np.maximum(set_actions, -1, out=set_actions), 1, out=set_actions)
    heading = np.zeros_like(set_actions[:, 0]) if state.headings is None else state.headings[rows]
    motion_input = agent_set.make_motion_input(state.agents, heading, state.previous_positions)
    positions = agent_set.motion.call(motion_input, set_actions)
    if isinstance(positions, tuple):
        positions, new_headings = positions
        next_state.set_headings(rows, agent_set.motion.check_result(new_headings, heading.shape))
    limits = layout.limits[rows, :, :, None]
    positions = np.maximum(
        agent_set.motion.check_result(positions, set_actions.shape), limits[:, :, LOW]
    )
    next_state.agents[rows] = np.minimum(positions, limits[:, :, HIGH], out=positions)


def find_null_forward_action(layout: Layout, agent_set: AgentSet) -> float:
    """Return the value of action 0, out of -1, 0 and 1, with which these agents move least.

    This calls the motion to find out, because an edited motion may let agents reverse.
    """
    candidates = np.array([-1.0, 0.0, 1.0])
    agent_count = len(agent_set.agents)
    actions = np.zeros((agent_count, 2, len(candidates)))
    actions[:, 0] = candidates
    at_origin = np.zeros((len(layout.agents), 2, len(candidates)))
    motion_input = agent_set.make_motion_input(
        at_origin, np.zeros((agent_count, len(candidates))), at_origin
    )
    motion_output = agent_set.motion.call(motion_input, actions)
    positions = motion_output[0] if isinstance(motion_output, tuple) else motion_output
    return float(candidates[abs(positions).sum(axis=(0, 1)).argmin()])


def apply_proximity_constraint(
    agent_set: AgentSet, state: RoverState, next_state: RoverState
) -> None:
    """Undo the move of each agent that has no agent of kind `needs` within its sensor radius."""
    positions = state.agents[agent_set.agents]
    rows = agent_set.agents
    offsets = state.agents[agent_set.required_agents]
    offsets -= positions[:, None]
    offsets *= offsets
    squared_distances = offsets[:, :, 0] + offsets[:, :, 1]
    is_in_range = squared_distances.min(axis=1) <= agent_set.required_agent_radius**2
    next_state.agents[rows] = np.where(is_in_range[:, None], next_state.agents[rows], positions)
    if state.headings is not None and next_state.headings is not None:
        next_state.set_headings(
            rows, np.where(is_in_range, next_state.headings[rows], state.headings[rows])
        )


def _compute_scorer_distances(
    poi_set: PoiSet, poi_states: np.ndarray, positions: np.ndarray, presence: np.ndarray
) -> np.ndarray:
    """Return the distances [k, state, batch] from one POI to its nearest scorers.

    `poi_states` is [state or 1, (x, y, value), batch], `positions` is [state, agent, xy, batch],
    and `presence` is [state, agent, batch]. See `select_nearest_scorers`.
    """
    offsets = positions[:, poi_set.scorers].swapaxes(0, 1) - poi_states[:, :2]
    distances = np.sqrt(offsets[:, :, 0] ** 2 + offsets[:, :, 1] ** 2)
    distances[distances > poi_set.group.capture_radius] = np.inf
    # In a large team, most agents never come in range.
    is_candidate = np.isfinite(distances).any(axis=(1, 2))
    counts = presence[:, poi_set.scorers[is_candidate]].swapaxes(0, 1)
    return select_nearest_scorers(
        distances[is_candidate],
        counts,
        poi_set.roles[is_candidate],
        poi_set.required_counts.tolist(),
    )


@reference_implementation("e298dd3fee7c")
def hide_captured_pois(poi_set: PoiSet, state: RoverState) -> None:
    """Zero the sensed value of each of these POIs that scores at this state."""
    presence = np.ones((1, len(state.agents), state.agents.shape[2]), int)
    for index in poi_set.poi_indices:
        nearest = _compute_scorer_distances(
            poi_set, state.pois[None, index], state.agents[None], presence
        )
        state.pois[index, 2] *= np.isinf(nearest[:, 0]).any(axis=0)


def compute_poi_scores(layout: Layout, trajectory: Trajectory, presence: np.ndarray) -> np.ndarray:
    """Return each POI's score [poi, batch]. G is the sum of these scores.

    A POI's rewards at the states are combined as the `score` setting says.
    """
    settings = layout.settings
    positions = trajectory.positions
    poi_states = trajectory.states[0].buffers.pois[: len(positions)]
    scores = np.zeros((len(layout.pois), trajectory.batch))
    for poi_set in layout.poi_sets:
        for index in poi_set.poi_indices:
            distances = _compute_scorer_distances(
                poi_set, poi_states[:, index], positions, presence
            )
            is_satisfied = np.isfinite(distances).all(axis=0)
            value = np.broadcast_to(poi_states[:, index, 2], is_satisfied.shape)[is_satisfied]
            valid_rewards = poi_set.reward_function.call(
                value, np.maximum(distances[:, is_satisfied], settings.min_distance)
            )
            rewards = np.zeros(is_satisfied.shape)
            rewards[is_satisfied] = poi_set.reward_function.check_result(valid_rewards, value.shape)
            scores[index] = SCORE_REDUCTIONS[settings.score](rewards)
    return scores
