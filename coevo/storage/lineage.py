"""Checking that warm starts were copied from the same version of their source run.

Conditions may start from different conditions of the source, so their champions need not be equal.
Each stored copy therefore also lists the digests of all the champions that the source had for that
trial index when it was copied. Two copies come from the same version if either lists the other's
champion.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coevo.config.conditions import ConditionRecord
from coevo.core.records import Arrays, Checkpoint
from coevo.storage import checkpoints
from coevo.storage.run_directory import RunDirectory
from domains.core.errors import InputError

_SOURCE_DIGESTS_KEY = "source/teams"


class _Lineage(NamedTuple):
    """The digests that identify the source of one warm start."""

    champion_digest: str
    source_digests: frozenset[str]  # of all the source's champions; empty in early formats

    @classmethod
    def from_checkpoint(cls, copy: Checkpoint) -> _Lineage:
        digests = copy.regression_outputs.get(_SOURCE_DIGESTS_KEY, np.empty(0))
        return cls(compute_team_digest(copy), frozenset(digests.tolist()))

    def is_compatible(self, other: _Lineage) -> bool:
        """Return whether both may come from the same version of the source run."""
        return (
            not (self.source_digests or other.source_digests)
            or self.champion_digest in other.source_digests
            or other.champion_digest in self.source_digests
        )


def get_source_path(record: ConditionRecord) -> Path:
    """Return the path of the run that a condition starts from."""
    return Path(record.settings["learner"]["start_from"]["run"])


def compute_team_digest(checkpoint: Checkpoint) -> str:
    """Return a digest of the champion in a trial's checkpoint, or in a warm start's copy."""
    return hashlib.sha256(checkpoint.state["champion"].tobytes()).hexdigest()[:16]


def make_warm_start_checkpoint(genomes: Arrays, source_digests: set[str]) -> Checkpoint:
    """Return a warm start's copy: its `genomes`, and the digests of the source's champions."""
    return Checkpoint(0, {}, genomes, {_SOURCE_DIGESTS_KEY: np.array(sorted(source_digests), str)})


def iter_warm_starts(directory: RunDirectory) -> Iterator[tuple[ConditionRecord, int, Checkpoint]]:
    """Yield the record, trial index and copy (without members) of each readable warm start."""
    for record in directory.manifest.entries:
        if not record.has_warm_start:
            continue
        for trial_index in range(record.trial_count):
            path = directory.get_warm_start_path(record, trial_index)
            try:
                copy = checkpoints.load_checkpoint(
                    path, "state/champion", checkpoints.REGRESSION_PREFIX
                )
            except checkpoints.CorruptCheckpointError:
                continue  # the code that needs this copy reports the error
            if copy:
                yield record, trial_index, copy


def check_warm_start_sources(directories: list[RunDirectory]) -> None:
    """Raise InputError if the directories' trials started from different versions of one run."""
    digests_by_trial: dict[tuple[str, int], str] = {}
    lineages_by_source: dict[tuple[Path, int], set[_Lineage]] = defaultdict(set)
    for directory in directories:
        for record, trial_index, copy in iter_warm_starts(directory):
            lineage = _Lineage.from_checkpoint(copy)
            source_path = get_source_path(record)
            others = lineages_by_source[source_path.resolve(), trial_index]
            expected = digests_by_trial.setdefault(
                (record.id, trial_index), lineage.champion_digest
            )
            if lineage.champion_digest != expected or not all(map(lineage.is_compatible, others)):
                raise InputError(
                    f"cannot merge {directory.path} with the others: trial {trial_index} of "
                    f"{record.display_name} started from a different version of {source_path}"
                )
            others.add(lineage)
