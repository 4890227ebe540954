"""Small PPO configs."""

import coevo
from tests.fitness.fake_domains import WALKERS_TYPE

# One update per generation.
PPO_LEARNER = {"type": "ppo", "batch_size": 512, "generations": 2, "test_every": 1}
WALKERS = {"type": WALKERS_TYPE, "agent_count": 2, "steps": 5}


def make_config(domain=WALKERS, learner=None, **tables):
    return {"trials": 1, "domain": domain, "learner": PPO_LEARNER | (learner or {}), **tables}


def start_trial(domain=WALKERS, learner=None, **tables):
    return coevo.start(make_config(domain, learner, **tables))
