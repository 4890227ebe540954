"""An unbatched environment that logs its steps, whichever process takes them."""

import os
from collections import Counter
from pathlib import Path

import numpy as np

from tests.domains.external.counter_environment import CounterEnv

STEP_LOG = Path("steps.log")


class LoggingEnv(CounterEnv):
    """Appends its process id to `STEP_LOG` at every step. Its episodes depend on their seed."""

    max_cycles = episode_length = 4

    def reset(self, seed=None, options=None):
        self.target = np.random.default_rng(seed).uniform(-1, 1)
        return super().reset(seed, options)

    def get_observation(self):
        return np.float32([self.target, self.total / 9])

    def compute_reward(self, action):
        return -abs(float(action[0]) - self.target)

    def step(self, actions):
        with STEP_LOG.open("a") as file:
            file.write(f"{os.getpid()}\n")
        return super().step(actions)


def make_logging_config(fitness="G", trials=1, **learner):
    return {
        "trials": trials,
        "domain": {"type": "pettingzoo", "env": LoggingEnv},
        "learner": {"population": 16, "generations": 1, "test_episodes": 16} | learner,
        "fitness": {"type": fitness},
    }


def collect_episode_counts():
    """Return the episodes that each process has simulated since the last call, by process id."""
    step_counts = Counter(map(int, STEP_LOG.read_text().split()))
    STEP_LOG.unlink()
    return Counter({pid: count / LoggingEnv.max_cycles for pid, count in step_counts.items()})
