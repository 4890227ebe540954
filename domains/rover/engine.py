"""Steps and observes a rover domain, using a kernel for each operation that has one."""

from collections.abc import Set
from typing import Any, cast

import numpy as np

from domains.core.reference_digests import is_reference_modified
from domains.kernels.lanes import LANES, allocate_aligned
from domains.rover import reference
from domains.rover.behaviours import compute_steering_action
from domains.rover.kernels import behaviours, motion, nearest, sensors
from domains.rover.kernels.scoring import TeamRewardEvaluator
from domains.rover.layout import AgentSet, BoundFunction, Layout
from domains.rover.randomization import NoiseParameters, NoiseSamples
from domains.rover.state import EpisodeBuffers, RoverState

# The reference implementations that each kernel of a step replaces. `RoverDomain.fast_paths` lists
# those of the sensing and scoring kernels.
KERNEL_REFERENCES = {
    "motion": [
        "domains.rover.reference:move_agents",
        "domains.rover.motions:resolve_motion",
        "domains.rover.motions:MotionInput.position_of",
    ],
    "behaviours": [
        "domains.rover.reference:compute_scripted_actions",
        "domains.rover.behaviours:resolve_behaviour",
    ],
    "vanishing": ["domains.rover.reference:hide_captured_pois"],
}


def _make_action_shape_error(actions: np.ndarray, shape: tuple[int, int, int]) -> ValueError:
    return ValueError(f"`actions` has shape {actions.shape}, but [agent, action, batch] is {shape}")


def _get_follow_table(agent_set: AgentSet) -> tuple[Any, ...]:
    """Return the first arguments of `behaviours.compute_follow_actions` for `agent_set`."""
    arrays = agent_set.agents, agent_set.sensed_agents, agent_set.sensed_agent_radii
    # A kernel can iterate over several sets' tables only if their arrays have the same layout.
    return *map(np.ascontiguousarray, arrays), np.float32(agent_set.speed)


class Engine:
    """Simulates a rover domain.

    `kernels` lists the keys of KERNEL_REFERENCES to enable. The other operations run their
    reference implementations, as a user's functions always do. The default is every kernel whose
    references are unedited. `supports_native_rollout` is True if a step only senses, acts and
    moves, all with built-in kernels. Action noise, `still` and `follow` are allowed.
    """

    def __init__(self, layout: Layout, kernels: Set[str] | None = None) -> None:
        if kernels is None:
            kernels = {
                name
                for name, reference_names in KERNEL_REFERENCES.items()
                if not any(map(is_reference_modified, reference_names))
            }
        self.layout = layout
        self.enabled_kernels = kernels
        self.noise_parameters = NoiseParameters(layout)
        self.evaluator = TeamRewardEvaluator(layout)
        self.sensor_tables = sensors.build_sensor_tables(layout)
        compiled_sensors = ["sectors", "ranges"]
        self._reference_sensor_sets = [
            agent_set
            for agent_set in layout.agent_sets
            if agent_set.group.sensor not in compiled_sensors
        ]
        compiled_motions = [*motion.MOTION_CODES] if "motion" in kernels else []
        self._reference_motion_sets = [
            agent_set
            for agent_set in layout.agent_sets
            if agent_set.group.motion not in compiled_motions
        ]
        motion_tables = motion.MotionTables.from_layout(layout)
        self._motion_tables = (
            motion_tables if compiled_motions and motion_tables.motion_codes.any() else None
        )
        self._proximity_constrained_sets = [
            agent_set for agent_set in layout.agent_sets if agent_set.required_agents is not None
        ]
        self._observation_width = self.noise_parameters.sensor_noise_std.shape[1]
        self._action_width = self.noise_parameters.action_noise_std.shape[1]
        extra_operations = (
            self._reference_sensor_sets,
            self._reference_motion_sets,
            self._motion_tables,
            self._proximity_constrained_sets,
        )
        noise = self.noise_parameters
        has_dynamics = layout.vanishing_poi_sets or noise.has_drift or noise.has_sensor_noise
        native_behaviours = ["learn", "still", "follow"] if "behaviours" in kernels else ["learn"]
        self.supports_native_rollout = not (any(extra_operations) or has_dynamics) and all(
            agent_set.group.behaviour in native_behaviours for agent_set in layout.agent_sets
        )
        self.is_learner = np.array([agent.learns for agent in layout.roster])
        self.follow_tables = tuple(
            _get_follow_table(agent_set)
            for agent_set in layout.agent_sets
            if agent_set.group.behaviour == "follow"
        )

    def reset(self, spawns: np.ndarray) -> RoverState:
        """Return the first state, given `spawns` [entity, xy, batch]."""
        layout = self.layout
        agent_count = len(layout.agents)
        batch_size = spawns.shape[-1]
        row_count = len(layout.entities) + self.noise_parameters.needs_seed
        if spawns.shape[:-1] != (row_count, 2) or batch_size % LANES:
            raise ValueError(
                f"spawns have shape {spawns.shape}, but must be ({row_count}, 2, batch), where the "
                f"batch is a multiple of {LANES} episodes; sample them with this domain's `spawn`"
            )
        noise_samples = NoiseSamples(self.noise_parameters, spawns)
        history = allocate_aligned(layout.settings.steps + 1, agent_count, 2, batch_size)
        buffers = EpisodeBuffers(
            noise_samples,
            noise_samples.sample_pois(),
            history,
            allocate_aligned(agent_count + 1, self._observation_width, batch_size),
        )
        history[0] = spawns[:agent_count]
        buffers.readings[:] = 0
        headings = noise_samples.sample_headings() if layout.uses_headings else None
        state = RoverState(buffers, 0, history[0], headings, buffers.pois[0], history[0])
        state.is_last = True
        if layout.vanishing_poi_sets:
            self._hide_captured_pois(state, state)
        return state

    def observe(self, state: RoverState, agents: np.ndarray) -> np.ndarray:
        """Return observations [agent + 1, observation, batch], whose last row is scratch space.

        Only the rows of `agents` are valid, and the next call overwrites the array.
        """
        readings = state.buffers.readings
        if state.buffers.noise_samples.parameters.layout is not self.layout:
            self._check_state_shapes(state)
        sensors.compute_observations(
            self.sensor_tables, state.agents, state.heading_vectors, state.pois, agents, readings
        )
        for agent_set in self._reference_sensor_sets:
            if len(agents) >= len(state.agents) or np.isin(agent_set.agents, agents).any():
                reference.compute_observations(agent_set, state, readings)
        if self.noise_parameters.has_sensor_noise:
            state.buffers.noise_samples.add_sensor_noise(readings[:-1], state.t)
        return readings

    def _check_state_shapes(self, state: RoverState) -> None:
        """Raise ValueError unless `state` has this domain's shapes. Kernels check no bounds."""
        state_layout = state.buffers.noise_samples.parameters.layout
        if (state_layout.roster, len(state_layout.pois), state_layout.uses_headings) != (
            self.layout.roster,
            len(self.layout.pois),
            self.layout.uses_headings,
        ):
            raise ValueError(
                f"`state` has {len(state_layout.roster)} agents and {len(state_layout.pois)} POIs "
                "from a domain whose agents, POIs or headings differ from this domain's"
            )

    def write_scripted_actions(
        self, state: RoverState, agents: np.ndarray, actions: np.ndarray
    ) -> None:
        """Write the actions of the scripted `agents` into their rows of `actions`."""
        shape = len(self.layout.agents), self._action_width, state.agents.shape[2]
        if actions.shape != shape:
            raise _make_action_shape_error(actions, shape)
        actions[agents] = 0
        is_requested = np.zeros(len(actions), bool)
        is_requested[agents] = True
        for agent_set in self.layout.agent_sets:
            if (row_mask := is_requested[agent_set.agents]).any():
                set_actions = self._compute_scripted_actions(agent_set, state)
                actions[agent_set.agents[row_mask], :2] = set_actions[row_mask]

    def _compute_scripted_actions(self, agent_set: AgentSet, state: RoverState) -> np.ndarray:
        """Like `reference.compute_scripted_actions`, but use a kernel if the behaviour has one."""
        behaviour = agent_set.group.behaviour
        agent_indices = agent_set.agents
        has_kernel = behaviour in ("still", "follow", "flock")
        if not (has_kernel and "behaviours" in self.enabled_kernels):
            return reference.compute_scripted_actions(self.layout, agent_set, state)
        if state.buffers.noise_samples.parameters.layout is not self.layout:
            self._check_state_shapes(state)
        if behaviour == "follow":
            out = np.empty_like(state.agents)
            behaviours.compute_follow_actions(*_get_follow_table(agent_set), state.agents, out)
            return np.asarray(out[agent_indices])
        out = np.zeros((len(agent_indices), *state.agents.shape[1:]), np.float32)
        if behaviour == "flock":
            arguments = cast(BoundFunction, agent_set.behaviour).arguments
            radius = agent_set.sensor_parameters.radius
            zone_radii = np.array(
                [arguments["repulsion"], arguments["orientation"], radius], np.float32
            )
            heading_vectors = state.heading_vectors * self.layout.has_heading[:, None]
            behaviours.compute_flocking_direction(
                agent_indices,
                agent_set.sensed_agents,
                agent_set.sensed_agent_radii,
                zone_radii,
                state.agents,
                heading_vectors,
                out,
            )
            headings = cast(np.ndarray, state.headings)[agent_indices]
            motion_input = agent_set.make_motion_input(
                state.agents, headings, state.previous_positions
            )
            out = compute_steering_action(
                motion_input, out[:, 0], out[:, 1], arguments["gain"], arguments["acceleration"]
            )
            out = out.clip(-1, 1)
        return out

    def step(
        self, state: RoverState, actions: np.ndarray, recorded: RoverState | None = None
    ) -> RoverState:
        """Return the state that follows `state` under `actions` [agent, action, batch].

        For a counterfactual branch, pass the `recorded` next state, whose POIs the result then
        uses.
        """
        buffers = state.buffers
        previous_positions = state.agents
        t = state.t + 1
        actions = np.ascontiguousarray(actions, np.float32)
        shape = len(self.layout.agents), self._action_width, previous_positions.shape[2]
        if actions.shape != shape:
            raise _make_action_shape_error(actions, shape)
        if buffers.noise_samples.parameters.layout is not self.layout:
            self._check_state_shapes(state)
        if self.noise_parameters.has_action_noise:
            actions = buffers.noise_samples.apply_action_noise(actions, state.t)
        extends_history = state.is_last and recorded is None and t < len(buffers.position_history)
        positions = (
            buffers.position_history[t]
            if extends_history
            else allocate_aligned(*previous_positions.shape)
        )
        headings = None if state.headings is None else state.headings.copy()
        next_state = RoverState(buffers, t, positions, headings, state.pois, previous_positions)
        if extends_history:
            state.is_last = False
            next_state.is_last = True
        self._move_agents(state, actions, next_state)
        if recorded is not None:
            next_state.pois = recorded.pois
            return next_state
        if self.noise_parameters.has_drift:
            next_state.pois = buffers.pois[min(t, len(buffers.pois) - 1)]
        if self.layout.vanishing_poi_sets:
            self._hide_captured_pois(state, next_state)
        return next_state

    def _move_agents(self, state: RoverState, actions: np.ndarray, next_state: RoverState) -> None:
        """Move every agent as if it were holonomic, and then redo the agents with other motions."""
        limits = self.layout.limits
        motion.move_holonomic(limits, state.agents, actions, next_state.agents)
        if self._motion_tables:
            motion_codes, max_turns, target_indices = self._motion_tables
            if state.headings is not None:
                motion.update_headings(max_turns, state.headings, actions, next_state.headings)
            motion.move_steered_agents(
                motion_codes,
                target_indices,
                limits,
                state.agents,
                next_state.heading_vectors,
                actions,
                next_state.agents,
            )
        for agent_set in self._reference_motion_sets:
            reference.move_agents(self.layout, agent_set, state, actions, next_state)
        for agent_set in self._proximity_constrained_sets:
            reference.apply_proximity_constraint(agent_set, state, next_state)

    def _hide_captured_pois(self, state: RoverState, next_state: RoverState) -> None:
        values = state.pois[:, 2]
        next_state.pois = next_state.pois.copy()
        if self.noise_parameters.has_drift:
            next_state.pois[:, 2] = values
        for poi_set in self.layout.vanishing_poi_sets:
            if "vanishing" in self.enabled_kernels:
                radius = np.float32(poi_set.group.capture_radius)
                nearest.hide_captured_pois(
                    poi_set.poi_indices,
                    poi_set.scorers,
                    poi_set.roles,
                    poi_set.required_counts,
                    radius,
                    next_state.agents,
                    next_state.pois,
                )
            else:
                reference.hide_captured_pois(poi_set, next_state)
