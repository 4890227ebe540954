"""Times one trial of a simulator that takes 10 ms an episode, on one worker and on two.

With `--sleep` the simulator sleeps instead of computing, which suits a machine that is not idle.
"""

import sys
import tempfile
from pathlib import Path

from timing import measure_command

ENVIRONMENT = Path(__file__).with_name("slow_environment.py")
CONFIG_TEMPLATE = """
trials = 1
fitness.type = "{fitness}"
learner = {{ population = {population}, generations = {generations} }}
domain = {{ type = "pettingzoo", env = "{environment}:SlowEnv", args = {{ sleeps = {sleeps} }} }}
"""
# The fitness, teams and generations of each trial. The first only compiles the kernels.
TRIALS = [("G", 16, 1), ("G", 16, 15), ("G", 16, 60), ("G", 64, 15), ("D", 16, 15)]

with tempfile.TemporaryDirectory() as temporary_directory:
    for index, (fitness, population, generations) in enumerate(TRIALS):
        config = Path(temporary_directory, f"{index}.toml")
        config.write_text(
            CONFIG_TEMPLATE.format(
                fitness=fitness,
                population=population,
                generations=generations,
                environment=ENVIRONMENT,
                sleeps=str("--sleep" in sys.argv).lower(),
            )
        )
        serial, parallel = (
            measure_command("run", config, "--jobs", jobs, "--out", f"{config}-{jobs}")[0]
            for jobs in (1, 2)
        )
        if index:
            print(
                f"{fitness}, {population} teams, {generations} generations: {serial:.1f} s on one "
                f"worker, {parallel:.1f} s on two, {serial / parallel:.2f}×",
                flush=True,
            )
