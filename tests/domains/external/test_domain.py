"""The settings of external environments: episode length, null actions and arguments."""

import enum
import importlib
import sys
from pathlib import Path

import jax
import jaxmarl
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import coevo
from tests.domains.external.counter_environment import (
    CounterEnv,
    make_config,
    make_counter_subclass,
)
from tests.domains.external.fake_environments import (
    TIME_LIMIT,
    LineOptions,
    PettingZooLine,
    define_vmas_line,
    make_line_table,
)
from tests.support import build_setup, run_rollout

DISCRETE_OPTIONS = LineOptions(is_discrete=True)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("MPE_simple_v3", {"max_steps": 4}),
        ("HeuristicEnemySMAX", {"max_steps": 2, "num_allies": 1, "num_enemies": 1}),
    ],
)
def test_default_steps_equal_the_length_of_jaxmarls_own_loop(name, args):
    env = jaxmarl.make(name, **args)
    key = jax.random.key(0)
    _, state = env.reset(key)
    step_count = 0
    dones = {"__all__": False}
    while not dones["__all__"]:
        _, state, _, dones, _ = env.step_env(key, state, dict.fromkeys(env.agents, 0))
        step_count += 1
    domain = {"type": "jaxmarl", "env": name, "args": args}
    assert build_setup({"domain": domain}).domain.steps == step_count


def make_line_config(declared_limit):
    """Return a config whose environment ends after `TIME_LIMIT`, whatever it declares."""
    env = type("DeclaringLine", (PettingZooLine,), {"max_cycles": declared_limit})
    return {"domain": make_line_table("pettingzoo", DISCRETE_OPTIONS) | {"env": env}}


def test_default_steps_exceed_a_declared_limit_that_the_environment_overruns():
    assert build_setup(make_line_config(TIME_LIMIT - 1)).domain.steps == TIME_LIMIT


def test_a_declared_limit_applies_if_the_environment_does_not_enforce_it():
    assert build_setup(make_line_config(2)).domain.steps == 2


def test_declared_steps_equal_the_declared_limit():
    setup = build_setup(make_line_config(TIME_LIMIT - 1), {"domain.steps": "declared"})
    assert setup.domain.steps == TIME_LIMIT - 1


def test_steps_defaults_to_the_environments_time_limit():
    assert build_setup(make_config(make_counter_subclass(episode_length=1300))).domain.steps == 1300
    assert (
        build_setup(make_config(make_counter_subclass(episode_length=10**9))).domain.steps == 1000
    )
    domain = {"type": "vmas", "scenario": "balance", "args": {"max_steps": 130}}
    assert build_setup({"domain": domain | {"exact": False}}).domain.steps == 130


@pytest.mark.parametrize("levels", [[3, 3], [3, 4]])
def test_a_vmas_force_is_null_only_if_it_has_a_level_of_0(levels):
    class CustomLevels(define_vmas_line()):
        def make_world(self, *args, **kwargs):
            world = super().make_world(*args, **kwargs)
            for agent in world.agents:
                agent.discrete_action_nvec = levels
            return world

    domain = make_line_table("vmas", LineOptions(is_discrete=True)) | {"scenario": CustomLevels}
    setup = build_setup({"domain": domain})
    if levels == [3, 3]:
        assert not run_rollout(setup, frozen=[0, 1]).positions.any()
    else:
        with pytest.raises(coevo.InputError, match="null_action"):
            run_rollout(setup, frozen=[0, 1])


@pytest.mark.parametrize(
    "domain",
    [
        {"type": "pettingzoo", "env": "mpe2.simple_spread_v4:parallel_env"},
        {"type": "pettingzoo", "env": "mpe2.simple_v3:parallel_env",
         "args": {"continuous_actions": True}},
        {"type": "gymnasium", "env": "lbforaging:Foraging-8x8-2p-1f-v3"},
        {"type": "vmas", "scenario": "navigation", "args": {"dict_spaces": True}},
        {"type": "vmas", "scenario": "navigation", "args": {"terminated_truncated": True}},
    ],
)  # fmt: skip
def test_a_known_null_action_moves_no_agent(domain):
    setup = build_setup({"domain": domain | {"steps": 2}})
    all_agents = range(len(setup.domain.roster))
    assert np.ptp(run_rollout(setup).positions, axis=0).max() > 1e-3
    displacements = np.ptp(run_rollout(setup, episodes=8, frozen=all_agents).positions, axis=0)
    assert np.median(displacements.max(axis=(0, 1))) < 1e-6  # some agents spawn in contact


class Multiplier(enum.Enum):
    DOUBLE = 2


def test_arguments_reach_every_environment_unmodified():
    args = {"multiplier": Multiplier.DOUBLE, "limit": np.inf, "by_step": {1: 2.0}, "size": (3, 3)}
    args |= {"rows": [{"map": np.eye(2)}], "options": {"reward": 5}}

    class ConfiguredCounter(CounterEnv):
        def __init__(self, multiplier, limit, by_step, size, rows, options):
            assert multiplier == Multiplier.DOUBLE
            assert (limit, by_step, size) == (np.inf, {1: 2.0}, (3, 3))
            self.reward = options.pop("reward") * multiplier.value * rows[0]["map"].trace()

        def compute_reward(self, action):
            return self.reward

    results = coevo.train(make_config(ConfiguredCounter, args=args), jobs=1, quiet=True, out="run")
    assert results.summary["mean"].item() == 6 * 5 * 2 * 2
    assert coevo.load("run").champion().evaluate().mean() == 120
    assert args["options"] == {"reward": 5}
    with pytest.raises(coevo.InputError, match="pass it again"):
        coevo.build("run/config.toml", {"domain.env": ConfiguredCounter})


USER_MODULE_SOURCE = """
import dataclasses, enum, gymnasium
from tests.domains.external import fake_environments

class Mode(enum.Enum):
    HARD = 1

@dataclasses.dataclass
class Options:
    mode: Mode

class OptionsCheck:
    def __init__(self, options):
        assert isinstance(options, Options) and options.mode is Mode.HARD
        super().__init__(fake_environments.sample_line_options(0))

class ParallelLine(OptionsCheck, fake_environments.PettingZooLine): pass
class TupleLine(OptionsCheck, fake_environments.GymnasiumLine): pass

gymnasium.register("User-v0", TupleLine, max_episode_steps=7)
"""


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize(
    "env", ["user_module.py:ParallelLine", "user_module:ParallelLine", "user_module:User-v0", None]
)
def test_an_argument_may_be_an_instance_of_a_class_in_the_environments_module(env, monkeypatch):
    Path("user_module.py").write_text(USER_MODULE_SOURCE)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "user_module", raising=False)
    module = importlib.import_module("user_module")
    library = "gymnasium" if "User-v0" in str(env) else "pettingzoo"
    config = make_config(
        env or module.ParallelLine, type=library, args={"options": module.Options(module.Mode.HARD)}
    )
    results = coevo.train(config, jobs=1, quiet=True)
    assert results.evaluate()["G"].item() == pytest.approx(results.summary["mean"].item())


def test_champion_analyses_exclude_the_steps_after_an_episodes_end():
    options = LineOptions(goal_distance=0.2, noise_source="private")
    config = make_config(PettingZooLine, args={"options": options})
    champion = coevo.train(config, jobs=1, quiet=True).champion()
    lengths = champion.play(episodes=20).lengths
    assert np.ptp(lengths)
    actions = champion.freeze("a_1", 20).table("actions").query("arm == 'free' and agent == 'a_0'")
    assert_array_equal(actions.groupby("episode").size(), lengths)
    report = champion.influence(20)
    c = report.measure(report.rollout, np.ones((2, 2), bool)).c
    assert report.matrix.iloc[0, 1] == pytest.approx(c[0].sum() / (lengths - 1).sum(), rel=1e-4)
