import random

from dask.sizeof import sizeof
from distributed.protocol.compression import byte_sample

from coevo.experiments import tasks


def draw_as_dask_does(parallel_map):
    state = random.getstate()
    sizeof(list(range(1000)))
    byte_sample(memoryview(bytes(1000)), 10, 5)
    return random.getstate() == state


def test_dask_does_not_advance_the_global_generator_during_a_task():
    _, is_state_unchanged, _ = tasks.execute_task(0, tasks.serialize_task(draw_as_dask_does))
    assert is_state_unchanged is True
