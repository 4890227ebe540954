"""Running tasks in this process, on local worker processes, or on a Dask cluster."""

import ctypes
import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import starmap
from typing import Any

from joblib import Parallel, cpu_count, delayed, effective_n_jobs, parallel_config
from joblib.externals.loky import process_executor
from joblib.parallel import LokyBackend
from threadpoolctl import ThreadpoolController, threadpool_limits

from coevo.config.sections import SetupFactory
from coevo.config.study import Condition
from coevo.experiments import interrupts
from coevo.experiments.tasks import execute_task
from coevo.plugins.loader import import_dependency
from coevo.rollouts.simulation_counts import SimulationCounts, add_counts, collect_counts
from domains.core.errors import InputError

# Maps pairs of (id, serialized task) to pairs of (id, result), in any order.
TaskRunner = Callable[[Iterable[tuple[int, bytes]]], Iterator[tuple[int, Any]]]
CONNECT_TIMEOUT_SECONDS = 5
# joblib replaces a worker whose memory has grown by this much, in case it leaks. Its default of
# 300 MB is less than JAX needs to compile an environment, so every new worker would recompile.
MAX_MEMORY_LEAK_BYTES = 4 * 2**30
_AFFINITY_VARIABLES = "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"


def _reset_cpu_affinity() -> None:
    """Undo any OpenMP binding of this thread to a single core, such as torch makes.

    Workers would inherit the binding, and all share that core.
    """
    if hasattr(os, "sched_setaffinity") and any(name in os.environ for name in _AFFINITY_VARIABLES):
        for library in ThreadpoolController().select(user_api="openmp").lib_controllers:
            for core_set_index in range(library.dynlib.omp_get_num_places()):
                cores = (ctypes.c_int * library.dynlib.omp_get_place_num_procs(core_set_index))()
                library.dynlib.omp_get_place_proc_ids(core_set_index, cores)
                os.sched_setaffinity(0, os.sched_getaffinity(0) | set(cores))


def count_usable_cores() -> int:
    """Return the number of cores that this process and its workers may use."""
    _reset_cpu_affinity()
    return int(cpu_count())


def _init_worker(driver_pid: int, start_method: str, token: str) -> None:
    """Make a local worker leave interrupts to its driver, and exit if the driver is killed.

    joblib reuses its workers from one run to the next while these arguments are equal, so a new
    `token` gets new workers.
    """

    def exit_when_orphaned() -> None:
        while os.getppid() == driver_pid:
            time.sleep(0.2)
        os._exit(1)

    # joblib stops its workers with SIGTERM.
    for number in set(interrupts.INTERRUPT_SIGNALS) - {signal.SIGTERM}:
        signal.signal(number, signal.SIG_IGN)
    process_executor._MAX_MEMORY_LEAK_SIZE = MAX_MEMORY_LEAK_BYTES
    multiprocessing.set_start_method(start_method, force=True)  # for a plug-in's subprocesses
    _reset_cpu_affinity()
    for name in _AFFINITY_VARIABLES:
        os.environ.pop(name, None)
    threading.Thread(target=exit_when_orphaned, daemon=True).start()


def _call_with_counts(
    function: Callable[..., Any], *arguments: Any
) -> tuple[Any, SimulationCounts]:
    """Return the result of a call, and what this worker has simulated since its last result."""
    return function(*arguments), collect_counts()


def _unpack_result(result: Any, counts: SimulationCounts) -> Any:
    """Return a worker's `result`, after adding its `counts` to this process's."""
    add_counts(counts)
    return result


def _unpack_task_result(
    task_id: int, result: Any, counts: SimulationCounts | None = None
) -> tuple[int, Any]:
    """Unpack a result of `execute_task`. An older release's worker sends an error and no counts."""
    return task_id, _unpack_result(result, counts or SimulationCounts())


def _make_streaming_runner(worker_count: int) -> TaskRunner:
    """Return a runner that yields the results of `worker_count` workers in order of completion."""

    def run_tasks(tasks: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, Any]]:
        # `max_nbytes` is as in `_RolloutPool`, so that joblib gives both the same workers.
        parallel = Parallel(
            worker_count, return_as="generator_unordered", batch_size=1, max_nbytes=None
        )
        calls = (delayed(execute_task)(*task) for task in tasks)
        with ExitStack() as stack:
            with interrupts.defer_signals():  # a partly started pool cannot be shut down
                results = stack.enter_context(closing(parallel(calls)))
            yield from starmap(_unpack_task_result, results)

    return run_tasks


class _RolloutPool:
    """Local workers that share the blocks of one trial.

    It submits calls to joblib's backend directly. `Parallel` polls for results every 10 ms, which
    would leave every worker idle for part of each round.
    """

    def __init__(self, worker_count: int, backend_settings: dict[str, Any]) -> None:
        self.worker_count = worker_count
        self.backend_settings = backend_settings

    @contextmanager
    def submit_calls(self, calls: Iterable[Callable[[], Any]]) -> Iterator[list[Future[Any]]]:
        """Start `calls`, and yield their futures. An exception in the block kills the workers."""
        backend = LokyBackend(nesting_level=0, **self.backend_settings)
        with Parallel(self.worker_count, backend, max_nbytes=None):
            try:
                with interrupts.defer_signals():  # a partly started pool cannot be shut down
                    futures = list(map(backend.submit, calls))
                yield futures
            except BaseException:
                backend.abort_everything(ensure_ready=False)
                raise

    def map_calls(
        self, function: Callable[..., Any], argument_tuples: Iterable[tuple[Any, ...]]
    ) -> Iterator[Any]:
        """Do the same as `itertools.starmap`, on the workers if there are several calls."""
        argument_tuples = list(argument_tuples)
        if len(argument_tuples) < 2:
            yield from starmap(function, argument_tuples)
            return
        calls = [partial(_call_with_counts, function, *arguments) for arguments in argument_tuples]
        with self.submit_calls(calls) as futures:
            yield from (_unpack_result(*future.result()) for future in futures)


def _preload_setup(setup_factory: SetupFactory, check_results: dict[str, Any]) -> None:
    """Build a setup, which a worker caches for its blocks, and give it the driver's checks."""
    setup_factory().domain.get_check_results().update(check_results)


def run_in_process(tasks: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, Any]]:
    """Run tasks in this process. This is the runner that needs no workers."""
    for task in tasks:
        with threadpool_limits(1):
            result = execute_task(*task)
        yield _unpack_task_result(*result)


@contextmanager
def start_local_pool(
    worker_count: int,
    token: str,
    parallel_rollouts: bool = False,
    preloaded_condition: Condition | None = None,
) -> Iterator[TaskRunner]:
    """Yield a runner that uses `worker_count` local worker processes.

    It runs trials in parallel, or with `parallel_rollouts`, runs one trial at a time and divides
    each generation's rollouts among the workers. Workers keep their modules and working directory,
    so each `token` gets new workers. Under `parallel_rollouts`, they start when they are first
    needed, or at once if there is a `preloaded_condition` for them to build.
    """
    _reset_cpu_affinity()
    default_method = multiprocessing.get_all_start_methods()[0]
    start_method = multiprocessing.get_start_method(allow_none=True) or default_method
    initargs = os.getpid(), start_method, token
    # Every process, including this one, gets one thread: workers × threads must fit the cores, and
    # rounding must not vary.
    settings = {"inner_max_num_threads": 1, "initializer": _init_worker, "initargs": initargs}
    with parallel_config("loky", **settings), threadpool_limits(1):
        # joblib cannot start workers from a daemonic process, and then runs tasks in this one.
        if not parallel_rollouts or effective_n_jobs(worker_count) == 1:
            yield _make_streaming_runner(worker_count)
            return
        pool = _RolloutPool(worker_count, settings)
        # The workers then start while this process calibrates the inputs and records its checks.
        preloads = []
        if condition := preloaded_condition:
            arguments = condition.setup_factory, dict(condition.check_results)
            preloads = [partial(_call_with_counts, _preload_setup, *arguments)] * worker_count
        with pool.submit_calls(preloads) as futures:
            yield lambda tasks: (
                _unpack_task_result(*execute_task(*task, pool.map_calls)) for task in tasks
            )
            for future in futures:
                with suppress(Exception):  # the trials have reported any error
                    _unpack_result(*future.result())


@contextmanager
def connect_cluster(address: str) -> Iterator[TaskRunner]:
    """Yield a runner that uses the Dask scheduler at this address."""
    distributed = import_dependency("distributed")
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        if not client.nthreads():
            logging.getLogger("coevo").warning("waiting for a worker to join %s", address)
            client.wait_for_workers(1)
        with parallel_config("dask", client=client) as config:
            # If the cluster reported only one thread, joblib would run the work in this process.
            config["backend"].effective_n_jobs = lambda _: max(2, sum(client.nthreads().values()))
            try:
                yield _make_streaming_runner(-1)
            except (CancelledError, distributed.KilledWorker) as error:
                cause = str(error).splitlines()[0]
                raise ConnectionError(
                    f"the cluster failed ({cause}); run the same command to resume"
                ) from None
