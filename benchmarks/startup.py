"""Measures the time of `coevo --help` and of a first generation, and a large team's peak memory."""

import os
import subprocess
import sys
import tempfile
import time

from timing import SPEED_CONFIG, make_entity_count_options, measure_command

FIRST_GENERATION = (
    "import coevo.experiments.study_runner as _, coevo; coevo.start(only='dynamic').step()"
)


def time_python(*arguments, **env):
    """Return the seconds of a Python process, with the variables `env` added to its environment."""
    start_time = time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments], check=True, capture_output=True, env=os.environ | env
    )
    return time.perf_counter() - start_time


with tempfile.TemporaryDirectory() as temporary_directory:
    print(f"coevo --help: {min(time_python('-m', 'coevo', '--help') for _ in range(5)):.2f} s")
    cold_seconds, *warm_times = (
        time_python("-c", FIRST_GENERATION, NUMBA_CACHE_DIR=temporary_directory) for _ in range(4)
    )
    print(f"first generation: {cold_seconds:.1f} s compiling, {min(warm_times):.1f} s warm")
    options = ["--set=domain.steps=500", "--set=learner.generations=2", "--trials=1", "--jobs=1"]
    count_options = make_entity_count_options(64)
    scenarios = {
        "pairs": ["pairs", "--only", "dynamic", "--set=domain.copies=64"],
        "mingled": [SPEED_CONFIG, "--set=fitness.type=D_IND", *count_options],
    }
    for name, scenario in scenarios.items():
        run_directory = f"{temporary_directory}/{name}"
        _, megabytes = measure_command("run", *scenario, *options, "--out", run_directory)
        print(f"128 agents × 500 steps × 64 teams × 8 episodes, {name}: {megabytes:.0f} MB")
