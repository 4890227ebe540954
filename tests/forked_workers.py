"""A multiprocessing context whose workers fork from a server that has already imported coevo.

joblib's own workers each spend over a second on imports. These start at once, and like those they
inherit no state from the test's process. A command that runs in a subprocess uses joblib's own.
"""

import multiprocessing
import os
from multiprocessing.context import ForkServerContext, ForkServerProcess

from threadpoolctl import threadpool_limits

PRELOADED_MODULES = [
    "__main__",
    __name__,
    "coevo.experiments.workers",
    "coevo.learners.ccea.learner",
    "domains.rover.domain",
    "pytest",
    "tests.support",
]


class WorkerProcess(ForkServerProcess):
    """A process that gets its parent's current environment, and joblib's `env`."""

    def __init__(self, env, **options):
        super().__init__(**options)
        self.environment = os.environ | env

    def run(self):
        os.environ.clear()
        os.environ.update(self.environment)
        threadpool_limits(int(os.environ["OPENBLAS_NUM_THREADS"]))  # NumPy is already loaded
        # A worker exits unless its parent is the driver, and this one's is the server.
        driver = multiprocessing.parent_process()
        os.getppid = lambda: driver.pid if driver.is_alive() else 1
        super().run()


class WorkerContext(ForkServerContext):
    Process = WorkerProcess

    def __init__(self):
        self.set_forkserver_preload(PRELOADED_MODULES)
