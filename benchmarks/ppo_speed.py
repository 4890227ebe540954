"""Times coevo's PPO against PPO in JAX, BenchMARL's MAPPO and coevolution.

    python benchmarks/ppo_speed.py jax OUTPUT_DIRECTORY
    python benchmarks/ppo_speed.py benchmarl PYTHON
    python benchmarks/ppo_speed.py coevolution

`jax` times whole commands of five trials with equal episodes and tests, on all cores. It leaves
both sides' curves in the directory. `benchmarl` times an episode on one core, given the interpreter
of an environment that has BenchMARL. `coevolution` times 1,000 episodes of each learner.
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path
from timeit import repeat

from timing import measure_best_times, measure_command, pin_to_one_core

import coevo

DIRECTORY = Path(__file__).parent
EPISODE_COUNTS = {"simple-spread": 96_000, "speaker-listener": 64_000}  # as in jax_ppo.py
# BenchMARL's settings for the task.
NAVIGATION = {
    "type": "vmas",
    "scenario": "navigation",
    "steps": 100,
    "args": {"n_agents": 3, "shared_rew": False},
}
PARTIAL = {"fitness.type": "D_IND+", "learner.pooled": "partial"}
PPO = {"learner.type": "ppo"}
LEARNER_OVERRIDES = {
    "pairs": (PARTIAL, PPO),
    "compass": (PARTIAL, PPO | {"fitness.type": "D_IND", "policy.agent_id": True}),
    "scatter": (PARTIAL, PPO | {"fitness.type": "D", "policy.agent_id": True}),
    "simple-spread": ({}, PPO),
}


def compare_with_jax(output_directory):
    Path(output_directory).mkdir(parents=True)  # an existing run would be resumed, not trained
    for world, episode_count in EPISODE_COUNTS.items():
        settings = {"type": "ppo", "budget": episode_count, "test_every": 3}
        options = [f"--set=learner.{key}={value}" for key, value in settings.items()]
        seconds, _ = measure_command(
            "run", world, "--trials=5", f"--out={output_directory}/{world}", *options
        )
        start_time = time.perf_counter()
        command = [sys.executable, DIRECTORY / "jax_ppo.py", world, f"--out={output_directory}"]
        subprocess.run(command, check=True)
        jax_seconds = time.perf_counter() - start_time
        print(f"{world}: coevo {seconds:.0f} s, JAX {jax_seconds:.0f} s", flush=True)


def compare_with_benchmarl(python):
    pin_to_one_core()
    output = subprocess.check_output([python, DIRECTORY / "benchmarl_baseline.py"], text=True)
    benchmarl_seconds = float(output.split()[-1])
    trial = coevo.start({"domain": NAVIGATION, "learner": {"type": "ppo"}})
    batch_size = trial.setup.learner.batch_size
    times = repeat(lambda: trial.run_update(batch_size), "gc.enable()", number=1, repeat=9)
    seconds = statistics.median(times[1:]) / batch_size
    print(
        f"an episode: coevo {1e3 * seconds:.1f} ms, BenchMARL {1e3 * benchmarl_seconds:.1f} ms, "
        f"{benchmarl_seconds / seconds:.2f}× as fast"
    )


def compare_with_coevolution():
    pin_to_one_core()
    for world, method_overrides in LEARNER_OVERRIDES.items():
        trials = [coevo.start({"worlds": [world]}, overrides) for overrides in method_overrides]
        benchmarks = [(trial.step, 0.512) for trial in trials]  # thousands of episodes
        times = measure_best_times(benchmarks, rounds=4)
        print(f"{world}: coevolution {times[0]:.3f} s, PPO {times[1]:.3f} s", flush=True)


globals()[f"compare_with_{sys.argv[1]}"](*sys.argv[2:])
