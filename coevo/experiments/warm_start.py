"""Warm starts (`learner.start_from`): storing copies of the source trials.

A run directory keeps a copy of each source trial, so it stays usable if the source run changes or
is deleted.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from coevo.config.conditions import ConditionRecord
from coevo.config.documents import add_world_to_errors
from coevo.config.study import Condition, Study
from coevo.core.records import Checkpoint
from coevo.experiments.source_condition import SourceCondition, SourceRun
from coevo.learners.warm_start import WarmStartGenomes
from coevo.storage import checkpoints, lineage, trust
from coevo.storage.manifest import Manifest
from coevo.storage.run_directory import RunDirectory
from domains.core.errors import InputError

# The path to write a copy to, and a function that loads the copy.
PendingCopy = tuple[Path, Callable[[], Checkpoint]]


class WarmStartSources:
    """The source runs of a study's conditions. Each is read once, and passed to `apply_trust`."""

    def __init__(self, study: Study, apply_trust: Callable[[RunDirectory], None]) -> None:
        self.conditions = [
            condition for condition in study.conditions if condition.record.has_warm_start
        ]
        paths = [lineage.get_source_path(condition.record) for condition in self.conditions]
        self._source_paths = {path.resolve(): path for path in paths}
        self._read_run = cache(partial(SourceRun, apply_trust=apply_trust))

    def _load_source(self, condition: Condition) -> SourceCondition:
        return SourceCondition(condition, self._read_run(lineage.get_source_path(condition.record)))

    def is_source(self, directory: RunDirectory) -> bool:
        """Return whether any condition starts from `directory`."""
        return directory.path.resolve() in self._source_paths

    def detect_source_change(self, directory: RunDirectory) -> str | None:
        """Return a message if a source's champions differ from the stored copies, or else None."""
        for condition in self.conditions:
            with suppress(InputError):  # if the source is missing, the stored copies are used
                source = self._load_source(condition)
                record = condition.record
                for trial_index in range(record.trial_count):
                    copy = _find_stored_copy(directory, record, trial_index, "state/champion")
                    if copy and source.has_different_champion(copy, trial_index):
                        return f"{source.name} has changed since {directory.path} started from it"
        # The directory's other conditions will be compared with the study's, so check theirs too.
        for record, trial_index, copy in lineage.iter_warm_starts(directory):
            if path := self._source_paths.get(lineage.get_source_path(record).resolve()):
                with suppress(InputError):
                    source_digests = self._read_run(path).get_champion_digests(trial_index)
                    if lineage.compute_team_digest(copy) not in source_digests:
                        return f"{path} has changed since {directory.path} started from it"
        return None

    def list_missing_copies(self, directory: RunDirectory, manifest: Manifest) -> list[PendingCopy]:
        """Return the copies that `directory` lacks. `manifest` includes the study's records."""
        change = self.detect_source_change(directory)
        missing_copies: list[PendingCopy] = []
        for condition in self.conditions:
            record = manifest.get_stored_record(condition.record)
            get_source = cache(partial(self._load_source, condition))
            for trial_index in range(condition.record.trial_count):
                path = directory.get_warm_start_path(record, trial_index)
                if checkpoints.try_load_checkpoint(path, "it is copied again"):
                    continue
                load_stored_copy = partial(_find_stored_copy, directory, record, trial_index)
                if load_stored_copy():  # the same condition has a copy at another length
                    missing_copies.append((path, load_stored_copy))
                elif change:
                    raise InputError(f"{change}, so no trials can be added; choose another `out`")
                else:
                    with _prefix_start_from_errors(), add_world_to_errors(condition.record.world):
                        missing_copies.append((path, get_source().make_copy_loader(trial_index)))
        if change:
            logging.getLogger("coevo").warning("%s; resuming from the stored copy", change)
        return missing_copies


def save_copies(copies: list[PendingCopy]) -> None:
    """Write the copies that `WarmStartSources.list_missing_copies` returned."""
    for path, load_copy in copies:
        checkpoints.save_checkpoint(path, load_copy(), [])


def load_warm_start_genomes(
    condition: Condition, trial_index: int, trust_code: bool = False
) -> WarmStartGenomes:
    """Return the genomes that one trial starts from, read directly from the source run."""

    def apply_trust(directory: RunDirectory) -> None:
        directory.get_config_digests = partial(trust.compute_config_digests, [condition])
        if trust_code:
            directory.trust_code()

    with _prefix_start_from_errors():
        run = SourceRun(lineage.get_source_path(condition.record), apply_trust)
        load_copy = SourceCondition(condition, run).make_copy_loader(trial_index)
        return WarmStartGenomes(**load_copy().state)


def _find_stored_copy(
    directory: RunDirectory, record: ConditionRecord, trial_index: int, *prefixes: str
) -> Any:
    """Return this trial's stored copy from any record with the id of `record`, or None."""
    for stored_record in directory.manifest.entries:
        if stored_record.id == record.id:
            path = directory.get_warm_start_path(stored_record, trial_index)
            with suppress(checkpoints.CorruptCheckpointError):
                if copy := checkpoints.load_checkpoint(path, *prefixes):
                    return copy
    return None


@contextmanager
def _prefix_start_from_errors() -> Iterator[None]:
    """Prefix the setting's name to any InputError raised in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"learner.start_from: {error}") from None
