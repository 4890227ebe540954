"""Gymnasium environments whose agents terminate at different steps."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import coevo
from tests.domains.external.counter_environment import SMALL_LEARNER
from tests.support import build_setup, run_rollout


class StaggeredEnv(gymnasium.Env):
    """Terminates agent 0 at step 2 and agent 1 at step 5, and always gives rewards of 1.

    The mask of a terminated agent allows only action 1.
    """

    observation_space = spaces.Tuple([spaces.Box(0, 9, (1,))] * 2)
    action_space = spaces.Tuple([spaces.Discrete(2)] * 2)

    def __init__(self, has_team_reward=False):
        self.rewards = 1.0 if has_team_reward else [1.0, 1.0]

    def reset(self, seed=None, options=None):
        self.step_count = 0
        return np.ones((2, 1), np.float32), {}

    def step(self, actions):
        assert self.step_count < 2 or actions[0] == 1
        self.step_count += 1
        terminated = [self.step_count >= 2, self.step_count >= 5]
        info = {"action_mask": [np.int8([not flag, 1]) for flag in terminated]}
        return np.ones((2, 1), np.float32), self.rewards, terminated, False, info


gymnasium.register("Staggered-v0", StaggeredEnv)


@pytest.mark.parametrize(("has_team_reward", "expected_returns"), [(False, [2, 5]), (True, [5, 5])])
def test_termination_ends_individual_rewards_only(has_team_reward, expected_returns):
    domain = {"type": "gymnasium", "env": "Staggered-v0"}
    rollout = run_rollout(
        build_setup({"domain": domain | {"args": {"has_team_reward": has_team_reward}}})
    )
    assert rollout.rewards.sum(axis=0)[:, 0].tolist() == expected_returns


def test_an_unregistered_class_takes_its_arguments_and_a_time_limit():
    args = {"has_team_reward": True, "max_episode_steps": 3}
    setup = build_setup({"domain": {"type": "gymnasium", "env": StaggeredEnv, "args": args}})
    assert run_rollout(setup).rewards.sum(axis=0)[:, 0].tolist() == [3, 3]


def test_a_factory_beside_the_config_is_stored_with_the_run():
    Path("study").mkdir()
    source_path = Path("study/factory.py")
    source_path.write_text(
        "import gymnasium\ndef make_env(): return gymnasium.make('Staggered-v0').unwrapped"
    )
    Path("study/config.toml").write_text(
        'trials = 1\n[domain]\ntype = "gymnasium"\nenv = "factory.py:make_env"\nsteps = 5'
    )
    overrides = {f"learner.{key}": value for key, value in SMALL_LEARNER.items()}
    coevo.train("study/config.toml", overrides, out="run", jobs=1, quiet=True)
    source_path.unlink()
    assert coevo.load("run").evaluate()["G"].tolist() == [3.5]
