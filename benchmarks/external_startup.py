"""Times short commands in external environments, which are mostly fixed cost.

A scenario's commands start with an empty cache of compiled JAX code, and are repeated if they fill
it. Pass the names of some scenarios to time only those.
"""

import sys
import tempfile
from pathlib import Path

from timing import measure_command

NAVIGATION = ["--set=domain.scenario=navigation", "--set=domain.args.n_agents=12"]
SCENARIOS = {
    "simple-spread": ["simple-spread", "--trials=1", "--jobs=1"],
    "speaker-listener": ["speaker-listener", "--trials=2", "--jobs=2"],
    "overcooked": ["overcooked", "--trials=1", "--jobs=1"],
    "balance": ["balance", "--trials=1", "--jobs=1"],
    "navigation": ["balance", *NAVIGATION, "--set=domain.steps=30", "--trials=2", "--jobs=2"],
}


def time_commands(options, run_directory, env):
    """Return the seconds of a run of one generation, of resuming it, and of evaluating it."""
    run = "run", *options, "--out", run_directory
    commands = {
        "run": (*run, "--set=learner.generations=1"),
        "resume": (*run, "--set=learner.generations=2"),
        "evaluate": ("evaluate", run_directory),
    }
    return {name: measure_command(*command, env=env)[0] for name, command in commands.items()}


for scenario in sys.argv[1:] or SCENARIOS:
    with tempfile.TemporaryDirectory() as directory:
        env = {"XDG_CACHE_HOME": str(Path(directory, "cache"))}
        for cache_state in "cold", "warm":
            times = time_commands(SCENARIOS[scenario], Path(directory, cache_state), env)
            columns = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in times.items())
            print(f"{scenario}, {cache_state} start: {columns}", flush=True)
            if not any(Path(directory).glob("cache/coevo/jax-*")):
                break
