"""Conditions as plain data (records), and the labels that distinguish them in tables."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from coevo.config.text import (
    Key,
    Table,
    format_key,
    format_toml_value,
    format_value,
    get_nested_value,
    is_in_arguments,
    iter_leaves,
    parse_key,
    shorten_key,
)
from coevo.core.records import MetricSpec
from coevo.core.text import compute_text_digest
from coevo.learners.ccea import settings as ccea
from coevo.learners.ppo.settings import PPOSettings
from coevo.learners.protocol import Learner
from coevo.learners.q_learning.settings import QSettings
from coevo.learners.random_teams import RandomTeams
from coevo.policies.mlp import MLP

TEST_SEED_KEY = ("learner", "test_seed")
_BUILTIN_LEARNERS: dict[str, type[Learner]] = {
    "ccea": ccea.CoevolutionSettings,
    "ppo": PPOSettings,
    "q-learning": QSettings,
    "random": RandomTeams,
}
# The settings whose defaults differ between those learners.
_HIDDEN_KEY = "policy", "hidden"
_LEARNER_DEPENDENT_KEYS = _HIDDEN_KEY, ("learner", "shared_genomes"), ("learner", "gamma")


def _get_learner_default(learner: type[Learner], key: Key) -> Any:
    if key == _HIDDEN_KEY:
        return list(learner.default_hidden or MLP().hidden)
    return getattr(learner.model_fields.get(key[-1]), "default", None)


def has_key_prefix(key: Key, prefixes: Iterable[Key]) -> bool:
    """Return whether `key` equals one of `prefixes`, or is nested under one of them."""
    return any(key[: len(prefix)] == prefix for prefix in prefixes)


def is_domain_key(key: str) -> bool:
    """Return whether a dotted key is a setting of the domain."""
    return key.startswith("domain")


def select_domain_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the items of `settings`, by dotted key, that belong to the domain."""
    return {key: value for key, value in settings.items() if is_domain_key(key)}


def format_condition_label(name: str, settings: Mapping[str, Any], all_keys: list[str]) -> str:
    """Return a label such as "G (copies=2)" from `name` and `settings`.

    Each key is shortened as far as it stays distinct from the others in `all_keys`.
    """
    items = [f"{shorten_key(key, all_keys)}={format_value(settings[key])}" for key in settings]
    return f"{name} ({', '.join(items)})" if items else name


def prefix_label(prefix: str, label: str) -> str:
    """Return `label` qualified by the name of a world or run, unless `prefix` is empty."""
    return f"{prefix}: {label}" if prefix else label


def format_condition_name(world: str, name: str) -> str:
    """Return how error messages refer to a condition. `world` may be empty."""
    return f"condition {name!r} in world {world!r}" if world else f"condition {name!r}"


def _iter_key_orders(value: Any, key: Key = ()) -> Iterator[tuple[Key, list[str]]]:
    """Yield the key and the key order of each table in `value` whose order can affect a result."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _iter_key_orders(item, (*key, str(index)))
    elif isinstance(value, dict):
        if len(value) > 1 and (len(key) == 2 or is_in_arguments(key)):
            yield key, list(value)
        for name, item in value.items():
            yield from _iter_key_orders(item, (*key, name))


class ConditionRecord(BaseModel):
    """One row of the results: a condition in one world, at one sweep point and one length."""

    model_config = ConfigDict(frozen=True)

    name: str
    world: str = ""  # the world's name under `worlds`; empty in a study without worlds
    domain_name: str = ""  # without `worlds`, the name of the config that defined the domain
    folder: str = Field(
        default="", pattern="^[A-Za-z0-9-]*$"
    )  # its directory in trials/, if stored
    colour: int
    swept: dict[str, Any]
    settings: Table
    own: list[Key]  # the keys that the condition itself overrides
    placement: list[Key]  # the execution-only keys, such as `device`
    length_key: str
    episodes_per_step: int
    code: dict[str, Annotated[str, Field(pattern="^[0-9a-f]{12}$")]]  # a digest of each plug-in
    agents: list[str]
    kinds: list[str]
    measure: MetricSpec
    upper_bound: float | None
    optimum: float | None

    def copy_with(self, **fields: Any) -> ConditionRecord:
        """Return a copy with some fields replaced, and without the cached properties."""
        return ConditionRecord(
            **{name: getattr(self, name) for name in ConditionRecord.model_fields} | fields
        )

    @property
    def world_name(self) -> str:
        """The name of the condition's world in tables, which is never empty."""
        return self.world or self.domain_name or str(self.settings["domain"]["type"])

    @property
    def display_name(self) -> str:
        """How error messages refer to the condition."""
        return format_condition_name(self.world, self.name)

    @property
    def trial_count(self) -> int:
        """The requested number of trials."""
        return int(self.settings["trials"])

    @property
    def length(self) -> int:
        """The length of each trial, in the unit of `length_key`."""
        return int(self.settings["learner"][self.length_key])

    @property
    def has_budget(self) -> bool:
        """Whether the length counts training episodes, and not the learner's steps."""
        return self.length_key == "budget"

    @property
    def has_warm_start(self) -> bool:
        """Whether the condition's trials start from the trials of another run (a warm start)."""
        return get_nested_value(self.settings, ("learner", "start_from", "run")) is not None

    def is_within_length(self, progress: int) -> bool:
        """Return whether `progress` is at most `length`. A budget may be exceeded."""
        return self.has_budget or progress <= self.length

    @cached_property
    def identity_settings(self) -> dict[Key, Any]:
        """The settings that determine what a trial does at each step, by key.

        The number of trials, their length and the execution-only settings are excluded.
        """
        excluded = {("trials",), ("learner", self.length_key), *self.placement}
        settings = {key: value for key, value in iter_leaves(self.settings) if key not in excluded}
        return settings | ({("learner", "budget"): "given"} if self.has_budget else {})

    @cached_property
    def key_orders(self) -> dict[Key, list[str]]:
        """The key order of each setting that is a table, and of each table nested in `args`."""
        return dict(_iter_key_orders(self.settings))

    @cached_property
    def id(self) -> str:
        """A digest of the settings. Equal ids give equal trials, up to the shorter length."""
        identity = sorted(self.identity_settings.items()), sorted(self.key_orders.items())
        return compute_text_digest(json.dumps(identity, sort_keys=True))

    @property
    def key(self) -> tuple[str, str, str, int]:
        """The world, name, id and length, which together identify a row in a run directory."""
        return self.world, self.name, self.id, self.length

    def get_setting(self, key: str) -> Any:
        """Return the value of a dotted key, swept or not, or None if there is no such setting."""
        if key == "world":
            return self.world_name
        if key in self.swept:
            return self.swept[key]
        return get_nested_value(self.settings, parse_key(key))

    def is_implied_default(self, key: Key) -> bool:
        """Return whether a setting has the default that another setting implies.

        The test seed follows from `seed`, the number of episodes from the optimiser, and some
        others from the learner's type.
        """
        learner = _BUILTIN_LEARNERS.get(str(self.identity_settings.get(("learner", "type"))))
        if learner and key in _LEARNER_DEPENDENT_KEYS:
            return bool(self.identity_settings.get(key) == _get_learner_default(learner, key))
        if key == ("learner", "episodes"):
            optimiser = self.identity_settings.get(("learner", "optimiser"))
            default = "auto" if optimiser == "adaptive" else ccea.DEFAULT_EPISODES_PER_TEAM
            return self.identity_settings.get(key) == default
        return key == TEST_SEED_KEY and self.identity_settings.get(key) == self.settings["seed"]


class _WorldColumns:
    """Finds the settings that distinguish the records of one world."""

    def __init__(self, records: list[ConditionRecord], swept_keys: list[str]) -> None:
        self.records = records
        self.swept_keys = swept_keys
        swept_prefixes = list(map(parse_key, swept_keys))
        keys = {key: None for record in records for key in record.identity_settings}
        self.unswept_keys = [key for key in keys if not has_key_prefix(key, swept_prefixes)]

    def _find_differing_keys(self, keys: Iterable[Key], include_overrides: bool) -> list[str]:
        """Return the keys whose values differ among the records that have them.

        Values that a condition itself overrides are compared only with `include_overrides`.
        """
        differing_keys = []
        for key in keys:
            records = [
                record
                for record in self.records
                if key in record.identity_settings
                and (include_overrides or not has_key_prefix(key, record.own))
            ]
            values = {repr(record.identity_settings[key]) for record in records}
            if len(values) > 1 and not all(record.is_implied_default(key) for record in records):
                differing_keys.append(format_key(key))
        return differing_keys

    @cached_property
    def keys_changed_between_runs(self) -> list[str]:
        return self._find_differing_keys(self.unswept_keys, include_overrides=False)

    @cached_property
    def domain_keys(self) -> list[str]:
        """The unswept settings that distinguish the records' domains."""
        keys = [key for key in self.unswept_keys if key[0] == "domain"]
        # Some domains have settings that others lack. Where several keys are present in exactly the
        # same records, showing the first is enough.
        key_by_presence = {
            tuple(key in record.identity_settings for record in self.records): key
            for key in reversed(keys)
        }
        optional_keys = {key for presence, key in key_by_presence.items() if not all(presence)}
        differing_keys = self._find_differing_keys(keys, include_overrides=True)
        return differing_keys + [format_key(key) for key in keys if key in optional_keys]

    @cached_property
    def columns(self) -> list[str]:
        lengths = defaultdict(set)
        for record in self.records:
            lengths[record.name, f"learner.{record.length_key}"].add(record.length)
        length_keys = [key for (_, key), values in lengths.items() if len(values) > 1]
        keys = [*self.swept_keys, *length_keys, *self.domain_keys, *self.keys_changed_between_runs]
        return list(dict.fromkeys(keys))

    @cached_property
    def varying_keys(self) -> dict[str, list[str]]:
        """For each condition's name, the columns whose values differ among its records."""
        values: dict[tuple[str, str], set[str]] = defaultdict(set)
        for record in self.records:
            for key in self.columns:
                values[record.name, key].add(format_toml_value(record.get_setting(key)))
        names = {record.name for record in self.records}
        return {name: [key for key in self.columns if len(values[name, key]) > 1] for name in names}

    @cached_property
    def required_label_keys(self) -> set[str]:
        """The keys that every label shows, even if they do not vary within its condition."""
        swept_domain_keys = (
            key
            for key in filter(is_domain_key, self.swept_keys)
            if len({format_toml_value(record.get_setting(key)) for record in self.records}) > 1
        )
        return {*swept_domain_keys, *self.domain_keys, *self.keys_changed_between_runs}


class ConditionIndex(BaseModel):
    """Records that are shown together. Their settings are compared only within each `world`."""

    swept: list[str] = Field(default_factory=list)
    entries: list[ConditionRecord] = Field(default_factory=list)

    @cached_property
    def _columns_by_world(self) -> dict[str, _WorldColumns]:
        groups = defaultdict(list)
        for record in self.entries:
            groups[record.world].append(record)
        return {name: _WorldColumns(records, self.swept) for name, records in groups.items()}

    @property
    def has_many_worlds(self) -> bool:
        """Whether there is more than one world, so that a label must name its world."""
        return len(self._columns_by_world) > 1

    @cached_property
    def keys_changed_between_runs(self) -> list[str]:
        """The settings that differ because they changed between commands, not by condition."""
        worlds = self._columns_by_world.values()
        return list({key: None for world in worlds for key in world.keys_changed_between_runs})

    @cached_property
    def columns(self) -> list[str]:
        """The settings that tables show: the swept ones, and others that differ unexpectedly."""
        keys = (key for world in self._columns_by_world.values() for key in world.columns)
        return list(dict.fromkeys([*self.swept, *keys]))

    def get_varying_keys(self, record: ConditionRecord) -> list[str]:
        """Return the columns that differ among the records with this record's world and name."""
        return self._columns_by_world[record.world].varying_keys[record.name]

    def get_label_settings(self, record: ConditionRecord) -> dict[str, Any]:
        """Return the settings that distinguish a record within its world, by dotted key."""
        required_keys = self._columns_by_world[record.world].required_label_keys
        label_keys = required_keys.union(self.get_varying_keys(record))
        keys = [key for key in self.columns if key in label_keys]
        return {key: value for key in keys if (value := record.get_setting(key)) is not None}

    def format_short_label(self, record: ConditionRecord) -> str:
        """Return a record's name, with its distinguishing settings in parentheses."""
        return format_condition_label(record.name, self.get_label_settings(record), self.columns)

    def format_label(self, record: ConditionRecord) -> str:
        """Return the short label, prefixed with the world's name if there are several worlds."""
        world_name = record.world_name if self.has_many_worlds else ""
        return prefix_label(world_name, self.format_short_label(record))
