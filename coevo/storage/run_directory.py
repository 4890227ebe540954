"""Reading and writing a run directory. runs/README.md describes its contents."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout

from coevo.config.conditions import ConditionRecord
from coevo.config.legacy_defaults import FORMAT_VERSION
from coevo.config.sections import SECTIONS, TopLevelSettings
from coevo.core.files import PARTIAL_SUFFIX, TRIAL_FILE_PATTERN, open_atomic, write_text_atomic
from coevo.core.records import Checkpoint
from coevo.plugins.loader import PluginLoader
from coevo.provenance.regression_check import is_current_release
from coevo.storage import checkpoints, migrations, trust
from coevo.storage.manifest import Manifest
from domains.core.errors import InputError


class RunDirectory:
    """A run's manifest, and the paths of its files. The directory need not exist yet."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._manifest_path = self.path / "run.json"
        self._code_directory = self.path / "code"
        self.manifest = self._read_manifest()
        # Returns the digests of the code that the user's config names, which is implicitly trusted.
        # A run that resumes or starts from this directory sets it.
        self.get_config_digests: Callable[[], set[str]] = set

    @classmethod
    def open_existing(cls, path: str | Path) -> RunDirectory:
        """Open a run directory, or raise InputError if `path` contains no run."""
        if not (Path(path) / "run.json").is_file():
            raise InputError(f"{path} is not a run directory: it has no run.json")
        return cls(path)

    def _read_manifest(self) -> Manifest:
        if not self._manifest_path.is_file():
            has_files = any(not path.name.startswith(".") for path in self.path.glob("*"))
            if self.path.is_file() or has_files:
                raise InputError(
                    f"{self.path} is not a run directory or an empty directory; "
                    "choose another `out`"
                )
            return Manifest()
        try:
            stored = json.loads(self._manifest_path.read_bytes())
            if stored["format"] > FORMAT_VERSION:
                raise InputError(
                    f"{self._manifest_path} has format {stored['format']}, but this release reads "
                    f"formats up to {FORMAT_VERSION}; upgrade coevo"
                )
            return Manifest.model_validate(migrations.migrate_manifest(stored))
        except InputError:
            raise
        except ValueError, LookupError, TypeError, AttributeError, RecursionError:
            raise self._make_corrupt_manifest_error() from None

    def _make_corrupt_manifest_error(self) -> InputError:
        return InputError(f"{self._manifest_path} is corrupt, or is not a coevo manifest")

    @contextmanager
    def lock_directory(self) -> Iterator[None]:
        """Lock the directory for writing, reread its manifest and delete any partial files.

        Where the file system has flock, the lock is released even if the process is killed.
        """
        lock_path = self.path / ".lock"
        lock = FileLock(lock_path, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(
                f"another run is writing to {self.path}; if none is, delete {lock_path}"
            ) from None
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}") from None
        try:
            self.manifest = self._read_manifest()
            for partial_path in self.path.rglob(f".*{PARTIAL_SUFFIX}"):
                partial_path.unlink(missing_ok=True)
            yield
        finally:
            lock.release()

    def save_manifest(self, manifest: Manifest, code_files: Mapping[str, bytes]) -> None:
        """Write the manifest, the resolved config, and the plug-ins in `code_files`, by name."""
        # Write an empty manifest first, so that an interrupt leaves a valid run directory.
        if not self._manifest_path.exists():
            write_text_atomic(self._manifest_path, Manifest().model_dump_json(), durable=True)
        for name, content in code_files.items():
            path = self._code_directory / name
            if not path.is_file() or path.read_bytes() != content:
                with open_atomic(path, durable=True) as file:
                    file.write(content)
        write_text_atomic(self._manifest_path, manifest.model_dump_json(indent=1), durable=True)
        self.manifest = manifest
        write_text_atomic(self.path / "config.toml", tomli_w.dumps(_convert_to_config(manifest)))

    def load_plugins(self, record: ConditionRecord) -> PluginLoader:
        """Return a record's stored plug-ins, or raise InputError if they are not trusted.

        Always call this before building a record's stored settings.
        """
        # Read as a config, a key such as `extends` would load code that no digest covers.
        if record.settings.keys() - {*TopLevelSettings.model_fields, *SECTIONS}:
            raise self._make_corrupt_manifest_error()
        loader = PluginLoader.from_directory(record.code, self._code_directory)
        if not trust.is_trusted(digests := trust.compute_trust_digests(record, loader)):
            if not trust.is_trusted(digests - self.get_config_digests()):
                raise trust.make_untrusted_code_error(self.path, self._iter_code_descriptions())
            trust.add_trusted_digests(digests)
        return loader

    def trust_code(self) -> None:
        """Add all the code that the manifest currently names to the user's trust store."""
        digests: set[str] = set()
        for record in self.manifest.entries:
            with suppress(InputError):  # a missing file is reported when it is needed
                loader = PluginLoader.from_directory(record.code, self._code_directory)
                digests |= trust.compute_trust_digests(record, loader)
        trust.add_trusted_digests(digests)

    def _iter_code_descriptions(self) -> Iterator[str]:
        for record in self.manifest.entries:
            yield from trust.describe_references(record.settings)
            for name, digest in record.code.items():
                filename = f"{digest}.py" if name.endswith(".py") else f"{digest}.pickle"
                yield f"{name}, stored as {self._code_directory / filename}"

    def get_trial_path(self, record: ConditionRecord, trial_index: int) -> Path:
        """Return the path of a trial's checkpoint."""
        return self.path / "trials" / record.folder / f"{trial_index}.npz"

    def get_error_path(self, record: ConditionRecord, trial_index: int) -> Path:
        """Return the path of a failed trial's traceback."""
        return self.get_trial_path(record, trial_index).with_suffix(".error.txt")

    def get_warm_start_path(self, record: ConditionRecord, trial_index: int) -> Path:
        """Return the path of the stored copy of the genomes that a trial inherited."""
        return self.get_trial_path(record, trial_index).with_suffix(".start.npz")

    def list_stored_trials(self, record: ConditionRecord) -> list[int]:
        """Return the indices of the record's trials that have a checkpoint."""
        stems = (path.stem for path in self.get_trial_path(record, 0).parent.glob("*.npz"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def find_regression_trial(self, record: ConditionRecord) -> tuple[int, Checkpoint] | None:
        """Return the index and checkpoint of the trial to use for a regression check, if any.

        It is the first trial with the most phases of regression outputs, preferring this release's.
        """
        ranks: dict[int, tuple[bool, int]] = {}
        for trial_index in self.list_stored_trials(record):
            path = self.get_trial_path(record, trial_index)
            with suppress(checkpoints.CorruptCheckpointError):
                if checkpoint := checkpoints.load_checkpoint(path, checkpoints.REGRESSION_PREFIX):
                    outputs = checkpoint.regression_outputs
                    phases = {name.partition("/")[0] for name in outputs}
                    ranks[trial_index] = is_current_release(outputs), len(phases)
            if ranks.get(trial_index) == (True, 2):  # the highest possible rank
                break
        for trial_index in sorted(ranks, key=ranks.__getitem__, reverse=True):
            path = self.get_trial_path(record, trial_index)
            with suppress(checkpoints.CorruptCheckpointError):
                if checkpoint := checkpoints.load_checkpoint(path):
                    return trial_index, checkpoint
        return None

    def drop_superseded_rows(self, requested: list[ConditionRecord]) -> None:
        """Delete the records of other lengths that `requested` supersede, and their trials."""
        requested_keys = {self.manifest.get_stored_record(record).key for record in requested}
        successors = defaultdict(list)
        for record in self.manifest.entries:
            if record.key in requested_keys:
                successors[record.world, record.name, record.id].append(record)
        kept_records = []
        dropped_directories = set()
        for old in self.manifest.entries:
            candidates = (
                [] if old.key in requested_keys else successors[old.world, old.name, old.id]
            )
            if any(self._is_superseded(old, new) for new in candidates):
                dropped_directories.add(old.folder)
            else:
                kept_records.append(old)
        if dropped_directories:
            fields = {name: getattr(self.manifest, name) for name in Manifest.model_fields}
            self.save_manifest(Manifest.model_validate(fields | {"entries": kept_records}), {})
            for name in dropped_directories - {record.folder for record in kept_records} - {""}:
                _remove_trials(self.path / "trials" / name)

    def _is_superseded(self, old: ConditionRecord, new: ConditionRecord) -> bool:
        """Return whether `old` has no trials, or only trials that `new` has finished."""
        trial_indices = self.list_stored_trials(old)
        is_length_swept = f"learner.{old.length_key}" in old.swept
        is_old_larger = old.length > new.length or old.trial_count > new.trial_count
        if is_length_swept or (trial_indices and is_old_larger):
            return False
        for trial_index in trial_indices:
            path = self.get_trial_path(new, trial_index)
            checkpoint = checkpoints.try_load_checkpoint(path, "it is skipped", "progress")
            if not checkpoint or checkpoint.steps < new.length:
                return False
        return True


def _convert_to_config(manifest: Manifest) -> dict[str, Any]:
    """Return a config with a condition for each record, which lists all the record's settings."""
    conditions_by_world: dict[str, dict[str, Any]] = defaultdict(dict)
    for record in manifest.entries:
        label = manifest.format_short_label(record)
        conditions_by_world[record.world][label] = replace_none_values(record.settings)
    if not any(conditions_by_world):
        return {"conditions": conditions_by_world[""]}
    worlds = {
        world: {"extends": False, "conditions": conditions}
        for world, conditions in conditions_by_world.items()
    }
    return {"worlds": worlds}


def _remove_trials(directory: Path) -> None:
    """Delete the trial files in `directory`, and the directory too unless it has other files."""
    for path in directory.glob("*"):
        if re.fullmatch(TRIAL_FILE_PATTERN, path.name):
            path.unlink()
    with suppress(OSError):
        directory.rmdir()


def replace_none_values(value: Any) -> Any:
    """Replace each None with the string "None", since TOML has no null.

    Reading that string back is an error, whereas an omitted key would silently take its default.
    """
    if isinstance(value, dict):
        return {name: replace_none_values(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(replace_none_values, value))
    return "None" if value is None else value
