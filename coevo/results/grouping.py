"""Grouping condition results by condition, task, method and sweep axis."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from coevo.config.text import format_value
from coevo.results.condition_results import ConditionResult

SweepAxis = tuple[str, ...]  # swept keys that vary together


def group_by[Item](items: Iterable[Item], key: Callable[[Item], Any]) -> list[list[Item]]:
    """Group items by a key. The groups are in the order in which their keys first appear."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def group_by_condition[Row: ConditionResult](results: Iterable[Row]) -> list[list[Row]]:
    """Group results by world, run and condition."""
    return group_by(
        results, lambda result: (result.record.world_name, result.run, result.record.name)
    )


def group_by_task[Row: ConditionResult](results: Iterable[Row]) -> list[list[Row]]:
    """Group results by world and domain settings."""
    return group_by(results, lambda result: result.task)


def resolve_method_names(results: Sequence[ConditionResult]) -> list[str]:
    """Return each result's `method`, adjusted so that a method has one name in all worlds.

    A condition may have more rows in one world, such as a second length, so its names there show
    more settings. The row whose settings match the condition's row in another world takes that
    row's shorter name.
    """
    names = {}
    for rows in group_by(results, lambda result: (result.run, result.record.name)):
        shortest = min(rows, key=lambda row: len(row.method_settings))
        shortest_rows = [row for row in rows if row.method == shortest.method]
        for row in rows:
            settings = row.method_settings.items()
            has_equivalent = len(settings) > len(shortest.method_settings) and any(
                other.task != row.task
                and all(other.record.get_setting(key) == value for key, value in settings)
                for other in shortest_rows
            )
            names[id(row)] = shortest.method if has_equivalent else row.method
    return [names[id(result)] for result in results]


def find_sweep_axes(condition_rows: Sequence[ConditionResult]) -> list[SweepAxis]:
    """Return the axes on which one condition's rows differ. Keys that vary together share one."""
    keys_by_pattern = defaultdict(list)
    for key in condition_rows[0].varying_keys:
        values = [format_value(row.record.get_setting(key)) for row in condition_rows]
        if len(set(values)) > 1:
            keys_by_pattern[tuple(map(values.index, values))].append(key)
    return [tuple(keys) for keys in keys_by_pattern.values()]


def has_sweep(results: Iterable[ConditionResult]) -> bool:
    """Return whether any condition has been tested at several points of a sweep."""
    tested = (result for result in results if result.included_trials)
    return any(map(find_sweep_axes, group_by_condition(tested)))
