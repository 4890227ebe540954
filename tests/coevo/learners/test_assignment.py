import numpy as np
from numpy.testing import assert_allclose

from tests.coevo.learners.support import start_ga_trial, step_and_record


def test_a_kind_can_share_one_genome():
    trial = start_ga_trial("pairs", "dynamic", shared_genomes=True)
    generation, teams, scores = step_and_record(trial)
    assert len(trial.genomes) == 2
    assert (teams[::2] == teams[0]).all()
    assert_allclose(np.sort(generation.fitness[1]), np.sort(scores.credit[1::2].mean(axis=0)))
