"""The position and the latest test score of each trial, which change while its task runs."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

import numpy as np

from coevo.core.records import Arrays
from coevo.learners.protocol import Trial

# `steps` is in the unit of the learner's length, and includes a fraction of the current step.
_STATUS_DTYPE = np.dtype([("steps", float), ("G", float)])
MIN_UPDATE_SECONDS = 0.2
_MAX_STEP_FRACTION = 0.99  # a step is unfinished until its test has run


class StatusAddress(NamedTuple):
    """The location of one job's status, which any process on the driver's machine can write."""

    path: str
    job_index: int


class StatusTable(NamedTuple):
    """The `steps` and `G` of each job, as the structured array `rows` [job].

    `path` is the temporary file that `rows` is mapped to, or None if only the driver writes them.
    """

    rows: np.ndarray
    path: str | None

    def get_address(self, job_index: int) -> StatusAddress | None:
        """Return where a job's task is to write its status, or None if it is to write none."""
        return StatusAddress(self.path, job_index) if self.path else None


@contextmanager
def open_status_table(completed_steps: list[int], is_shared: bool) -> Iterator[StatusTable]:
    """Yield a table of jobs with `completed_steps`. If it `is_shared`, tasks can write to it."""
    rows = [(steps, np.nan) for steps in completed_steps]
    table = StatusTable(np.array(rows, _STATUS_DTYPE), None)
    with ExitStack() as stack:
        with suppress(OSError):  # without a writable directory, progress is shown only by task
            if is_shared:
                directory = stack.enter_context(
                    tempfile.TemporaryDirectory(prefix="coevo-", ignore_cleanup_errors=True)
                )
                path = f"{directory}/status"
                table.rows.tofile(path)
                table = StatusTable(np.memmap(path, _STATUS_DTYPE, "r+"), path)
        yield table


def write_status(row: np.ndarray, steps: float, records: Arrays) -> None:
    """Set a job's `row` [1] to `steps`, and to the last test in `records` if they have any."""
    row["steps"] = steps
    if len(scores := records.get("curve.G", np.empty(0))):
        row["G"] = scores[-1]


class StatusReporter:
    """Writes a running trial's status to `address`, unless that is None."""

    def __init__(self, trial: Trial, address: StatusAddress | None) -> None:
        self.trial = trial
        self._row: np.ndarray | None = None
        if address:
            with suppress(OSError):  # the file may have been deleted during a long run
                offset = address.job_index * _STATUS_DTYPE.itemsize
                self._row = np.memmap(address.path, _STATUS_DTYPE, "r+", offset, shape=1)
        learner = trial.setup.learner
        has_budget = learner.length_key == "budget"
        self._episodes_per_unit = 1 if has_budget else learner.count_episodes_per_step(trial.setup)
        self._max_increment = np.inf if has_budget else _MAX_STEP_FRACTION
        self._max_steps = learner.length - 1 + _MAX_STEP_FRACTION
        self._updated_at = -np.inf
        self._initial_steps = trial.progress
        self._episode_count = 0

    def start_step(self) -> None:
        """Report the steps and tests so far. Call it before each `Trial.step`."""
        self._initial_steps = self.trial.progress
        self._episode_count = 0
        self.add_episodes(0)

    def add_episodes(self, episode_count: int) -> None:
        """Report that the current step has run `episode_count` more training episodes."""
        self._episode_count += episode_count
        if self._row is None or time.monotonic() < self._updated_at + MIN_UPDATE_SECONDS:
            return
        increment = self._episode_count / (self._episodes_per_unit or np.inf)
        steps = self._initial_steps + min(increment, self._max_increment)
        write_status(self._row, min(steps, self._max_steps), self.trial.records)
        self._updated_at = time.monotonic()
