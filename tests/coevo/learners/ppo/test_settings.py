"""PPO's defaults and checks."""

import subprocess
import sys

import numpy as np
import pytest

import coevo
from coevo.config.study import resolve_study
from tests.coevo.learners.ppo.support import make_config


class ConstantPolicy(coevo.Policy):
    def genome_size(self, agent):
        return agent.actions

    def act(self, agent, genomes, observations, memory):
        return np.tanh(genomes), memory


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"policy.type": ConstantPolicy}, "needs gradients.*ConstantPolicy"),
        ({"learner.frozen": "walker"}, "lists every agent"),
        ({"learner.population": 8}, "population"),
        ({"learner.critic": "centralised"}, "central"),
        ({"learner.critic_hidden": []}, "critic_hidden"),
        ({"learner.batch_size": 10**9}, "memory.*batch_size"),
        ({"fitness.type": "DRiP"}, "potential"),
    ],
)
def test_an_unusable_setting_is_named(overrides, message):
    with pytest.raises(coevo.InputError, match=message):
        coevo.start(make_config(), overrides)


def test_without_torch_the_error_names_the_extra():
    arguments = "run", "pairs", "--set", "learner.type=ppo", "--dry-run"
    script = "import sys; sys.modules['torch'] = None; import coevo.commands.main as m; m.main()"
    process = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert "torch is not installed; add the torch extra" in process.stderr
    assert "Traceback" not in process.stderr


def test_mappo_joins_the_suites_directory_without_changing_any_label():
    overrides = {"trials": 1, "domain.steps": 5, "learner.generations": 1}
    for name in "G", "mappo":
        coevo.train("suite", overrides, only=name, worlds="scatter", jobs=1, quiet=True)
    assert "G" in str(coevo.compare("runs/suite", baseline="G"))
    summary = coevo.load("runs/suite").summary
    assert summary["condition"].tolist() == ["G", "mappo"]
    assert not summary.filter(like="hidden").shape[1]


def test_a_sweep_of_the_learner_labels_no_default_that_follows_from_it():
    config = {"domain": {"type": "beach", "agents": 2}}
    study = resolve_study(config, sweep={"learner.type": ["ccea", "ppo", "q-learning", "random"]})
    assert study.condition_index.columns == ["learner.type"]


def test_a_team_without_observations_learns_constant_actions():
    overrides = {"domain.agents.rover.senses": [], "domain.steps": 9, "learner.type": "ppo"}
    trial = coevo.start("scatter", overrides | {"policy.agent_id": True}, only="D")
    untrained_G = trial.test(trial.champion)
    trial.step()
    assert trial.test(trial.champion) > untrained_G + 1
