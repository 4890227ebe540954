"""A process-local count of the steps that external environments have executed."""

import threading

_lock = threading.Lock()
_step_count = 0


def add_simulator_steps(step_count: int) -> None:
    """Add `step_count` steps to this process's total."""
    global _step_count
    with _lock:
        _step_count += step_count


def get_simulator_step_count() -> int:
    """Return how many steps external environments have executed in this process.

    One step of one episode counts as 1, whether it belongs to training, a replay, a branch or a
    check. A batched environment steps every row of its batch, so all of those rows count.
    """
    return _step_count
