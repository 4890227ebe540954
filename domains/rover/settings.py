"""The config tables that describe a rover domain."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, field_validator, model_validator

from domains.core.component import (
    REPLACE_ON_MERGE,
    Count,
    Settings,
    StandardDeviation,
    make_function_validator,
    make_union_validator,
)
from domains.core.errors import InputError, check_choices
from domains.core.protocol import Domain
from domains.rover.behaviours import BEHAVIOURS
from domains.rover.motions import MOTIONS
from domains.rover.poi_rewards import POI_REWARD_FUNCTIONS
from domains.rover.sensors import SENSORS

MAX_ENTITIES = 2048

# Positions are float32. Within these limits squared distances and their inverses stay finite.
Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]
Length = Annotated[float, Field(gt=0, ge=1e-6, le=1e9)]
Point = tuple[Coordinate, Coordinate]
Box = tuple[Point, Point]
SectorCount = Annotated[int, Field(ge=1, le=360)]
Falloff = Literal["inverse", "inverse-square", "linear", "exponential"]
Aggregate = Literal["sum", "mean", "max"]
Degrees = Annotated[float, Field(ge=-360, le=360)]
ScorerCount = Annotated[int, Field(gt=0, le=MAX_ENTITIES)]
NumberByKind = Annotated[
    Length | dict[str, Length] | None,
    make_union_validator("a number from 1e-6 to 1e9, or a table of such numbers by kind"),
]
# `false` clears inherited arguments, which a replaced function may not take.
Arguments = Annotated[
    dict[str, Any] | None, BeforeValidator(lambda value: None if value is False else value)
]


def _check_box_order(name: str, box: Box | None) -> None:
    if box and (box[0][0] > box[1][0] or box[0][1] > box[1][1]):
        raise ValueError(
            f"{name} must be [[x0, y0], [x1, y1]] with x0 <= x1 and y0 <= y1, not {box}"
        )


def _check_range_order(name: str, value: Any) -> None:
    if isinstance(value, tuple) and value[0] > value[1]:
        raise ValueError(f"a range of `{name}` must be [low, high], with low <= high, not {value}")


class Spawn(Settings):
    """Where entities start: `at` one point or a point each, on a `ring`, or anywhere in a `box`."""

    at: Annotated[
        Point | Annotated[list[Point], Field(min_length=1)] | None,
        make_union_validator("[x, y], or a list of such points, with no number beyond ±1,000,000"),
    ] = None
    ring: Point | None = None
    radius: Length | None = None
    box: Box | None = None

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        present_keys = [name for name, value in self if value is not None]
        if present_keys not in (["at"], ["ring", "radius"], ["box"]):
            raise ValueError("a spawn needs either `at`, or `ring` and `radius`, or `box`")
        _check_box_order("box", self.box)
        return self

    def get_corners(self, index: int) -> np.ndarray:
        """Return the box [low or high, xy] that entity `index` of the group starts in.

        For a point or a ring, both corners are that point or the ring's centre.
        """
        point = self.at[index] if isinstance(self.at, list) else self.at
        return np.array(self.box or [point or self.ring] * 2)

    @property
    def bounding_box(self) -> np.ndarray:
        """The box that holds every possible start: [low or high, xy]."""
        if isinstance(self.at, list):
            return np.array([np.min(self.at, axis=0), np.max(self.at, axis=0)])
        return self.get_corners(0) + np.array([[-1], [1]]) * (self.radius or 0)


class Group(Settings):
    """The settings that groups of agents and of POIs share. A group has `count` equal entities."""

    spawn: Annotated[Spawn, REPLACE_ON_MERGE]
    count: Count = 1
    kind: str | None = None

    @model_validator(mode="after")
    def _check_count(self) -> Self:
        if self.count not in (1, self.size):
            raise ValueError(f"`count` is {self.count}, but `spawn` lists {self.size} points")
        return self

    @property
    def size(self) -> int:
        """The number of entities in each copy: one for each listed spawn point, or else `count`."""
        return len(self.spawn.at) if isinstance(self.spawn.at, list) else self.count


class AgentGroup(Group):
    """`[domain.agents.NAME]`. A setting that `[domain]` also has defaults to the domain's value."""

    senses: list[str] = Field(default_factory=list)
    sensor_radius: NumberByKind = None
    sensor_gain: NumberByKind = None
    captures: bool = True
    bounds: Box | None = None
    behaviour: Annotated[Any, make_function_validator(["learn", *BEHAVIOURS])] = "learn"
    behaviour_args: Arguments = None
    motion: Annotated[Any, make_function_validator(MOTIONS)] = "holonomic"
    motion_args: Arguments = None
    max_turn: Annotated[float, Field(gt=0, le=360)] | None = None
    heading: Annotated[
        Degrees | tuple[Degrees, Degrees] | None, make_union_validator("degrees, or [low, high]")
    ] = None
    follows: str | None = None
    needs: str | None = None
    sensor: Annotated[Any, make_function_validator(SENSORS)] = "sectors"
    sensor_args: Arguments = None
    speed: Length | None = None
    sectors: SectorCount | None = None
    falloff: Falloff | None = None
    aggregate: Aggregate | None = None
    empty: Coordinate | None = None
    sensor_noise: StandardDeviation | None = None
    action_noise: StandardDeviation | None = None

    @model_validator(mode="before")
    @classmethod
    def _remove_cleared_values(cls, table: Any) -> Any:
        """Read `false` as unset, so that a config can clear an inherited number by kind."""
        for name in ("sensor_radius", "sensor_gain") if isinstance(table, dict) else ():
            if isinstance(by_kind := table.get(name), dict):
                table = table | {
                    name: {kind: value for kind, value in by_kind.items() if value is not False}
                }
            elif by_kind is False:
                table = table | {name: None}
        return table

    @model_validator(mode="after")
    def _check_settings_apply(self) -> Self:
        _check_box_order("bounds", self.bounds)
        _check_range_order("heading", self.heading)
        inapplicable = {
            "motion": {
                "holonomic": ["max_turn", "follows"],
                "heading": ["follows"],
                "left-turn": ["follows"],
                "pick": ["max_turn", "heading", "action_noise"],
            },
            "sensor": {"ranges": ["sectors", "falloff", "aggregate", "sensor_gain"]},
            "behaviour": {"still": ["action_noise"], "learn": ["behaviour_args"]},
        }
        for setting, keys_by_choice in inapplicable.items():
            selected = getattr(self, setting)
            for name in keys_by_choice.get(selected, []) if isinstance(selected, str) else []:
                if getattr(self, name) is not None:
                    raise ValueError(f'`{name}` is not a setting of {setting} = "{selected}"')
        if self.motion == "pick" and self.follows is None:
            raise ValueError('motion = "pick" needs `follows`, the kind to pick from')
        return self

    @model_validator(mode="after")
    def _check_behaviour(self) -> Self:
        required_motions = {"still": "holonomic", "follow": "holonomic", "flock": "heading"}
        if self.motion != (motion := required_motions.get(str(self.behaviour), self.motion)):
            raise ValueError(f'behaviour = "{self.behaviour}" needs motion = "{motion}"')
        if self.behaviour != "learn" and self.motion == "pick":
            raise ValueError('a behaviour gives two numbers, so it cannot have motion = "pick"')
        for name, value in (self.behaviour_args or {}).items() if self.behaviour == "flock" else []:
            if type(value) not in (int, float) or not 0 < value < math.inf:
                raise ValueError(f"`behaviour_args.{name}` must be a number above 0, not {value!r}")
        return self


class PoiGroup(Group):
    """`[domain.pois.NAME]`."""

    value: Annotated[
        Length | tuple[Length, Length], make_union_validator("above 0, or [low, high]")
    ] = 1.0
    capture_radius: Length = 5.0
    coupling: Annotated[
        ScorerCount | Annotated[dict[str, ScorerCount], Field(min_length=1)],
        make_union_validator(f"from 1 to {MAX_ENTITIES:,}, or a table of such numbers by kind"),
        REPLACE_ON_MERGE,
    ] = 1
    worth: Annotated[Any, make_function_validator(POI_REWARD_FUNCTIONS)] = "product"
    worth_args: Arguments = None
    vanishes: bool = False
    drift: StandardDeviation = 0.0

    @model_validator(mode="after")
    def _check_value_range(self) -> Self:
        _check_range_order("value", self.value)
        return self

    @property
    def required_counts(self) -> dict[str | None, int]:
        """How many scorers a POI needs of each kind, with the kinds in alphabetical order. If the
        kind is unconstrained, the only key is None."""
        if isinstance(self.coupling, int):
            return {None: self.coupling}
        return {kind: self.coupling[kind] for kind in sorted(self.coupling)}


class RoverSettings(Domain):
    """`[domain]` with `type = "rover"`. docs/config.md explains each setting."""

    agents: dict[str, AgentGroup] = Field(min_length=1)
    pois: dict[str, PoiGroup] = Field(default_factory=dict)
    size: tuple[Length, Length] = (50.0, 50.0)
    copies: Annotated[
        Count | tuple[Count, Count], make_union_validator("a count, or [columns, rows]")
    ] = 1
    copy_offset: Point = (0.0, 0.0)
    shared_sensing: bool = False
    score: Literal["best", "final", "sum"] = "best"
    min_distance: Length = 1.0
    speed: Length = 1.0
    sectors: SectorCount = 4
    falloff: Falloff = "inverse"
    aggregate: Aggregate = "sum"
    empty: Coordinate = 0.0
    sensor_noise: StandardDeviation = 0.0
    action_noise: StandardDeviation = 0.0

    def get_group_setting(self, group: AgentGroup, name: str) -> Any:
        """Return the group's value of a setting, or the domain's if the group gives none."""
        return getattr(self, name) if (value := getattr(group, name)) is None else value

    @property
    def copy_offsets(self) -> np.ndarray:
        """The offset of each copy of the domain, as [copy, xy]. A grid is filled row by row."""
        if isinstance(self.copies, int):
            return np.outer(np.arange(self.copies), self.copy_offset)
        return np.asarray(np.indices(self.copies).T.reshape(-1, 2) * np.array(self.copy_offset))

    @field_validator("agents", "pois", mode="before")
    @classmethod
    def _drop_groups_set_to_false(cls, groups: Any) -> Any:
        if isinstance(groups, dict):
            return {name: group for name, group in groups.items() if group is not False}
        return groups

    @model_validator(mode="after")
    def _check_kinds(self) -> Self:
        agent_kinds = [group.kind or name for name, group in self.agents.items()]
        poi_kinds = [group.kind or name for name, group in self.pois.items()]
        if duplicates := ({*agent_kinds} & {*poi_kinds}) | (self.agents.keys() & self.pois.keys()):
            raise InputError(f"domain: {min(duplicates)!r} names both agents and POIs")
        for name, group in self.agents.items():
            key = f"domain.agents.{name}"
            check_choices(f"{key}.senses", group.senses, agent_kinds + poi_kinds, "kind")
            if group.behaviour in ("follow", "flock") and not {*group.senses} & {*agent_kinds}:
                raise InputError(
                    f"{key}.senses = {group.senses}: a follower must sense some agents"
                )
            for setting, kind in ("follows", group.follows), ("needs", group.needs):
                kinds = [] if kind is None else [kind]
                check_choices(f"{key}.{setting}", kinds, agent_kinds, "kind of agent")
            if isinstance(group.sensor_radius, dict):
                sensed_kinds = [*group.senses, *filter(None, [group.needs])]
                check_choices(
                    f"{key}.sensor_radius", group.sensor_radius, sensed_kinds, "sensed kind"
                )
            if isinstance(group.sensor_gain, dict):
                check_choices(f"{key}.sensor_gain", group.sensor_gain, group.senses, "sensed kind")
        capturing_kinds = [
            group.kind or name for name, group in self.agents.items() if group.captures
        ]
        for name, poi in self.pois.items():
            kinds = [kind for kind in poi.required_counts if kind is not None]
            check_choices(f"domain.pois.{name}.coupling", kinds, capturing_kinds, "capturing kind")
        return self

    @model_validator(mode="after")
    def _check_entity_limits(self) -> Self:
        copy_count = self.copies if isinstance(self.copies, int) else math.prod(self.copies)
        for table, groups in ("agents", self.agents), ("pois", self.pois):
            if (total := copy_count * sum(g.size for g in groups.values())) > MAX_ENTITIES:
                raise InputError(
                    f"domain.{table}: `count` and `copies` make {total:,}; "
                    f"the limit is {MAX_ENTITIES:,}"
                )
            for name, group in groups.items():
                low, high = group.spawn.bounding_box
                regions = {"map": ((0, 0), self.size), "bounds": getattr(group, "bounds", None)}
                for region, box in regions.items():
                    if box and ((low < box[0]).any() or (high > box[1]).any()):
                        raise InputError(
                            f"domain.{table}.{name}.spawn reaches from {low.tolist()} to "
                            f"{high.tolist()}, off the {region} {np.array(box).tolist()}"
                        )
        return self

    @model_validator(mode="after")
    def _check_scores(self) -> Self:
        for name, poi in self.pois.items():
            k = sum(poi.required_counts.values())
            exponent = math.log10(np.max(poi.value) * k) - k * math.log10(self.min_distance)
            if poi.worth == "product" and abs(exponent) > 30:
                raise InputError(
                    f"domain.pois.{name}: its `value` and `coupling`, with `min_distance`, make "
                    f"its best score about 1e{exponent:.0f}, which is beyond float32"
                )
        return self
