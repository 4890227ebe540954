"""PPO's stochastic policy, and its agreement with the rollouts."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from coevo.rollouts.runner import BatchLayout, roll_out
from tests.coevo.learners.ppo.support import WALKERS, start_trial
from tests.domains.external.fake_environments import LineOptions, make_line_table

POLICIES = [
    {},
    {"hidden": []},
    {"agent_id": True},
    {"scaling": "none"},
    {"type": "gru", "agent_id": True},
    {"kinds": {"walker": {"hidden": [3]}}},
    {"type": "torch", "module": lambda inputs, outputs: torch.nn.Linear(inputs, outputs, False)},
]


def start_perturbed_trial(domain, is_shared=True, **tables):
    """Return a trial whose actor has large random weights and non-trivial input statistics."""
    trial = start_trial(domain, {"shared_genomes": is_shared}, **tables)
    actor = trial.groups[0].actor
    rng = np.random.default_rng(0)
    actor.genes.data[:] = torch.tensor(rng.normal(0, 0.3, actor.genes.shape))
    actor.normaliser.update(torch.tensor(rng.normal(3, 2, (9, actor.agent.observations))).float())
    trial.update_champion()
    return trial, actor


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize("policy", POLICIES)
def test_a_rollout_takes_the_actors_noisy_outputs(policy, is_shared):
    trial, actor = start_perturbed_trial(WALKERS, is_shared, policy=policy)
    setup = trial.setup
    rng = np.random.default_rng(1)
    noise = actor.sample_noise((3, 5), rng)
    rollout = roll_out(
        setup.domain,
        setup.policy,
        trial.champion[:, None],
        setup.domain.spawn(rng, 3),
        BatchLayout(1, 3, 1),
        exploration_noise=np.moveaxis(noise, 0, -1),
    )
    outputs = actor(torch.tensor(np.moveaxis(rollout.observations[:-1], -1, 0))).detach().numpy()
    bound = np.tanh if policy.get("type") is None else lambda values: values.clip(-1, 1)
    assert_allclose(np.moveaxis(rollout.actions, -1, 0), bound(outputs + noise), atol=1e-4)
    assert np.array_equal(*trial.champion) == is_shared


@pytest.mark.parametrize("policy", POLICIES)
def test_loaded_genomes_are_decoded_unchanged(policy):
    trial, actor = start_perturbed_trial(WALKERS, is_shared=False, policy=policy)
    genomes = np.random.default_rng(1).normal(size=trial.champion.shape).astype(np.float32)
    actor.load_genomes(genomes)
    assert_allclose(actor.decode_genomes().detach(), genomes, atol=1e-5)


def test_the_units_of_an_observation_do_not_affect_the_outputs():
    observations = torch.tensor(np.random.default_rng(0).normal(size=(50, 2, 4))).float()
    outputs = []
    for inputs in observations, 100 * observations:
        actor = start_trial().groups[0].actor
        actor.normaliser.update(inputs.flatten(0, 1))
        outputs.append(actor(inputs).detach())
    assert_allclose(*outputs, atol=1e-6)


def test_discrete_actions_are_sampled_with_the_probabilities_that_the_loss_uses():
    domain = make_line_table("pettingzoo", LineOptions(is_discrete=True))
    actor = start_trial(domain).groups[0].actor
    actor.set_noise_scale(0.5)
    outputs = torch.tensor([0.3, -0.2, 0.6]).expand(2, 3)
    is_allowed = torch.tensor([[True, True, True], [True, True, False]])
    noisy_outputs = outputs.numpy() + actor.sample_noise((20_000,), np.random.default_rng(0))
    choices = np.where(is_allowed, noisy_outputs, -np.inf).argmax(-1)
    for choice in range(3):
        log_probability, _ = actor.evaluate_actions(outputs, torch.full([2], choice), is_allowed)
        assert_allclose(log_probability.exp().detach(), (choices == choice).mean(0), atol=0.015)


def test_continuous_actions_have_a_normal_log_probability():
    actor = start_trial().groups[0].actor
    actor.set_noise_scale(0.5)
    outputs, actions = torch.tensor(np.random.default_rng(0).normal(size=(2, 4, 2, 2))).float()
    log_probability, _ = actor.evaluate_actions(outputs, actions, None)
    expected = torch.distributions.Normal(outputs, 0.5).log_prob(actions).sum(-1)
    assert_allclose(log_probability.detach() - np.log(2 * np.pi), expected, atol=1e-4)
    assert actor.sample_noise((9999,), np.random.default_rng(0)).std() == pytest.approx(0.5, 0.02)
