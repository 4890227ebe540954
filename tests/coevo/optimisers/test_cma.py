import numpy as np
from deap import cma
from numpy.testing import assert_allclose

from coevo.optimisers.cma import CMA


def test_cma_makes_the_same_updates_as_deap():
    class Member(list):
        pass

    rng = np.random.default_rng(0)
    optimiser = CMA(step_size=0.5)
    state = optimiser.start(np.ones((12, 4)))
    reference = cma.Strategy(np.ones(4), 0.5, lambda_=12)
    for _ in range(5):
        genomes = optimiser.ask(state, 12, rng)
        members = [Member(genome) for genome in genomes]
        for member in members:
            member.fitness = member[0]
        reference.update(members)
        state = optimiser.tell(state, genomes, genomes[:, 0], rng)
    assert_allclose(state["centroid"], reference.centroid)
    covariance = np.cov(optimiser.ask(state, 100_000, rng).T)
    assert_allclose(covariance, reference.sigma**2 * reference.C, atol=0.02 * covariance.max())


def test_cma_stays_where_it_is_when_no_member_is_better():
    rng = np.random.default_rng(0)
    optimiser = CMA()
    state = optimiser.start(np.ones((12, 4)))
    state = optimiser.tell(state, optimiser.ask(state, 12, rng), np.full(12, 3.0), rng)
    assert optimiser.mean(state).tolist() == [1] * 4
