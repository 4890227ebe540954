import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import spearmanr

import coevo
from fitness.modelled import ModelledDifference
from fitness.models import dependence, reward_model
from fitness.models.transitions import (
    MAX_OBSERVATION_WIDTH,
    subtract_spawn_means,
)
from tests.fitness.fake_domains import WALKERS_TYPE, TerminalWalkers, Walkers
from tests.fitness.support import (
    run_generations,
)
from tests.support import build_setup, make_random_genomes, read_csv_files, run_rollout

TRAINED_TRIALS = {}  # by domain and generation count, since many tests train the same model


def compute_trained_credit(domain, generation_count=2, episode_count=1, trials=TRAINED_TRIALS):
    """Train D_MODEL, and return a new rollout that uses the learnt memory, and its credit.

    `trials` caches the training. A test that patches the model must pass an empty dict.
    """
    config = {"domain": domain, "fitness": {"type": "D_MODEL"}, "policy": {"hidden": [4]}}
    if (key := (repr(domain), generation_count)) not in trials:
        trials[key] = run_generations(config, generation_count)
    trial = trials[key]
    genomes = make_random_genomes(trial.setup, 64)
    rollout = run_rollout(trial.setup, genomes, episode_count, seed=5, memory=trial.memory)
    return rollout, trial.setup.fitness.credit(rollout)


@pytest.mark.parametrize(
    "settings", [{}, {"agent_count": 12}, {"padding": MAX_OBSERVATION_WIDTH}, {"max_distance": 1.3}]
)
def test_D_MODEL_ranks_teams_as_the_true_D_does(settings):
    rollout, credit = compute_trained_credit(Walkers(**settings))
    D = rollout.G - rollout.rescore(rollout.make_agent_counterfactuals(0))
    # Agent 0 is left out if it can end the episode for everyone.
    agents = slice(1, None) if "max_distance" in settings else slice(None)
    min_correlation = 0.9 if {"agent_count"} >= set(settings) else 0.7
    assert (
        min(spearmanr(*pair)[0] for pair in zip(credit[agents], D[agents], strict=True))
        > min_correlation
    )
    assert np.mean([spearmanr(rollout.G, agent_D)[0] for agent_D in D]) < 0.65


def test_a_speaker_keeps_only_its_listeners_contribution():
    rollout, credit = compute_trained_credit(Walkers(has_speaker=True))
    w = dependence.compute_dependence(rollout.domain, rollout.memory)
    assert_allclose(w, np.eye(4) + np.pad([[0, 1], [1, 0]], (0, 2)), atol=0.1)
    assert spearmanr(credit[0], rollout.rewards[:, :2].sum(axis=(0, 1)))[0] > 0.9


def test_D_MODEL_is_G_before_training():
    rollout, credit = compute_trained_credit(Walkers(), generation_count=0)
    assert_array_equal(credit, [rollout.G] * 4)


def test_D_MODEL_is_G_if_all_agents_are_dependent():
    rollout, credit = compute_trained_credit(Walkers(is_fully_observable=True))
    assert_array_equal(credit, [rollout.G] * 4)


def test_D_MODEL_is_nearly_G_where_its_model_explains_nothing():
    rollout, credit = compute_trained_credit(Walkers(has_random_reward=True), generation_count=4)
    teammate_contribution = reward_model.predict_contributions(rollout)[1:].sum(axis=0)
    assert (credit - rollout.G).std() < 0.3 * teammate_contribution.std()


def test_D_MODEL_refits_every_fourth_generation_while_all_agents_are_dependent():
    setup = build_setup({"domain": Walkers(), "fitness": {"type": "D_MODEL"}})
    fitted_generations = []
    for generation in range(1, 10):
        rollout = run_rollout(setup, generation=generation)
        setup.fitness.credit(rollout)
        if rollout.collected:
            fitted_generations.append(generation)
    assert fitted_generations == [1, 2, 3, 4, 8]


@pytest.mark.parametrize(("covariance", "slope"), [(-2, 0), (1, 0.5), (9, 1)])
def test_contributions_are_weighted_by_their_slope_clipped_to_0_and_1(covariance, slope):
    rollout, _ = compute_trained_credit(Walkers(), generation_count=1)
    learnt = {"D_MODEL.slope": np.array([2, covariance]), "D_MODEL.dependence": np.eye(4)}
    rollout.memory = rollout.memory | learnt
    contributions = reward_model.predict_contributions(rollout)
    expected = rollout.G - slope * (contributions.sum(axis=0) - contributions)
    assert_allclose(ModelledDifference().credit(rollout), expected, atol=1e-4)


@pytest.mark.parametrize("hides_final_state", [False, True])
@pytest.mark.parametrize("has_varied_lengths", [False, True])
def test_D_MODEL_recovers_D_from_a_terminal_reward(hides_final_state, has_varied_lengths):
    domain = TerminalWalkers(
        hides_final_state=hides_final_state, has_varied_lengths=has_varied_lengths
    )
    rollout, credit = compute_trained_credit(domain, episode_count=6)
    D = rollout.rewards.sum(axis=0)
    model_error = subtract_spawn_means(credit - D, rollout.episode).std()
    G_error = subtract_spawn_means(rollout.G - D, rollout.episode).std()
    assert model_error < 0.5 * G_error


def test_D_MODEL_ignores_what_is_recorded_after_an_episode_ends():
    zero_padded = TerminalWalkers(has_varied_lengths=True)
    outlier_padded = TerminalWalkers(has_varied_lengths=True, padding_value=1e3)
    rollout, expected = compute_trained_credit(zero_padded, episode_count=6)
    _, actual = compute_trained_credit(outlier_padded, episode_count=6)
    assert (expected != rollout.G).any()
    assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("settings", "population"),
    [
        ({"agent_count": 200, "steps": 2}, 8),
        ({"agent_count": 8, "padding": MAX_OBSERVATION_WIDTH}, 64),
    ],
)
def test_D_MODEL_stays_within_its_memory_estimate(settings, population):
    config = {"domain": Walkers(**settings), "fitness": {"type": "D_MODEL"}}
    learner = {"population": population, "episodes": 2, "generations": 4}
    trial = coevo.start(config | {"policy": {"hidden": []}, "learner": learner})
    trial.step()  # this loads the kernels, whose memory is not part of the estimate
    tracemalloc.start()
    trial.step()
    trial.step()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert reward_model.is_fitted(trial.memory)
    assert peak_bytes < trial.setup.learner.estimate_memory(trial.setup) < 3 * peak_bytes


def test_D_MODEL_counts_the_episodes_in_which_it_was_G():
    for settings, expected in ({}, [0, 64]), ({"is_fully_observable": True}, [64, 64]):
        rollout, _ = compute_trained_credit(Walkers(**settings))
        assert rollout.remembered["fallback.G"].tolist() == expected


def test_D_MODEL_resumes_exactly_for_any_worker_count_and_beats_G_on_the_same_budget():
    config = {"domain": {"type": WALKERS_TYPE}, "trials": 2, "policy": {"hidden": [4]}}
    config |= {"conditions": {name: {"fitness": {"type": name}} for name in ("G", "D_MODEL")}}
    runs = (1, "resumed", 1), (5, "resumed", 1), (5, "uninterrupted", 2)
    for generation_count, directory, jobs in runs:
        overrides = {"learner.generations": generation_count}
        results = coevo.train(config, overrides, out=directory, jobs=jobs)
    assert read_csv_files("resumed") == read_csv_files("uninterrupted")
    G, modelled = results.summary.to_dict("records")
    assert modelled["episodes"] == G["episodes"]
    assert modelled["mean"] > G["mean"]


def test_a_run_is_not_resumed_after_an_edit_to_a_models_constant(monkeypatch):
    config = {"domain": {"type": WALKERS_TYPE}, "fitness": {"type": "D_MODEL"}}
    for generation_count in 1, 2:
        coevo.train(
            config, {"learner.generations": generation_count, "trials": 1}, out="run", jobs=1
        )
    for name in "reward_model.RIDGE_PENALTY", "reward_model.DECAY", "dependence.WHITENING_EPSILON":
        with monkeypatch.context() as patch:
            patch.setattr(f"fitness.models.{name}", 0.5)
            with pytest.raises(coevo.InputError, match=r"now gives different D_MODEL\."):
                coevo.train(config, {"learner.generations": 3, "trials": 1}, out="run", jobs=1)


def test_D_MODEL_gives_agents_different_credit_with_a_gain_below_1(monkeypatch):
    monkeypatch.setattr(dependence, "GAIN", 0.3)
    assert np.ptp(compute_trained_credit(Walkers(), trials={})[1], axis=0).any()
