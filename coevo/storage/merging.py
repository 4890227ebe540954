"""Merging run directories."""

from pathlib import Path

from coevo.config.conditions import ConditionRecord
from coevo.core.files import write_text_atomic
from coevo.core.records import Arrays, Checkpoint, select_by_prefix
from coevo.provenance import regression_check
from coevo.storage import checkpoints
from coevo.storage.lineage import check_warm_start_sources
from coevo.storage.manifest_merge import find_merge_conflict, merge_manifest
from coevo.storage.run_directory import RunDirectory
from domains.core.errors import InputError


def merge_runs(target: RunDirectory, sources: list[RunDirectory]) -> None:
    """Merge `sources` into `target`, keeping the copy of each trial that has the most steps.

    The sources are not changed.
    """
    directories = [target, *sources]
    manifest = target.manifest
    # Named worlds are added first, so that each source without them keeps its own world name.
    for source in sorted(sources, key=_has_named_worlds, reverse=True):
        if conflict := find_merge_conflict(manifest, source.manifest):
            raise InputError(f"cannot merge {source.path} with the others: {conflict}")
        manifest = merge_manifest(manifest, source.manifest, source.manifest.versions)
    _check_same_code(directories)
    check_warm_start_sources(directories)
    manifest.begun_in = min(directory.manifest.begun_in for directory in directories)
    target.save_manifest(manifest, _read_new_code_files(target, sources))
    for source in sources:
        for record in source.manifest.entries:
            for trial_index in range(record.trial_count):
                _merge_trial(target, source, record, trial_index)
    target.drop_superseded_rows(
        [record for source in sources for record in source.manifest.entries]
    )


def _has_named_worlds(directory: RunDirectory) -> bool:
    return any(record.world for record in directory.manifest.entries)


def _read_new_code_files(target: RunDirectory, sources: list[RunDirectory]) -> dict[str, bytes]:
    """Return the sources' plug-in files that `target` lacks, by name.

    The first file of each name is kept, so that no condition's code is replaced after it has run.
    """
    files: dict[str, bytes] = {}
    for source in sources:
        for path in source.path.glob("code/*"):
            is_code = path.suffix in (".py", ".pickle") and not path.is_symlink()
            if is_code and not (target.path / "code" / path.name).exists():
                files.setdefault(path.name, path.read_bytes())
    return files


def _check_same_code(directories: list[RunDirectory]) -> None:
    """Raise InputError if the directories were run with different code.

    Only their stored digests and regression outputs are compared, so none of their code is run.
    """
    digests: dict[str, str] = {}
    # By record id, the first start outputs of each release and platform.
    baselines_by_id: dict[str, dict[str, Arrays]] = {}
    for directory in directories:
        prefix = f"cannot merge {directory.path} with the others"
        for record in directory.manifest.entries:
            if not (regression_trial := directory.find_regression_trial(record)):
                continue
            for name, digest in record.code.items():
                if digests.setdefault(name, digest) != digest:
                    raise InputError(f"{prefix}: it was run with a different {name}")
            _, checkpoint = regression_trial
            outputs = regression_check.select_start_outputs(checkpoint.regression_outputs)
            baselines = baselines_by_id.setdefault(record.id, {})
            for baseline in baselines.values():
                if differences := regression_check.list_differences(baseline, outputs):
                    description = regression_check.describe_differences(differences)
                    raise InputError(f"{prefix}: its code gave {record.display_name} {description}")
            if outputs:
                release = outputs.get("start/source/release")
                fingerprint = select_by_prefix(outputs, "start/arithmetic/")
                baselines.setdefault(f"{release} {fingerprint}", outputs)


def _merge_trial(
    target: RunDirectory, source: RunDirectory, source_record: ConditionRecord, trial_index: int
) -> None:
    """Copy a trial's warm start. Copy its checkpoint and traceback too, if it has more steps."""
    record = target.manifest.get_stored_record(source_record)
    if copy := _load_or_skip(source.get_warm_start_path(source_record, trial_index)):
        checkpoints.save_checkpoint(
            target.get_warm_start_path(record, trial_index), copy, record.agents
        )
    new = _load_or_skip(source.get_trial_path(source_record, trial_index))
    source_error_path = source.get_error_path(source_record, trial_index)
    if not (new or source_error_path.exists()):
        return
    trial_path = target.get_trial_path(record, trial_index)
    old = _load_or_skip(trial_path)
    if old and (not new or new.steps <= old.steps or not record.is_within_length(new.steps)):
        return
    if new:
        checkpoints.save_checkpoint(trial_path, new, record.agents)
    error_path = target.get_error_path(record, trial_index)
    if source_error_path.exists():
        write_text_atomic(error_path, source_error_path.read_text(encoding="utf-8"))
    else:
        error_path.unlink(missing_ok=True)


def _load_or_skip(path: Path) -> Checkpoint | None:
    return checkpoints.try_load_checkpoint(path, "it is skipped")
