from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import coevo
from fitness.influence.sets import Adaptive, Dynamic, Static
from tests.support import build_setup, run_rollout


def sample_strengths(seed):
    """Return random strengths [influencer, state, batch], with another density in each episode."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 6), rng.integers(1, 25), 12
    return rng.random(shape) * (rng.random(shape) < np.linspace(0, 0.8, 12))


def compute_adaptive_members_by_loop(strengths, handovers, extra_steps):
    """Return the members [influencer, state] for one episode's `strengths` [influencer, state]."""
    members = np.zeros(strengths.shape, bool)
    for owner in range(len(strengths)):
        expiry_state = -1
        stopped = None  # None until the owner's first influence
        previous = set()
        for state in range(strengths.shape[1]):
            active = set(np.flatnonzero(strengths[:, state]))
            if owner in active:
                stopped = set()
                previous = set()
            elif stopped is not None:
                stopped |= previous - active
                previous = active
            if owner in active or (stopped is not None and len(stopped) < handovers):
                expiry_state = state + extra_steps
            members[owner, state] = state <= expiry_state
    return members


@pytest.mark.parametrize("seed", range(12))
def test_adaptive_sets_equal_a_loop_implementation(seed):
    strengths = sample_strengths(seed)
    for handovers, extra_steps in product([0, 1, 2, 3, 5, 6], [0, 1, 4]):
        members = Adaptive(handovers=handovers, extra_steps=extra_steps).members(strengths)
        for episode in range(strengths.shape[2]):
            expected = compute_adaptive_members_by_loop(
                strengths[..., episode], handovers, extra_steps
            )
            assert_array_equal(members[..., episode], expected)


def test_an_adaptive_set_ends_extra_steps_after_the_handover():
    strengths = np.array([[0, 1, 0, 0, 0, 0, 0, 0], [0, 0, 0, 1, 1, 0, 0, 0]])[..., None]
    members = Adaptive(handovers=1, extra_steps=1).members(strengths)[..., 0]
    assert_array_equal(members, [[0, 1, 1, 1, 1, 1, 0, 0], [0, 0, 0, 1, 1, 1, 1, 1]])


@pytest.mark.parametrize("seed", range(4))
def test_adaptive_sets_with_both_settings_at_zero_equal_dynamic_sets(seed):
    strengths = sample_strengths(seed)
    assert_array_equal(Adaptive().members(strengths), Dynamic().members(strengths))


@pytest.mark.parametrize(("credit", "expected"), [(None, [0, 1, 0]), ("shared", [1, 1, 0])])
def test_static_credit_selects_the_most_frequent_influencer_or_all(credit, expected):
    strengths = np.array([[9, 0, 0], [0, 1, 1], [0, 0, 0]])[..., None]
    assert_array_equal(Static(credit=credit).members(strengths)[:, 0, 0], expected)


def compute_crowd_credit(fitness):
    setup = build_setup("crowd", {"fitness": fitness}, "dynamic")
    return setup.fitness.credit(run_rollout(setup))


@pytest.mark.parametrize(
    ("settings", "rule"),
    [
        ({"sets": "adaptive", "handovers": 1}, Adaptive(handovers=1)),
        ({"sets": "static", "credit": "shared"}, Static(credit="shared")),
    ],
)
def test_a_configured_rule_gives_the_same_credit_as_its_members_method(settings, rule):
    expected = compute_crowd_credit({"sets": lambda strengths: rule.members(strengths)})
    assert_array_equal(compute_crowd_credit(settings), expected)


def test_a_dynamic_credit_for_all_conditions_leaves_static_sets_unchanged():
    setup = build_setup({"extends": "pairs", "fitness": {"credit": "sole"}}, only="static")
    assert Static() in list(setup.fitness.iter_components())


@pytest.mark.parametrize("setting", ["handovers", "extra_steps"])
def test_a_negative_adaptive_setting_raises_input_error(setting):
    with pytest.raises(coevo.InputError, match=setting):
        build_setup("pairs", {"fitness.sets": "adaptive", f"fitness.{setting}": -1}, "dynamic")
