"""Combining run directories and other tools' result files into the rows of one table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from coevo.config.conditions import ConditionIndex, select_domain_settings
from coevo.formats.marl_eval import TrialRecord
from coevo.results.condition_results import ConditionResult, read_condition_results
from coevo.results.grouping import group_by
from coevo.results.imported_rows import import_rows
from coevo.results.world_identity import assign_worlds, is_same_world
from coevo.storage.run_directory import RunDirectory


def load_run_rows(directories: Sequence[RunDirectory]) -> tuple[list[ConditionResult], list[str]]:
    """Return the rows of some runs, and the settings that need a column in their tables."""
    runs = [read_condition_results(directory) for directory in directories]
    columns = [key for directory in directories for key in directory.manifest.columns]
    if len(directories) < 2:
        return assign_worlds([row for run in runs for row in run]), columns
    run_names = [directory.path.resolve().name for directory in directories]
    if len(set(run_names)) < len(run_names):
        run_names = [str(directory.path) for directory in directories]
    world_names = _resolve_world_names(run_names, runs)
    rows = [
        replace(
            row, record=row.record.copy_with(world=row.record.world or world_name), run=run_name
        )
        for run_name, world_name, run in zip(run_names, world_names, runs, strict=True)
        for row in run
    ]
    index = ConditionIndex(swept=list(dict.fromkeys(columns)), entries=[row.record for row in rows])
    rows = [_add_domain_label_settings(row, index) for row in rows]
    return _relabel_rows(assign_worlds(rows)), index.columns


def _add_domain_label_settings(row: ConditionResult, index: ConditionIndex) -> ConditionResult:
    """Return `row`, also labelled with the domain settings that distinguish it within `index`."""
    domain_settings = select_domain_settings(index.get_label_settings(row.record))
    return replace(row, label_settings=row.label_settings | domain_settings)


def _resolve_world_names(run_names: list[str], runs: list[list[ConditionResult]]) -> list[str]:
    """Return, for each run, a world name for the rows that have none.

    A run takes the name from any other run of the same world, or else from its own directory.
    """
    # By domain: a row that has it, and the name of that row's world.
    named = {row.domain: (row, row.record.world) for run in runs for row in run if row.record.world}
    world_names = []
    for run_name, run in zip(run_names, runs, strict=True):
        exact_matches = (named[row.domain][1] for row in run if row.domain in named)
        override_matches = (
            name for row in run for other, name in named.values() if is_same_world(row, other)
        )
        world_names.append(next(exact_matches, None) or next(override_matches, run_name))
        named = {row.domain: (row, world_names[-1]) for row in run} | named
    if set(world_names) == {run_names[0]} and runs[0]:
        return [runs[0][0].record.world_name] * len(runs)  # all the runs share one world
    return world_names


def _relabel_rows(rows: list[ConditionResult]) -> list[ConditionResult]:
    """Return the rows grouped by world, with `run` set only where a name would be ambiguous.

    A row shows its run if two runs have a condition of that name in some world. If the name is also
    unique in another world, the first of those runs is not shown, so that a method which was run
    world by world stays one method.
    """
    runs_by_condition: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for row in rows:
        runs_by_condition[row.record.world_name, row.record.name][_get_run_name(row)] = None
    unique_names = {name for (_, name), runs in runs_by_condition.items() if len(runs) == 1}
    run_prefixes = {
        (run, name): run
        for (_, name), runs in runs_by_condition.items()
        for run in list(runs)[1 if name in unique_names else 0 :]
    }
    worlds = group_by(rows, lambda row: row.record.world_name)
    return [
        replace(
            row,
            run=run_prefixes.get((_get_run_name(row), row.record.name), ""),
            shows_world=len(worlds) > 1,
        )
        for world_rows in worlds
        for row in world_rows
    ]


def _get_run_name(row: ConditionResult) -> str:
    record = None if row.run_directory else row.trials[0].record
    return record.environment if record else row.run or row.source.resolve().name


def add_imported_rows(
    rows: Sequence[ConditionResult],
    unfiltered_rows: Sequence[ConditionResult],
    records: Sequence[TrialRecord],
    tasks: Mapping[str, str],
) -> list[ConditionResult]:
    """Return `rows` with the trials in `records`, merged with any that were imported earlier.

    `unfiltered_rows` are the rows before any selection, and `tasks` maps tasks to their worlds.
    """
    existing_records = [trial.record for row in rows for trial in row.trials if trial.record]
    run_rows = [row for row in rows if row.run_directory]
    loaded_rows = [row for row in unfiltered_rows if row.run_directory]
    imported_rows = import_rows([*existing_records, *records], run_rows, loaded_rows, tasks)
    return _relabel_rows([*run_rows, *imported_rows])
