"""Checks the five Q-learning presets against their reference values, and times them on one core."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import numpy_q_baseline
import pandas as pd
from timing import measure_best_times, measure_command, pin_to_one_core

import coevo

REFERENCE = pd.read_csv(Path(__file__).parents[1] / "tests/data/q-learning.csv")
EPISODE_COUNTS = {
    "beach": 10_000,
    "beach-extended": 4000,
    "gridworld": 1250,
    "gridworld-large": 250,
}


def run_coevo_trials(setup, episode_count):
    """Run as many trials as the baseline does, and return the performance [episode, trial]."""
    trials = (setup.learner.start(setup, index) for index in range(numpy_q_baseline.TRIAL_COUNT))
    return np.array([trial.step(episode_count) for trial in trials]).T


def print_speed_comparison(preset, episode_count):
    setup = coevo.build(preset, only="DRiP")
    steps_per_trial = episode_count * setup.domain.steps * len(setup.domain.roster)
    step_count = numpy_q_baseline.TRIAL_COUNT * steps_per_trial
    final_G = {}

    def record_final_G(run_trials):
        final_G[run_trials] = run_trials(setup, episode_count)[-20:].mean()

    implementations = run_coevo_trials, numpy_q_baseline.run_trials
    benchmarks = [(partial(record_final_G, function), step_count) for function in implementations]
    coevo_seconds, numpy_seconds = measure_best_times(benchmarks, rounds=2)
    print(
        f"{preset}: {1e-6 / coevo_seconds:.0f} against NumPy's {1e-6 / numpy_seconds:.1f} "
        f"million agent-steps/s, {numpy_seconds / coevo_seconds:.1f}×; "
        f"they reach {' and '.join(f'{G:.4g}' for G in final_G.values())}"
    )


for preset in "beach", "gridworld":
    coevo.start(preset, only="G").step(1)  # compile

with tempfile.TemporaryDirectory() as temporary_directory:
    costs = []
    gaps = []  # from the reference values, as fractions of the tolerance
    for preset, rows in REFERENCE.groupby("preset", sort=False):
        run_directory = Path(temporary_directory, preset)
        costs.append(measure_command("run", preset, "--out", run_directory))
        summary = coevo.load(run_directory).summary
        merged = rows.merge(summary, on="condition", suffixes=("", "_actual"))
        error = np.hypot(merged["sd"] / np.sqrt(merged["trials"]), merged["sem"])
        gaps += list(abs(merged["mean"] - merged["mean_actual"]) / np.maximum(4 * error, 0.01))
    seconds, megabytes = np.transpose(costs)
    print(f"five presets: {seconds.sum():.1f} s; peak {megabytes.max():.0f} MB")
    print(
        f"{sum(gap <= 1 for gap in gaps)} of {len(REFERENCE)} rows met; "
        f"the worst used {max(gaps):.0%} of its tolerance"
    )

pin_to_one_core()
for preset, episode_count in EPISODE_COUNTS.items():
    print_speed_comparison(preset, episode_count)

for agent_count in 100, 1000, 10_000:
    overrides = {"domain.agents": agent_count, "domain.capacity": agent_count * 7 // 100}
    trial = coevo.start("beach", overrides, only="DRiP")
    (seconds,) = measure_best_times([(partial(trial.step, 1000), 1000 * agent_count)], rounds=3)
    print(f"Beach with {agent_count:,} agents: {seconds * 1e9:.1f} ns per agent-step")
