"""Resolving a config into a study: every condition, in every world, at every sweep point."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from coevo.config.components import find_annotation_class
from coevo.config.conditions import (
    TEST_SEED_KEY,
    ConditionIndex,
    ConditionRecord,
    format_condition_name,
)
from coevo.config.documents import ConfigDocument, ConfigSource
from coevo.config.expansion import ConditionGrid
from coevo.config.layers import SourceContext
from coevo.config.legacy_defaults import (
    FORMAT_VERSION,
    LAST_FORMAT_WITH_FIXED_TEST_SEED,
    apply_legacy_defaults,
)
from coevo.config.merging import MergedSettings
from coevo.config.overrides import add_overrides
from coevo.config.policy_defaults import RecordReader, set_default_hidden
from coevo.config.scopes import ScopeKey, read_sweeps
from coevo.config.sections import SetupFactory, assemble_setup, check_trainable
from coevo.config.text import Key, Table, format_key, get_nested_value, parse_key
from coevo.config.worlds import set_base_layers
from coevo.learners.generational import DEFAULTS_TO_SEED
from coevo.learners.setup import Setup
from coevo.learners.warm_start import StartFrom
from coevo.plugins.loader import PluginLoader
from coevo.rollouts.conformance import check_for_training
from domains.core.component import EXECUTION_ONLY
from domains.core.errors import InputError, check_choices
from domains.core.protocol import Domain


@dataclass(frozen=True)
class Condition:
    """One named condition in one world, at one point of its sweeps."""

    record: ConditionRecord
    setup_factory: SetupFactory
    required_memory: int  # bytes, for one trial
    tasks_per_step: int
    has_slow_domain: bool
    check_results: dict[str, Any]  # of the checks that this process has run on the domain

    @property
    def setup(self) -> Setup:
        """The condition's components, which each process builds and caches."""
        return self.setup_factory()


@dataclass(frozen=True)
class Study:
    """The selected conditions, and the dotted keys that they are swept over."""

    name: str
    conditions: list[Condition]
    swept_keys: list[str]
    loader: PluginLoader  # the plug-ins of all the config's conditions, selected or not
    optional_names: list[str]  # the optional conditions that are not selected in some world

    @cached_property
    def condition_index(self) -> ConditionIndex:
        """The conditions' records, in an index that labels them."""
        return ConditionIndex(
            swept=self.swept_keys, entries=[condition.record for condition in self.conditions]
        )

    def restore_stored_names(self, stored: ConditionIndex) -> Study:
        """Return the study with each condition renamed whose name is a stored record's label.

        A run directory's `config.toml` has a condition for each stored record, with a name such as
        "G (copies=2)". To resume that record, the condition gets the record's name and swept keys.
        """
        stored_by_label = {
            (record.world, label): record
            for record in stored.entries
            if (label := stored.format_short_label(record)) != record.name
        }
        records = (condition.record for condition in self.conditions)
        if not any((record.world, record.name) in stored_by_label for record in records):
            return self
        conditions = {}
        for condition in self.conditions:
            record = condition.record
            if match := stored_by_label.get((record.world, record.name)):
                swept = {
                    key: _resolve_swept_value(record.settings, parse_key(key), value)
                    for key, value in match.swept.items()
                }
                record = record.copy_with(
                    name=match.name, own=match.own, swept=swept | record.swept
                )
            conditions[record.key] = replace(condition, record=record)
        swept_keys = list(dict.fromkeys([*stored.swept, *self.swept_keys]))
        return replace(self, conditions=list(conditions.values()), swept_keys=swept_keys)


def resolve_study(
    source: ConfigSource,
    overrides: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Any] | None = None,
    only: Sequence[str] | None = None,
    check: bool = True,
    code: PluginLoader | None = None,
    format: int = FORMAT_VERSION,
    worlds: Sequence[str | Path] | None = None,
    quiet: bool = False,
    *,
    check_file: Callable[[Path], None] = lambda path: None,
    read_records: RecordReader = lambda path: [],
) -> Study:
    """Return the study that a config describes, or raise InputError before any work is done.

    `check` also requires that each condition can be trained, and raises ContractError if a user's
    domain violates the Domain protocol. Settings that the config omits take the defaults of
    `format`. `worlds` replaces the config's worlds with a list of presets, files or names of its
    own worlds. Unless `quiet`, likely mistakes are logged as warnings.
    `check_file` is called with each config file that was read, before any plug-in is loaded.
    `read_records` returns the conditions of a run that `start_from` names.
    """
    only = [only] if isinstance(only, str) else only
    worlds = [worlds] if isinstance(worlds, str | Path) else worlds
    loader = code or PluginLoader()
    try:
        document = ConfigDocument.from_source(source, loader)
        world_names = add_overrides(document, overrides or {}, worlds or [], loader)
        set_base_layers(document, loader)
        for path in dict.fromkeys(document.files):
            check_file(path)
        for warning in [] if quiet else document.warnings:
            logging.getLogger("coevo").warning("%s", warning)
        cli_sweeps = read_sweeps(sweep or {}, SourceContext("`sweep`", Path(), loader))
        scopes = _select_scopes(document, world_names, only)
        grid = ConditionGrid(document, loader, scopes, cli_sweeps)
        return _build_study(grid, min(format, document.format_version), check, read_records)
    except RecursionError:
        raise InputError("the config's tables or lists are nested too deeply") from None


def _select_scopes(
    document: ConfigDocument, worlds: list[str], only: Sequence[str] | None
) -> list[ScopeKey]:
    """Return the scopes in `worlds` that `only` names, or else those that are not optional."""
    scopes = [scope for world in worlds or [""] for scope in document.list_condition_scopes(world)]
    if not scopes:
        raise InputError(f"every condition is left out of {' and '.join(map(repr, worlds))}")
    noun = f"condition in {' or '.join(worlds)} called" if worlds else "condition"
    check_choices("`only`", only or [], (scope.condition for scope in scopes), noun)
    if only:
        return [scope for scope in scopes if scope.condition in only]
    optional_scopes = set(document.list_optional_scopes())
    if optional_scopes.issuperset(scopes):
        names = ", ".join(dict.fromkeys(scope.condition for scope in scopes))
        raise InputError(f"every condition is optional; name one in `only` (choices: {names})")
    return [scope for scope in scopes if scope not in optional_scopes]


def _build_study(
    grid: ConditionGrid, format_version: int, check: bool, read_records: RecordReader
) -> Study:
    """Build each selected condition, with the defaults of `format_version`."""
    grid.check_ignored_keys()
    document = grid.document
    conditions = {}
    names = list(dict.fromkeys([*document.condition_names, "default"]))
    for (scope, _), (merged, swept_values) in grid.rows.items():
        apply_legacy_defaults(merged.tree, format_version, resolved=False)
        if format_version > LAST_FORMAT_WITH_FIXED_TEST_SEED:
            _set_default_test_seed(merged)
        condition_keys = grid.list_condition_keys(scope, merged)
        record_fields = {
            "name": scope.condition,
            "world": scope.world,
            "domain_name": "" if scope.world else document.domain_name,
            "colour": names.index(scope.condition),
            "own": condition_keys + _set_default_warm_start_source(merged, scope),
        }
        set_default_hidden(merged, read_records)
        try:
            condition = _build_condition(merged, swept_values, record_fields, check)
        except InputError as error:
            needs_name = scope.world or len(grid.merged_by_scope) > 1
            suffix = f" ({format_condition_name(*scope)})" if needs_name else ""
            raise InputError(f"{error}{suffix}") from error.__cause__
        conditions[condition.record.key] = condition
    if check:
        _check_user_domains(list(conditions.values()))
    swept_keys = {
        format_key(key): None for _, swept_values in grid.rows.values() for key in swept_values
    }
    optional_names = list(dict.fromkeys(scope.condition for scope in grid.skipped_scopes))
    return Study(
        document.name, list(conditions.values()), list(swept_keys), grid.loader, optional_names
    )


def _check_user_domains(conditions: list[Condition]) -> None:
    """Check each distinct domain whose class is not built in, once for all its conditions."""
    conditions_by_domain = defaultdict(list)
    for condition in conditions:
        settings = condition.record.settings["domain"]
        if settings["type"] not in Domain.builtins:
            conditions_by_domain[json.dumps(settings)].append(condition)
    for group in conditions_by_domain.values():
        check_for_training(group[0].setup.domain, (condition.setup for condition in group))


def _set_default_test_seed(merged: MergedSettings) -> None:
    """Make the test seed default to `seed`, so that each seed has different test spawns."""
    field = merged.fields.get(TEST_SEED_KEY)
    if field and DEFAULTS_TO_SEED in field.metadata and "seed" in merged.tree:
        merged.tree.setdefault("learner", {}).setdefault("test_seed", merged.tree["seed"])


def _set_default_warm_start_source(merged: MergedSettings, scope: ScopeKey) -> list[Key]:
    """Make `start_from` prefer the source row with this condition's name and world.

    Returns the keys that count as set by the condition. The preferences are stored as settings,
    because conditions that start from different rows must not share their trials.
    """
    key = "learner", "start_from"
    field = merged.fields.get(key)
    value = get_nested_value(merged.tree, key)
    if not (value and field and find_annotation_class(field.annotation, StartFrom)):
        return []
    table = value if isinstance(value, dict) else {"run": value}
    defaults = {} if "only" in table else {"namesake": scope.condition}
    if scope.world:
        defaults["home_world"] = scope.world
    merged.tree["learner"]["start_from"] = defaults | table
    return [(*key, "namesake")]


def _build_condition(
    merged: MergedSettings, swept_values: dict[Key, Any], record_fields: dict[str, Any], check: bool
) -> Condition:
    """Build one condition. `record_fields` are those that its settings do not determine."""
    setup, factory = assemble_setup(merged.tree, merged.loader)
    if check:
        check_trainable(setup)
    learner = setup.learner
    settings = factory.settings
    record = ConditionRecord(
        **record_fields,
        swept={
            format_key(key): _resolve_swept_value(settings, key, value)
            for key, value in swept_values.items()
        },
        settings=settings,
        placement=[key for key, field in merged.fields.items() if EXECUTION_ONLY in field.metadata],
        length_key=learner.length_key,
        episodes_per_step=learner.count_episodes_per_step(setup),
        code=factory.loader.all_digests,
        agents=setup.domain.names,
        kinds=setup.domain.kinds,
        measure=learner.measure,
        upper_bound=setup.domain.upper_bound,
        optimum=setup.domain.optimum,
    )
    return Condition(
        record,
        factory,
        learner.estimate_memory(setup),
        learner.count_tasks_per_step(setup),
        setup.has_slow_domain,
        setup.domain.get_check_results(),
    )


def _resolve_swept_value(settings: Table, key: Key, value: Any) -> Any:
    """Return a swept key's resolved value, without the defaults that were added to a table."""
    resolved = get_nested_value(settings, key)
    if isinstance(value, Mapping) and isinstance(resolved, Mapping):
        return {
            name: _resolve_swept_value(settings, (*key, name), item) for name, item in value.items()
        }
    if isinstance(value, str | Path) and isinstance(resolved, Mapping):  # a table's short form
        return str(value)
    return value if resolved is None and value is False else resolved
