"""Running a study into a run directory, from reading its config to writing its tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from coevo.config.documents import ConfigSource
from coevo.config.legacy_defaults import read_initial_format
from coevo.config.study import Study
from coevo.core.memory import get_memory_limit
from coevo.experiments import code_change, interrupts, warm_start, workers
from coevo.experiments.driver import Driver, Failure
from coevo.experiments.plan import Shard, list_pending_jobs, select_output_directory
from coevo.experiments.progress import report_progress
from coevo.experiments.trial_status import open_status_table
from coevo.rollouts import simulation_counts
from coevo.storage import trust
from coevo.storage.manifest_merge import find_merge_conflict, merge_manifest
from coevo.storage.run_directory import RunDirectory
from coevo.storage.stored_config import resolve_trusted_study
from domains.core.errors import InputError


@dataclass(frozen=True)
class RunOptions:
    """Options for how a study is run. None of them changes the results."""

    out: str | Path | None = None
    jobs: int | None = None
    scheduler: str | None = None
    shard: Shard = field(default_factory=Shard)
    checkpoint_every: float = 30.0
    allow_changed_code: bool = False
    quiet: bool = False
    trust_code: bool = False
    # Returns the digests of the code that the config names.
    get_config_digests: Callable[[], set[str]] = set

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise InputError(f"`jobs` {self.jobs} must be at least 1")
        if self.jobs is not None and self.scheduler:
            raise InputError(
                "`jobs` counts local workers; with `scheduler`, the cluster's are used"
            )
        if not self.checkpoint_every >= 0:
            raise InputError(f"`checkpoint_every` {self.checkpoint_every} must not be negative")

    def apply_trust(self, directory: RunDirectory) -> None:
        """Configure which of a directory's stored code the user trusts for this run."""
        directory.get_config_digests = self.get_config_digests
        if self.trust_code:
            directory.trust_code()


def prepare_study(
    config: ConfigSource,
    overrides: Mapping[str, Any] | None,
    sweep: Mapping[str, Any] | None,
    only: Sequence[str] | None,
    worlds: Sequence[str | Path] | None,
    options: RunOptions,
) -> tuple[Study, RunOptions]:
    """Resolve a config. Return the study, and `options` with `get_config_digests` set."""
    simulation_counts.collect_counts()  # discard what was simulated before this run
    format_version = read_initial_format(options.out)
    study = resolve_trusted_study(
        config,
        overrides,
        sweep,
        only,
        format=format_version,
        worlds=worlds,
        trust_code=options.trust_code,
        out=options.out,
    )
    if options.out is not None:
        study = study.restore_stored_names(RunDirectory(options.out).manifest)

    @cache
    def get_config_digests() -> set[str]:
        digests = trust.compute_config_digests(study.conditions)
        # The run directory may contain the config's other conditions and worlds too.
        resolve_unfiltered = partial(
            resolve_trusted_study,
            config,
            overrides,
            sweep,
            check=False,
            format=format_version,
            quiet=True,
        )
        selections: list[dict[str, Any]] = [{"worlds": worlds}] if only else []
        selections += [{}] if worlds else []
        if study.optional_names:  # `overrides` may address the selected conditions, so keep them
            names = [condition.record.name for condition in study.conditions]
            names += study.optional_names
            selections += [selection | {"only": names} for selection in selections or [{}]]
        for selection in selections:
            with suppress(InputError):
                digests |= trust.compute_config_digests(resolve_unfiltered(**selection).conditions)
        return digests

    return study, replace(options, get_config_digests=get_config_digests)


@contextmanager
def open_run_directory(
    study: Study, options: RunOptions
) -> Iterator[tuple[RunDirectory, workers.TaskRunner | None]]:
    """Yield the study's run directory, and the cluster's runner, or None without a cluster."""
    code_change.check_package_unchanged()
    connection = workers.connect_cluster(options.scheduler) if options.scheduler else nullcontext()
    with connection as cluster_runner:
        find_conflict = partial(_find_resume_conflict, study, options, cluster_runner)
        directory = select_output_directory(study, options.out, options.shard, find_conflict)
        yield directory, cluster_runner


def _find_resume_conflict(
    study: Study,
    options: RunOptions,
    cluster_runner: workers.TaskRunner | None,
    directory: RunDirectory,
) -> str | None:
    """Return the reason why the study cannot resume in `directory`, or None if it can."""
    sources = warm_start.WarmStartSources(study, options.apply_trust)
    if sources.is_source(directory):
        return "a run cannot start from itself"
    if conflict := find_merge_conflict(directory.manifest, study.condition_index):
        return conflict
    # If `out` is set, resume from the stored warm-start copies even if their source has changed.
    if not options.out and (change := sources.detect_source_change(directory)):
        return change
    options.apply_trust(directory)
    if options.allow_changed_code:
        return None
    change = code_change.detect_code_change(
        directory, study, cluster_runner or workers.run_in_process
    )
    return change and f"{change} (`allow_changed_code` skips this check)"


def run_study[Result](
    study: Study, options: RunOptions, finish: Callable[[RunDirectory], Result]
) -> tuple[Result, list[Failure]]:
    """Run the pending trials, then call `finish` while the run directory is still locked.

    Returns the result of `finish`, and the trials that raised an exception.
    """
    code_files = {
        name: content
        for condition in study.conditions
        for name, content in condition.setup_factory.loader.serialize_files().items()
    }
    with (
        open_run_directory(study, options) as (directory, cluster_runner),
        interrupts.exit_on_signals(),
    ):
        checked_manifest = directory.manifest
        manifest = merge_manifest(
            checked_manifest, study.condition_index, [code_change.get_versions()]
        )
        sources = warm_start.WarmStartSources(study, options.apply_trust)
        missing_copies = sources.list_missing_copies(directory, manifest)
        with directory.lock_directory():
            if directory.manifest.model_dump() != checked_manifest.model_dump():
                raise InputError(
                    f"another run has just written to {directory.path}; run this again"
                )
            if not options.allow_changed_code:
                manifest.checked_by = code_change.compute_environment_digest()
            trust.add_trusted_digests(trust.compute_config_digests(study.conditions))
            directory.save_manifest(manifest, code_files)
            warm_start.save_copies(missing_copies)
            failures = _run_pending_jobs(study, options, directory, cluster_runner)
            directory.drop_superseded_rows(study.condition_index.entries)
            return finish(directory), failures


def _run_pending_jobs(
    study: Study,
    options: RunOptions,
    directory: RunDirectory,
    cluster_runner: workers.TaskRunner | None,
) -> list[Failure]:
    if not (jobs := list_pending_jobs(study, directory, options.shard)):
        return []
    completed_steps = [job.completed_steps for job in jobs]
    with (
        open_status_table(completed_steps, not (options.quiet or cluster_runner)) as status,
        nullcontext() if options.quiet else report_progress(directory, jobs, status),
    ):
        driver = Driver(directory, jobs, options.checkpoint_every, status, not cluster_runner)
        if cluster_runner:
            driver.run_jobs(cluster_runner)
        else:
            _run_on_local_workers(driver, options.jobs)
    return driver.failures


def _run_on_local_workers(driver: Driver, requested_count: int | None) -> None:
    """Run the driver's jobs on no more workers than the cores, the tasks and the memory allow.

    Each worker runs its own trials, unless sharing one trial's rollouts would use more workers.
    """
    jobs = driver.jobs
    conditions = {job.record.id: job.condition for job in jobs}.values()
    bytes_per_worker = max(condition.required_memory for condition in conditions)
    core_count = requested_count or workers.count_usable_cores()
    worker_count = max(1, min(core_count, get_memory_limit() // bytes_per_worker))
    sharing_count = min(worker_count, *(condition.tasks_per_step for condition in conditions))
    token = max(condition.setup_factory.loader.token for condition in conditions)
    # Only a slow domain is sure to gain from sharing, so only its last trial switches to it.
    is_slow = all(condition.has_slow_domain for condition in conditions)
    if len(jobs) >= sharing_count:
        with workers.start_local_pool(min(worker_count, len(jobs)), token) as runner:
            driver.run_jobs(runner, min_job_count=min(sharing_count, 2) if is_slow else 1)
    if next_job := driver.next_job:
        condition = next_job.condition if is_slow else None
        with workers.start_local_pool(
            sharing_count, token, parallel_rollouts=True, preloaded_condition=condition
        ) as runner:
            driver.run_jobs(runner)
