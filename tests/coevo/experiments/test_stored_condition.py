"""The episode length with which a stored champion is evaluated in an external environment."""

import json
from pathlib import Path

import pytest

import coevo

ENVIRONMENT_SOURCE = '''
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Counter(ParallelEnv):
    """Gives a reward of 1 per step, for `max_cycles` + `overrun` steps."""

    metadata = {}

    def __init__(self, max_cycles=3, overrun=0, unused=0, names=("agent_0",)):
        self.possible_agents = list(names)
        self.max_cycles = max_cycles
        self.overrun = overrun

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.step_count = 0
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        self.step_count += 1
        is_truncated = self.step_count >= self.max_cycles + self.overrun
        return [dict.fromkeys(self.agents, value) for value in (0, 1.0, False, is_truncated, {})]
'''


def train_counter(overrides=None):
    Path("counter.py").write_text(ENVIRONMENT_SOURCE)
    config = {
        "trials": 1,
        "domain": {"type": "pettingzoo", "env": "counter.py:Counter"},
        "policy": {"scaling": "none"},
        "learner": {"generations": 1, "population": 4, "episodes": 1, "test_episodes": 2},
    }
    return coevo.train(config, overrides, out="run", jobs=1, quiet=True)


@pytest.mark.parametrize(
    ("overrides", "expected_length"),
    [
        ({"domain.args.max_cycles": 6}, 6),
        ({"domain.args.max_cycles": 2}, 2),
        ({"domain.args.overrun": 1}, 4),
        ({"domain.args.max_cycles": 6, "domain.steps": 5}, 5),
    ],
)
def test_a_champion_uses_the_overridden_episode_length(overrides, expected_length):
    champion = train_counter().champion(overrides=overrides)
    assert (champion.evaluate()[0], champion.replay().G) == (expected_length, expected_length)


def test_an_unrelated_override_keeps_the_configured_steps():
    results = train_counter({"domain.steps": 2})
    assert results.champion(overrides={"domain.args.unused": 1}).evaluate()[0] == 2


def test_a_longer_time_limit_is_rejected_if_the_run_truncates_its_episodes():
    results = train_counter({"domain.steps": 2})
    with pytest.raises(coevo.InputError, match=r"6 steps, but the run sets domain\.steps = 2"):
        results.evaluate(overrides={"domain.args.max_cycles": 6})


def convert_to_format_6():
    manifest_path = Path("run/run.json")
    manifest = json.loads(manifest_path.read_text())
    for record in manifest["entries"]:
        record["settings"]["domain"].pop("kind_suffix", None)
    manifest_path.write_text(json.dumps(manifest | {"format": 6, "begun_in": 6}))


@pytest.mark.parametrize("sharing", ["shared_genomes", "pooled"])
def test_a_format_6_run_keeps_the_kinds_of_its_numbered_agents(sharing):
    overrides = {"domain.args.names": ["agent0", "agent1", "boss_0"], f"learner.{sharing}": True}
    train_counter(overrides | {"domain.kind_suffix": r"[_ ]\d+"})
    convert_to_format_6()
    assert list(coevo.load("run").champion().setup.domain.kinds) == ["agent0", "agent1", "boss"]
    assert train_counter(overrides | {"learner.generations": 2}).summary["steps"].tolist() == [2]


def test_a_format_6_run_resumes_with_the_declared_time_limit():
    train_counter({"domain.args.overrun": 1, "domain.steps": 3})
    convert_to_format_6()
    results = train_counter({"domain.args.overrun": 1, "learner.generations": 2})
    assert set(results.points["G"]) == {3}
