"""Measures how a study's time grows with workers, checkpoints and the number of trials."""

import itertools
import tempfile
import time
from pathlib import Path

from timing import SPEED_CONFIG, make_entity_count_options, measure_command

import coevo
from coevo.storage import checkpoints


def time_worker_counts(directories, *arguments):
    """Return the seconds of `coevo run` with one worker, and with two."""
    return [
        measure_command("run", *arguments, "--jobs", jobs, "--out", next(directories))[0]
        for jobs in (1, 2)
    ]


def time_sweeps(directories):
    for only in "G,dynamic", "G,D,static,dynamic":
        serial, parallel = time_worker_counts(directories, "threshold-sweep", "--only", only)
        print(
            f"a sweep of {only}: {serial:.1f} s on one worker, {parallel:.1f} s on two, "
            f"{serial / parallel:.2f}×"
        )


def time_checkpoints(directories):
    # Time the writes directly, since a difference between two complete runs would be mostly noise.
    write_times = []
    save_checkpoint = checkpoints.save_checkpoint

    def time_checkpoint(*arguments):
        start_time = time.perf_counter()
        save_checkpoint(*arguments)
        write_times.append(time.perf_counter() - start_time)

    checkpoints.save_checkpoint = time_checkpoint
    for copy_count, trial_count, generation_count in (6, 10, 500), (128, 1, 100):
        write_times.clear()
        start_time = time.perf_counter()
        overrides = {
            "domain.copies": copy_count,
            "trials": trial_count,
            "learner.generations": generation_count,
        }
        coevo.train("pairs", overrides, only="dynamic", jobs=1, out=next(directories), quiet=True)
        fraction = sum(write_times) / (time.perf_counter() - start_time)
        write_count = len(write_times)
        print(f"{2 * copy_count} agents: {write_count} checkpoints took {fraction:.1%} of the run")


def time_short_trials(directories):
    for trial_count in 100, 1000:
        options = ["--only", "dynamic", "--set", "learner.generations=20", "--trials", trial_count]
        seconds, megabytes = measure_command("run", *options, "--out", next(directories))
        milliseconds = seconds / trial_count * 1e3
        print(f"{trial_count} short trials: {milliseconds:.1f} ms each, peak {megabytes:.0f} MB")


def time_large_trial(directories):
    options = [*make_entity_count_options(64), "--set", "learner.generations=30"]
    serial, parallel = time_worker_counts(directories, SPEED_CONFIG, *options)
    print(f"one large trial: {serial:.1f} s on one worker, {parallel:.1f} s with parallel rollouts")


def time_grid_sweep(directories):
    values = ",".join(map(str, range(1, 21)))
    grid = [f"--sweep={key}={values}" for key in ("fitness.distance_threshold", "domain.steps")]
    options = ["--only", "G,dynamic", *grid, "--set", "learner.generations=20", "--trials", 2]
    run_directory = next(directories)
    run_seconds, _ = measure_command("run", *options, "--out", run_directory)
    plot_seconds, _ = measure_command("plot", run_directory)
    print(f"a 20 × 20 sweep: {run_seconds:.1f} s to run, {plot_seconds:.1f} s to plot")


with tempfile.TemporaryDirectory() as temporary_directory:
    directories = (Path(temporary_directory, str(index)) for index in itertools.count())
    # This first run compiles the kernels.
    measure_command("run", "--trials=1", "--set=learner.generations=1", "--out", next(directories))
    time_sweeps(directories)
    time_checkpoints(directories)
    time_short_trials(directories)
    time_large_trial(directories)
    time_grid_sweep(directories)
