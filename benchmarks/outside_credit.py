"""Times fitnesses in the worlds of `outside-suite`, and D_MODEL's growth with the team's size."""

import time
import tracemalloc

from timing import measure_best_times, pin_to_one_core

import coevo
from coevo.rollouts.runner import BatchLayout, roll_out

CONFIG = "outside-suite"
FITNESSES_BY_WORLD = {
    "navigation-12": ["D_MODEL"],
    "flocking-8": ["D_MODEL"],
    "balance": ["D_MODEL"],
    "speaker-listener": ["D_MODEL", "D", "D_IND+"],
    "spread-6": ["D_MODEL", "D", "D_IND+"],
}


def start_warmed_up_trial(world, fitness, overrides):
    """Return a trial that has compiled and calibrated, with one iteration per generation."""
    learner = {"learner.episodes": 8, "learner.test_every": 1000, "policy.scaling": "none"}
    settings = learner | {"conditions.G.fitness.type": fitness} | overrides
    trial = coevo.start(CONFIG, settings, only="G", world=world)
    for _ in range(3):
        trial.step()
    return trial


def measure_model_cost(agent_count):
    """Return the milliseconds and megabytes that D_MODEL adds to an iteration of 128 episodes."""
    overrides = {"worlds.navigation-12.domain.args.n_agents": agent_count, "learner.episodes": 2}
    trial = start_warmed_up_trial("navigation-12", "D_MODEL", overrides)
    setup = trial.setup
    spawns = setup.domain.spawn(trial.rng, 2)
    options = {"keep_actions": False, "record_observations": True} | trial.get_rollout_context()
    rollout = roll_out(
        setup.domain, setup.policy, trial.members(), spawns, BatchLayout(64, 2, 1), **options
    )
    tracemalloc.start()
    start_time = time.perf_counter()
    setup.fitness.credit(rollout)
    setup.fitness.learn(setup.domain, trial.memory, rollout.collected)
    seconds = time.perf_counter() - start_time
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return round(seconds * 1e3), round(peak_bytes / 1e6)


pin_to_one_core()
for world, fitnesses in FITNESSES_BY_WORLD.items():
    trials = [start_warmed_up_trial(world, fitness, {}) for fitness in ["G", *fitnesses]]
    # Four generations, since D_MODEL may learn in only one of them.
    benchmarks = [(lambda trial=trial: [trial.step() for _ in range(4)], 4) for trial in trials]
    G_seconds, *times = measure_best_times(benchmarks, rounds=1 if len(fitnesses) == 1 else 2)
    ratios = (
        f"{name} {seconds / G_seconds:.2f}×" for name, seconds in zip(fitnesses, times, strict=True)
    )
    print(f"{world}: G {G_seconds * 1e3:.0f} ms", *ratios, sep=", ", flush=True)
for agent_count in 6, 12:  # VMAS cannot find spawn positions for 24
    print(agent_count, "agents: ms and MB", measure_model_cost(agent_count), flush=True)
