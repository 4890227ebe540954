"""A rover domain's config tables, expanded into individual agents and POIs, with index arrays."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from domains.core.component import get_signature
from domains.core.errors import ContractError, InputError
from domains.core.protocol import Agent
from domains.core.reference_digests import is_reference_modified
from domains.rover.behaviours import resolve_behaviour
from domains.rover.motions import MotionInput, resolve_motion
from domains.rover.poi_rewards import resolve_poi_reward
from domains.rover.sensors import SensorInput, SensorParameters, resolve_sensor
from domains.rover.settings import AgentGroup, Group, PoiGroup, RoverSettings

LOW, HIGH, SPEED = range(3)
_FIXED_PARAMETERS = {  # the parameters that precede the user's arguments, by setting
    "motion": ["agents", "actions"],
    "sensor": ["seen"],
    "behaviour": ["agents", "seen"],
    "worth": ["value", "distances"],
}


class Entity[GroupT: Group](NamedTuple):
    """One agent or POI."""

    name: str
    table_name: str
    kind: str
    local_index: int  # the entity's index within its table and copy
    copy_index: int
    group: GroupT


class BoundFunction:
    """A group's motion, sensor, behaviour or POI reward function, with its arguments."""

    def __init__(self, key: str, group: Group, role: str, resolve: Callable[[Any], Any]) -> None:
        function = resolve(getattr(group, role))
        arguments = getattr(group, f"{role}_args") or {}
        self.label = getattr(function, "__name__", type(function).__name__)
        self.name = f"{key}.{role}: {getattr(function, '__name__', 'it')}"
        try:
            bound = get_signature(function).bind(*_FIXED_PARAMETERS[role], **arguments)
        except TypeError as error:
            raise InputError(
                f"{self.name} does not fit `{role}_args` ({error}); a {role} takes "
                f"({', '.join(_FIXED_PARAMETERS[role])}) and then the arguments in `{role}_args`"
            ) from None
        bound.apply_defaults()
        self.arguments = bound.arguments  # by name, with the defaults
        self.call: Callable[..., Any] = partial(function, **arguments)

    def check_result(self, result: Any, shape: tuple[int, ...]) -> np.ndarray:
        """Return the function's `result` as float32. Raise ContractError unless it has the given
        shape and is finite."""
        result = np.asarray(result, np.float32)
        if result.shape != shape:
            raise ContractError(f"{self.name} returned shape {result.shape}, not {shape}")
        if not np.isfinite(result).all():
            raise ContractError(f"{self.name} returned NaN or infinity")
        return result


class SensedKind(NamedTuple):
    """The entities of one kind that a set of agents senses."""

    entity_indices: np.ndarray  # [agent, entity]: indices among the agents, or among the POIs
    is_poi: bool
    slots: slice  # the indices of this kind's readings in an observation
    sensor_parameters: SensorParameters  # the set's, with this kind's radius and gain


def _list_entity_radii(sensed_kinds: list[SensedKind]) -> np.ndarray:
    """Return float32 [entity]: the sensor radius for each entity of `sensed_kinds`, in order."""
    radii = np.array([sensed.sensor_parameters.radius for sensed in sensed_kinds], np.float32)
    return radii.repeat([sensed.entity_indices.shape[1] for sensed in sensed_kinds])


@dataclass
class AgentSet:
    """The agents of one table, over all copies."""

    group: AgentGroup
    agents: np.ndarray
    speed: float
    motion: BoundFunction
    sensor: BoundFunction
    behaviour: BoundFunction | None  # None for agents that learn
    sensor_parameters: SensorParameters  # for a behaviour; has the largest radius for sensed agents
    target_indices: np.ndarray  # [agent, choice]: the agent's index, then those of kind `follows`
    required_agents: np.ndarray | None  # [agent, entity]: the indices of the agents of kind `needs`
    required_agent_radius: float  # the sensor radius for the kind `needs`
    sensed_kinds: list[SensedKind]
    has_heading: bool = False  # whether the agents have a heading, which their sensors turn with
    # For a behaviour: every sensed entity's index [agent, entity] into the agents followed by the
    # POIs, each entity's kind [entity], and the sensor radius for each entity [entity].
    sensed_entities: tuple[np.ndarray, np.ndarray, np.ndarray] = field(init=False)

    @property
    def max_turn(self) -> float:
        """The largest turn in one step, in radians."""
        return math.radians(self.group.max_turn or 90)

    @cached_property
    def sensed_agents(self) -> np.ndarray:
        """[agent, entity]: the indices of the agents, of any kind, that each agent senses."""
        return np.hstack([kind.entity_indices for kind in self.sensed_kinds if not kind.is_poi])

    @cached_property
    def sensed_agent_radii(self) -> np.ndarray:
        """float32 [entity]: the sensor radius for each column of `sensed_agents`."""
        return _list_entity_radii([kind for kind in self.sensed_kinds if not kind.is_poi])

    def make_motion_input(
        self, positions: np.ndarray, heading: np.ndarray, previous_positions: np.ndarray
    ) -> MotionInput:
        """Return the input of a motion or a behaviour, given all agents' positions
        [agent, xy, batch] at this state and the previous one."""
        position = positions.take(self.agents, axis=0)
        last_move = position - previous_positions.take(self.agents, axis=0)
        return MotionInput(
            position, heading, self.speed, self.max_turn, positions, self.target_indices, last_move
        )


@dataclass
class PoiSet:
    """The POIs of one table, over all copies."""

    group: PoiGroup
    poi_indices: np.ndarray
    reward_function: BoundFunction
    scorers: np.ndarray  # the indices of the agents that can capture these POIs
    roles: np.ndarray  # [scorer]: the index in `required_counts` that each scorer counts towards
    required_counts: np.ndarray  # [role]: how many scorers a POI needs in each role


def _get_value_for_kind(setting: float | dict[str, float] | None, kind: str | None) -> float | None:
    """Return the value for `kind` of a number or a table by kind, or None if it is unset."""
    if isinstance(setting, dict):
        return None if kind is None else setting.get(kind)
    return setting


def _expand_groups[GroupT: Group](
    groups: Mapping[str, GroupT], copy_count: int
) -> list[Entity[GroupT]]:
    return [
        Entity(
            f"{name}_{copy_index * group.size + index}",
            name,
            group.kind or name,
            index,
            copy_index,
            group,
        )
        for copy_index in range(copy_count)
        for name, group in groups.items()
        for index in range(group.size)
    ]


class Layout:
    """All the agents and POIs of a rover domain, with their indices, limits and functions.

    Entities are ordered by copy, and within a copy as in the config.
    """

    def __init__(self, settings: RoverSettings) -> None:
        self.settings = settings
        self.copy_offsets = settings.copy_offsets
        self.agents = _expand_groups(settings.agents, len(self.copy_offsets))
        self.pois = _expand_groups(settings.pois, len(self.copy_offsets))
        self.entities: list[Entity] = [*self.agents, *self.pois]
        self.can_capture = np.array([agent.group.captures for agent in self.agents])
        self._indices_by_kind: dict[tuple[str, int], list[int]] = defaultdict(list)
        for entities in self.entities[: len(self.agents)], self.entities[len(self.agents) :]:
            for index, entity in enumerate(entities):
                copy_index = 0 if settings.shared_sensing else entity.copy_index
                self._indices_by_kind[entity.kind, copy_index].append(index)
        self._init_geometry()
        self.agent_sets = [
            self._build_agent_set(name, group) for name, group in settings.agents.items()
        ]
        self.poi_sets = [self._build_poi_set(name, group) for name, group in settings.pois.items()]
        self.uses_headings = any(agent_set.has_heading for agent_set in self.agent_sets)
        self.vanishing_poi_sets = [poi_set for poi_set in self.poi_sets if poi_set.group.vanishes]
        self.agent_set_by_index = {
            index: agent_set for agent_set in self.agent_sets for index in agent_set.agents.tolist()
        }
        self.has_heading = np.array(
            [self.agent_set_by_index[i].has_heading for i in range(len(self.agents))]
        )
        self.roster = [
            self._build_agent(self.agents[i], self.agent_set_by_index[i])
            for i in range(len(self.agents))
        ]
        self.reach = self._compute_reach()

    def _init_geometry(self) -> None:
        settings = self.settings
        offsets = self.copy_offsets
        self.map_corners = np.array([offsets.min(axis=0), offsets.max(axis=0) + settings.size])
        corners = np.array(
            [
                entity.group.spawn.get_corners(entity.local_index) + offsets[entity.copy_index]
                for entity in self.entities
            ]
        )
        self.spawn_corner = corners[:, 0]
        self.spawn_size = corners[:, 1] - corners[:, 0]
        self.spawn_radius = np.array([entity.group.spawn.radius or 0 for entity in self.entities])
        self.limits = np.empty((len(self.agents), 2, 3), np.float32)  # [agent, xy, LOW ... SPEED]
        for limits, (*_, copy_index, group) in zip(self.limits, self.agents, strict=True):
            box = (
                np.clip(group.bounds + offsets[copy_index], *self.map_corners)
                if group.bounds
                else self.map_corners
            )
            limits.T[:SPEED] = box
            limits.T[SPEED] = settings.get_group_setting(group, "speed")

    def _find_entity_indices(self, agents: np.ndarray, kind: str) -> np.ndarray:
        """Return [agent, entity]: the indices of the entities of `kind` that each agent can sense
        or follow. An agent's row leaves out the agent itself."""
        rows = []
        for agent in agents.tolist():
            entity = self.agents[agent]
            copy_index = 0 if self.settings.shared_sensing else entity.copy_index
            indices = self._indices_by_kind[kind, copy_index]
            rows.append([index for index in indices if kind != entity.kind or index != agent])
        return np.array(rows, np.intp)

    def _get_sensor_radius(self, group: AgentGroup, kind: str | None) -> float:
        """Return the radius within which `group` senses `kind`. The default covers the map."""
        radius = _get_value_for_kind(group.sensor_radius, kind)
        return radius or float(np.hypot(*(self.map_corners[1] - self.map_corners[0]))) * (1 + 1e-6)

    def _build_agent_set(self, name: str, group: AgentGroup) -> AgentSet:
        settings = self.settings
        key = f"domain.agents.{name}"
        agents = np.flatnonzero([agent.table_name == name for agent in self.agents])
        agent_kinds = {agent.kind for agent in self.agents}.intersection(group.senses)
        radius = max(
            (self._get_sensor_radius(group, kind) for kind in agent_kinds or group.senses),
            default=self._get_sensor_radius(group, None),
        )
        sensor_settings = (
            settings.get_group_setting(group, setting)
            for setting in ("sectors", "falloff", "aggregate", "empty")
        )
        related_indices = {
            setting: self._find_entity_indices(agents, kind)
            for setting, kind in (("follows", group.follows), ("needs", group.needs))
            if kind is not None
        }
        for setting, indices in related_indices.items():
            if not indices.size:
                raise InputError(f"{key}.{setting}: there is no other agent of that kind")
        agent_set = AgentSet(
            group,
            agents,
            settings.get_group_setting(group, "speed"),
            BoundFunction(key, group, "motion", resolve_motion),
            BoundFunction(key, group, "sensor", resolve_sensor),
            None
            if group.behaviour == "learn"
            else BoundFunction(key, group, "behaviour", resolve_behaviour),
            SensorParameters(radius, settings.min_distance, *sensor_settings),
            np.column_stack(
                [agents, related_indices.get("follows", np.empty((len(agents), 0), np.intp))]
            ),
            related_indices.get("needs"),
            self._get_sensor_radius(group, group.needs),
            sensed_kinds=[],
        )
        self._inspect_functions(agent_set, key)
        agent_set.sensed_entities = self._concatenate_sensed_entities(agent_set)
        return agent_set

    def _inspect_functions(self, agent_set: AgentSet, key: str) -> None:
        """Call a set's motion and sensor once, to find whether its agents turn and how many
        readings they have."""
        poi_kinds = {poi.kind for poi in self.pois}
        agent_count = len(agent_set.agents)
        positions = np.zeros((len(self.agents), 2, 1), np.float32)
        heading = np.zeros((agent_count, 1))
        motion_input = agent_set.make_motion_input(positions, heading, positions)
        motion_output = agent_set.motion.call(motion_input, np.zeros((agent_count, 2, 1)))
        can_turn = isinstance(motion_output, tuple)
        has_fixed_heading = agent_set.group.heading is not None and not can_turn
        if has_fixed_heading and agent_set.behaviour:  # it would sense and move on different axes
            raise InputError(
                f"{key}.heading: an agent with a behaviour and a heading "
                'needs a motion that turns, such as motion = "heading"'
            )
        agent_set.has_heading = has_fixed_heading or can_turn
        for kind in agent_set.group.senses:
            entity_indices = self._find_entity_indices(agent_set.agents, kind)
            first_slot = self._count_observations(agent_set)
            radius = self._get_sensor_radius(agent_set.group, kind)
            gain = _get_value_for_kind(agent_set.group.sensor_gain, kind) or 1.0
            parameters = agent_set.sensor_parameters._replace(radius=radius, gain=gain)
            width = {
                "sectors": agent_set.sensor_parameters.sectors,
                "ranges": entity_indices.shape[1],
            }.get(str(agent_set.group.sensor))
            # A user's sensor, or an edited one, may give any number of readings.
            if width is None or (
                width and is_reference_modified("domains.rover.sensors:resolve_sensor")
            ):
                entities = np.ones((agent_count, max(entity_indices.shape[1], 1), 2, 1), np.float32)
                readings = agent_set.sensor.call(
                    SensorInput.from_positions(
                        positions[agent_set.agents], None, entities, parameters
                    )
                )
                width = np.shape(readings)[1] if np.ndim(readings) == 3 else 1
                agent_set.sensor.check_result(readings, (agent_count, width, 1))
            slots = slice(first_slot, first_slot + width)
            agent_set.sensed_kinds.append(
                SensedKind(entity_indices, kind in poi_kinds, slots, parameters)
            )

    def _concatenate_sensed_entities(
        self, agent_set: AgentSet
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        index_arrays = [
            kind.entity_indices + kind.is_poi * len(self.agents) for kind in agent_set.sensed_kinds
        ]
        if not any(indices.size for indices in index_arrays):
            placeholder = np.full((len(agent_set.agents), 1), len(self.entities))
            return placeholder, np.array([""]), np.zeros(1, np.float32)
        kinds = np.repeat(agent_set.group.senses, [indices.shape[1] for indices in index_arrays])
        return np.hstack(index_arrays), kinds, _list_entity_radii(agent_set.sensed_kinds)

    @staticmethod
    def _count_observations(agent_set: AgentSet) -> int:
        return int(agent_set.sensed_kinds[-1].slots.stop) if agent_set.sensed_kinds else 0

    def _build_agent(self, entity: Entity[AgentGroup], agent_set: AgentSet) -> Agent:
        is_discrete = agent_set.group.motion == "pick"
        learns = agent_set.group.behaviour == "learn"
        action_count = agent_set.target_indices.shape[1] if is_discrete else 2
        return Agent(
            entity.name,
            entity.kind,
            self._count_observations(agent_set),
            action_count,
            is_discrete,
            learns,
        )

    def _build_poi_set(self, name: str, group: PoiGroup) -> PoiSet:
        kinds = list(group.required_counts)
        is_scorer = self.can_capture & [
            kinds == [None] or agent.kind in kinds for agent in self.agents
        ]
        scorers = np.flatnonzero(is_scorer)
        roles = [0 if kinds == [None] else kinds.index(self.agents[i].kind) for i in scorers]
        return PoiSet(
            group,
            np.flatnonzero([poi.table_name == name for poi in self.pois]),
            BoundFunction(f"domain.pois.{name}", group, "worth", resolve_poi_reward),
            scorers,
            np.array(roles, np.intp),
            np.array(list(group.required_counts.values())),
        )

    def _compute_reach(self) -> np.ndarray:
        """Return bool [k, j]: whether k's actions can change what j observes."""
        is_sensed_by, can_move = np.zeros((2, len(self.agents), len(self.agents)), bool)
        for agent_set in self.agent_sets:
            for sensed in agent_set.sensed_kinds:
                if not sensed.is_poi:
                    is_sensed_by[sensed.entity_indices, agent_set.agents[:, None]] = True
            for leader_indices in agent_set.target_indices[:, 1:], agent_set.required_agents:
                if leader_indices is not None:
                    can_move[leader_indices, agent_set.agents[:, None]] = True
        # If k can move an agent, it changes the observations of that agent and of its observers.
        reach = is_sensed_by | can_move
        previous_reach = np.zeros_like(can_move)
        while can_move.any() and not np.array_equal(reach, previous_reach):
            previous_reach = reach
            reach = reach | (can_move.astype(np.float32) @ reach.astype(np.float32) > 0)
        np.fill_diagonal(reach, False)
        return reach
