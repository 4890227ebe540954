from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from examples.own_indirect import indirect
from fitness.influence import dense
from tests.fitness.fake_domains import WALKERS_TYPE
from tests.fitness.support import run_generations
from tests.support import build_setup, make_random_genomes, run_rollout

CONFIGS = {
    "rover": {"extends": "crowd", "domain": {"steps": 12}},
    "early end": {"domain": {"type": WALKERS_TYPE, "has_speaker": True, "max_distance": 1.2}},
    "external": {
        "domain": {
            "type": "pettingzoo",
            "env": "mpe2.simple_spread_v4:parallel_env",
            "args": {"N": 2, "max_cycles": 4, "continuous_actions": True},
            "steps": 4,
        }
    },
}
# All the agents score, so that the built-in D_IND measures the same pairs.
SCORING_TEAM = {"domain.agents.drone.captures": True, "domain.steps": 12}


def make_config(name, **fitness):
    return CONFIGS[name] | {"conditions": {"tested": {"fitness": fitness}}}


@pytest.mark.parametrize(
    ("config", "settings"),
    [
        ("rover", {"influence": "distance", "distance_threshold": 8}),
        ("rover", {"influence": "causal", "samples": 2, "hold": 1}),
        ("rover", {"influence": "narrowing"}),
        ("early end", {"influence": "fixed", "table": {"walker_0": ["walker_2"]}}),
        ("early end", {"influence": "causal"}),
        ("external", {"influence": "causal", "causal_threshold": 0, "horizon": 2}),
    ],
)
def test_the_manuals_fitness_equals_the_built_in_D_IND(config, settings):
    setup = build_setup(make_config(config, type="D_IND", **settings), only="tested")
    genomes = make_random_genomes(setup, 2 if config == "external" else 16)
    rollout = run_rollout(setup, genomes, episodes=2)
    expected = setup.fitness.credit(rollout)
    assert not np.allclose(
        expected, rollout.G - rollout.rescore(rollout.make_agent_counterfactuals(0))
    )
    assert_allclose(indirect(rollout, setup.fitness.type.influence), expected, atol=1e-5)
    strengths = rollout.compute_influence(**settings)
    assert_array_equal(strengths, rollout.compute_influence(setup.fitness.type.influence))
    assert not (strengths * ~rollout.trajectory.has_state).any()


def test_distance_strengths_match_their_definition():
    rollout = run_rollout(build_setup(CONFIGS["rover"], only="G"))
    positions = rollout.positions.swapaxes(0, 1)
    squared = ((positions[:, None] - positions) ** 2).sum(axis=3)
    expected = (
        (squared <= 6**2) / (squared + 1e-6) * ~np.eye(len(positions), dtype=bool)[..., None, None]
    )
    assert_allclose(rollout.compute_influence("distance", distance_threshold=6), expected, 1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"counterfactuals": "model"},
        {"sampling": "recorded"},
        {"influence": "narrowing", "narrow_after": 1},
    ],
)
def test_a_declared_heuristic_learns_as_it_does_in_D_IND(settings):
    trials = [
        run_generations(
            {"extends": "poi-capture", "conditions": {"tested": {"fitness": fitness}}},
            2,
            SCORING_TEAM | {"learner.population": 16},
            "tested",
        )
        for fitness in (
            {"type": name, "influence": "causal"} | settings for name in ("D_IND", indirect)
        )
    ]
    built_in, custom = trials
    assert custom.setup.fitness.uses_observations == built_in.setup.fitness.uses_observations
    assert custom.setup.fitness.needs_all_episodes == built_in.setup.fitness.needs_all_episodes
    assert custom.memory.keys() == built_in.memory.keys()
    assert_allclose(custom.records["log.fitness"], built_in.records["log.fitness"], atol=1e-5)
    built_in_bytes, custom_bytes = (t.setup.learner.estimate_memory(t.setup) for t in trials)
    assert custom_bytes > built_in_bytes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"influence": "casual"}, "did you mean 'causal'"),
        ({"sample": 2}, "did you mean 'samples'"),
        ({"influence": "distance", "samples": 2}, "no setting 'samples'"),
        ({"samples": 0}, "samples=0: "),
        ({"causal_threshold": 9}, "can never be exceeded"),
        ({"counterfactuals": "model"}, "influence: coevo.Influence"),
        ({"sampling": "recorded"}, "influence: coevo.Influence"),
        ({"influence": "distance"}, "needs positions"),
        ({"influence": "fixed", "table": {"walker": []}}, "no agent 'walker'"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    rollout = run_rollout(build_setup(CONFIGS["early end"]))
    with pytest.raises(coevo.InputError, match=message):
        rollout.compute_influence(**arguments)


def test_causal_influence_needs_the_recorded_policies():
    class Unrecorded(coevo.Fitness):
        uses_policies: ClassVar[bool] = False

        def credit(self, rollout):
            return rollout.compute_influence().sum(axis=(1, 2))

    with pytest.raises(coevo.InputError, match="uses_policies"):
        run_generations("poi-capture", 1, {"fitness.type": Unrecorded}, "G")


def test_an_array_that_exceeds_the_available_memory_is_not_allocated(monkeypatch):
    rollout = run_rollout(build_setup(CONFIGS["early end"]))
    monkeypatch.setattr(dense, "_MAX_UNCHECKED_BYTES", 0)
    monkeypatch.setattr(dense.psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    with pytest.raises(coevo.InputError, match="GB for 4 agents and 32 episodes"):
        rollout.compute_influence("fixed")


@pytest.mark.parametrize(
    ("variants", "message"), [([1, 0], "agent 0 twice in counterfactual 0"), ([2], "below 2")]
)
def test_rescore_rejects_ambiguous_changes(variants, message):
    rollout = run_rollout(build_setup(CONFIGS["early end"]))
    counterfactuals = rollout.trajectory.make_counterfactuals(2)
    counterfactuals.set_presence(0, [0])
    counterfactuals.set_presence(0, variants)
    with pytest.raises(coevo.InputError, match=message):
        rollout.rescore(counterfactuals)
