"""Times a trial under `influence = "narrowing"` against a trial under causal influence."""

from timing import measure_best_times, pin_to_one_core

import coevo

INFLUENCES = "causal", "narrowing"


def make_trial_benchmark(preset, influence):
    def run_trial():
        trial = coevo.start(
            preset, {"learner.generations": 100, "fitness.influence": influence}, only="causal"
        )
        while not trial.is_finished:
            trial.step()

    return run_trial, 1


if __name__ == "__main__":
    pin_to_one_core()
    for preset in "pairs", "relay":
        benchmarks = [make_trial_benchmark(preset, influence) for influence in INFLUENCES]
        causal_seconds, narrowing_seconds = measure_best_times(benchmarks, rounds=2)
        ratio = narrowing_seconds / causal_seconds
        print(f"{preset}: {narrowing_seconds:.2f} s against {causal_seconds:.2f} s, {ratio:.2f}")
