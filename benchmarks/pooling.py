"""Times a generation of partial pooling against one of separate subpopulations, in the suite."""

from timing import measure_best_times, pin_to_one_core

import coevo

WORLDS = "pairs", "crowd", "relay", "mirror", "coupled", "compass", "scatter", "depots"
GENERATION_COUNT = 3


def make_benchmark(world, fitness, pooled):
    """Return a benchmark whose generations have four rounds of two episodes, whatever the noise."""
    learner = {"pooled": pooled, "generations": 1000, "test_every": 1}
    trial = coevo.start({"worlds": [world], "fitness": {"type": fitness}}, {"learner": learner})
    trial.rounds.plan_rounds = lambda: [2] * 4
    return lambda: [trial.step() for _ in range(GENERATION_COUNT)], GENERATION_COUNT


pin_to_one_core()
for world in WORLDS:
    cells = []
    for fitness in "D_IND+", "G":
        benchmarks = [make_benchmark(world, fitness, pooled) for pooled in (False, "partial")]
        separate, partial = measure_best_times(benchmarks, rounds=4)
        cells.append(f"{fitness} {1e3 * separate:5.1f} ms, partial {partial / separate:.2f}×")
    print(f"{world:8}", " | ".join(cells), flush=True)
