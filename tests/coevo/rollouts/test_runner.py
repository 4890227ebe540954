"""The rollout loop."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from coevo.learners.setup import make_rng
from tests.domains.external.fake_environments import LineOptions, make_line_table
from tests.fitness.fake_domains import WALKERS_TYPE
from tests.support import build_setup, make_random_genomes, run_rollout


def test_only_a_discrete_agents_action_is_the_argmax_of_its_outputs():
    overrides = {"domain.agents.rover": {"motion": "pick", "follows": "drone"}}
    setup = build_setup("poi-capture", overrides | {"domain.agents.drone.count": 3}, "G")
    genomes = make_random_genomes(setup, 16)
    genomes[0, 0] = 0  # all its outputs tie
    rollout = run_rollout(setup, genomes)
    outputs = rollout.policies.outputs
    actions = rollout.actions
    assert_array_equal(actions[:, 0, 0], outputs[:, 0].argmax(axis=1))
    assert len(np.unique(actions[:, 0, 0])) == 4
    assert not actions[:, 0, 1:].any()
    assert_array_equal(actions[:, 1:], outputs[:, 1:])


def sample_exploration_noise(domain, episode_count):
    shape = domain.steps, len(domain.roster), domain.action_width, episode_count
    return make_rng(0, 2).standard_normal(shape, np.float32)


def run_noisy_walkers():
    setup = build_setup({"domain": {"type": WALKERS_TYPE, "agent_count": 2, "steps": 4}})
    noise = sample_exploration_noise(setup.domain, 2)
    return run_rollout(setup, make_random_genomes(setup, 3), exploration_noise=noise)


def test_a_counterfactual_query_reuses_the_recorded_steps_exploration_noise():
    rollout = run_noisy_walkers()
    policies = rollout.policies
    agents = np.array([1])
    for t, expected in enumerate(policies.outputs):
        responses, reactions = np.zeros((2, *expected.shape), np.float32)
        policies.respond(rollout.trajectory.states[t], t, agents, responses)
        policies.react(rollout.observations[t], t, agents, reactions)
        for actual in responses, reactions:
            assert_array_equal(actual[1], expected[1])
            assert not actual[0].any()


def test_a_query_at_the_final_state_reuses_the_last_steps_exploration_noise():
    rollout = run_noisy_walkers()
    actual = np.zeros_like(rollout.actions[-1])
    rollout.policies.react(rollout.observations[-2], rollout.domain.steps, np.arange(2), actual)
    assert_array_equal(actual, rollout.actions[-1])


def test_a_replay_reuses_the_exploration_noise():
    rollout = run_noisy_walkers()
    # Neither walker observes the other, so freezing one leaves the other's actions unchanged.
    actions = rollout.policies.replay([0]).actions
    assert not actions[:, 0].any()
    assert_array_equal(actions[:, 1], rollout.actions[:, 1])


def test_exploration_noise_disables_the_native_responder(monkeypatch):
    rollout = run_noisy_walkers()
    responder = object()
    monkeypatch.setattr(type(rollout.domain), "make_native_responder", lambda *_: responder)
    assert rollout.policies.make_native_responder(rollout.trajectory) is None
    rollout.policies.exploration_noise = None
    assert rollout.policies.make_native_responder(rollout.trajectory) is responder


@pytest.mark.parametrize("action_noise", [0, 0.5])
@pytest.mark.parametrize("is_discrete", [False, True])
def test_a_native_noisy_rollout_equals_a_stepped_one(is_discrete, action_noise):
    domain = make_line_table("vmas", LineOptions(is_discrete=is_discrete))
    setup = build_setup({"domain": domain | {"action_noise": action_noise, "steps": 3}})
    genomes = make_random_genomes(setup, 2)
    options = {
        "episodes": 3,
        "record_observations": True,
        "exploration_noise": sample_exploration_noise(setup.domain, 3),
    }
    native = run_rollout(setup, genomes, keep_actions=False, **options)
    stepped = run_rollout(setup, genomes, keep_actions=True, **options)
    assert not native.policies.states  # only the stepped loop records these
    assert_allclose(native.policies.outputs, stepped.policies.outputs, atol=1e-3)
    assert_allclose(native.actions, stepped.actions, atol=1e-3)
    assert_allclose(native.observations, stepped.observations, atol=1e-3)
    assert_allclose(native.G, stepped.G, atol=1e-3)
