import pytest
from numpy.testing import assert_allclose

import coevo
from coevo.learners.ccea.diversity import compute_diversity
from tests.coevo.learners.support import start_ga_trial
from tests.support import (
    QUICK_OVERRIDES,
)


def test_the_log_has_each_agents_mean_and_best_fitness():
    trial = start_ga_trial("pairs", "dynamic")
    fitness = trial.step().fitness
    assert_allclose(trial.records["log.fitness"][0], fitness.mean(axis=1))
    assert_allclose(trial.records["log.best_fitness"][0], fitness.max(axis=1))


def test_the_log_has_the_training_G_and_a_diversity_that_ignores_padding():
    trial = coevo.start("pairs", QUICK_OVERRIDES | {"learner.episodes": 8}, only="G")
    genomes = trial.genomes.copy()
    sizes = trial.subpopulations.genome_sizes
    G = trial.step().fitness[0]
    expected_diversity = [
        members[:, :size].var(axis=0).mean() ** 0.5
        for members, size in zip(genomes, sizes, strict=True)
    ]
    assert trial.records["log.diversity"][0] == pytest.approx(expected_diversity, rel=1e-4)
    assert trial.records["log.training_G"] == pytest.approx([G.mean()])
    assert trial.records["log.best_training_G"] == pytest.approx([G.max()])
    assert not compute_diversity(genomes[:, [0] * 7], sizes).any()
