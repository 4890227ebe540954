"""Reading a config, and the files that it extends, into the settings of each scope."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from coevo.config.layers import Layer, SourceContext
from coevo.config.legacy_defaults import FORMAT_VERSION, read_initial_format
from coevo.config.scopes import GLOBAL_SCOPE, ScopeKey, ScopeSettings
from coevo.config.text import format_setting, format_toml_value, read_table, resolve_config_path
from coevo.plugins.loader import PluginLoader
from domains.core.errors import InputError, check_choices

ConfigSource = str | Path | Mapping[str, Any]
WORLD_SECTIONS = "domain", "policy", "learner"
_NON_WORLD_KEYS = "conditions", "sweep", "fitness", "trials", "seed"


@dataclass
class TaskConfig:
    """One of a config's `worlds`."""

    source: Path | Literal[False] | None = None  # the file it extends; None if not given
    base_layers: list[Layer] = field(default_factory=list)  # see `coevo.config.worlds`
    settings: ScopeSettings = field(default_factory=ScopeSettings)
    conditions: dict[str, ScopeSettings] = field(default_factory=dict)  # for this world only
    excluded_conditions: set[str] = field(default_factory=set)  # those that do not run in it


@dataclass
class ConfigDocument:
    """A parsed config: its shared settings, and the settings of each condition and world."""

    name: str = "study"
    format_version: int = FORMAT_VERSION  # the run directory format whose defaults it assumes
    common: ScopeSettings = field(default_factory=ScopeSettings)
    conditions: dict[str, ScopeSettings] = field(default_factory=dict)
    worlds: dict[str, TaskConfig] = field(default_factory=dict)
    overrides: dict[ScopeKey, Layer] = field(default_factory=dict)  # the top layer of each scope
    optional_overrides: dict[ScopeKey, bool] = field(default_factory=dict)  # of `optional`
    layer_count_before_worlds: int | None = None  # how many shared layers came before any `worlds`
    domain_name: str = ""  # the stem of the last file to set the domain; empty if a dict sets it
    as_world: bool = False  # whether it is read as a world, without conditions or fitness
    warnings: list[str] = field(default_factory=list)  # for the user
    files: list[Path] = field(default_factory=list)  # every config file that was read

    @classmethod
    def from_source(
        cls, source: ConfigSource, loader: PluginLoader, as_world: bool = False
    ) -> ConfigDocument:
        """Read a preset, a file or a dict, and every file that it extends."""
        document = cls(as_world=as_world)
        if isinstance(source, Mapping):
            document._add_table(source, SourceContext("the config", Path(), loader), [])
        else:
            path = resolve_config_path(source)
            document._add_file(path, loader, [])
            document.name = path.stem
        return document

    @property
    def condition_names(self) -> list[str]:
        """The names of all conditions, including those that only one world has."""
        world_conditions = (name for world in self.worlds.values() for name in world.conditions)
        return list(dict.fromkeys([*self.conditions, *world_conditions]))

    @property
    def scopes(self) -> dict[ScopeKey, ScopeSettings]:
        """All the config's settings apart from `overrides`, by the scope that they apply to."""
        scopes = {GLOBAL_SCOPE: self.common}
        for name, settings in self.conditions.items():
            scopes[ScopeKey("", name)] = settings
        for world_name, world in self.worlds.items():
            scopes[ScopeKey(world_name, "")] = world.settings
            for name, settings in world.conditions.items():
                scopes[ScopeKey(world_name, name)] = settings
        return scopes

    def list_condition_scopes(self, world_name: str) -> list[ScopeKey]:
        """Return the scope of each condition in a world, whose name is "" without `worlds`."""
        world = self.worlds.get(world_name, TaskConfig())
        names = self.conditions | world.conditions or ["default"]
        return [
            ScopeKey(world_name, name) for name in names if name not in world.excluded_conditions
        ]

    def list_optional_scopes(self) -> list[ScopeKey]:
        """Return the scopes of the conditions that run only if `only` names them."""
        file_values = {scope: settings.is_optional for scope, settings in self.scopes.items()}

        def is_optional(scope: ScopeKey) -> bool:
            values = (
                values_by_scope.get(enclosing_scope)
                for values_by_scope in (self.optional_overrides, file_values)
                for enclosing_scope in reversed(scope.enclosing_scopes)
            )
            return next((value for value in values if value is not None), False)

        scopes_by_world = map(self.list_condition_scopes, self.worlds or [""])
        return [scope for scopes in scopes_by_world for scope in scopes if is_optional(scope)]

    def add_condition(self, scope: ScopeKey) -> ScopeSettings:
        """Return the settings of a condition's `scope`, adding the scope if it is new."""
        conditions = self.worlds[scope.world].conditions if scope.world else self.conditions
        return conditions.setdefault(scope.condition, ScopeSettings())

    def remove_condition(self, scope: ScopeKey) -> None:
        """Exclude a condition from the world of `scope`, or remove it if `scope` has no world."""
        if scope.world:
            self.worlds[scope.world].excluded_conditions.add(scope.condition)
            return
        self.conditions.pop(scope.condition, None)
        for world in self.worlds.values():
            world.conditions.pop(scope.condition, None)

    def add_worlds(self, worlds: Any, context: SourceContext) -> None:
        """Read a value of `worlds`. A list replaces the earlier worlds, and tables add to them."""
        label = f"worlds ({context.origin})"
        if isinstance(worlds, list | tuple) and worlds:
            names = self.resolve_world_names(worlds, label, context.base_directory)
            self.worlds = {name: self.worlds[name] for name in names}
            return
        if not isinstance(worlds, Mapping):
            raise InputError(
                f"worlds = {format_toml_value(worlds)} ({context.origin}) must be a list of "
                "presets and files, or a table for each world"
            )
        for name, table in _iter_named_tables("world", worlds, context.origin):
            if table is False:
                check_choices(label, [name], self.worlds, "inherited world")
                del self.worlds[name]
                if not self.worlds and all(value is False for value in worlds.values()):
                    raise InputError(f"{label} removes every world; keep at least one")
            else:
                self._add_world(name, table, context.describe_table(f"world {name!r} in"))

    def resolve_world_names(
        self, sources: Sequence[Any], label: str, base_directory: Path
    ) -> list[str]:
        """Return the names of the worlds in `sources`, adding each preset or file that is new.

        `label` names `sources` in errors.
        """
        names = []
        hint = f"; the config has {', '.join(self.worlds)}" if self.worlds else ""
        for source in sources:
            if not (isinstance(source, str | Path) and str(source).strip()):
                raise InputError(
                    f"{label}: {format_toml_value(source)} must name a preset or a file"
                )
            name = str(source)
            if name not in self.worlds:
                try:
                    path = resolve_config_path(source, base_directory)
                except InputError as error:
                    raise InputError(f"{label}: {error}{hint}") from None
                name = path.stem
                existing_path = self.worlds.get(name, TaskConfig()).source
                if not (existing_path and existing_path.resolve() == path.resolve()):
                    self.worlds[name] = TaskConfig(path)
            if name in names:
                raise InputError(f"{label}: two worlds are called {name!r}")
            names.append(name)
        return names

    def _add_file(self, path: Path, loader: PluginLoader, chain: list[Path]) -> None:
        """Read a file. `chain` holds the files that extend it, directly or indirectly."""
        chain = [*chain, path.resolve()]
        if chain[-1] in chain[:-1]:
            raise InputError(f"extends has a cycle: {' -> '.join(file.name for file in chain)}")
        table = read_table(path)
        self.files.append(path)
        self._add_table(table, SourceContext(path.name, path.parent, loader, len(chain)), chain)
        if "domain" in table or not (self.domain_name or "extends" in table):
            self.domain_name = path.stem
        if path.name == "config.toml":
            self.format_version = min(self.format_version, read_initial_format(path.parent))
            with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
                records = json.loads(path.with_name("run.json").read_bytes())["entries"]
                self.domain_name = str(records[0].get("domain_name", ""))

    def _add_table(
        self, table: Mapping[str, Any], context: SourceContext, chain: list[Path]
    ) -> None:
        settings = {
            name: value
            for name, value in table.items()
            if not (self.as_world and name in _NON_WORLD_KEYS)
        }
        parent = settings.pop("extends", None)
        conditions = settings.pop("conditions", {})
        worlds = settings.pop("worlds", None)
        if parent is not None:
            self._add_file(_resolve_extends_path(parent, context), context.loader, chain)
        if worlds is not None:
            if self.as_world:
                raise InputError(
                    f"{context.origin} has worlds of its own, so it cannot be used as a world"
                )
            if self.layer_count_before_worlds is None:
                self.layer_count_before_worlds = len(self.common.layers)
        if "domain" in settings:
            self.domain_name = ""
        self.common.add_table(settings, context)
        self._add_conditions(conditions, context)
        if worlds is not None:
            self.add_worlds(worlds, context)

    def _add_world(self, name: str, table: Mapping[str, Any], context: SourceContext) -> None:
        world = self.worlds.setdefault(name, TaskConfig())
        settings = dict(table)
        parent = settings.pop("extends", None)
        conditions = settings.pop("conditions", {})
        if parent is not None:
            with add_world_to_errors(name):
                world.source = parent is not False and _resolve_extends_path(parent, context)
        world.settings.add_table(settings, context)
        self._add_conditions(conditions, context, name)

    def _add_conditions(self, tables: Any, context: SourceContext, world_name: str = "") -> None:
        """Read the `conditions` table of the config, or of the world `world_name`."""
        label = f"conditions ({context.origin})"
        world = self.worlds.get(world_name)
        for name, table in _iter_named_tables("condition", tables, context.origin):
            # Worlds have conditions of their own only in a config that has no shared ones.
            if world and (self.conditions or table is False):
                check_choices(label, [name], self.conditions | world.conditions, "condition")
            elif table is False:
                check_choices(label, [name], self.condition_names, "inherited condition")
            scope = ScopeKey(world_name, name)
            if table is False:
                self.remove_condition(scope)
                continue
            if world:
                world.excluded_conditions.discard(name)
            description = f"condition {name!r} {'of' if world else 'in'}"
            table_context = context.describe_table(description)
            settings = self.add_condition(scope)
            table = dict(table)
            if "optional" in table:
                settings.is_optional = validate_optional(
                    table.pop("optional"), table_context.origin
                )
            settings.add_table(table, table_context)


def _resolve_extends_path(parent: Any, context: SourceContext) -> Path:
    """Return the file that a value of `extends` names."""
    if not isinstance(parent, str | Path):
        raise InputError(
            f"extends = {format_toml_value(parent)} ({context.origin}) must name one preset or file"
        )
    return resolve_config_path(parent, context.base_directory)


def _iter_named_tables(noun: str, tables: Any, origin: str) -> Iterator[tuple[str, Any]]:
    """Yield each name in a `conditions` or `worlds` table, with its settings or False."""
    if not isinstance(tables, Mapping):
        raise InputError(f"{noun}s = {format_toml_value(tables)} ({origin}) must be a table")
    for name, table in tables.items():
        validate_named_table(noun, name, table, origin)
        yield name, table


def validate_named_table(noun: str, name: Any, table: Any, origin: str) -> None:
    """Raise InputError unless `name` is printable text, and `table` is a table or False.

    `noun` is "condition" or "world".
    """
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise InputError(f"a {noun} cannot be called {name!r} ({origin}); use printable text")
    if not (table is False or isinstance(table, Mapping)):
        setting = format_setting((f"{noun}s", name), table)
        raise InputError(f"{setting} ({origin}) must be a table or false")


def validate_optional(value: Any, origin: str) -> bool:
    """Return the value of a condition's `optional`, or raise InputError if it is not a bool."""
    if not isinstance(value, bool):
        raise InputError(f"optional = {format_toml_value(value)} ({origin}) must be true or false")
    return value


@contextmanager
def add_world_to_errors(name: str) -> Iterator[None]:
    """Add the world's name, unless it is empty, to any InputError raised in the block."""
    try:
        yield
    except InputError as error:
        if not name or f"world {name!r}" in str(error):
            raise
        raise InputError(f"{error} (world {name!r})") from error.__cause__
