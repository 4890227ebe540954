"""Checks that each kernel gives the same results as its reference implementation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import coevo
from coevo.learners.setup import make_rng
from domains.rover.engine import KERNEL_REFERENCES, Engine
from tests.random_configs import make_random_config, make_variant_config
from tests.support import build_setup, run_rollout

CONFIG_FACTORIES = [(make_random_config, seed) for seed in range(15)] + [
    (make_variant_config, seed) for seed in range(60)
]


@pytest.fixture(params=CONFIG_FACTORIES, ids=lambda param: f"{param[0].__name__}-{param[1]}")
def rollout(request):
    make_config, seed = request.param
    # Recording observations keeps the rollout out of the compiled episode loop.
    result = run_rollout(build_setup(make_config(seed)), seed=seed, record_observations=True)
    assert result.domain.engine.enabled_kernels == KERNEL_REFERENCES.keys()
    return result


def test_sensing_moving_following_and_vanishing_match_their_references(rollout):
    domain = rollout.domain
    states = rollout.trajectory.states
    all_agents = np.arange(len(domain.roster))
    reference_engine = Engine(domain.layout, set())
    scripted = np.setdiff1d(all_agents, domain.learners)
    for state, actions, next_state in zip(states, rollout.actions, states[1:], strict=False):
        assert_allclose(
            domain.observe_some(state, all_agents)[:-1], domain.observe(state), 1e-4, 1e-5
        )
        reference_actions = actions.copy()
        stepped = reference_engine.step(state, actions)
        reference_engine.write_scripted_actions(state, scripted, reference_actions)
        assert_allclose(reference_actions, actions, atol=1e-5)
        assert_allclose(stepped.agents, next_state.agents, atol=1e-4)
        assert_allclose(stepped.heading_vectors, next_state.heading_vectors, atol=1e-5)
        assert_allclose(stepped.pois, next_state.pois)


def test_the_episode_kernel_matches_a_stepped_rollout(rollout):
    teams = rollout.policies
    native = rollout.domain.run_native_rollout(teams.policy, teams.genomes, teams.spawns)
    assert (native is not None) == rollout.domain.engine.supports_native_rollout
    assert native is None or np.array_equal(native.positions, rollout.positions)


def assert_scores_match_reference(rollout, variants):
    scores = rollout.domain.rescore(rollout.trajectory, variants)[1:]
    expected = [rollout.domain.team_reward(rollout.trajectory, presence) for presence in variants]
    assert_allclose(scores, expected, 1e-4, 1e-5 * (1 + abs(scores).max()))


@pytest.mark.parametrize("base", [1, 0])
def test_scoring_kernels_match_the_reference_for_random_counterfactuals(rollout, base):
    rng = make_rng(base)
    variants = rollout.trajectory.make_counterfactuals(6, base)
    for agent in range(len(rollout.domain.roster)):
        for variant in np.flatnonzero(rng.random(6) < 0.5):
            state_count = rng.choice([1, rollout.domain.steps + 1])
            mask = rng.random((1, state_count, 32)) < rng.random() if rng.random() < 0.8 else None
            variants.set_presence(agent, [variant], rng.choice([0, 0, 0, 1, 2, 3]), mask)
    assert_scores_match_reference(rollout, variants)


@pytest.mark.parametrize("seed", range(8))
def test_scoring_matches_the_reference_for_a_crowd_that_needs_several_calls(seed):
    crowd = {
        "agents.rover.count": 20,
        "pois.near": {"coupling": 1 + seed % 2, "count": 9, "capture_radius": 4.1},
        "steps": 6,
    }
    setup = build_setup(
        make_random_config(seed), {f"domain.{key}": value for key, value in crowd.items()}
    )
    rollout = run_rollout(setup, seed=seed)
    rng = make_rng(seed, 2)
    variants = rollout.trajectory.make_counterfactuals(30, base=int(seed > 1))
    for agent in range(len(setup.domain.roster)):
        mask = rng.random((30, 7, 32)) < np.linspace(0.1, 1, 30)[:, None, None]
        variants.set_presence(agent, range(30), 1 - variants.base, mask)
    assert_scores_match_reference(rollout, variants)


@pytest.mark.parametrize("min_distance", [0.01, 2, 9])
def test_scoring_matches_the_reference_for_a_crowd_whose_candidates_are_ranked(min_distance):
    changes = {"domain.copies": 24, "domain.steps": 12, "domain.min_distance": min_distance}
    rollout = run_rollout(
        build_setup("crowd", changes | {"domain.pois.poi.capture_radius": 8}, "G")
    )
    rng = make_rng(3)
    variants = rollout.trajectory.make_counterfactuals(24)
    for agent in range(0, 48, 2):
        mask = rng.random((24, 13, 32)) < np.linspace(0.5, 1, 24)[:, None, None]
        variants.set_presence(agent, range(24), rng.choice([0] * 9 + [2]), mask)
    assert_scores_match_reference(rollout, variants)


@pytest.mark.parametrize("seed", range(20))
def test_random_domains_with_variants_pass_check_domain(seed):
    coevo.check_domain(build_setup(make_variant_config(seed)).domain)


def test_wrong_shapes_and_indices_are_rejected_before_a_kernel_reads_them():
    rollout, other = (run_rollout(build_setup(name, only="G")) for name in ("poi-capture", "pairs"))
    domain = rollout.domain
    state = rollout.trajectory.states[0]
    actions = rollout.actions[0]
    for invalid_call in (
        lambda: domain.step(state, actions[:1]),
        lambda: domain.step(state, actions[..., :16]),
        lambda: domain.branch(rollout.trajectory, 0, rollout.actions[:1, :, :1]),
        lambda: domain.reset(np.zeros((2, 2, 16))),
        lambda: domain.observe_some(state, np.array([2])),
        lambda: domain.observe_some(other.trajectory.states[0], np.array([0])),
        lambda: domain.rescore(rollout.trajectory, other.trajectory.make_counterfactuals(1)),
        lambda: rollout.trajectory.make_counterfactuals(1).set_presence(
            0, [0], mask=np.ones((1, 5, 32), bool)
        ),
        lambda: rollout.policies.respond(state, 0, np.array([0]), np.zeros((2, 1, 32), np.float32)),
    ):
        with pytest.raises((ValueError, IndexError)):
            invalid_call()
