"""The rover domain: agents on a plane sense one another, and capture POIs by coming close."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import scipy

from domains.core.presence import Counterfactuals, validate_presence
from domains.core.protocol import Agent, Landmark
from domains.core.reference_digests import is_reference_modified, reference_implementation
from domains.core.trajectory import BranchResponder, Trajectory
from domains.kernels.lanes import LANES
from domains.rover import limits, recordings, reference
from domains.rover.compiled_episodes import CompiledEpisodes
from domains.rover.engine import KERNEL_REFERENCES, Engine
from domains.rover.kernels import metrics
from domains.rover.layout import HIGH, Layout
from domains.rover.poi_rewards import POI_REWARD_FUNCTIONS, SCORE_REDUCTIONS
from domains.rover.settings import RoverSettings
from domains.rover.state import RoverState

_MOTION_REFERENCES = KERNEL_REFERENCES["motion"]
_SENSOR_REFERENCE = "domains.rover.sensors:resolve_sensor"
_POI_REWARD_REFERENCE = "domains.rover.poi_rewards:resolve_poi_reward"
_TEAM_REWARD_REFERENCE = "domains.rover.domain:RoverDomain.team_reward"
_SENSING_DEPENDENCIES = ["observe", "observe_some", _SENSOR_REFERENCE]
_EPISODE_DEPENDENCIES = [
    *_SENSING_DEPENDENCIES,
    "reset",
    "step",
    "script",
    "is_over",
    "allowed",
    "get_output_noise",
]
_SCORING_DEPENDENCIES = ["team_reward", "rescore", _POI_REWARD_REFERENCE]


class RoverDomain(RoverSettings):
    """A domain whose agents move on a plane, and score by approaching points of interest (POIs).

    Its constructor takes the settings of a rover `[domain]` table as keywords. Subclass it to
    change an equation. `observe` and `team_reward` are the reference implementations, in NumPy.
    Training calls the compiled versions, `observe_some` and `rescore`, unless you override or edit
    the reference implementations.

    Every batch is a multiple of 16 episodes, because the kernels compute 16 at once. coevo pads its
    own batches. If you call `reset` yourself, pass a multiple of 16 spawns, or it raises
    ValueError.

    A state has `t`, its index in the episode, and three arrays. `agents` holds the positions
    [agent, xy, batch]. `headings` is [agent, batch] in radians, or None if no agent has a heading.
    `pois` is [poi, (x, y, value), batch], with a value of 0 once a POI has vanished.
    """

    batch_multiple: ClassVar[int] = LANES
    keeps_actions: ClassVar[bool] = False
    fast_paths: ClassVar[dict[str, list[str]]] = {
        "observe_some": ["observe", _SENSOR_REFERENCE],
        "branch": ["step"],
        "run_native_rollout": _EPISODE_DEPENDENCIES,
        "run_branchable_rollout": [*_EPISODE_DEPENDENCIES, "branch"],
        "reach": [*_SENSING_DEPENDENCIES, *_MOTION_REFERENCES, "step"],
        "parties": [
            *_SENSING_DEPENDENCIES,
            *_MOTION_REFERENCES,
            "step",
            "script",
            "is_over",
            "reach",
        ],
        "keeps_actions": [*_SCORING_DEPENDENCIES, "step"],
        "rescore": ["team_reward", _POI_REWARD_REFERENCE],
        "rescore_prefixes": _SCORING_DEPENDENCIES,
        "rescore_states": [*_SCORING_DEPENDENCIES, "rescore_prefixes"],
        "scorers": _SCORING_DEPENDENCIES,
        "useful_copies": _SCORING_DEPENDENCIES,
        "upper_bound": _SCORING_DEPENDENCIES,
    }

    @cached_property
    def layout(self) -> Layout:
        """The config's tables, expanded into individual agents and POIs."""
        return Layout(self)

    @cached_property
    def engine(self) -> Engine:
        """The object that steps, observes and scores this domain."""
        return Engine(self.layout)

    @property
    def roster(self) -> Sequence[Agent]:
        return self.layout.roster

    def meaning(self, agent: int) -> str:
        """Return text that describes the observations and actions of the agent with index `agent`.

        It names the sensed kinds in order, the sensor and the motion. Settings that only scale a
        reading or a move, such as `falloff` and `speed`, are left out.
        """
        agent_set = self.layout.agent_set_by_index[agent]
        readings = [
            f"{sensed.slots.stop - sensed.slots.start} readings of {kind}"
            for kind, sensed in zip(agent_set.group.senses, agent_set.sensed_kinds, strict=True)
        ]
        senses = (
            f"{' then '.join(readings)} by {agent_set.sensor.label}" if readings else "no readings"
        )
        if self.list_overrides(RoverDomain, "observe"):
            senses = f"{super().meaning(agent)} from {senses}"
        follows = f" among {agent_set.group.follows}" if agent_set.group.follows else ""
        return f"{senses}, with {agent_set.motion.label} motion{follows}"

    def check_trainable(self) -> None:
        limits.check_position_precision(self.layout)
        overrides = self.list_overrides(
            RoverDomain, "spawn", "reset", "step", "team_reward", "rescore"
        )
        reference_names = [_TEAM_REWARD_REFERENCE, *_MOTION_REFERENCES]
        if not overrides and not any(map(is_reference_modified, reference_names)):
            limits.check_poi_reachability(self.layout)

    def spawn(self, rng: np.random.Generator, episodes: int) -> np.ndarray:
        return self.engine.noise_parameters.sample_spawns(rng, episodes)

    def reset(self, spawns: np.ndarray) -> RoverState:
        return self.engine.reset(spawns)

    @reference_implementation("a93ced11b76a")
    def observe(self, state: RoverState) -> np.ndarray:
        readings = np.zeros_like(state.buffers.readings[:-1])
        for agent_set in self.layout.agent_sets:
            reference.compute_observations(agent_set, state, readings)
        if self.engine.noise_parameters.has_sensor_noise:
            state.buffers.noise_samples.add_sensor_noise(readings, state.t)
        return readings

    def observe_some(self, state: RoverState, agents: np.ndarray) -> np.ndarray:
        return self.engine.observe(state, agents)

    def script(self, state: RoverState, agents: np.ndarray, actions: np.ndarray) -> None:
        self.engine.write_scripted_actions(state, agents, actions)

    def step(self, state: RoverState, actions: np.ndarray) -> RoverState:
        return self.engine.step(state, actions)

    def run_native_rollout(
        self, policy: Any, genomes: np.ndarray, spawns: np.ndarray
    ) -> Trajectory | None:
        if not (actor := self._get_compiled_actor(policy, genomes)):
            return None
        episodes = CompiledEpisodes(self.engine, actor, spawns, keep_actions=False)
        return Trajectory(self, episodes.states, spawns.shape[-1])

    def run_branchable_rollout(
        self, policy: Any, genomes: np.ndarray, spawns: np.ndarray
    ) -> tuple[Trajectory, BranchResponder] | None:
        if not (actor := self._get_compiled_actor(policy, genomes)) or actor.memory_size:
            return None
        episodes = CompiledEpisodes(self.engine, actor, spawns, keep_actions=True)
        states = list(episodes.states)  # a fitness may concatenate them, or compare their identity
        return Trajectory(self, states, spawns.shape[-1], episodes.actions), episodes.respond

    def _get_compiled_actor(self, policy: Any, genomes: np.ndarray) -> Any:
        is_supported = self.engine.supports_native_rollout and not self.keeps_actions
        return policy.get_compiled_actor(self.roster, genomes) if is_supported else None

    def branch(self, trajectory: Trajectory, start: int, actions: np.ndarray) -> RoverState:
        """Return the state that `actions` [step, agent, action, batch] would have led to from state
        `start` of `trajectory`. POIs vanish when they did in `trajectory`, whatever the new actions
        are."""
        state = trajectory.states[start]
        for joint_action in actions:
            state = self.engine.step(state, joint_action, trajectory.states[state.t + 1])
        return state

    @reference_implementation("0a0341555af9")
    def team_reward(self, trajectory: Trajectory, presence: np.ndarray) -> np.ndarray:
        """Return G [batch] of `trajectory`, which is the sum of the POIs' scores.

        `presence` is int [state, agent, batch], and says how many times to count each agent.
        """
        shape = len(trajectory.states), len(self.roster), trajectory.batch
        presence = validate_presence(presence, shape)
        return np.asarray(
            reference.compute_poi_scores(self.layout, trajectory, presence).sum(axis=0)
        )

    def rescore(self, trajectory: Trajectory, counterfactuals: Counterfactuals) -> np.ndarray:
        self._check_shapes(trajectory, counterfactuals)
        return self.engine.evaluator(trajectory, counterfactuals)

    def rescore_prefixes(
        self, trajectory: Trajectory, counterfactuals: Counterfactuals
    ) -> np.ndarray:
        self._check_shapes(trajectory, counterfactuals)
        return self.engine.evaluator.compute_running_scores(trajectory, counterfactuals, self.score)

    def rescore_states(
        self, trajectory: Trajectory, counterfactuals: Counterfactuals
    ) -> np.ndarray:
        """Return the sum of the POIs' rewards at each state of `trajectory` under
        `counterfactuals`, whatever `score` is: [state, 1 + counterfactual, batch]."""
        self._check_shapes(trajectory, counterfactuals)
        return self.engine.evaluator.compute_running_scores(trajectory, counterfactuals, "final")

    def _check_shapes(self, trajectory: Trajectory, counterfactuals: Counterfactuals) -> None:
        shape = (
            counterfactuals.state_count,
            counterfactuals.agent_count,
            2,
            counterfactuals.batch_size,
        )
        if shape != trajectory.positions.shape or shape[1] != len(self.roster):
            raise ValueError(
                f"`counterfactuals` has shape {shape}, but `trajectory.positions` has shape "
                f"{trajectory.positions.shape} and the domain has {len(self.roster)} agents; "
                "create them with `trajectory.make_counterfactuals`"
            )

    @cached_property
    def null_actions(self) -> np.ndarray:
        """The actions [agent, action] that make each agent stand still.

        They are 0, except that the `heading` motion needs its lowest forward speed, and `left-turn`
        its lowest speed and turn.
        """
        actions = np.zeros((len(self.roster), self.action_width), np.float32)
        for agent_set in self.layout.agent_sets:
            if agent_set.group.motion == "heading":
                actions[agent_set.agents, 0] = reference.find_null_forward_action(
                    self.layout, agent_set
                )
            if agent_set.group.motion == "left-turn":
                actions[agent_set.agents, :2] = -1
        return actions

    @property
    def reach(self) -> np.ndarray:
        return self.layout.reach

    @cached_property
    def parties(self) -> np.ndarray:
        # If POIs vanish, any agent can change what any other senses, so all are one party.
        adjacency = self.reach | bool(self.layout.vanishing_poi_sets)
        return np.asarray(scipy.sparse.csgraph.connected_components(adjacency, directed=False)[1])

    @property
    def scorers(self) -> np.ndarray:
        return self.layout.can_capture

    @property
    def useful_copies(self) -> int:
        max_coupling = max(
            (int(poi_set.required_counts.sum()) for poi_set in self.layout.poi_sets), default=1
        )
        return min(max_coupling, len(self.roster)) - 1

    @property
    def upper_bound(self) -> float | None:
        """G if every POI has its highest value, and its scorers are at its position in every
        state. It is None if a POI's `worth` is a user's function."""
        bound = 0.0
        for poi_set in self.layout.poi_sets:
            if poi_set.group.worth not in list(POI_REWARD_FUNCTIONS):
                return None  # a user's reward function may peak at any distance
            min_distances = np.full(
                (poi_set.required_counts.sum(), self.steps + 1), self.min_distance
            )
            rewards = poi_set.reward_function.call(
                np.full(self.steps + 1, np.max(poi_set.group.value)), min_distances
            )
            bound += len(poi_set.poi_indices) * float(SCORE_REDUCTIONS[self.score](rewards))
        return bound

    @cached_property
    def state_bytes(self) -> int:
        layout = self.layout
        has_drift = any(poi.drift for poi in self.pois.values())
        bytes_per_poi = 12 * (bool(layout.vanishing_poi_sets) + has_drift)
        return (8 + 4 * layout.uses_headings) * len(self.roster) + bytes_per_poi * len(layout.pois)

    def positions(self, states: Sequence[RoverState]) -> np.ndarray:
        history = states[0].buffers.position_history
        last_state = states[-1]
        if last_state.t == len(states) - 1 < len(history) and np.may_share_memory(
            last_state.agents, history
        ):
            return history[: len(states)]
        return np.array([state.agents for state in states])

    def agent_headings(self, states: Sequence[RoverState]) -> np.ndarray | None:
        if not self.layout.uses_headings:
            return None
        headings = np.array([state.headings for state in states])
        return np.where(self.layout.has_heading[:, None], headings, np.nan)

    @property
    def map_corners(self) -> np.ndarray:
        return self.layout.map_corners

    @property
    def fence_corners(self) -> dict[int, np.ndarray]:
        boxes = self.layout.limits[..., : HIGH + 1].swapaxes(1, 2)
        return {
            index: boxes[index]
            for index, agent in enumerate(self.layout.agents)
            if agent.group.bounds
        }

    @property
    def landmark_names(self) -> list[str]:
        return [poi.name for poi in self.layout.pois]

    @cached_property
    def _capture_rules(self) -> metrics.CaptureRules:
        return metrics.CaptureRules.from_layout(self.layout)

    def compute_metrics(self, trajectory: Trajectory) -> dict[str, np.ndarray]:
        """Return `distance_travelled` and `captured_fraction` of `trajectory`, each as [batch].

        The first is the length of an agent's path, averaged over all the agents. The second is the
        fraction of the POIs that have their required scorers in range at a state that `score`
        counts. A domain without POIs has only the first.
        """
        values = {"distance_travelled": metrics.compute_mean_distances(trajectory)}
        if self.layout.pois:
            first_state = len(trajectory.states) - 1 if self.score == "final" else 0
            values["captured_fraction"] = metrics.compute_captured_fractions(
                trajectory, self._capture_rules, first_state
            )
        return values

    def landmarks(self, trajectory: Trajectory) -> list[Landmark]:
        return recordings.build_landmarks(self.layout, trajectory)

    def build_trajectory(self, columns: Mapping[str, np.ndarray]) -> Trajectory:
        return recordings.build_trajectory(self, self.engine, columns)
