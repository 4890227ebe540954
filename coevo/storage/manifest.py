"""The manifest, `run.json`, which lists a run directory's conditions. Reading it runs no code."""

import re
from functools import cached_property

from pydantic import Field

from coevo.config.conditions import ConditionIndex, ConditionRecord
from coevo.config.legacy_defaults import FORMAT_VERSION


class Manifest(ConditionIndex):
    """A run directory's records, with the format and the library versions that wrote them."""

    format: int = FORMAT_VERSION
    begun_in: int = FORMAT_VERSION  # the format whose defaults apply to runs into this directory
    versions: list[dict[str, str]] = Field(default_factory=list)  # of each writer so far
    checked_by: str = ""  # the `compute_environment_digest` at the last check of all trials

    def get_stored_record(self, record: ConditionRecord) -> ConditionRecord:
        """Return the record that `record` became when it was merged into this manifest."""
        # If this manifest has worlds, a record without one was assigned its `world_name`.
        return (
            self._records_by_key.get(record.key)
            or self._records_by_key[record.world_name, *record.key[1:]]
        )

    @cached_property
    def _records_by_key(self) -> dict[tuple[str, str, str, int], ConditionRecord]:
        return {record.key: record for record in self.entries}


def make_directory_name(condition_name: str, digest: str) -> str:
    """Return a name for a trial directory that is readable, and valid on any file system."""
    return f"{re.sub('[^A-Za-z0-9]+', '-', condition_name)[:40]}-{digest}".lstrip("-")
