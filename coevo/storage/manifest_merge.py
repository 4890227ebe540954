"""Adding records to a manifest.

Within one world of a run directory, a condition's name always denotes the same unswept settings.
"""

import itertools
from collections import defaultdict

from coevo.config.conditions import ConditionIndex, ConditionRecord, has_key_prefix
from coevo.config.text import Key, format_key, format_toml_value, parse_key
from coevo.core.text import compute_text_digest
from coevo.storage import migrations
from coevo.storage.manifest import Manifest, make_directory_name


def merge_manifest(
    existing: Manifest, new: ConditionIndex, versions: list[dict[str, str]]
) -> Manifest:
    """Return `existing` with the `new` records added, each with a trial directory and a colour.

    A record that is in both keeps the larger number of trials.
    """
    old_records, new_records = _unify_world_names(existing, new)
    records = {record.key: record for record in old_records}
    colours = {record.name: record.colour for record in existing.entries}
    directories = {
        (record.id, record.length): record.folder
        for record in migrations.list_directory_owners(existing.entries)
    }
    for record in new_records:
        if record.name not in colours:
            candidates = itertools.count(record.colour)
            colours[record.name] = next(
                index for index in candidates if index not in colours.values()
            )
        old_record = records.get(record.key, record)
        digest = compute_text_digest(f"{record.id} {record.length}")
        directory = make_directory_name(record.name, digest)
        records[record.key] = record.copy_with(
            folder=directories.setdefault((record.id, record.length), directory),
            colour=colours[record.name],
            swept=old_record.swept | record.swept,
            settings=record.settings | {"trials": max(old_record.trial_count, record.trial_count)},
        )
    name_indices = {name: index for index, name in enumerate(colours)}
    worlds = list(dict.fromkeys(record.world for record in records.values()))
    added_versions = [libraries for libraries in versions if libraries not in existing.versions]
    return Manifest(
        begun_in=existing.begun_in,
        versions=existing.versions + added_versions,
        swept=list(dict.fromkeys([*existing.swept, *new.swept])),
        entries=sorted(
            records.values(),
            key=lambda record: (worlds.index(record.world), name_indices[record.name]),
        ),
    )


def find_merge_conflict(existing: ConditionIndex, new: ConditionIndex) -> str | None:
    """Return the reason why the `new` records cannot be added to the `existing` ones, or None."""
    swept_names = list(dict.fromkeys([*existing.swept, *new.swept]))
    swept_keys = list(map(parse_key, swept_names))
    old_records, new_records = _unify_world_names(existing, new)

    def get_sweep_point(record: ConditionRecord) -> tuple[str, str, str]:
        values = [record.get_setting(name) for name in swept_names]
        return record.world, record.name, format_toml_value(values)

    records_by_point = {get_sweep_point(record): record for record in old_records}
    # Existing records of one name already agree, so comparing one per set of keys is enough.
    representatives: dict[tuple[str, str], dict[frozenset[Key], ConditionRecord]] = defaultdict(
        dict
    )
    for record in old_records:
        representatives[record.world, record.name][frozenset(record.identity_settings)] = record
    for record in new_records:
        same_point = records_by_point.get(get_sweep_point(record), record)
        for old_record in same_point, *representatives[record.world, record.name].values():
            if difference := _describe_conflict(old_record, record, swept_keys):
                return f"{record.display_name} was run with a different {difference}"
    return None


def _unify_world_names(
    existing: ConditionIndex, new: ConditionIndex
) -> tuple[list[ConditionRecord], list[ConditionRecord]]:
    """Return both lists of records, with their worlds named as in a manifest that has them all.

    In a manifest, either every record has a `world`, or none has and all share one `domain_name`.
    So when named worlds are added, a record without a `world` takes its displayed `world_name`.
    """
    records = [*existing.entries, *new.entries]
    if any(record.world for record in records):
        records = [
            record if record.world else record.copy_with(world=record.world_name, domain_name="")
            for record in records
        ]
    elif records:
        name = records[0].domain_name
        records = [
            record if record.domain_name == name else record.copy_with(domain_name=name)
            for record in records
        ]
    return records[: len(existing.entries)], records[len(existing.entries) :]


def _describe_conflict(old: ConditionRecord, new: ConditionRecord, swept_keys: list[Key]) -> str:
    """Return the conflicting keys and the first one's values, or "" if the records agree."""
    if keys := _list_conflicting_keys(old, new, swept_keys):
        old_value, new_value = (
            format_toml_value(settings[keys[0]]) if keys[0] in settings else "unset"
            for settings in (old.identity_settings, new.identity_settings)
        )
        values = f"{format_key(keys[0])} was {old_value} and is now {new_value}"
        return f"{', '.join(map(format_key, keys))} ({values})"
    return ", ".join(
        f"order of {format_key(key)}"
        for key, order in new.key_orders.items()
        if order != old.key_orders.get(key) and sorted(order) == sorted(old.key_orders.get(key, []))
        if not has_key_prefix(key, swept_keys)
    )


def _list_conflicting_keys(
    old: ConditionRecord, new: ConditionRecord, swept_keys: list[Key]
) -> list[Key]:
    """Return the keys in which two records differ, except those that the sweeps account for."""
    old_settings = old.identity_settings
    new_settings = new.identity_settings
    differing_keys = [
        key
        for key in new_settings | old_settings
        if new_settings.get(key) != old_settings.get(key)
        or (key in new_settings) != (key in old_settings)
        if not (new.is_implied_default(key) and old.is_implied_default(key))
    ]
    # A swept choice, such as a type, adds the chosen component's settings to its table.
    swept_tables = [
        key[:-1]
        for key in differing_keys
        if key in swept_keys
        and any(
            isinstance(value, str | bool) or not value
            for value in (new_settings.get(key), old_settings.get(key))
        )
    ]
    return [
        key
        for key in differing_keys
        if not has_key_prefix(key, swept_keys)
        and ((key in new_settings and key in old_settings) or not has_key_prefix(key, swept_tables))
    ]
