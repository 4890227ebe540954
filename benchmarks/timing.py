"""Timing helpers that the benchmarks share."""

import os
import subprocess
import sys
import time
from pathlib import Path

import coevo

SPEED_CONFIG = Path(__file__).with_name("speed.toml")


def pin_to_one_core():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def measure_best_times(benchmarks, rounds=7):
    """Return the best seconds per unit of each of `benchmarks`, a pair (function, unit count).

    The benchmarks are interleaved, so that changes in the machine's load affect them equally.
    """
    best_seconds = [float("inf")] * len(benchmarks)
    for _ in range(rounds + 1):  # the first round compiles
        for index, (function, unit_count) in enumerate(benchmarks):
            start_time = time.perf_counter()
            function()
            best_seconds[index] = min(
                best_seconds[index], (time.perf_counter() - start_time) / unit_count
            )
    return best_seconds


def make_generation_benchmark(config, overrides, only=None, generation_count=10):
    """Return a benchmark for `measure_best_times` that runs `generation_count` generations.

    Ten generations include one test of the champion. The optimiser is `ga`, which has one iteration
    per generation, as the baselines do.
    """
    trial = coevo.start(config, {"learner.optimiser": "ga"} | overrides, only=only)
    return lambda: [trial.step() for _ in range(generation_count)], generation_count


def make_entity_count_overrides(pair_count):
    """Return the overrides that give speed.toml `pair_count` each of rovers, drones and POIs."""
    return {
        f"domain.{group}.count": pair_count
        for group in ("agents.rover", "agents.drone", "pois.poi")
    }


def make_entity_count_options(pair_count):
    """Return the result of `make_entity_count_overrides` as command-line options."""
    overrides = make_entity_count_overrides(pair_count)
    return [f"--set={key}={count}" for key, count in overrides.items()]


# This reads VmHWM, because getrusage would also count the parent process's peak memory.
_PEAK_MEMORY_SCRIPT = """
import pathlib, sys, psutil
from coevo.commands.main import main
try:
    main(sys.argv[1:])
finally:
    processes = psutil.Process(), *psutil.Process().children()
    statuses = (pathlib.Path(f"/proc/{process.pid}/status").read_text() for process in processes)
    print(sum(int(status.split("VmHWM:")[1].split()[0]) for status in statuses))
"""


def measure_command(*arguments, env=None):
    """Run a coevo command, and return its seconds and the peak MB of it and its workers."""
    command = [sys.executable, "-c", _PEAK_MEMORY_SCRIPT, *map(str, arguments)]
    start_time = time.perf_counter()
    process = subprocess.run(
        command, capture_output=True, text=True, check=True, env=os.environ | (env or {})
    )
    return time.perf_counter() - start_time, int(process.stdout.split()[-1]) / 1024
