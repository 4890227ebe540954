"""The tasks that workers execute. They need no files, so they can run on any machine."""

import pickle
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from coevo.config.sections import SetupFactory
from coevo.core import package_digest
from coevo.core.records import Arrays, Checkpoint
from coevo.experiments.dask_rng import isolate_dask_rng
from coevo.experiments.trial_status import StatusAddress, StatusReporter
from coevo.learners.evaluation import ParallelMap
from coevo.learners.observation_samples import cache_observation_samples
from coevo.learners.warm_start import WarmStartGenomes
from coevo.provenance import regression_check
from coevo.rollouts.simulation_counts import SimulationCounts, collect_counts
from domains.core.errors import ContractError


def serialize_task(function: Callable[..., Any], *arguments: Any) -> bytes:
    """Serialize a function call, prefixed with the digest of coevo's source.

    Given arrays, Dask would scatter them to a worker, and they would be lost if that worker died.
    """
    return package_digest.IMPORTED_DIGEST.encode() + b" " + pickle.dumps((function, arguments))


def execute_task(
    task_id: int, task: bytes, parallel_map: ParallelMap | None = None
) -> tuple[int, Any, SimulationCounts]:
    """Execute a serialized task. Return `task_id`, the result, and what this process has simulated.

    If the task raises, the result is the traceback as text, so that the other tasks can continue.
    Keep this function's name and module: Dask hangs on a call that a worker cannot unpickle, so
    a worker with another release could not report the mismatch.
    """
    try:
        digest, _, call = task.partition(b" ")
        if digest.decode() != package_digest.IMPORTED_DIGEST:
            raise RuntimeError(
                f"this worker's coevo source has the digest {package_digest.IMPORTED_DIGEST}, but "
                f"the driver's has {digest.decode()}; install the same coevo everywhere, and "
                "restart the workers"
            )
        if "distributed" in sys.modules:
            isolate_dask_rng()
        function, arguments = pickle.loads(call)
        return task_id, function(*arguments, parallel_map=parallel_map), collect_counts()
    except Exception:
        return task_id, traceback.format_exc(), collect_counts()


def get_error_message(traceback_text: str) -> str:
    """Return the error message at the end of a traceback."""
    return traceback_text.strip().rpartition("\n")[2]


def advance_trial(
    setup_factory: SetupFactory,
    trial_index: int,
    state: Arrays,
    seconds: float,
    regression_phases: set[str],
    status_address: StatusAddress | None,
    check_results: dict[str, Any],
    parallel_map: ParallelMap | None,
) -> Checkpoint:
    """Train a trial for about `seconds`, and compute the regression outputs that are due.

    `regression_phases` is a subset of {"start", "end"}. The domain's checks in `check_results` are
    not repeated. The returned checkpoint has the complete state, but only the new records and
    regression outputs.
    """
    setup = setup_factory()
    setup.domain.get_check_results().update(check_results)
    is_resuming = "steps" in state  # otherwise `state` is empty, or has a warm start's genomes
    outputs = {}
    with cache_observation_samples():  # the start outputs calibrate their inputs as trial 0 does
        if "start" in regression_phases:
            outputs = regression_check.compute_regression_outputs(setup, trial_index, None)
            if not is_resuming:
                outputs[f"start/{regression_check.WITH_FIRST_STEP_KEY}"] = np.array(True)
        trial = setup.learner.start(setup, trial_index)
        if is_resuming:
            trial.load(state)
        elif state:
            trial.inherit_genomes(WarmStartGenomes(**state))
        trial.share = parallel_map
        if not is_resuming:
            trial.test_untrained()
    deadline = time.monotonic() + seconds
    reporter = StatusReporter(trial, status_address)
    trial.on_episodes = reporter.add_episodes
    while True:
        reporter.start_step()
        trial.step()
        if trial.is_finished or time.monotonic() >= deadline:
            break
    if trial.is_finished and trial.steps not in trial.records.get("curve.step", ()):
        raise ContractError(f"{setup.learner.label}'s trial must call `test` in its last step")
    state = trial.save()
    if "end" in regression_phases and trial.is_finished:
        outputs |= regression_check.compute_regression_outputs(setup, trial_index, state)
    return Checkpoint(trial.progress, trial.records, state, outputs)


def check_stored_trial(
    setup_factory: SetupFactory,
    trial_index: int,
    checkpoint: Checkpoint,
    replay: bool,
    parallel_map: ParallelMap | None,
) -> list[str]:
    """Return the names of the results that differ between the current code and a stored trial."""
    return regression_check.detect_regressions(setup_factory(), trial_index, checkpoint, replay)
