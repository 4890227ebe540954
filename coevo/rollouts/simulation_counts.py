"""Counts of what external environments simulate, by purpose.

The counts are local to a process. A worker sends its own with each result, and the driver adds them
up. They depend on the workers and on interruptions, so they are printed but never stored.
"""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from domains.external.step_counter import get_simulator_step_count

Purpose = Literal["training", "tests", "counterfactuals"]
# Keyed by purpose, or "total", and by unit: "steps" or "episodes".
SimulationCounts = Counter[tuple[str, str]]

_lock = threading.Lock()  # Dask's workers are threads
_counts = SimulationCounts()
_collected_step_count = 0


@contextmanager
def count_simulation(purpose: Purpose, episode_count: int = 0) -> Iterator[None]:
    """Attribute the block's simulator steps to `purpose`. They make `episode_count` episodes, or
    an unknown number if that is 0."""
    initial_step_count = get_simulator_step_count()
    yield
    if step_count := get_simulator_step_count() - initial_step_count:
        add_counts(Counter({(purpose, "steps"): step_count, (purpose, "episodes"): episode_count}))


@contextmanager
def count_as_checks() -> Iterator[None]:
    """Count the block's simulator steps only in the total, even if it trains or tests a team."""
    counts = collect_counts()
    try:
        yield
    finally:
        counts["total", "steps"] += collect_counts()["total", "steps"]
        add_counts(counts)


def add_counts(counts: SimulationCounts) -> None:
    """Add a result of `collect_counts`, from any process, to this process's counts."""
    with _lock:
        _counts.update(counts)


def collect_counts() -> SimulationCounts:
    """Return this process's counts, and reset them to 0."""
    global _collected_step_count
    with _lock:
        counts = _counts.copy()
        _counts.clear()
        step_count = get_simulator_step_count()
        counts["total", "steps"] += step_count - _collected_step_count
        _collected_step_count = step_count
    return counts


def convert_to_episodes(counts: SimulationCounts) -> dict[str, int]:
    """Return the episodes of each purpose, or an empty dict if no episode was counted.

    Counterfactuals and checks simulate parts of episodes, so their steps are divided by the mean
    length of the other episodes.
    """
    episode_counts = {purpose: counts[purpose, "episodes"] for purpose in ("training", "tests")}
    step_count = sum(counts[purpose, "steps"] for purpose in episode_counts)
    if not step_count:
        return {}
    mean_length = step_count / sum(episode_counts.values())
    counterfactual_steps = counts["counterfactuals", "steps"]
    other_steps = max(counts["total", "steps"] - step_count - counterfactual_steps, 0)
    return episode_counts | {
        "replays and branches": round(counterfactual_steps / mean_length),
        "input scaling and checks": round(other_steps / mean_length),
    }
