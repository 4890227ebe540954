"""Deciding which rows are in the same world, and so can be compared."""

from collections.abc import Sequence
from dataclasses import replace

from coevo.config.conditions import ConditionRecord, has_key_prefix
from coevo.config.text import Key, format_toml_value, parse_key
from coevo.results.condition_results import ConditionResult, WorldIdentity
from coevo.results.grouping import group_by

_SIMULATOR_KEYS = {("domain", "type"), ("domain", "env"), ("domain", "scenario")}
_DOMAIN_ARGS_KEY = "domain", "args"


def _list_domain_overrides(record: ConditionRecord) -> list[Key]:
    """Return the domain keys that a condition sets, or none if it selects another simulator."""
    keys = [key for key in record.own if key[0] == "domain"]
    return keys if _SIMULATOR_KEYS.isdisjoint(keys) else []


def is_same_world(first: ConditionResult, second: ConditionResult) -> bool:
    """Return whether two rows' domains are equal, apart from what their conditions override.

    An override that changes the upper bound changes the scale of G, so it makes another world.
    """
    if first.domain == second.domain:
        return True
    overrides = _list_domain_overrides(first.record) + _list_domain_overrides(second.record)
    if not overrides or first.record.upper_bound != second.record.upper_bound:
        return False
    swept = [parse_key(key) for key in first.record.swept | second.record.swept]
    settings = first.record.identity_settings
    other_settings = second.record.identity_settings

    def is_overridden(key: Key) -> bool:
        # An override can add or remove declared settings, as a new agent group does.
        is_in_both = key in settings and key in other_settings
        is_implied = not (is_in_both or has_key_prefix(key[:-1], [_DOMAIN_ARGS_KEY]))
        return (is_implied or has_key_prefix(key, overrides)) and not has_key_prefix(key, swept)

    return all(
        is_overridden(key)
        for key in settings | other_settings
        if key[0] == "domain" and settings.get(key) != other_settings.get(key)
    )


def assign_worlds(results: Sequence[ConditionResult]) -> list[ConditionResult]:
    """Return the rows with `world_identity` set, so that a domain override is a method."""
    identities = {}
    for rows in group_by(results, lambda result: result.record.world_name):
        if not any(_list_domain_overrides(row.record) for row in rows):
            continue
        bases: dict[str, ConditionResult] = {}  # the row that defines each world, by its domain
        base_by_row = {}
        for row in sorted(rows, key=lambda row: len(_list_domain_overrides(row.record))):
            candidates = bases.values() if _list_domain_overrides(row.record) else []
            matches = (base for base in candidates if is_same_world(base, row))
            base = bases.get(row.domain) or next(matches, row)
            base_by_row[id(row)] = bases.setdefault(base.domain, base)
        distinguishing_keys = {
            key
            for key in {key for base in bases.values() for key in base.world_settings}
            if len({format_toml_value(base.record.get_setting(key)) for base in bases.values()}) > 1
        }
        for row_id, base in base_by_row.items():
            settings = {
                key: value
                for key, value in base.world_settings.items()
                if key in distinguishing_keys
            }
            identities[row_id] = WorldIdentity(base.domain, settings)
    return [replace(row, world_identity=identities.get(id(row))) for row in results]
