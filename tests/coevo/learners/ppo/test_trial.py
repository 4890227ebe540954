"""Whole trials of PPO."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from coevo.learners.ppo.trial import WARM_START_NOISE_SCALE
from coevo.learners.warm_start import WarmStartGenomes
from coevo.policies.mlp import MLP
from tests.coevo.learners.ppo.support import WALKERS, make_config, start_trial
from tests.domains.external.fake_environments import LineOptions, make_line_table

MASKED_LINE = LineOptions(is_discrete=True, has_masks=True)


def run_updates(trial, update_count, episode_count):
    """Return the held-out G before and after some updates."""
    untrained_G = trial.test(trial.champion)
    for _ in range(update_count):
        trial.run_update(episode_count)
    return untrained_G, trial.test(trial.champion)


@pytest.mark.parametrize(
    ("learner", "tables"),
    [
        ({}, {}),
        ({"critic": "local", "shared_genomes": False}, {"fitness": {"type": "D"}}),
        ({"minibatches": 2}, {"policy": {"type": "gru"}}),
    ],
)
def test_walkers_learn_to_approach_their_goals(learner, tables):
    untrained_G, G = run_updates(start_trial(WALKERS, learner, **tables), 8, 128)
    assert abs(untrained_G) < 0.1
    assert G > 0.8


@pytest.mark.parametrize("library", ["pettingzoo", "jaxmarl"])
def test_masked_discrete_agents_learn_the_best_allowed_actions(library):
    trial = start_trial(make_line_table(library, MASKED_LINE), {"test_episodes": 8})
    _, G = run_updates(trial, 6, 8)
    # The environment asserts that no masked action is taken. Standing still earns 7.
    assert G > 15


@pytest.mark.parametrize("policy", ["mlp", "gru"])
def test_a_restored_trial_continues_exactly(policy):
    trial = start_trial(policy={"type": policy})
    trial.step()
    state = trial.save()
    restored = start_trial(policy={"type": policy})
    restored.load(state)
    trial.step()
    with torch.no_grad():
        restored.step()
    expected, actual = trial.save(), restored.save()
    assert expected.keys() == actual.keys()
    for name in expected:
        assert_array_equal(actual[name], expected[name], name)
    assert not np.array_equal(state["champion"], actual["champion"])


def test_an_extended_run_equals_an_uninterrupted_one_with_more_workers(tmp_path):
    config = make_config(learner={"budget": 1100}) | {"trials": 2}
    del config["learner"]["generations"]
    coevo.train(config, out=tmp_path / "whole", jobs=2, quiet=True)
    for budget in 100, 1100:
        coevo.train(config, {"learner.budget": budget}, out=tmp_path / "parts", jobs=1, quiet=True)
    expected, actual = (coevo.load(tmp_path / name).points for name in ("whole", "parts"))
    actual = actual.tail(len(expected))
    assert expected.episodes.max() == 3 * 512
    assert actual.G.tolist() == expected.G.tolist()


def test_each_update_has_new_spawns_noise_and_counterfactual_seed(monkeypatch):
    trial = start_trial(learner={"epochs": 1, "minibatches": 1})
    score = trial.score
    samples = []

    def record_samples(teams, spawns, groups, noise):
        # The signs do not depend on the learnt noise scale.
        samples.append((spawns, np.sign(noise), trial.get_rollout_context()["seed"]))
        return score(teams, spawns, groups, noise)

    monkeypatch.setattr(trial, "score", record_samples)
    for _ in range(2):
        trial.run_update(4)
    for first, second in zip(*samples, strict=True):
        assert not np.array_equal(first, second)


def test_a_warm_start_resumes_without_its_source_even_if_it_used_up_the_budget(tmp_path):
    config = {"trials": 1, "domain": WALKERS}
    coevo.train(config, {"learner.generations": 1}, out=tmp_path / "a", jobs=1, quiet=True)
    overrides = {"learner": {"type": "ppo", "start_from": tmp_path / "a", "budget": 100}}
    results = coevo.train(config, overrides, out=tmp_path / "b", jobs=1, quiet=True)
    assert results.points.episodes.tolist() == [0, 1024]
    (tmp_path / "a").rename(tmp_path / "moved")
    overrides["learner"]["budget"] = 1100
    results = coevo.train(config, overrides, out=tmp_path / "b", jobs=1, quiet=True)
    assert results.points.episodes.max() == 1536


class HalvedMLP(MLP):
    def act(self, agent, genomes, observations, memory):
        return 0.5 * super().act(agent, genomes, observations, memory)[0], memory


def test_a_frozen_agents_custom_policy_acts_as_it_does_in_tests():
    def compute_largest_action(rollout):
        return np.abs(rollout.actions).max(axis=(0, 2))

    overrides = {
        "learner": {"type": "ppo", "frozen": "drone"},
        "policy.kinds.drone.type": HalvedMLP,
        "fitness.type": compute_largest_action,
        "domain.steps": 3,
    }
    trial = coevo.start("poi-capture", overrides, only="G")
    rover, drone = trial.run_update(16).credit_by_episode
    assert drone.max() <= 0.5 < rover.max()


def test_replayed_episodes_count_towards_the_budget():
    trial = start_trial(make_line_table("pettingzoo"), fitness={"type": "D"})
    trial.run_update(4)
    assert trial.episodes == 3 * 4


def test_frozen_and_scripted_agents_do_not_explore_or_learn():
    overrides = {"learner.type": "ppo", "learner.frozen": "drone_0", "domain.steps": 3}
    trial = coevo.start("depots", overrides, only="G")
    domain = trial.setup.domain
    is_trained = np.array([agent.learns and agent.name != "drone_0" for agent in domain.roster])
    untrained = trial.champion
    trial.step()
    assert_array_equal((trial.champion != untrained).any(axis=1), is_trained)
    assert_array_equal(trial.records["log.noise_scale"][0] > 0, is_trained)


@pytest.mark.parametrize(("source", "target"), [("ccea", "ppo"), ("ppo", "ccea"), ("ppo", "ppo")])
def test_a_warm_start_begins_with_the_other_learners_team(source, target, tmp_path):
    config = {"trials": 1, "domain": WALKERS, "learner": {"generations": 2, "test_every": 1}}
    first = coevo.train(config, {"learner.type": source}, out=tmp_path / "a", jobs=1, quiet=True)
    overrides = {"learner.type": target, "learner.start_from": tmp_path / "a"}
    second = coevo.train(config, overrides, out=tmp_path / "b", jobs=1, quiet=True)
    source_G = first.points.G.iloc[-1]
    assert source_G > 0.5
    assert_allclose(second.points.G.iloc[0], source_G, rtol=1e-4)
    assert second.points.G.iloc[-1] > 0.9 * source_G


def test_inherited_policies_learn_with_little_noise_once_the_warm_start_has_ended():
    learner = {"shared_genomes": False, "batch_size": 4, "epochs": 1, "minibatches": 1}
    trial = start_trial(learner=learner)
    genomes = np.random.default_rng(0).normal(0, 0.3, trial.champion.shape).astype(np.float32)
    trial.inherit_genomes(WarmStartGenomes(genomes[:, None], genomes, np.array([1, 0])))
    actor = trial.groups[0].actor
    assert_allclose(trial.champion, genomes[[1, 0]], atol=1e-5)
    assert_allclose(actor.log_noise_scale.detach().exp(), WARM_START_NOISE_SCALE, rtol=1e-5)
    inherited_genes = actor.genes.detach().clone()
    trial.run_update(4)
    assert (actor.genes != inherited_genes).any(1).all()
