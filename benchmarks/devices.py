"""Training time on the CPU and on a GPU, for the presets `balance` and `simple-spread`.

    python benchmarks/devices.py generations
    python benchmarks/devices.py studies OUTPUT_DIRECTORY

`generations` times one trial on one core, and `studies` times `coevo run`, including its start-up.
"""

import argparse
import os
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

from timing import measure_best_times, pin_to_one_core

import coevo

DEVICES = "cpu", "cuda"
METHODS = {
    "G": {"fitness.type": "G"},
    "D": {"fitness.type": "D"},
    "PPO": {"fitness.type": "G", "learner.type": "ppo"},
}
# One round of 2,048 episodes, which is the largest batch that coevo gives an external environment.
LARGE_BATCH = {"learner.optimiser": "es", "learner.population": 256, "learner.episodes": 8}
# The preset, its overrides, and the number of generations in each timed repeat.
GENERATION_CASES = [
    ("balance", {}, 1),
    ("balance", LARGE_BATCH, 1),
    ("simple-spread", {}, 10),
    ("simple-spread", LARGE_BATCH, 10),
]
# Each preset's overrides and worker counts. VMAS's study is short, since it is slow on a GPU.
STUDY_CASES = {
    "balance": ({"trials": 2, "learner.generations": 2, "domain.steps": 25}, [1, 6]),
    "simple-spread": ({"trials": 4, "learner.generations": 40}, [12]),
}


def make_generation_benchmark(preset, overrides, generation_count):
    trial = coevo.start(preset, overrides | {"learner.test_every": 10**6})
    return lambda: [trial.step() for _ in range(generation_count)], generation_count


def print_generation_times(presets):
    pin_to_one_core()
    print("| preset | batch | method | CPU | GPU | CPU time over GPU time |")
    for preset, overrides, generation_count in GENERATION_CASES:
        for method, method_settings in METHODS.items():
            if preset not in presets or (overrides and method == "PPO"):
                continue
            settings = overrides | method_settings
            benchmarks = [
                make_generation_benchmark(
                    preset, settings | {"domain.device": device}, generation_count
                )
                for device in DEVICES
            ]
            cpu_seconds, gpu_seconds = measure_best_times(benchmarks, rounds=2)
            print(
                f"| {preset} | {'large' if overrides else 'preset'} | {method} "
                f"| {cpu_seconds * 1000:,.1f} ms | {gpu_seconds * 1000:,.1f} ms "
                f"| {cpu_seconds / gpu_seconds:.2f} |",
                flush=True,
            )


def measure_study(preset, overrides, worker_count, run_directory):
    """Train `preset` under METHODS, and return the seconds that the command took."""
    settings = overrides | {
        f"conditions.{method}.{key}": value
        for method, method_settings in METHODS.items()
        for key, value in method_settings.items()
    }
    command = [sys.executable, "-m", "coevo", "run", preset, f"--out={run_directory}"]
    command += [f"--jobs={worker_count}", *(f"--set={k}={v}" for k, v in settings.items())]
    env = os.environ | ({"JAX_PLATFORMS": "cpu"} if settings["domain.device"] == "cpu" else {})
    start_time = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=env)
    return time.perf_counter() - start_time


def print_study_times(presets, output_directory):
    output_directory.mkdir(parents=True)  # an existing run would be resumed instead of trained
    print("| preset | workers | device | time | mean final G, by method |")
    for preset in presets:
        overrides, worker_counts = STUDY_CASES[preset]
        for worker_count, device in product(worker_counts, DEVICES):
            run_directory = output_directory / f"{preset}-{device}-{worker_count}"
            settings = overrides | {"domain.device": device}
            seconds = measure_study(preset, settings, worker_count, run_directory)
            finals = coevo.load(run_directory).trials.groupby("condition")["final"].mean()
            print(
                f"| {preset} | {worker_count} | {device} | {seconds:.0f} s "
                f"| {finals.round(2).to_dict()} |",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("measurement", choices=["generations", "studies"])
    parser.add_argument("output_directory", nargs="?", type=Path, default="runs/devices")
    parser.add_argument("--preset", action="append", choices=STUDY_CASES)
    arguments = parser.parse_args()
    selected_presets = arguments.preset or list(STUDY_CASES)
    if arguments.measurement == "generations":
        print_generation_times(selected_presets)
    else:
        print_study_times(selected_presets, arguments.output_directory)
