"""Times a generation of the default optimiser against one of `ga`, in the suite's worlds and in
VMAS's `balance`. Arguments select worlds by name."""

import sys

from threadpoolctl import threadpool_limits
from timing import measure_best_times, pin_to_one_core

import coevo

WORLDS = "pairs", "crowd", "relay", "mirror", "coupled", "compass", "scatter", "depots"
FITNESSES_BY_WORLD = dict.fromkeys(WORLDS, ("D_IND+", "G")) | {"balance": ("G",)}
GENERATION_COUNT = 4


def start_trial(world, fitness, optimiser):
    learner = {"optimiser": optimiser, "generations": 1000, "test_every": GENERATION_COUNT}
    return coevo.start({"worlds": [world], "fitness": {"type": fitness}}, {"learner": learner})


def make_benchmark(trial):
    return lambda: [trial.step() for _ in range(GENERATION_COUNT)], GENERATION_COUNT


pin_to_one_core()
for world in sys.argv[1:] or FITNESSES_BY_WORLD:
    cells = []
    for fitness in FITNESSES_BY_WORLD[world]:
        trials = [start_trial(world, fitness, optimiser) for optimiser in ("ga", "adaptive")]
        with threadpool_limits(1):  # as in training; it must follow the import of torch
            ga, default = measure_best_times(list(map(make_benchmark, trials)), rounds=5)
        round_count = len(trials[1].rounds.plan_rounds())  # the noise sets it, and `ga` has 1
        cells.append(
            f"{fitness} ga {1e3 * ga:5.1f} ms, default {default / ga:.2f}× in {round_count} rounds"
        )
    print(f"{world:8}", " | ".join(cells), flush=True)
