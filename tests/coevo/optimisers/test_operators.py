import random
import threading

import numpy as np
import pytest
from deap import tools

from coevo.optimisers.operators import (
    IsolatedDeap,
    get_isolated_deap,
    mutate_gaussian,
    select_by_tournament,
)


@pytest.mark.parametrize("rate", [0, 0.01, 0.2, 1])
def test_mutation_moves_each_gene_with_its_probability_and_width(rate):
    genomes = np.zeros((2, 4001, 50), np.float32)
    mutate_gaussian(genomes, 1, np.array([50, 30]), rate, 0.3, np.random.default_rng(0))
    assert not genomes[:, 0].any()
    assert not genomes[1, :, 30:].any()
    genes = np.hstack([genomes[0, 1:], genomes[1, 1:, :30]])
    assert abs((genes != 0).mean(axis=0) - rate).max() <= 4.5 * np.sqrt(rate * (1 - rate) / 4000)
    assert np.sqrt((genes**2).mean()) == pytest.approx(0.3 * np.sqrt(rate), rel=0.05)


@pytest.mark.parametrize("size", [1, 2, 7])
def test_tournaments_have_the_winners_that_deap_gives_the_same_draws(size):
    fitness = np.random.default_rng(size).integers(0, 5, (3, 11)).astype(float)  # with many ties
    winners = select_by_tournament(fitness, 20, size, np.random.default_rng(0))
    deap = IsolatedDeap()
    rng = np.random.default_rng(0)
    deap.random.choice = lambda members: members[int(rng.random() * len(members))]
    for scores, winner_indices in zip(fitness, winners, strict=True):
        selected = deap.get_operator("selection", "selTournament")(
            deap.get_individuals(scores), 20, size
        )
        assert [member.index for member in selected] == winner_indices.tolist()


def test_deaps_operators_draw_from_a_private_generator_in_each_thread():
    deaps = [get_isolated_deap()]
    thread = threading.Thread(target=lambda: deaps.append(get_isolated_deap()))
    thread.start(), thread.join()
    assert deaps[0].random is not deaps[1].random
    deaps[0].random.seed(3)
    random.seed(3)
    assert deaps[0].get_operator("selection", "selRandom")(range(99), 9) == tools.selRandom(
        range(99), 9
    )
