"""Expanding a document into the merged settings of each condition, world and sweep point."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from coevo.config.documents import ConfigDocument, add_world_to_errors
from coevo.config.key_checks import check_shadowed_keys, check_shadowed_sweep, check_unused_keys
from coevo.config.layers import Layer
from coevo.config.merging import MergedSettings
from coevo.config.overrides import OVERRIDES_ORIGIN
from coevo.config.scopes import GLOBAL_SCOPE, ScopeKey, ScopeSettings, Sweeps
from coevo.config.text import Key, get_nested_value
from coevo.plugins.loader import PluginLoader
from domains.core.errors import InputError, check_choices

MAX_CONDITIONS = 2000


@dataclass
class ConditionGrid:
    """The merged settings of every condition of a document, in every world.

    The document's overrides and `cli_sweeps` apply only to the `selected_scopes`.
    """

    document: ConfigDocument
    loader: PluginLoader
    selected_scopes: list[ScopeKey]
    cli_sweeps: Sweeps

    def __post_init__(self) -> None:
        self.settings_by_scope = self.document.scopes
        self.merged_by_scope: dict[ScopeKey, list[MergedSettings]] = {}
        self.rows: dict[tuple[ScopeKey, str], tuple[MergedSettings, dict[Key, Any]]] = {}
        for scope in self.selected_scopes:
            for merged, swept_values in self._merge_scope(scope, is_selected=True):
                # Points that differ only in skipped keys make one row.
                self.rows.setdefault((scope, repr(swept_values)), (merged, swept_values))
            _check_condition_count(len(self.rows))
        # Merging imports a condition's components, so optional conditions are left out.
        self.skipped_scopes = [
            scope
            for scope in self.document.list_optional_scopes()
            if scope not in self.merged_by_scope
        ]
        # Other unselected conditions are merged, since a file's key may be for them.
        for world_name in self.document.worlds or [""]:
            for scope in self.document.list_condition_scopes(world_name):
                if scope not in self.merged_by_scope and scope not in self.skipped_scopes:
                    self._merge_scope(scope, is_selected=False)

    def _merge_scope(
        self, scope: ScopeKey, is_selected: bool
    ) -> list[tuple[MergedSettings, dict[Key, Any]]]:
        """Add a condition to `merged_by_scope`, and return its `_iter_sweep_points`."""
        with add_world_to_errors(scope.world):
            points = list(self._iter_sweep_points(scope, is_selected))
        self.merged_by_scope[scope] = [merged for merged, _ in points]
        return points

    def _iter_sweep_points(
        self, scope: ScopeKey, is_selected: bool
    ) -> Iterator[tuple[MergedSettings, dict[Key, Any]]]:
        """Yield one condition's merged settings and swept values at every point of its sweeps."""
        overrides = self.document.overrides if is_selected else {}
        cli_sweeps = self.cli_sweeps if is_selected else {}
        override_layers = [overrides[key] for key in scope.enclosing_scopes if key in overrides]
        overridden_keys = {key for layer in override_layers for key in layer.values}
        overridden_keys.update(*cli_sweeps)
        file_settings = {
            enclosing_scope: self.settings_by_scope[enclosing_scope]
            for enclosing_scope in scope.enclosing_scopes
            if enclosing_scope in self.settings_by_scope
        }
        file_sweeps: Sweeps = {}
        for settings in file_settings.values():
            file_sweeps |= settings.sweeps
        file_axes = [
            points for keys, points in file_sweeps.items() if not overridden_keys.issuperset(keys)
        ]
        axes = [*file_axes, *cli_sweeps.values()]
        _check_condition_count(math.prod(map(len, axes)))
        for points in itertools.product(*axes):
            merged = self._merge_file_layers(scope.world, file_settings)
            swept_values: dict[Key, Any] = {}
            for point in points[: len(file_axes)]:
                merged.add_layer(point.layer)
                swept_values |= {
                    key: value for key, value in point.values.items() if key not in overridden_keys
                }
            for layer in override_layers:
                merged.add_layer(layer)
            for point in points[len(file_axes) :]:
                merged.add_layer(point.layer)
                swept_values |= point.values
            merged.mark_used_keys()
            effective_values = {
                key: value
                for key, value in swept_values.items()
                if merged.has_key(key) and key not in merged.removed_by
            }
            yield merged, effective_values

    def _merge_file_layers(
        self, world_name: str, file_settings: dict[ScopeKey, ScopeSettings]
    ) -> MergedSettings:
        """Merge a world's base layers and then the layers of `file_settings`, without sweeps."""
        merged = MergedSettings(self.loader)
        base_layers = self.document.worlds[world_name].base_layers if world_name else []
        for layer in base_layers:
            merged.add_layer(layer)
        for scope, settings in file_settings.items():
            for layer in settings.layers:
                # A world without base layers may get its entities from the shared layers.
                merged.add_layer(layer, spans_worlds=bool(base_layers) and not scope.world)
        return merged

    def _list_merged_settings(
        self, enclosing_scope: ScopeKey, scopes: Iterable[ScopeKey]
    ) -> list[MergedSettings]:
        """Return the merged settings of those `scopes` that are within `enclosing_scope`."""
        return [
            merged
            for scope in scopes
            if enclosing_scope in scope.enclosing_scopes
            for merged in self.merged_by_scope[scope]
        ]

    def check_ignored_keys(self) -> None:
        """Raise InputError for a key that is unknown or shadowed wherever it applies."""
        try:
            self._check_file_keys()
        except InputError:
            # The key may be meant for an optional condition.
            for scope in self.skipped_scopes:
                with suppress(InputError):  # its libraries may not be installed
                    self._merge_scope(scope, is_selected=False)
            self._check_file_keys()
        self._check_override_keys()

    def _check_file_keys(self) -> None:
        self._check_base_layer_keys()
        for scope, settings in self.settings_by_scope.items():
            conditions = self._list_merged_settings(scope, self.merged_by_scope)
            description = "that condition" if scope.condition else "any condition"
            _check_scope_keys(settings, conditions, description)

    def _check_base_layer_keys(self) -> None:
        for name, world in self.document.worlds.items():
            with add_world_to_errors(name):
                if not world.source:
                    conditions = self._list_merged_settings(GLOBAL_SCOPE, self.merged_by_scope)
                    _check_scope_keys(ScopeSettings(world.base_layers), conditions, "any condition")
                elif any(layer.values.keys() - layer.used_keys for layer in world.base_layers):
                    # The key may be meant for one of the source's own conditions.
                    loader = PluginLoader()
                    source_document = ConfigDocument.from_source(world.source, loader)
                    ConditionGrid(source_document, loader, [], {}).check_ignored_keys()

    def _check_override_keys(self) -> None:
        # The global scope is always checked, because it holds `cli_sweeps`.
        layers = {GLOBAL_SCOPE: Layer(OVERRIDES_ORIGIN, {}, [])} | self.document.overrides
        for scope, layer in layers.items():
            with add_world_to_errors(scope.world):
                description = "any selected condition"
                if scope.condition:
                    self._check_condition_selected(scope)
                    description = f"condition {scope.condition!r}"
                settings = ScopeSettings([layer], self.cli_sweeps if scope == GLOBAL_SCOPE else {})
                conditions = self._list_merged_settings(scope, self.selected_scopes)
                _check_scope_keys(settings, conditions, description, scope.prefix)

    def _check_condition_selected(self, scope: ScopeKey) -> None:
        """Raise InputError unless the condition that an override addresses is selected."""
        names = [
            selected.condition
            for selected in self.selected_scopes
            if scope.world in ("", selected.world)
        ]
        is_skipped = any(scope in skipped.enclosing_scopes for skipped in self.skipped_scopes)
        if is_skipped and scope.condition not in names:
            raise InputError(
                f"{OVERRIDES_ORIGIN}: condition {scope.condition!r} is optional and is not "
                "selected; name it in `only`"
            )
        check_choices(OVERRIDES_ORIGIN, [scope.condition], names, "selected condition")

    @cached_property
    def _keys_with_differing_defaults(self) -> set[Key]:
        """The keys that have different defaults in the components of different conditions."""
        defaults_by_key = defaultdict(set)
        for merged in itertools.chain(*self.merged_by_scope.values()):
            for key, field in merged.fields.items():
                defaults_by_key[key].add(repr(field.default))
        return {key for key, defaults in defaults_by_key.items() if len(defaults) > 1}

    def list_condition_keys(self, scope: ScopeKey, merged: MergedSettings) -> list[Key]:
        """Return the keys that a condition sets itself, except those overridden for all.

        A condition that selects a `type` also sets the defaults that are specific to that type.
        """
        condition_keys: list[Key] = []
        shared_keys: set[Key] = set()
        for enclosing_scope in scope.enclosing_scopes:
            override_layer = self.document.overrides.get(enclosing_scope)
            override_keys = override_layer.values if override_layer else {}
            if enclosing_scope.condition:
                for layer in self.settings_by_scope.get(enclosing_scope, ScopeSettings()).layers:
                    condition_keys += layer.values
                condition_keys += override_keys
            else:
                shared_keys.update(override_keys)
        condition_keys = [key for key in condition_keys if key not in shared_keys]
        return condition_keys + [
            key
            for key in merged.fields
            if key in self._keys_with_differing_defaults
            and (key[0], "type") in condition_keys
            and get_nested_value(merged.tree, key) is None
        ]


def _check_scope_keys(
    settings: ScopeSettings, conditions: list[MergedSettings], description: str, prefix: Key = ()
) -> None:
    """Check the keys of one scope against the `conditions` within it. See `check_unused_keys`."""
    applied_layers = {layer for merged in conditions for layer in merged.layers}
    points = itertools.chain(*settings.sweeps.values())
    for layer in [*settings.layers, *(point.layer for point in points)]:
        if layer in applied_layers:
            check_unused_keys(layer, conditions, description, prefix)
            check_shadowed_keys(layer, conditions)
    for first_point, *_ in settings.sweeps.values():
        if first_point.layer not in applied_layers:
            check_shadowed_sweep(first_point.layer, conditions)


def _check_condition_count(condition_count: int) -> None:
    if condition_count > MAX_CONDITIONS:
        raise InputError(
            f"the sweeps make over {MAX_CONDITIONS:,} conditions, the limit; sweep fewer values"
        )
