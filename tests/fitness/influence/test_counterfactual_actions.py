import numpy as np
import pytest
from numpy.testing import assert_array_equal

import coevo
from tests.fitness.influence.support import (
    measure_dense_c,
    run_leader_rollout,
)
from tests.support import QUICK_OVERRIDES, build_setup, make_random_genomes, run_rollout


def test_recorded_sampling_draws_the_same_individuals_actions(sampled_actions):
    rollout = run_rollout(build_setup("poi-capture", only="G"), episodes=3)
    measure_dense_c(rollout, sampling="recorded")
    for team in range(16):
        recorded = rollout.actions[:, 1, :, team::16].swapaxes(1, 2).reshape(-1, 2)
        assert set(map(tuple, sampled_actions[7, 1][..., team])) <= set(map(tuple, recorded))
    first_team_samples = {
        tuple(action)
        for (_, agent), actions in sampled_actions.items()
        if agent
        for action in actions[..., 0]
    }
    for batch_index in 0, 16, 32:  # each episode of the first team
        assert first_team_samples & set(map(tuple, rollout.actions[:, 1, :, batch_index]))


def test_adaptive_sampling_favours_actions_that_caused_a_response(sampled_actions):
    # The other agent is confined just below the leader's path: only dy < -0.6 changes its sector.
    weights = [[0] * 5, [9, 9, -9, -9, 0]]
    rollout = run_leader_rollout([45, 24.4], 100, weights, bounds=[[0, 24.4], [99, 24.4]])
    rollout.generation = 1

    def measure_downward_fraction():
        measure_dense_c(rollout, sampling="adaptive", samples=16)
        return np.mean([actions[:, 1] < -0.5 for actions in sampled_actions.values()])

    assert measure_downward_fraction() == pytest.approx(0.25, abs=0.05)
    rollout.memory = rollout.remembered
    assert measure_downward_fraction() > 0.6


def test_adaptive_sampling_weights_unpadded_episodes_by_the_generation_squared():
    setup = build_setup("poi-capture", only="G")
    rollout = run_rollout(setup, make_random_genomes(setup, 5), episodes=2, generation=3)
    measure_dense_c(rollout, sampling="adaptive", samples=4)
    _, draw_counts = rollout.remembered["adaptive"]
    expected = 5 * 2 * 49 * 4  # teams × episodes × states × samples
    assert_array_equal(draw_counts.sum(axis=-1), 3**2 * expected)


def test_adaptive_sampling_resumes_exactly():
    for generation_count, directory in (3, "resumed"), (8, "resumed"), (8, "uninterrupted"):
        overrides = QUICK_OVERRIDES | {"learner.generations": generation_count}
        adaptive = overrides | {"fitness.sampling": "adaptive"}
        coevo.train("relay", adaptive, only="causal", out=directory, jobs=1)
    expected = coevo.load("uninterrupted").curves
    assert coevo.load("resumed").curves.equals(expected)
    uniform = coevo.train("relay", overrides, only="causal", jobs=1)
    assert not uniform.curves.equals(expected)
