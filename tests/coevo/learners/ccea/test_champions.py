import numpy as np
import pytest
from numpy.testing import assert_array_equal

from coevo.learners.ccea.champions import compute_elite_mean
from tests.support import PAPER_OVERRIDES, QUICK_OVERRIDES, build_setup, run_trial


def test_keeping_champions_changes_no_result_and_needs_no_test():
    frequent, never, short = (
        run_trial(build_setup("poi-capture", QUICK_OVERRIDES | {"learner": changes}, "G"))
        for changes in ({"keep_every": 3}, {"keep_every": 0}, {"generations": 6})
    )
    assert_array_equal(frequent.records["curve.G"], never.records["curve.G"])
    assert_array_equal(frequent.records["kept.champion"][1], short.champion)
    assert "kept.step" not in never.records


def test_elites_survive_unchanged_and_the_champion_is_the_fittest():
    setup = build_setup(
        "pairs",
        QUICK_OVERRIDES | {"learner.test_every": 1, "learner.elites": 2} | PAPER_OVERRIDES,
        "dynamic",
    )
    trial = setup.learner.start(setup, 0)
    before = trial.genomes.copy()
    ranking = np.argsort(-trial.step().fitness, kind="stable")
    for agent, (best, second, *_) in enumerate(ranking):
        assert_array_equal(trial.genomes[agent, :2], before[agent, [best, second]])
        assert_array_equal(trial.champion[agent], before[agent, best])


def test_the_elite_mean_weights_similar_members_by_rank():
    genomes = np.float32([[1, 0], [9, 9], [3, 1], [-2, 0], [9, 9], [9, 9]])
    weights = np.log(3.5 / np.array([1, 3]))  # the second fittest is not similar to the fittest
    expected = weights @ genomes[[0, 2]] / weights.sum()
    assert compute_elite_mean(genomes, np.array([5, 0, 3, 4, 1, 2])) == pytest.approx(expected)


def test_the_mean_champion_beats_the_fittest_member_and_does_not_affect_training():
    mean, fittest = (
        [
            run_trial(
                build_setup(
                    "coupled", {"learner.champion": rule, "learner.generations": 80}, "D++"
                ),
                trial_index,
            )
            for trial_index in range(2)
        ]
        for rule in ("mean", "fittest")
    )
    assert_array_equal(mean[0].genomes, fittest[0].genomes)
    G = [np.mean([trial.records["curve.G"][3:] for trial in trials]) for trials in (mean, fittest)]
    assert G[0] > 1.04 * G[1]
