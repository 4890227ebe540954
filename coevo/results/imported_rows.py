"""Converting the trials of marl-eval files to rows, and matching their tasks to runs' worlds."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from coevo.config.conditions import ConditionRecord
from coevo.core.records import MetricSpec
from coevo.formats.alignment import find_finished_trials
from coevo.formats.marl_eval import TrialRecord, merge_duplicates, normalise_name
from coevo.results.condition_results import ConditionResult, TrialCurve, WorldIdentity
from coevo.results.grouping import group_by, group_by_task, resolve_method_names
from domains.core.errors import InputError, suggest_choice

_METRIC_SPEC = MetricSpec("world step", "held-out G", 1, 5, 3)


def import_rows(
    records: Sequence[TrialRecord],
    run_rows: Sequence[ConditionResult],
    loaded_rows: Sequence[ConditionResult],
    tasks: Mapping[str, str],
) -> list[ConditionResult]:
    """Return a row for each environment, task and algorithm, in alphabetical order.

    Args:
        records: The trials, in any order and with any duplicates.
        run_rows: The selected rows of runs. An exported copy of one of their trials is omitted.
        loaded_rows: All the rows of runs, whose worlds a task can match.
        tasks: Maps a task, or "environment/task", to the name of a world.
    """
    records_by_task = group_by(merge_duplicates(records), lambda record: record.key[:2])
    world_rows = list_world_rows(loaded_rows)
    name_counts = Counter(task_records[0].key[1] for task_records in records_by_task)
    name_counts.update({normalise_name(row.record.world_name) for row in world_rows})
    name_counts.update({normalise_name(row.task_name) for row in world_rows})
    algorithm_names = _choose_spellings([record.algorithm for record in records])
    environment_names = _choose_spellings([record.environment for record in records])
    colours = {row.record.name: row.record.colour for row in loaded_rows}
    rows = []
    unmatched_names = []
    task_by_row: dict[tuple[object, ...], str] = {}
    for task_records in records_by_task:
        environment = environment_names[task_records[0].key[0]]
        task = min(record.task for record in task_records)
        name = task if name_counts[normalise_name(task)] == 1 else f"{environment}/{task}"
        if world_row := match_task(environment, task, world_rows, tasks):
            for record in task_records:
                source = f"{record.files[0]}: {record.algorithm} in {task}"
                world_row.check_upper_bound(record.G, source)
            task_rows = [row for row in run_rows if row.task == world_row.task]
            task_records = _drop_exported(task_records, task_rows)
        else:
            unmatched_names.append(name)
        for row_records in group_by(task_records, lambda record: record.key[2]):
            algorithm = algorithm_names[row_records[0].key[2]]
            colour = colours.setdefault(algorithm, max(colours.values(), default=-1) + 1)
            names = {"environment": environment, "task": task, "algorithm": algorithm}
            renamed = [record._replace(**names) for record in row_records]  # type: ignore[arg-type]
            row = _build_row(renamed, name, colour, world_row)
            rows.append(row)
            if task_by_row.setdefault((row.task, environment, algorithm), task) != task:
                raise InputError(
                    f"{algorithm} has two tasks that match the world {row.task_name}: "
                    f"{task_by_row[row.task, environment, algorithm]} and {task}; match only one"
                )
    if world_rows and len(unmatched_names) == len(records_by_task):
        logging.getLogger("coevo").warning(
            "no imported task matches a run's world by name and simulator; to match one, set the "
            "task option (`tasks` in Python), as in %s=%s",
            unmatched_names[0],
            world_rows[0].task_name,
        )
    return rows


def list_world_rows(results: Sequence[ConditionResult]) -> list[ConditionResult]:
    """Return one row for each world, preferring a row that does not override the domain."""
    return [min(rows, key=lambda row: row.domain != row.task[1]) for rows in group_by_task(results)]


def check_tasks(tasks: Mapping[str, str], imported: Sequence[tuple[str, str]]) -> None:
    """Raise InputError unless each key of `tasks` names an `imported` (environment, task)."""
    names = {task for _, task in imported}
    names |= {f"{environment}/{task}" for environment, task in imported if environment}
    valid_keys = set(map(normalise_name, names))
    for task in tasks:
        if normalise_name(task) not in valid_keys:
            hint = suggest_choice(task, sorted(names - {""}))
            raise InputError(f"`tasks`: there is no imported task {task!r}; {hint}")
    for task, count in Counter(map(normalise_name, tasks)).items():
        if count > 1:
            raise InputError(f"`tasks`: the task {task!r} is given {count} times")


def match_task(
    environment: str, task: str, world_rows: Sequence[ConditionResult], tasks: Mapping[str, str]
) -> ConditionResult | None:
    """Return the row of the world that `tasks` names, or else whose name and simulator match."""
    mapping = {normalise_name(key): world for key, world in tasks.items()}
    world = mapping.get(normalise_name(f"{environment}/{task}"), mapping.get(normalise_name(task)))
    candidates = [row for row in world_rows if world is not None or row.has_simulator(environment)]
    name = normalise_name(task if world is None else str(world))
    for get_names in _get_world_names, _get_library_names:
        matches = [row for row in candidates if name in map(normalise_name, get_names(row))]
        if len(matches) > 1:
            choices = ", ".join(row.task_name for row in matches)
            raise InputError(f"the task {task} could be any of {choices}; choose one with `tasks`")
        if matches:
            return matches[0]
    if world is not None:
        hint = suggest_choice(world, (row.task_name for row in world_rows))
        raise InputError(f"`tasks`: no loaded run has a world {world!r}; {hint}")
    return None


def _get_world_names(row: ConditionResult) -> list[str]:
    return [row.task_name, row.record.world_name]


def _get_library_names(row: ConditionResult) -> list[str]:
    domain = row.record.settings["domain"]
    return [str(domain[key]).rpartition(":")[2] for key in ("env", "scenario") if key in domain]


def _choose_spellings(names: list[str]) -> dict[str, str]:
    """Map each normalised name to one of its spellings, whatever the order of `names`."""
    return {normalise_name(name): name for name in sorted(set(names), reverse=True)}


def _drop_exported(
    records: list[TrialRecord], run_rows: list[ConditionResult]
) -> list[TrialRecord]:
    """Return the records that are not copies of a trial in `run_rows`."""
    exported: dict[tuple[str, ...], list[TrialRecord]] = {}
    for row, method in zip(run_rows, resolve_method_names(run_rows), strict=True):
        for trial in row.included_trials:
            record = row.export_trial(trial)
            for name in method, row.record.name:
                exported.setdefault((normalise_name(name), record.key[3]), []).append(record)
    return [
        record
        for record in records
        if not any(source.contains_tests(record) for source in exported.get(record.key[2:], []))
    ]


def _assign_trial_indices(records: list[TrialRecord]) -> list[int]:
    """Return each trial's index: the integer that ends its run name, or else an unused integer."""
    matches = [re.search(r"\d{1,18}$", record.run) for record in records]
    indices = [int(match[0]) if match else -1 for match in matches]
    counts = Counter(indices)
    unused = itertools.count(max(indices) + 1)
    return [index if index >= 0 and counts[index] == 1 else next(unused) for index in indices]


def _build_row(
    records: list[TrialRecord], world: str, colour: int, world_row: ConditionResult | None
) -> ConditionResult:
    """Return the row of one algorithm in one task.

    If `world_row` is given, world steps are converted to episodes of its world.
    """
    domain = world_row.record.settings["domain"] if world_row else {"type": "marl-eval"}
    world_settings = world_row.world_settings if world_row else {}
    test_count = max(len(record.G) for record in records)
    condition_record = ConditionRecord(
        name=records[0].algorithm,
        world=world_row.record.world_name if world_row else world,
        colour=colour,
        swept=world_settings,
        settings={"trials": len(records), "domain": domain, "learner": {"tests": test_count}},
        own=[],
        placement=world_row.record.placement if world_row else [],
        length_key="tests",
        episodes_per_step=0,
        code={},
        agents=[],
        kinds=[],
        measure=_METRIC_SPEC,
        upper_bound=world_row.record.upper_bound if world_row else None,
        optimum=world_row.record.optimum if world_row else None,
    )
    finished = find_finished_trials([record.step_counts for record in records])
    trials = [
        TrialCurve(
            number=trial_index,
            status="done" if is_finished else "unfinished",
            steps=record.step_counts,
            episodes=np.round(record.step_counts / domain.get("steps", 1)).astype(np.int64),
            G=record.G,
            path=record.files[0],
            record=record,
            metrics=record.metrics,
        )
        for record, trial_index, is_finished in zip(
            records, _assign_trial_indices(records), finished, strict=True
        )
    ]
    trials.sort(key=lambda trial: trial.number)
    identity = WorldIdentity(world_row.task[1], world_settings) if world_row else None
    return ConditionResult(condition_record, world_settings, [], trials, world_identity=identity)
