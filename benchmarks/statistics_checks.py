"""Checks the coverage of intervals and the false positive rate of tests, and times `coevo compare`.

Usage: statistics_checks.py coverage|false-alarms|scale. The first two begin by training the real
trials that they sample from.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats
from timing import measure_command

import coevo
from coevo.formats import marl_eval
from coevo.results import aggregates, statistics

STUDY_COUNT = 1000
CONFIG = {
    "worlds": ["poi-capture", "pairs", "relay", "decoy", "grid"],
    "trials": 40,
    "learner": {"generations": 100, "optimiser": "ga"},
    "conditions": {"G": {"fitness": {"type": "G"}}, "D_IND": {"fitness": {"type": "D_IND"}}},
}


def load_final_shares():
    """Return the final shares of the upper bound in many real trials: [method, world, trial]."""
    trials = coevo.train(CONFIG, out="runs/many-finals", quiet=True).trials
    return trials["share"].to_numpy().reshape(5, 2, -1).swapaxes(0, 1)


def compute_coverage(interval, truth):
    return float(np.mean((interval[0] <= truth + 1e-9) & (interval[1] >= truth - 1e-9)))


def print_coverage():
    """Print how often intervals cover the truth, in small studies resampled from real trials.

    All the real trials together are taken as the truth.
    """
    shares = load_final_shares()
    rng = np.random.default_rng(0)
    for trial_count in 5, 10, 20:
        for population in shares.reshape(10, -1):
            samples = rng.choice(population, (trial_count, 4 * STUDY_COUNT))
            truth = population.mean()
            bounded_interval = statistics.compute_confidence_interval(samples, 0, 1)
            student_interval = statistics.compute_confidence_interval(samples)
            print(
                f"{trial_count} trials, mean {truth:.3f}: the interval covers "
                f"{compute_coverage(bounded_interval, truth):.0%}, "
                f"Student's {compute_coverage(student_interval, truth):.0%}"
            )
    for trial_count in 5, 10:
        G, D_IND = (
            [rng.choice(population, (STUDY_COUNT, trial_count)) for population in method]
            for method in shares
        )
        for name, samples, method in ("G", G, shares[0]), ("D_IND", D_IND, shares[1]):
            interval = aggregates.compute_bootstrap_interval(aggregates.compute_iqm, samples)[1:]
            truth = stats.trim_mean(method, 0.25, None)
            coverage = compute_coverage(interval, truth)
            print(f"{trial_count} trials: the IQM of {name} is covered in {coverage:.1%}")
        interval = aggregates.compute_bootstrap_interval(
            lambda samples: aggregates.compute_improvement_probability(samples[:5], samples[5:]),
            D_IND + G,
            1000,
        )[1:]
        truth = aggregates.compute_improvement_probability(list(shares[1]), list(shares[0]))
        coverage = compute_coverage(interval, truth)
        print(f"{trial_count} trials: the improvement is covered in {coverage:.1%}")


def write_curves(path, G, is_paired=False):
    """Write `G` [world, method, trial, test] to a marl-eval file, and return its path.

    The methods have the same run names, and so get a paired test, only if `is_paired`.
    """
    steps = 1000 * np.arange(G.shape[3])
    trials = []
    for world, method, trial in np.ndindex(G.shape[:3]):
        seed = trial if is_paired else method * G.shape[2] + trial
        names = "coevo", f"world {world}", f"method {method}", f"seed_{seed}"
        trials.append(marl_eval.TrialRecord(*names, steps, G[world, method, trial]))
    path.write_text(marl_eval.format_trials(trials))
    return path


def print_false_positive_rates(directory):
    """Print how often five methods appear to differ when all are resampled from the same curves."""
    points = coevo.train(CONFIG, out="runs/many-finals", quiet=True).points
    curves = points["share"].to_numpy().reshape(5, 2, 40, -1)
    rng = np.random.default_rng(0)
    for method_index, name in enumerate(CONFIG["conditions"]):
        for trial_count in 5, 10:
            positive_counts = {"Welch's test": 0, "the paired test": 0}
            for _ in range(STUDY_COUNT // 2):
                G = np.array(
                    [
                        world_curves[rng.integers(40, size=(5, trial_count))]
                        for world_curves in curves[:, method_index]
                    ]
                )
                for test, is_paired in zip(positive_counts, (False, True), strict=True):
                    table = coevo.compare(write_curves(directory / "a.json", G, is_paired)).worlds
                    positive_counts[test] += table[["significant", "area_significant"]].any(
                        axis=None
                    )
            for test, count in positive_counts.items():
                rate = 2 * count / STUDY_COUNT
                print(
                    f"{name}, {trial_count} trials: {test} shows a difference "
                    f"in {rate:.1%} of studies"
                )


def time_comparisons(directory):
    for shape in (20, 10, 20), (200, 10, 20), (20, 10, 200):
        G = np.random.default_rng(0).random((*shape, 21)).cumsum(axis=-1)
        seconds, megabytes = measure_command(
            "compare", write_curves(directory / "a.json", G), "--out", directory
        )
        print(f"worlds × methods × trials = {shape}: {seconds:.1f} s, {megabytes:.0f} MB")
    config = {
        "extends": "poi-capture",
        "trials": 20,
        "learner": {"population": 4, "episodes": 1, "generations": 4, "test_every": 1},
        "worlds": {f"w{index}": {"domain": {"steps": 5 + index}} for index in range(20)},
        "conditions": {f"m{index}": {"seed": index} for index in range(10)},
    }
    coevo.train(config, only=[*config["conditions"]], out=directory / "run", quiet=True)
    seconds, megabytes = measure_command("compare", directory / "run")
    print(f"a run directory of (20, 10, 20): {seconds:.1f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        if sys.argv[1] == "coverage":
            print_coverage()
        else:
            commands = {"false-alarms": print_false_positive_rates, "scale": time_comparisons}
            commands[sys.argv[1]](Path(temporary_directory))
