"""PettingZoo environments as domains."""

import sys
from typing import ClassVar

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from pettingzoo import ParallelEnv

import coevo
from tests.support import build_setup, make_random_genomes, read_csv_files, run_rollout

SPEAKER_LISTENER = {"type": "pettingzoo", "env": "mpe2.simple_speaker_listener_v4:parallel_env"}
SMALL_LEARNER = {"population": 4, "elites": 1, "episodes": 2, "test_episodes": 2, "generations": 2}


class StaggeredEnv(ParallelEnv):
    """`early` selects 1, 2 or 3 for two steps, and `late` acts in [0, 4] for five steps."""

    metadata: ClassVar = {}
    possible_agents: ClassVar = ["early", "late"]

    def __init__(self, is_seeded=True):
        self.is_seeded = is_seeded

    def observation_space(self, agent):
        return (
            spaces.Dict({"t": spaces.Discrete(6)})
            if agent == "early"
            else spaces.Box(-99, 99, (1, 1))
        )

    def action_space(self, agent):
        return spaces.Discrete(3, start=1) if agent == "early" else spaces.Box(0, 4, (2,))

    def get_observations(self):
        observations = {
            "early": {"t": self.t},
            "late": np.array([[self.total + self.rng.random()]]),
        }
        return {agent: observations[agent] for agent in self.agents}

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed if self.is_seeded else None)
        self.agents = list(self.possible_agents)
        self.t = 0
        self.total = 0
        return self.get_observations(), {}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        self.t += 1
        self.total += actions.get("early", 0) / 10
        observations = self.get_observations()
        rewards = {agent: float(np.sum(action)) for agent, action in actions.items()}
        terminations = {agent: self.t >= {"early": 2, "late": 5}[agent] for agent in self.agents}
        self.agents = [agent for agent in self.agents if not terminations[agent]]
        return observations, rewards, terminations, dict.fromkeys(terminations, False), {}


def build_staggered_setup(fitness, **domain_settings):
    domain_settings["null_action"] = {"early": 1, "late": 0} | domain_settings.get(
        "null_action", {}
    )
    return build_setup(
        {
            "domain": {"type": "pettingzoo", "env": StaggeredEnv, **domain_settings},
            "fitness": fitness,
        }
    )


def test_G_and_D_are_correct_with_mixed_spaces_and_early_termination():
    setup = build_staggered_setup({"type": "D"})
    rollout = run_rollout(setup, make_random_genomes(setup, 3))
    assert len(rollout.trajectory.states) == 6
    early = rollout.actions[:2, 0, 0] + 1
    late = 2 * (rollout.actions[:, 1, :2] + 1)
    assert_allclose(rollout.G, (early.sum(axis=0) + late.sum(axis=(0, 1))) / 2, 1e-6)
    # The null actions are 1 for `early` and 0 for `late`.
    expected = [(early - 1).sum(axis=0) / 2, late.sum(axis=(0, 1)) / 2]
    assert_allclose(setup.fitness.credit(rollout), expected, atol=1e-5)
    coevo.check_domain(setup.domain)


def test_episodes_that_a_fitness_replays_are_counted():
    G_setup, D_setup = (build_staggered_setup({"type": name}) for name in "GD")
    trials = [setup.learner.start(setup, 0) for setup in (G_setup, D_setup)]
    for trial in trials:
        trial.score(make_random_genomes(G_setup, 3), np.arange(2))
    assert trials[0].episodes == 6
    assert 2 * 6 <= trials[1].episodes <= 3 * 6  # `early` may have taken its null action anyway


def test_the_null_action_is_configurable():
    setup = build_staggered_setup({"type": "D"}, null_action={"early": 3})
    rollout = run_rollout(setup, make_random_genomes(setup, 3))
    assert_allclose(
        setup.fitness.credit(rollout)[0], (rollout.actions[:2, 0, 0] - 2).sum(axis=0) / 2
    )


def test_a_null_action_outside_the_action_space_is_rejected():
    with pytest.raises(coevo.InputError, match="not an action of early"):
        build_staggered_setup({}, null_action={"early": 0})


@pytest.mark.parametrize(
    "fitness",
    [{"type": "D"}, {"type": "D_IND", "influence": "causal"}, {"bonus": 1}],
)
def test_an_unseeded_environment_is_rejected_if_a_replay_is_needed(fitness):
    with pytest.raises(coevo.InputError, match="does not repeat an episode"):
        build_staggered_setup(fitness, args={"is_seeded": False})


def test_an_unseeded_environment_trains_under_G_but_has_no_influence_report():
    domain = {"type": "pettingzoo", "env": StaggeredEnv, "args": {"is_seeded": False}}
    champion = coevo.train(
        {"domain": domain, "learner": SMALL_LEARNER, "trials": 1}, jobs=1
    ).champion()
    with pytest.raises(coevo.InputError, match="does not repeat an episode"):
        _ = champion.influence(2).matrix


@pytest.mark.parametrize(
    ("fitness", "reason"),
    [({"type": "D++"}, "adds copies"), ({"type": "D_IND"}, "needs positions")],
)
def test_a_fitness_that_the_environment_cannot_support_is_rejected(fitness, reason):
    with pytest.raises(coevo.InputError, match=reason):
        build_staggered_setup(fitness)


def test_the_speaker_gets_credit_from_causal_influence_alone():
    causal = {"type": "D_IND", "influence": "causal", "sets": "static", "probes": 2}
    direct_setup, indirect_setup = (
        build_setup({"domain": SPEAKER_LISTENER, "fitness": fitness})
        for fitness in ({"type": "D"}, causal)
    )
    assert direct_setup.domain.steps == 25
    rollout = run_rollout(direct_setup, make_random_genomes(direct_setup, 6), episodes=1)
    direct = direct_setup.fitness.credit(rollout)
    indirect = indirect_setup.fitness.credit(rollout)
    assert not direct[0].any()
    assert direct[1].any()
    is_credited = indirect[0] != 0  # a random listener may barely respond
    assert is_credited.any()
    assert_allclose(indirect[0, is_credited], direct[1, is_credited])


def test_rollouts_distributed_over_workers_give_the_same_results():
    domain = {
        "type": "pettingzoo",
        "env": "mpe2.simple_spread_v4:parallel_env",
        "args": {"max_cycles": 4},
    }
    config = {
        "domain": domain,
        "learner": SMALL_LEARNER | {"population": 20, "generations": 1},
        "trials": 1,
    }
    config["policy"] = {"scaling": "none"}  # calibration would take most of the episodes
    for jobs in 1, 2:
        results = coevo.train(config, out=f"{jobs}", jobs=jobs)
    assert read_csv_files("1") == read_csv_files("2")
    assert len(results.champion().freeze("agent_0", 3).save("freeze")) == 7


@pytest.mark.parametrize(
    ("package", "module", "settings"),
    [
        (
            "pettingzoo",
            "domains.external.pettingzoo_domain",
            {"overrides": {"domain": SPEAKER_LISTENER}},
        ),
        ("torch", "coevo.policies.torch_policy", {"overrides": {"policy.type": "torch"}}),
        ("distributed", "distributed", {"scheduler": "inproc://unused"}),
    ],
)
def test_a_missing_extra_raises_a_one_line_installation_hint(
    monkeypatch, package, module, settings
):
    monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(
        coevo.InputError,
        match=rf"^[^\n]*{package} is not installed.*pip install -e '\.\[\w+\]'[^\n]*$",
    ):
        coevo.train(**settings)


@pytest.mark.parametrize(
    ("extra", "module", "function", "config"),
    [
        ("vmas", "domains.external.vmas_domain", "build", "balance"),
        ("pettingzoo", "domains.external.pettingzoo_export", "parallel_env", "poi-capture"),
    ],
)
def test_with_no_extra_installed_the_hint_names_a_sufficient_extra(
    monkeypatch, extra, module, function, config
):
    monkeypatch.delitem(sys.modules, module, raising=False)
    for package in "torch", "gymnasium", "vmas", "pettingzoo":
        monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(coevo.InputError, match=f"add the {extra} extra"):
        getattr(coevo, function)(config)
