"""Detecting code changes that would change the results of a run directory's stored trials."""

import logging
import platform
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path

from coevo import __version__
from coevo.config.conditions import ConditionRecord
from coevo.config.sections import SetupFactory
from coevo.config.study import Study
from coevo.config.text import iter_leaves
from coevo.core import package_digest
from coevo.core.text import compute_text_digest, read_text
from coevo.experiments import tasks
from coevo.experiments.stored_devices import get_runnable_settings
from coevo.experiments.workers import TaskRunner
from coevo.provenance.regression_check import describe_differences
from coevo.storage.run_directory import RunDirectory
from domains.core.errors import InputError

_LIBRARIES = "numpy", "scipy", "numba", "llvmlite", "deap"
# These use only the libraries above. Any other component always gets a regression check.
_SELF_CONTAINED_COMPONENTS = {
    "domain": ("rover", "beach", "gridworld"),
    "policy": ("mlp",),
    "learner": ("ccea", "q-learning", "random"),
}


@cache
def get_versions() -> dict[str, str]:
    """Return the versions of coevo, Python and the libraries that results depend on."""
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"coevo": __version__, "python": platform.python_version(), **libraries}


def compute_environment_digest() -> str:
    """Return a digest of coevo's source and its libraries' versions.

    While this digest is unchanged, `_SELF_CONTAINED_COMPONENTS` need no regression check.
    """
    return compute_text_digest(f"{package_digest.IMPORTED_DIGEST} {get_versions()}")


def check_package_unchanged() -> None:
    """Raise InputError if coevo's source has been edited since this process imported it.

    New workers would import the edited source, and so run different code.
    """
    if package_digest.compute_disk_digest() != package_digest.IMPORTED_DIGEST:
        raise InputError("coevo's source has changed since it was imported; restart Python")


def can_skip_regression_check(record: ConditionRecord, directory: RunDirectory) -> bool:
    """Return whether a record runs only coevo's code, with source and libraries unchanged."""
    for key, value in iter_leaves(record.settings):
        is_plugin = ":" in str(value)
        is_component_type = key[-1] == "type" and key[0] in _SELF_CONTAINED_COMPONENTS
        if is_plugin or (is_component_type and value not in _SELF_CONTAINED_COMPONENTS[key[0]]):
            return False
    return directory.manifest.checked_by == compute_environment_digest()


def detect_code_change(directory: RunDirectory, study: Study, runner: TaskRunner) -> str | None:
    """Describe a code change since the directory's trials were stored, or return None.

    Every stored record is checked, selected or not, since the tables will show them all.
    """
    distinct_records = {record.folder: record for record in directory.manifest.entries}.values()
    records = [record for record in distinct_records if directory.list_stored_trials(record)]
    if name := _find_changed_plugin(records, study):
        return f"{name} has changed since the trials were stored"
    records = [record for record in records if not can_skip_regression_check(record, directory)]
    results = runner(_iter_regression_tasks(directory, records, study))
    for record_index, result in sorted(results, key=lambda indexed_result: indexed_result[0]):
        name = records[record_index].display_name
        if isinstance(result, str):
            return f"the regression check of {name} failed ({tasks.get_error_message(result)})"
        if result:
            return f"the code has changed, and {name} now gives {describe_differences(result)}"
    if records:
        _warn_about_other_releases(directory)
    return None


def _find_changed_plugin(records: list[ConditionRecord], study: Study) -> str | None:
    """Return the name of a file or object whose digest differs from a stored one, or None."""
    current_digests = study.loader.all_digests
    stored_digests = dict.fromkeys(item for record in records for item in record.code.items())
    for name, stored_digest in stored_digests:
        if name not in current_digests and Path(name).is_file():
            current_digests[name] = compute_text_digest(read_text(Path(name)))
        if current_digests.get(name, stored_digest) != stored_digest:
            return name
    return None


def _iter_regression_tasks(
    directory: RunDirectory, records: list[ConditionRecord], study: Study
) -> Iterator[tuple[int, bytes]]:
    """Yield the index and the serialized regression check of each record that has a trial."""
    factories = {condition.record.id: condition.setup_factory for condition in study.conditions}
    # Replaying a generation is expensive, and detects more only after a change to coevo itself.
    replay = directory.manifest.checked_by != compute_environment_digest()
    for record_index, record in enumerate(records):
        if record.id not in factories:  # the record is not selected, so use its stored code
            loader = directory.load_plugins(record)
            loader.modules.paths |= study.loader.modules.paths
            settings = get_runnable_settings(record, loader)
            factories[record.id] = SetupFactory.from_settings(settings, loader)
        if regression_trial := directory.find_regression_trial(record):
            arguments = factories[record.id], *regression_trial, replay
            yield record_index, tasks.serialize_task(tasks.check_stored_trial, *arguments)


def _warn_about_other_releases(directory: RunDirectory) -> None:
    releases = {libraries["coevo"] for libraries in directory.manifest.versions} - {__version__}
    if releases:
        logging.getLogger("coevo").warning(
            "%s has trials from coevo %s. Their G and fitness are unchanged, but further training "
            "uses the optimisers of coevo %s; choose another `out` to train with one release only",
            directory.path,
            ", ".join(sorted(releases)),
            __version__,
        )
