"""The layers and sweeps that apply to one scope: the whole config, a world, a condition or both."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from coevo.config.layers import Layer, SourceContext
from coevo.config.text import Key, format_key, format_toml_value, iter_leaves, parse_keys
from domains.core.errors import InputError


class ScopeKey(NamedTuple):
    """The world and condition that some settings apply to. An empty name matches all."""

    world: str
    condition: str

    @property
    def enclosing_scopes(self) -> list[ScopeKey]:
        """This scope and the scopes that contain it, in ascending order of precedence."""
        scopes = GLOBAL_SCOPE, ScopeKey(self.world, ""), ScopeKey("", self.condition), self
        return list(dict.fromkeys(scopes))

    @property
    def prefix(self) -> Key:
        """The start of an override's key that addresses this scope, such as `conditions.G`."""
        world = ("worlds", self.world) if self.world else ()
        return (*world, "conditions", self.condition) if self.condition else world


GLOBAL_SCOPE = ScopeKey("", "")


class SweepPoint(NamedTuple):
    """One point of a sweep: the value of each swept key, and the layer that sets those values."""

    values: dict[Key, Any]
    layer: Layer


Sweeps = dict[tuple[Key, ...], list[SweepPoint]]  # indexed by the keys that are swept together


@dataclass
class ScopeSettings:
    """The layers and sweeps of one scope."""

    layers: list[Layer] = field(default_factory=list)
    sweeps: Sweeps = field(default_factory=dict)
    is_optional: bool | None = None  # a condition's `optional`, or None if the scope omits it

    def add_table(self, table: Mapping[str, Any], context: SourceContext) -> None:
        """Add a table of settings as the top layer, and add the table's sweeps."""
        settings: dict[Key, Any] = {
            (name,): value for name, value in table.items() if name != "sweep"
        }
        self.layers.append(Layer.from_settings(settings, context))
        self.sweeps |= read_sweeps(table.get("sweep", {}), context.describe_table("sweep in"))


def read_sweeps(table: Any, context: SourceContext) -> Sweeps:
    """Read a `sweep` table, which maps dotted keys (quoted or not) to lists of values."""
    origin = context.origin
    if not isinstance(table, Mapping):
        raise InputError(f"sweep = {format_toml_value(table)} ({origin}) must be a table of lists")
    sweeps: Sweeps = {}
    for path, values in iter_leaves(table):
        keys = parse_keys(".".join(path))
        name = f"sweep {','.join(map(format_key, keys))}"
        if not isinstance(values, list | tuple | range | np.ndarray) or not len(values):
            raise InputError(
                f"{name} = {format_toml_value(values)} ({origin}) must be a list of values"
            )
        if ("trials",) in keys:
            raise InputError(f"{name} ({origin}): `trials` counts repeats and cannot be swept")
        sweeps[keys] = []
        for value in values:
            is_per_key = len(keys) > 1 and isinstance(value, list | tuple)
            key_values: Any = value if is_per_key else [value] * len(keys)
            if len(key_values) != len(keys):
                raise InputError(
                    f"{name} ({origin}): {format_toml_value(value)} is not one value per key; "
                    f"expected {len(keys)} values, got {len(key_values)}"
                )
            point = dict(zip(keys, key_values, strict=True))
            layer = Layer.from_settings(point, context, skippable=True)
            sweeps[keys].append(SweepPoint(point, layer))
    return sweeps
