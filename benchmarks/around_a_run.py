"""Times the commands that analyse a run, on small and large teams, on one core.

It also compares the time of a diagnosis with that of one trial.
"""

import itertools
import tempfile
from pathlib import Path

from timing import measure_best_times, measure_command, pin_to_one_core

import coevo

pin_to_one_core()
with tempfile.TemporaryDirectory() as temporary_directory:
    paths = (Path(temporary_directory, str(index)) for index in itertools.count())

    def train_pairs(overrides, only):
        return coevo.train("pairs", overrides, only=only, out=next(paths), quiet=True)

    def time_command(*arguments, suffix=""):
        """Return the best of two times, each with a new output path that ends in `suffix`."""
        output_paths = [next(paths).with_suffix(suffix) for _ in range(2)]
        return min(measure_command(*arguments, "--out", path)[0] for path in output_paths)

    for only in "dynamic", "causal", None:
        benchmarks = [
            (lambda only=only: coevo.diagnose("pairs", only=only).table, 1),
            (lambda only=only: train_pairs({"trials": 1}, only or "G"), 1),
        ]
        diagnose_seconds, train_seconds = measure_best_times(benchmarks, rounds=2)
        selection = ["--only", only] if only else []
        diagnose_cli_seconds = time_command("diagnose", "pairs", *selection, suffix=".csv")
        train_cli_seconds = time_command("run", "pairs", "--only", only or "G", "--trials", 1)
        print(
            f"diagnose {only or 'all six'} against one trial of {only or 'G'}: "
            f"{diagnose_seconds:.2f} and {train_seconds:.2f} s from Python, "
            f"{diagnose_cli_seconds:.1f} and {train_cli_seconds:.1f} s as commands",
            flush=True,
        )

    for copy_count in 6, 128:
        overrides = {"domain.copies": copy_count, "learner.generations": 20, "trials": 5}
        run_directory = train_pairs(overrides, "dynamic").path
        warm_start_options = [
            f"--set=learner.start_from={run_directory}",
            f"--set=domain.copies={copy_count}",
            "--set=learner.generations=1",
            f"--out={next(paths)}",
        ]
        commands = {
            "diagnose": ["diagnose", run_directory],
            "evaluate": ["evaluate", run_directory, "--generation", 10],
            "crossplay": ["crossplay", run_directory],
            "table": ["table", run_directory],
            "plot, four figures": ["plot", run_directory, "--agents", "--training", "--diversity"],
            "five warm starts": ["run", "pairs", "--only", "dynamic", *warm_start_options],
        }
        times = (
            f"{name} {measure_command(*arguments)[0]:.1f} s" for name, arguments in commands.items()
        )
        print(f"{2 * copy_count} agents: {', '.join(times)}", flush=True)
