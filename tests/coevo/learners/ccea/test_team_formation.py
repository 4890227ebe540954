import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.coevo.learners.support import start_ga_trial, step_and_record


@pytest.mark.parametrize(("team_fitness", "combine"), [("mean", np.mean), ("best", np.max)])
def test_an_individuals_fitness_combines_its_several_teams(team_fitness, combine):
    trial = start_ga_trial("relay", "dynamic", teams_per_individual=3, team_fitness=team_fitness)
    genomes = trial.genomes
    generation, teams, scores = step_and_record(trial)
    for agent, member in np.ndindex(genomes.shape[:2]):
        is_in_team = (teams[agent] == genomes[agent, member]).all(axis=1)
        assert is_in_team.sum() == 3
        assert generation.fitness[agent, member] == pytest.approx(
            combine(scores.credit[agent, is_in_team])
        )


def test_each_member_joins_the_hall_of_fame_team_and_the_best_team_replaces_it():
    trial = start_ga_trial("relay", hall_of_fame=True)
    hall_of_fame = trial.team_formation.hall_of_fame
    generation, teams, scores = step_and_record(trial)
    is_substituted = (teams != hall_of_fame[:, None]).any(axis=2)
    assert is_substituted.sum(axis=0).max() == 1
    assert_allclose(generation.fitness.ravel(), scores.G[1:])
    assert_array_equal(trial.team_formation.hall_of_fame, teams[:, scores.G.argmax()])


def test_elite_teams_are_evaluated_again_unchanged():
    trial = start_ga_trial("relay", elite_teams=3)
    _, teams, scores = step_and_record(trial)
    assert_array_equal(
        step_and_record(trial)[1][:, :3], teams[:, np.argsort(-scores.G, kind="stable")[:3]]
    )
