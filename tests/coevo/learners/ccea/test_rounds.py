import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from coevo.learners import evaluation
from tests.coevo.learners.support import record_score_calls

SMALL_OVERRIDES = {"domain.steps": 10, "policy.hidden": [2], "learner.population": 20}


def step_and_record_rounds(trial):
    """Step the trial once, and return each round's teams, spawns, groups and scores."""
    calls = record_score_calls(trial)
    trial.step()
    del trial.score
    return calls


@pytest.mark.parametrize("capacity", [16, 10_000])
def test_each_group_gets_its_own_spawns_in_blocks_of_any_size(capacity, monkeypatch):
    monkeypatch.setattr(evaluation, "compute_block_capacity", lambda *_: capacity)
    trial = coevo.start(
        "poi-capture", SMALL_OVERRIDES | {"domain.pois.poi.capture_radius": 60}, only="G"
    )
    teams, spawns, groups, scores = step_and_record_rounds(trial)[0]
    assert (spawns.shape[-1], groups.tolist()) == (4, [0] * 10 + [1] * 10)
    for group, group_spawns in enumerate(np.split(spawns, 2, axis=-1)):
        expected = trial.score(teams[:, groups == group], group_spawns)
        assert_allclose(scores.G_by_episode[:, groups == group], expected.G_by_episode, 1e-6)


@pytest.mark.parametrize(
    ("learner", "reliability", "episodes", "multiplier"),
    [
        ({}, 0.5, [2, 2, 2, 2], 1),
        ({}, 0, [8], 0.24),
        ({"episodes": 3}, 0, [3], 0.12 * 1.5**0.5),
        ({"hall_of_fame": True}, 0, [8], 0.24),
        ({"pooled": True}, 0, [8], 0.24),
        ({"optimiser": "ga"}, 0.5, [8], None),
        ({"optimiser": "es", "episodes": "auto"}, 0.5, [2, 2, 2, 2], None),
    ],
)
def test_a_generation_runs_the_same_number_of_episodes_for_any_rounds(
    learner, reliability, episodes, multiplier
):
    trial = coevo.start(
        "pairs", SMALL_OVERRIDES | {"learner": learner, "policy.scaling": "none"}, only="G"
    )
    if trial.rounds.estimator:
        trial.rounds.estimator.restore({"noise": 1e9 * np.array([reliability, 1])})
    rounds = step_and_record_rounds(trial)
    assert [len(scores.G_by_episode) for *_, scores in rounds] == episodes
    assert trial.episodes == trial.settings.count_episodes_per_step(trial.setup)
    assert trial.subpopulations.states[1].get("pace") == pytest.approx(multiplier)
    assert (rounds[0][2] is None) == bool({"optimiser", "hall_of_fame"} & set(learner))
    assert trial.step().fitness.min() >= 0  # the returned fitness is not centred
    G = np.hstack([scores.G for *_, scores in rounds])
    assert trial.records["log.training_G"][0] == pytest.approx(G.mean())


def test_a_deterministic_task_converges_to_rounds_of_one_episode():
    trial = coevo.start("sequence", {"learner.episodes": "auto"}, only="dynamic")
    for _ in range(15):
        trial.step()
    assert len(step_and_record_rounds(trial)) == 7


def test_an_easy_group_of_spawns_favours_none_of_its_members():
    def step_with_bonus(bonus):
        trial = coevo.start("pairs", SMALL_OVERRIDES, only="G")
        score = trial.score

        def score_with_bonus(teams, spawns, groups):
            scores = score(teams, spawns, groups)
            credit = scores.credit_by_episode
            credit[:] = np.random.default_rng(0).random(credit.shape) + bonus * groups
            return scores

        trial.score = score_with_bonus
        return trial.step().fitness.mean(), trial.genomes

    baseline_fitness, genomes = step_with_bonus(0)
    bonus_fitness, bonus_genomes = step_with_bonus(10)
    assert bonus_fitness == pytest.approx(baseline_fitness + 5)
    assert_array_equal(genomes, bonus_genomes)


def test_each_round_draws_its_own_counterfactuals():
    contexts = []

    def record_context(rollout):
        contexts.append((rollout.generation, rollout.seed))
        return np.zeros((2, rollout.trajectory.batch))

    trial = coevo.start("poi-capture", SMALL_OVERRIDES | {"fitness": record_context}, only="G")
    contexts.clear()
    trial.step()
    assert ({generation for generation, _ in contexts}, len(set(contexts))) == ({1}, 4)


def test_episodes_must_be_a_count_or_auto():
    with pytest.raises(coevo.InputError, match=r'episodes = "many": it should be a count, or "au'):
        coevo.build("pairs", {"learner.episodes": "many"}, only="G")


@pytest.mark.parametrize(
    ("name", "value"),
    [("RELIABILITY_THRESHOLD", 0.5), ("DECAY_FACTOR", 0.5), ("TEAMS_PER_GROUP", 4)],
)
def test_a_run_is_not_resumed_after_an_edit_to_the_noise_constants(name, value, monkeypatch):
    options = {"only": "G", "out": "run", "jobs": 1}
    coevo.train("poi-capture", SMALL_OVERRIDES | {"trials": 1, "learner.generations": 1}, **options)
    monkeypatch.setattr(f"coevo.learners.ccea.noise.{name}", value)
    monkeypatch.setattr(
        "coevo.experiments.code_change.compute_environment_digest", lambda: "edited"
    )
    with pytest.raises(coevo.InputError, match="the code has changed"):
        coevo.train(
            "poi-capture", SMALL_OVERRIDES | {"trials": 1, "learner.generations": 2}, **options
        )
