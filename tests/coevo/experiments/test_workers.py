import os
import time

import numpy as np

from coevo.experiments import tasks, workers


def allocate_memory(megabytes, parallel_map):
    np.test_buffer = np.ones(megabytes * 2**20, np.uint8)  # outlives the task
    time.sleep(1.1)  # joblib checks a worker's memory once a second
    return os.getpid()


def test_a_worker_is_kept_after_allocating_as_much_as_a_jax_compilation():
    sizes = [0, 0, 400, 400, 0, 0]
    with workers.start_local_pool(2, "grows", parallel_rollouts=False) as runner:
        results = runner(
            (index, tasks.serialize_task(allocate_memory, size)) for index, size in enumerate(sizes)
        )
        pids = {pid for _, pid in results}
    assert all(type(pid) is int for pid in pids)
    assert len(pids) <= 2
