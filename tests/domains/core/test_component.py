"""A user's override or setting either takes effect, or raises an error that names it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from coevo.policies.gru import GRU
from coevo.policies.mlp import MLP
from domains.tabular.beach import Beach
from fitness.d_plus_plus import DPlusPlus
from fitness.indirect import IndirectDifference
from fitness.influence.causal import Causal
from fitness.influence.heuristics import Distance
from fitness.influence.sets import Dynamic, Static
from fitness.potentials import Counterfactual
from fitness.rewards import Difference
from tests.support import QUICK_OVERRIDES, run_rollout


def make_subclass(base, **methods):
    return type("Custom", (base,), methods | {"__module__": __name__})


def make_scaled_subclass(base, method, factor):
    return make_subclass(base, **{method: lambda *args: factor * getattr(base, method)(*args)})


def compute_first_fitness(settings, only="dynamic", preset="poi-capture"):
    return coevo.start(preset, settings, only=only).step().fitness


def build_rover_domain(cls):
    return cls(**ROVER.model_dump(exclude_unset=True))


ROVER = coevo.build(only="G").domain


@pytest.mark.parametrize("only", ["G", "D", "dynamic", "causal"])
def test_an_overridden_team_reward_is_what_every_fitness_scores(only):
    domain = build_rover_domain(make_scaled_subclass(type(ROVER), "team_reward", 3))
    assert_allclose(
        compute_first_fitness({"domain": domain}, only),
        3 * compute_first_fitness({}, only),
        atol=1e-5,
    )
    assert domain.upper_bound is None


def test_an_overridden_team_reward_can_reward_an_agent_that_captures_nothing():
    def team_reward(self, trajectory, presence):
        return presence[0, 1] + type(ROVER).team_reward(self, trajectory, presence)

    domain = build_rover_domain(make_subclass(type(ROVER), team_reward=team_reward))
    assert_allclose(compute_first_fitness({"domain": domain}, "D")[1], 1, atol=1e-6)


def test_an_overridden_observe_is_what_policies_and_counterfactuals_see():
    domain = build_rover_domain(make_scaled_subclass(type(ROVER), "observe", 0))
    rollout = run_rollout(coevo.build(overrides={"domain": domain}, only="G"))
    assert not np.ptp(rollout.actions, axis=0).any()
    assert not compute_first_fitness({"domain": domain}, "causal")[1].any()


def test_counterfactuals_use_an_overridden_step():
    def step(self, state, actions):
        return type(ROVER).step(self, state, -actions)

    coevo.check_domain(build_rover_domain(make_subclass(type(ROVER), step=step)))


@pytest.mark.parametrize("base", [Difference, DPlusPlus, IndirectDifference])
def test_an_overridden_credit_is_used_and_may_read_actions(base):
    def credit(self, rollout):
        return base.credit(self, rollout) + len(rollout.actions)

    overridden, original = (
        compute_first_fitness({"fitness": cls}, "G")
        for cls in (make_subclass(base, credit=credit), base)
    )
    assert_allclose(overridden, original + 50)


@pytest.mark.parametrize(
    ("key", "base", "method"),
    [
        ("sets", Dynamic, "members"),
        ("sets", Static, "members"),
        ("influence", Distance, "strengths"),
        ("influence", Causal, "strengths"),
    ],
)
def test_an_overridden_heuristic_or_set_rule_is_used(key, base, method):
    unchanged, zeroed = (
        compute_first_fitness({f"fitness.{key}": make_scaled_subclass(base, method, factor)})
        for factor in (1, 0)
    )
    assert_array_equal(unchanged, compute_first_fitness({f"fitness.{key}": base}))
    assert_array_equal(zeroed, compute_first_fitness({}, "D"))
    assert not np.array_equal(unchanged, zeroed)


@pytest.mark.parametrize("base", [MLP, GRU])
def test_an_overridden_act_is_used_and_is_not_exported_as_the_built_in(base):
    def act(self, *arguments):
        outputs, memory = base.act(self, *arguments)
        return -outputs, memory

    policies = make_subclass(base, act=act), base
    overridden, original = (
        coevo.build(overrides={"policy": policy}, only="G") for policy in policies
    )
    assert_allclose(
        run_rollout(overridden).actions[0], -run_rollout(original).actions[0], atol=1e-4
    )
    with pytest.raises(coevo.InputError, match="to_torch"):
        overridden.policy.to_torch(overridden.domain.roster[0], np.zeros(999))


def test_q_learning_calls_a_potentials_overridden_values():
    def values(self, domain, cells):
        return 10.0 * (cells == 2)

    potentials = make_subclass(Counterfactual, values=values), "middle"
    overridden, middle = (
        coevo.start("beach", {"fitness.potential": potential}, only="G") for potential in potentials
    )
    assert_array_equal(overridden.step(30), middle.step(30))


@pytest.mark.parametrize(
    ("key", "base", "method"), [("domain", Beach, "team_reward"), ("fitness", Difference, "credit")]
)
def test_q_learning_rejects_an_override_that_it_would_not_call(key, base, method):
    with pytest.raises(coevo.InputError, match=f"would ignore your `{method}`"):
        coevo.build("beach", {key: make_scaled_subclass(base, method, 2)}, only="G")


def test_coevolution_uses_a_tabular_domains_overridden_team_reward():
    settings = {"learner.type": "ccea", "learner.episodes": 8, "domain.agents": 9}
    original = compute_first_fitness(settings, "D", "beach")
    doubled = compute_first_fitness(
        settings | {"domain": make_scaled_subclass(Beach, "team_reward", 2)}, "D", "beach"
    )
    assert_allclose(doubled, 2 * original, atol=1e-9)


def measure_proximity(rollout, k, j, threshold: float = 1.0): ...
def select_frequent(strengths, threshold: float = 7.0): ...
def add_bonus(rollout, bonus: float = 0.5): ...
def credit_with_label(rollout, label: str = "x"): ...


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"fitness.influence": measure_proximity, "fitness.sets": select_frequent}, "threshold"),
        ({"fitness.type": add_bonus}, "bonus"),
        ({"fitness.kinds.drone.type": add_bonus}, "bonus"),
        ({"fitness.type": credit_with_label}, "label"),
    ],
)
def test_a_setting_that_two_components_declare_is_rejected(settings, name):
    with pytest.raises(coevo.InputError, match=f"`{name}`"):
        coevo.build(overrides=settings, only="dynamic")


class Capped(coevo.Fitness):
    cap: float | None = 0.0

    def credit(self, rollout):
        return np.array([rollout.G.clip(max=self.cap)] * 2)


@pytest.mark.parametrize(
    "settings", [{"fitness.type": Capped, "fitness.cap": None}, {"fitness": Capped(cap=None)}]
)
def test_a_setting_given_as_none_overrides_its_default(settings):
    overridden, G = (
        coevo.train(overrides=QUICK_OVERRIDES | extra_settings, only="G", jobs=1)
        .trials["final"]
        .tolist()
        for extra_settings in (settings, {})
    )
    assert overridden == G


def test_a_domain_instance_replaces_the_presets_entire_domain_table():
    agents = {"alone": {"spawn": {"at": [1, 1]}}}
    domain = coevo.build(overrides={"domain": type(ROVER)(agents=agents)}, only="G").domain
    assert (domain.names, domain.landmark_names) == (["alone_0"], [])


def test_model_copy_validates_and_drops_cached_properties():
    assert len(ROVER.roster) == 2
    assert len(ROVER.model_copy(update={"copies": 3}).roster) == 6
    with pytest.raises(ValueError, match="copies"):
        ROVER.model_copy(update={"copies": 0})


@pytest.mark.parametrize(
    "base", [coevo.Domain, coevo.Policy, coevo.Optimiser, coevo.Influence, coevo.SetRule, MLP]
)
def test_an_override_under_a_legacy_name_is_rejected(base):
    assert base.renamed_methods
    for legacy_name, name in base.renamed_methods.items():
        assert hasattr(base, name)
        with pytest.raises(coevo.ContractError, match=f"`{legacy_name}`.*`{name}`"):
            type("Custom", (base,), {legacy_name: lambda self: None, "__module__": __name__})
