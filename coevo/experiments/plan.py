"""Selecting the run directory for a study, and listing the trials that remain to be run there."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from coevo.config.conditions import ConditionRecord
from coevo.config.study import Condition, Study
from coevo.storage import checkpoints
from coevo.storage.manifest_merge import merge_manifest
from coevo.storage.run_directory import RunDirectory
from domains.core.errors import InputError

RUNS_DIRECTORY = Path("runs")


class Shard(NamedTuple):
    """One of `shard_count` partitions of the trials, numbered from 1."""

    number: int = 1
    shard_count: int = 1

    @classmethod
    def parse(cls, text: str) -> Shard:
        """Parse text such as "2/8". "0/8" is the same shard as "8/8"."""
        match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
        if not match or int(match[2]) < max(1, int(match[1])):
            raise InputError(f"`shard` {text} must be I/N with I at most N, such as 2/8")
        return cls(int(match[1]) or int(match[2]), int(match[2]))


@dataclass
class Job:
    """A trial that has not reached its length."""

    condition: Condition
    record: ConditionRecord  # the condition's record in the run directory's manifest
    trial_index: int
    completed_steps: int
    resume_path: Path | None  # the checkpoint of this trial, a shorter record's, or a warm start's
    stores_regression_outputs: bool  # true for one trial of each record


def select_output_directory(
    study: Study,
    out: str | Path | None,
    shard: Shard,
    find_conflict: Callable[[RunDirectory], str | None],
) -> RunDirectory:
    """Return the study's run directory. `find_conflict` says why one cannot be resumed, if so.

    Without `out`, select the study's compatible directory under runs/ that already has the most of
    its conditions, or else a new directory.
    """
    if out is not None:
        directory = RunDirectory(out)
        if conflict := find_conflict(directory):
            raise InputError(f"cannot resume {directory.path}: {conflict}; choose another `out`")
        return directory
    stem = study.name
    if shard.shard_count > 1:
        stem += f"-shard-{shard.number}-of-{shard.shard_count}"
    existing_names = {path.name for path in RUNS_DIRECTORY.glob("*")}
    pattern = re.compile(rf"{re.escape(stem)}(-\d+)?")
    candidates = []
    for name in sorted(
        filter(pattern.fullmatch, existing_names), key=lambda name: (len(name), name)
    ):
        with suppress(InputError):
            candidates.append(RunDirectory(RUNS_DIRECTORY / name))
    study_ids = {condition.record.id for condition in study.conditions}

    def count_shared_conditions(directory: RunDirectory) -> int:
        return len(study_ids & {record.id for record in directory.manifest.entries})

    for directory in sorted(candidates, key=count_shared_conditions, reverse=True):
        manifest = merge_manifest(directory.manifest, study.condition_index, [])
        changed_keys = set(manifest.keys_changed_between_runs)
        is_compatible = changed_keys.issubset(directory.manifest.keys_changed_between_runs)
        if is_compatible and not find_conflict(directory):
            return directory
    names = itertools.chain([stem], (f"{stem}-{suffix}" for suffix in itertools.count(2)))
    return RunDirectory(RUNS_DIRECTORY / next(name for name in names if name not in existing_names))


def list_pending_jobs(study: Study, directory: RunDirectory, shard: Shard) -> list[Job]:
    """Return a job for each of the shard's unfinished trials.

    Each trial resumes from the checkpoint with the most steps below its length.
    """
    manifest = merge_manifest(directory.manifest, study.condition_index, [])
    # By id and trial directory. Records with one id run the same trials to different lengths.
    records_by_id: dict[str, dict[str, ConditionRecord]] = defaultdict(dict)
    for record in manifest.entries:
        records_by_id[record.id][record.folder] = record
    trials: dict[tuple[str, int], tuple[Condition, ConditionRecord, int]] = {}
    for condition in study.conditions:
        record = manifest.get_stored_record(condition.record)
        for trial_index in range(condition.record.trial_count):
            trials.setdefault((record.folder, trial_index), (condition, record, trial_index))
    shard_trials = list(trials.values())[shard.number - 1 :: shard.shard_count]
    jobs = []
    scheduled_directories = set()
    for condition, record, trial_index in shard_trials:
        trial_path = directory.get_trial_path(record, trial_index)
        stored_steps = _read_stored_steps(trial_path)
        if stored_steps >= record.length and record.is_within_length(stored_steps):
            continue
        paths_by_steps = {
            stored_steps: trial_path,
            0: directory.get_warm_start_path(record, trial_index)
            if record.has_warm_start
            else None,
        }
        for other_record in records_by_id[record.id].values():
            if other_record.folder != record.folder:
                path = directory.get_trial_path(other_record, trial_index)
                paths_by_steps.setdefault(_read_stored_steps(path), path)
        completed_steps = max(steps for steps in paths_by_steps if steps < record.length)
        jobs.append(
            Job(
                condition,
                record,
                trial_index,
                completed_steps,
                resume_path=paths_by_steps[completed_steps],
                stores_regression_outputs=record.folder not in scheduled_directories,
            )
        )
        scheduled_directories.add(record.folder)
    return jobs


def _read_stored_steps(path: Path) -> int:
    checkpoint = checkpoints.try_load_checkpoint(path, "that trial restarts")
    return checkpoint.steps if checkpoint else 0
