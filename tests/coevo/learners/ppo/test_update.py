"""PPO's advantages and loss."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from coevo.learners.ppo.update import DECAY_UPDATES, VALUE_WEIGHT, AgentGroup, compute_advantages
from tests.coevo.learners.ppo.support import start_trial
from tests.domains.external.fake_environments import LineOptions, make_line_table
from tests.fitness.fake_domains import TerminalWalkers


@pytest.mark.parametrize("seed", range(20))
def test_advantages_equal_the_weighted_sum_of_errors_up_to_each_episodes_end(seed):
    rng = np.random.default_rng(seed)
    step_count = rng.integers(1, 9)
    rewards, values = rng.normal(size=(2, 6, step_count, 3))
    lengths = rng.integers(1, step_count + 1, 6)
    is_running = np.arange(step_count) < lengths[:, None]
    rewards[~is_running] = values[~is_running] = np.nan
    gamma, gae_lambda = rng.choice([0, 0.5, 0.9, 1], 2)
    expected = np.zeros_like(rewards)
    for episode, length in enumerate(lengths):
        for start in range(length):
            for step in range(start, length):
                next_value = values[episode, step + 1] if step + 1 < length else 0
                error = rewards[episode, step] + gamma * next_value - values[episode, step]
                expected[episode, start] += (gamma * gae_lambda) ** (step - start) * error
    assert_allclose(compute_advantages(rewards, values, is_running, gamma, gae_lambda), expected)


def record_minibatches(trial, monkeypatch, episode_count=8):
    """Run one update, and return each minibatch with its group."""
    calls = []
    compute_loss = AgentGroup.compute_loss

    def record_loss(group, batch):
        calls.append((group, batch))
        return compute_loss(group, batch)

    with monkeypatch.context() as patch:
        patch.setattr(AgentGroup, "compute_loss", record_loss)
        trial.run_update(episode_count)
    return calls


def test_the_loss_clips_a_ratio_only_where_that_raises_the_loss(monkeypatch):
    trial = start_trial(learner={"entropy": 0, "clip": 0.25})
    group, batch = record_minibatches(trial, monkeypatch)[0]
    outputs = group.actor(batch.observations)
    current, _ = group.actor.evaluate_actions(outputs, batch.actions, batch.is_allowed)
    values = group.critic(batch.agent_inputs, batch.team_inputs)
    for ratio, advantage, objective in (2, 1, 1.25), (2, -1, -2), (0.5, 1, 0.5), (0.5, -1, -0.75):
        edited = batch._replace(
            log_probabilities=current - np.log(ratio),
            advantages=torch.full_like(current, advantage),
            targets=values + 2,
        )
        expected = 4 * VALUE_WEIGHT - objective
        assert group.compute_loss(edited).item() == pytest.approx(expected, abs=1e-4)


def test_the_loss_rewards_entropy_and_applies_each_samples_weights(monkeypatch):
    group, batch = record_minibatches(start_trial(learner={"entropy": 0.5}), monkeypatch)[0]
    group.actor.set_noise_scale(np.exp(3))  # the entropy is 3
    batch = batch._replace(
        advantages=0 * batch.advantages,
        targets=group.critic(batch.agent_inputs, batch.team_inputs) + 2,
    )
    for actor_weight, critic_weight, expected in (1, 0, -1.5), (0, 1, 4 * VALUE_WEIGHT):
        weighted = batch._replace(actor_weights=actor_weight, critic_weights=critic_weight)
        assert group.compute_loss(weighted).item() == pytest.approx(expected, abs=1e-4)


def test_the_critic_reads_only_the_rewards_before_a_step(monkeypatch):
    trial = start_trial({"type": TerminalWalkers, "steps": 3}, {"epochs": 1, "minibatches": 1})
    ((_, batch),) = record_minibatches(trial, monkeypatch)
    assert not batch.agent_inputs[..., -1].any()  # the only reward is at the last step

    trial = start_trial(learner={"epochs": 1, "minibatches": 1})
    ((_, batch),) = record_minibatches(trial, monkeypatch)
    is_first_step = batch.team_inputs[:, -1] == -1
    assert torch.equal((batch.agent_inputs[..., -1] == 0).all(-1), is_first_step)


def test_an_update_standardises_its_advantages_and_adds_to_the_input_statistics(monkeypatch):
    trial = start_trial(learner={"epochs": 1, "minibatches": 1})
    ((group, batch),) = record_minibatches(trial, monkeypatch)
    assert_allclose(torch.std_mean(batch.advantages, correction=0), [1, 0], atol=1e-4)
    assert_allclose(group.actor.normaliser.mean, batch.observations.mean((0, 1)), atol=1e-5)
    assert_allclose(trial.team_normaliser.mean, batch.observations.mean(0).flatten(), atol=1e-5)


def test_the_learning_rate_has_halved_after_decay_updates():
    trial = start_trial(learner={"learning_rate": 0.01, "epochs": 1, "minibatches": 1})
    trial.update_count = DECAY_UPDATES
    genes = trial.groups[0].actor.genes
    initial_genes = genes.detach().clone()
    trial.run_update(8)
    # Adam's first step changes a parameter by the learning rate.
    assert (genes - initial_genes).abs().max().item() == pytest.approx(0.005, rel=0.01)


def test_an_agent_that_has_left_trains_only_the_critic(monkeypatch):
    domain = make_line_table("pettingzoo", LineOptions(termination_step=3))
    trial = start_trial(domain, {"epochs": 1, "minibatches": 1})
    ((_, batch),) = record_minibatches(trial, monkeypatch, episode_count=2)
    assert batch.actor_weights.sum(0).tolist() == [2 * 7, 2 * 3]
    assert batch.critic_weights.sum() == 2 * 7


@pytest.mark.parametrize("policy", ["mlp", "gru"])
def test_observations_after_an_episodes_end_do_not_affect_an_update(policy):
    champions = []
    for padding_value in 0, 1e30:
        domain = {
            "type": TerminalWalkers,
            "steps": 5,
            "has_varied_lengths": True,
            "padding_value": padding_value,
        }
        trial = start_trial(domain, policy={"type": policy})
        untrained = trial.champion
        trial.run_update(16)
        assert not np.array_equal(trial.champion, untrained)
        champions.append(trial.champion)
    assert np.array_equal(*champions)
