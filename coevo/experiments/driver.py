"""The driver, which schedules trials on workers in time slices, and stores the results.

Only the driver writes to the run directory.
"""

import time
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from coevo.core.files import write_text_atomic
from coevo.core.records import Checkpoint, append_records
from coevo.experiments import interrupts, tasks
from coevo.experiments.plan import Job
from coevo.experiments.trial_status import StatusTable, write_status
from coevo.experiments.workers import TaskRunner
from coevo.provenance.regression_check import is_current_release, select_start_outputs
from coevo.storage import checkpoints
from coevo.storage.run_directory import RunDirectory

TIME_SLICE_SECONDS = 3.0


class Failure(NamedTuple):
    """A trial that raised an exception."""

    condition: str
    trial: int
    traceback: str

    def __str__(self) -> str:
        cause = tasks.get_error_message(self.traceback)
        return f"trial {self.trial} of {self.condition} failed: {cause}"


class _ActiveTrial(NamedTuple):
    """A trial in progress. It is immutable, so an interrupt never finds it partly updated."""

    checkpoint: Checkpoint
    saved_steps: int
    saved_at: float

    @classmethod
    def from_saved(cls, checkpoint: Checkpoint) -> _ActiveTrial:
        """Return a trial whose `checkpoint` has no unsaved steps."""
        return cls(checkpoint, checkpoint.steps, time.monotonic())


class Driver:
    """Runs jobs until they finish or fail. A task's id is the index of its job.

    If `is_local`, the workers have this process's libraries, so they reuse its checks of a domain.
    """

    def __init__(
        self,
        run_directory: RunDirectory,
        jobs: list[Job],
        checkpoint_seconds: float,
        status: StatusTable,
        is_local: bool,
    ) -> None:
        self.run_directory = run_directory
        self.jobs = jobs
        self.checkpoint_seconds = checkpoint_seconds
        self.status = status
        self.is_local = is_local
        self.failures: list[Failure] = []
        self._ready_queue = deque(range(len(jobs)))
        self._active_trials: dict[int, _ActiveTrial] = {}

    @property
    def next_job(self) -> Job | None:
        """The job that is next to run, or None if every job has finished or failed."""
        return self.jobs[self._ready_queue[0]] if self._ready_queue else None

    def run_jobs(self, runner: TaskRunner, min_job_count: int = 1) -> None:
        """Run while at least `min_job_count` jobs remain, and save their progress at any exit."""
        try:
            # The task iterator ends whenever all unfinished jobs are running, so restart it.
            while len(self._ready_queue) >= min_job_count:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", ".*adjusting the input task iterator")
                    with closing(runner(self._iter_tasks())) as results:  # type: ignore[type-var]
                        for job_index, result in results:
                            self._handle_result(job_index, result)
        finally:
            # A second Ctrl-C must not lose the progress. Ignore an OSError, since a failed write
            # may be what stopped the run.
            with interrupts.defer_signals(), suppress(OSError):
                for job_index in list(self._active_trials):
                    self._save_checkpoint(job_index)

    def _iter_tasks(self) -> Iterator[tuple[int, bytes]]:
        seconds = min(TIME_SLICE_SECONDS, self.checkpoint_seconds)
        while self._ready_queue:
            job_index = self._ready_queue.popleft()
            job = self.jobs[job_index]
            if job_index not in self._active_trials:
                checkpoint = _load_initial_checkpoint(job)
                self._active_trials[job_index] = _ActiveTrial.from_saved(checkpoint)
                self._update_status(job_index, job.completed_steps, checkpoint)
            checkpoint = self._active_trials[job_index].checkpoint
            regression_phases = set()
            if job.stores_regression_outputs:
                regression_phases = {"end"} if checkpoint.regression_outputs else {"start", "end"}
            task = tasks.serialize_task(
                tasks.advance_trial,
                job.condition.setup_factory,
                job.trial_index,
                checkpoint.state,
                seconds,
                regression_phases,
                self.status.get_address(job_index),
                job.condition.check_results if self.is_local else {},
            )
            yield job_index, task

    def _handle_result(self, job_index: int, result: Checkpoint | str) -> None:
        """Record a task's checkpoint or traceback, and save or requeue its trial as needed."""
        job = self.jobs[job_index]
        trial = self._active_trials[job_index]
        previous = trial.checkpoint
        length = job.record.length
        if isinstance(result, str):
            self._record_failure(job, result)
            steps = length
        else:
            steps = result.steps
            checkpoint = result._replace(
                records=append_records(previous.records, result.records),
                regression_outputs=previous.regression_outputs | result.regression_outputs,
            )
            self._active_trials[job_index] = trial._replace(checkpoint=checkpoint)
            if previous.steps == job.completed_steps:  # the first result clears an earlier failure
                error_path = self.run_directory.get_error_path(job.record, job.trial_index)
                error_path.unlink(missing_ok=True)
        self._update_status(
            job_index, min(steps, length), self._active_trials[job_index].checkpoint
        )
        is_finished = steps >= length
        if not is_finished:
            self._ready_queue.appendleft(job_index)  # before new trials, so that few are in memory
        if is_finished or time.monotonic() - trial.saved_at >= self.checkpoint_seconds:
            self._save_checkpoint(job_index)
        if is_finished:
            del self._active_trials[job_index]

    def _update_status(self, job_index: int, steps: int, checkpoint: Checkpoint) -> None:
        write_status(self.status.rows[job_index : job_index + 1], steps, checkpoint.records)

    def _record_failure(self, job: Job, traceback: str) -> None:
        label = self.run_directory.manifest.format_label(job.record)
        self.failures.append(Failure(label, job.trial_index, traceback))
        write_text_atomic(self.run_directory.get_error_path(job.record, job.trial_index), traceback)

    def _save_checkpoint(self, job_index: int) -> None:
        job = self.jobs[job_index]
        trial = self._active_trials[job_index]
        if trial.checkpoint.steps > trial.saved_steps:
            path = self.run_directory.get_trial_path(job.record, job.trial_index)
            checkpoints.save_checkpoint(path, trial.checkpoint, job.record.agents)
            self._active_trials[job_index] = _ActiveTrial.from_saved(trial.checkpoint)


def _load_initial_checkpoint(job: Job) -> Checkpoint:
    """Return the checkpoint that `job` resumes from, or an empty one."""
    checkpoint = job.resume_path and checkpoints.load_checkpoint(job.resume_path)
    if not checkpoint:
        return Checkpoint(0, {}, {}, {})
    # End outputs describe the state at the previous length, so only start outputs are kept.
    outputs = select_start_outputs(checkpoint.regression_outputs)
    if job.stores_regression_outputs and not is_current_release(outputs):
        outputs = {}  # recompute them, so that later edits to the learner are detected
    return checkpoint._replace(regression_outputs=outputs)
