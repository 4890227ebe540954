"""The defaults that older run directories used for settings that were later added or changed.

To add a setting or change a default, add a line to LEGACY_DEFAULTS, and increment FORMAT_VERSION if
the current format has been released. Stored conditions are then given the value that they ran with.
So are the conditions of a config that resumes such a directory, unless it sets another value.
"""

import copy
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from coevo.config.text import Key, Table, get_nested_value, parse_key

FORMAT_VERSION = 8
# Up to this format, `learner.test_seed` was 0 whatever the seed. A line in LEGACY_DEFAULTS cannot
# express that for a user's subclass of a built-in learner, since those lines match by type name.
LAST_FORMAT_WITH_FIXED_TEST_SEED = 4
ChoiceGetter = Callable[[str], Any]  # returns a condition's choice for a key such as "domain.type"


class LegacyDefault(NamedTuple):
    """The value that a setting had in earlier formats, and which conditions it applies to."""

    last_format: int  # the last format with this default
    key: str  # dotted, with * for any name
    value: Any
    predicate: Callable[[ChoiceGetter, Table], Any]  # its Table is the one that holds the key


def _make_choice_predicate(key: str, *choices: str) -> Callable[[ChoiceGetter, Table], bool]:
    return lambda get_choice, _: get_choice(key) in choices


def _is_causal(_: ChoiceGetter, fitness: Table) -> bool:
    return fitness.get("influence") == "causal"


def _uses_influence_measure(get_choice: ChoiceGetter, fitness: Table) -> bool:
    return _is_causal(get_choice, fitness) or bool(fitness.get("bonus"))


def _uses_pettingzoo_measure(get_choice: ChoiceGetter, fitness: Table) -> bool:
    return get_choice("domain.type") == "pettingzoo" and _uses_influence_measure(
        get_choice, fitness
    )


def _has_measure_settings(_: ChoiceGetter, fitness: Table) -> bool:
    """Return whether the table holds the causal measure's settings, for a built-in or a plug-in."""
    return {"sampling", "smoothing"} <= fitness.keys()


_DEFAULT_CHOICES = {
    "domain.type": "rover",
    "policy.type": "mlp",
    "learner.type": "ccea",
    "learner.optimiser": "ga",
    "learner.selection": "selTournament",
}
_IS_CCEA = _make_choice_predicate("learner.type", "ccea")
_LEGACY_ROVER_DEFAULTS = {
    "shared_sensing": False,
    "empty": 0.0,
    "sensor_noise": 0.0,
    "action_noise": 0.0,
    "agents.*.motion": "holonomic",
    "agents.*.sensor": "sectors",
    "pois.*.worth": "product",
    "pois.*.drift": 0.0,
}
LEGACY_DEFAULTS = [
    LegacyDefault(1, "learner.generations", 500, _IS_CCEA),
    LegacyDefault(1, "learner.optimiser", "ga", _IS_CCEA),
    LegacyDefault(
        1,
        "learner.tournament_size",
        4,
        _make_choice_predicate("learner.selection", "selTournament"),
    ),
    LegacyDefault(1, "learner.champion", "fittest", _IS_CCEA),
    LegacyDefault(
        1, "policy.scaling", "none", _make_choice_predicate("policy.type", "mlp", "gru", "torch")
    ),
    *(
        LegacyDefault(1, f"domain.{key}", value, _make_choice_predicate("domain.type", "rover"))
        for key, value in _LEGACY_ROVER_DEFAULTS.items()
    ),
    *(
        LegacyDefault(2, f"{table}.{key}", value, predicate)
        for table in ("fitness", "fitness.kinds.*")
        for key, value, predicate in [
            ("hold", 0, _is_causal),
            ("samples", 4, _uses_influence_measure),
            ("counterfactuals", "simulate", _has_measure_settings),
            ("probes", 10**9, _uses_pettingzoo_measure),  # all states
        ]
    ),
    LegacyDefault(3, "learner.keep_every", 10, _IS_CCEA),
    LegacyDefault(3, "learner.frozen", [], _IS_CCEA),
    LegacyDefault(4, "learner.pooled", False, _IS_CCEA),
    LegacyDefault(4, "domain.exact", True, _make_choice_predicate("domain.type", "vmas")),
    LegacyDefault(5, "learner.optimiser", "ga", _make_choice_predicate("learner.optimiser", "ga")),
    LegacyDefault(6, "policy.agent_id", False, lambda _, policy: "type" in policy),
    LegacyDefault(
        6,
        "domain.steps",
        "declared",
        _make_choice_predicate("domain.type", "jaxmarl", "pettingzoo", "gymnasium"),
    ),
    LegacyDefault(
        6,
        "domain.kind_suffix",
        r"[_ ]\d+",
        _make_choice_predicate("domain.type", "jaxmarl", "pettingzoo", "vmas"),
    ),
]


def read_initial_format(directory: str | Path | None) -> int:
    """Return the format that a run directory was created in, or else the current format."""
    try:
        manifest = json.loads(Path(directory or "", "run.json").read_bytes()) if directory else {}
        return int(manifest.get("begun_in", manifest["format"]))
    except OSError, ValueError, LookupError, TypeError, AttributeError:
        return FORMAT_VERSION


def apply_legacy_defaults(settings: Table, format_version: int, resolved: bool) -> None:
    """Give each missing setting, in place, the default that it had in `format_version`.

    `resolved` settings list all their choices. Otherwise a missing choice, such as `domain.type`,
    counts as its default.
    """

    def get_choice(key: str) -> Any:
        choice = get_nested_value(settings, parse_key(key))
        return choice or (None if resolved else _DEFAULT_CHOICES[key])

    for default in LEGACY_DEFAULTS:
        if format_version > default.last_format:
            continue
        *path, name = parse_key(default.key)
        if not resolved:
            settings.setdefault(path[0], {})
        for table in _iter_matching_tables(settings, tuple(path)):
            if default.predicate(get_choice, table):
                table.setdefault(name, copy.deepcopy(default.value))


def _iter_matching_tables(table: Any, path: Key) -> Iterator[Table]:
    """Yield each nested table at `path`, in which * matches any name."""
    if not isinstance(table, dict):
        return
    if not path:
        yield table
    elif path[0] == "*":
        for subtable in table.values():
            yield from _iter_matching_tables(subtable, path[1:])
    else:
        yield from _iter_matching_tables(table.get(path[0]), path[1:])
