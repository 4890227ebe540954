"""Times training in an unbatched simulator whose episode takes 10 ms.

The simulator is that of examples/gliders, with a busy loop in each step. The parts are:

overhead  a generation under G and D with `team_reward`, over the bare episodes and their rescoring
causal    a generation of causal D_IND; it also runs on coevo 0.9, which has no `team_reward`
cores     one trial with `jobs=2`, against `jobs=1`
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import coevo
from domains.external.pettingzoo_domain import PettingZoo

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples" / "gliders"))

from soaring import Soaring
from wrapper import SoaringEnv, compute_team_reward

EPISODE_SECONDS = 0.01
LEARNER = {"population": 16, "episodes": 8, "test_episodes": 16, "optimiser": "ga"}
EPISODE_COUNT = LEARNER["population"] * LEARNER["episodes"]
HOOKS = {
    "positions": SoaringEnv.get_positions,
    "save_state": SoaringEnv.save_state,
    "team_reward": compute_team_reward,
}


class SlowSoaring(Soaring):
    def __init__(self, loop_count, **args):
        super().__init__(**args)
        self.loop_count = loop_count

    def step(self, velocities):
        sum(range(self.loop_count))
        return super().step(velocities)


class SlowSoaringEnv(SoaringEnv):
    def __init__(self, loop_count, **args):
        super().__init__(**args)
        self.sim = SlowSoaring(loop_count, **args)


def measure_cpu_seconds(*functions, rounds=3):
    """Return the least CPU time of each function. Their calls are interleaved."""
    seconds = np.empty((rounds, len(functions)))
    for round_index, index in np.ndindex(seconds.shape):
        start_time = time.process_time()
        functions[index]()
        seconds[round_index, index] = time.process_time() - start_time
    return seconds.min(axis=0)


def run_bare_episodes(args, episode_count=EPISODE_COUNT, rescores=False):
    """Step the simulator with constant actions, and no wrapper or policy. Optionally compute D."""
    for seed in range(episode_count):
        sim = SlowSoaring(**args)
        sim.reset(seed)
        velocities = np.full((len(sim.names), 2), 0.1)
        states = [(sim.positions.copy(), sim.thermals)]
        for _ in range(sim.duration):
            sim.observe()
            sim.step(velocities)
            if rescores:
                states.append((sim.positions.copy(), sim.thermals))
        for removed in range(-1, len(sim.names)) if rescores else ():
            is_present = np.arange(len(sim.names)) != removed
            compute_team_reward(states, np.tile(is_present, (len(states), 1)))


def calibrate_args(pair_count, duration):
    """Return the simulator's arguments with which an episode takes `EPISODE_SECONDS`."""
    args = {"pair_count": pair_count, "duration": duration}
    trial_loop_count = 400_000 // duration
    base_seconds, slow_seconds = measure_cpu_seconds(
        lambda: run_bare_episodes(args | {"loop_count": 0}, 1),
        lambda: run_bare_episodes(args | {"loop_count": trial_loop_count}, 1),
        rounds=15,
    )
    loop_fraction = (EPISODE_SECONDS - base_seconds) / (slow_seconds - base_seconds)
    return args | {"loop_count": max(int(trial_loop_count * loop_fraction), 0)}


def make_config(args, fitness, hooks):
    domain = {"type": "pettingzoo", "env": SlowSoaringEnv, "args": args, **hooks}
    return {"domain": domain, "fitness": fitness, "learner": LEARNER, "trials": 1}


def start_trial(args, fitness, hooks):
    """Return a trial after its first generation. The next eight have no test of the champion."""
    trial = coevo.start(make_config(args, fitness, hooks), {"policy.scaling": "none"})
    trial.step()
    return trial


def print_overhead(args):
    for name in "G", "D":
        trial = start_trial(args, {"type": name}, HOOKS)
        seconds, bare_seconds = measure_cpu_seconds(
            trial.step, lambda name=name: run_bare_episodes(args, rescores=name == "D")
        )
        print(
            f"  {name}: {seconds:.2f} s a generation, bare {bare_seconds:.2f} s "
            f"({1e3 * bare_seconds / EPISODE_COUNT:.1f} ms an episode), "
            f"ratio {seconds / bare_seconds:.2f}"
        )


def print_causal(args):
    variants = {"no hooks": {}}
    if "team_reward_hook" in PettingZoo.model_fields:
        variants["team_reward"] = HOOKS
    for name, hooks in variants.items():
        trial = start_trial(args, {"type": "D_IND", "influence": "causal"}, hooks)
        seconds, bare_seconds = measure_cpu_seconds(
            trial.step, lambda: run_bare_episodes(args), rounds=1
        )
        print(
            f"  causal D_IND, {name}: {seconds:.2f} s a generation, "
            f"{seconds / bare_seconds:.1f}× its bare episodes"
        )


def print_core_speedup(args, generation_count=16):
    def measure_seconds(job_count, generations):
        with tempfile.TemporaryDirectory() as directory:
            start_time = time.perf_counter()
            config = make_config(args, {"type": "D"}, HOOKS)
            overrides = {"learner.generations": generations}
            coevo.train(config, overrides, out=Path(directory, "run"), jobs=job_count, quiet=True)
            return time.perf_counter() - start_time

    measure_seconds(1, 1)  # imports and compiles
    short_seconds = np.array([measure_seconds(job_count, 1) for job_count in (1, 2)])
    seconds = np.array([measure_seconds(job_count, generation_count) for job_count in (1, 2)])
    added_seconds = seconds - short_seconds
    print(
        f"  {generation_count} generations of D: {seconds[0]:.1f} s on one core, "
        f"{seconds[1]:.1f} s on two, {seconds[0] / seconds[1]:.2f}× as fast; "
        f"{added_seconds[0] / added_seconds[1]:.2f}× without the time of a run of one generation"
    )


PARTS = {"overhead": print_overhead, "causal": print_causal, "cores": print_core_speedup}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", choices=PARTS, help="by default, all of them")
    parser.add_argument("--pairs", type=int, default=2, help="of a scout and a glider")
    parser.add_argument("--steps", type=int, default=50, help="in an episode")
    options = parser.parse_args()
    simulator_args = calibrate_args(options.pairs, options.steps)
    print(f"coevo {coevo.__version__}, {2 * options.pairs} agents, {options.steps} steps")
    for part in options.parts or PARTS:
        PARTS[part](simulator_args)
