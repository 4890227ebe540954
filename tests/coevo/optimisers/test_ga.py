import numpy as np
import pytest
from numpy.testing import assert_array_equal

import coevo
from coevo.optimisers.ga import GeneticAlgorithm
from coevo.optimisers.operators import (
    CROSSOVERS,
    MUTATIONS,
    SELECTIONS,
)
from tests.coevo.learners.support import start_ga_trial
from tests.support import (
    MINIMAL_OVERRIDES,
    build_setup,
    run_trial,
)

BOUNDS = {"eta": 5, "low": -0.5, "up": 0.5}  # narrower than the range of the genes
OPERATOR_ARGUMENTS = {
    "selDoubleTournament": {"fitness_size": 3, "parsimony_size": 1, "fitness_first": True},
    "cxUniform": {"indpb": 0.5},
    "cxBlend": {"alpha": 0.5},
    "cxSimulatedBinary": {"eta": 5},
    "cxSimulatedBinaryBounded": BOUNDS,
    "mutGaussian": {"mu": 0, "sigma": 0.3, "indpb": 0.2},
    "mutPolynomialBounded": BOUNDS | {"indpb": 0.2},
    "mutShuffleIndexes": {"indpb": 0.1},
}


@pytest.mark.parametrize(
    ("key", "name"),
    [
        (key, name)
        for key, names in {
            "selection": SELECTIONS[1:],
            "crossover": CROSSOVERS,
            "mutation": MUTATIONS,
        }.items()
        for name in names
    ],
)
def test_every_deap_operator_works_by_name_and_is_repeatable(key, name):
    overrides = MINIMAL_OVERRIDES | {
        f"learner.{key}": name,
        f"learner.{key}_args": OPERATOR_ARGUMENTS.get(name, {}),
    }
    # Under D every drone's fitness is 0, which roulette selection cannot use directly.
    first, repeated, default = (
        run_trial(build_setup("poi-capture", run_overrides, "D"))
        for run_overrides in (overrides, overrides, MINIMAL_OVERRIDES)
    )
    assert np.isfinite(first.genomes).all()
    assert_array_equal(first.genomes, repeated.genomes)
    assert first.genomes.shape == default.genomes.shape
    assert not np.array_equal(first.genomes, default.genomes)


def compute_parent_ranks(**learner):
    """Return the rank of each offspring's parent, from 0 for the worst to 1 for the best.

    Mutation is off, so an offspring's first gene identifies its parent.
    """
    trial = start_ga_trial("crowd", population=200, elites=100, mutation_rate=0, **learner)
    first_genes = trial.genomes[0, :, 0].tolist()
    ranks = trial.step().fitness[0].argsort().argsort() / 199
    return ranks[[first_genes.index(gene) for gene in trial.genomes[0, 100:, 0]]]


@pytest.mark.parametrize("name", SELECTIONS[1:])
def test_each_selection_picks_parents_of_the_expected_rank(name):
    mean = compute_parent_ranks(
        selection=name, selection_args=OPERATOR_ARGUMENTS.get(name, {})
    ).mean()
    low, high = {"selWorst": (0, 0.3), "selRandom": (0.45, 0.55)}.get(name, (0.55, 1))
    assert low < mean < high


@pytest.mark.parametrize("size", [1, 2, 9])
def test_a_tournament_picks_the_best_of_tournament_size_members(size):
    assert compute_parent_ranks(tournament_size=size).mean() == pytest.approx(
        size / (size + 1), abs=0.06
    )


@pytest.mark.parametrize("rate", [0, 0.3, 1])
def test_offspring_cross_over_at_the_crossover_rate(rate):
    crossover = {"crossover": "cxUniform", "crossover_args": {"indpb": 0.5}, "crossover_rate": rate}
    trial = start_ga_trial(
        population=400, selection="selBest", elites=0, mutation_rate=0, **crossover
    )
    initial_genomes = {genome.tobytes() for genome in trial.genomes[1]}
    trial.step()
    crossed = [genome.tobytes() not in initial_genomes for genome in trial.genomes[1]]
    assert np.mean(crossed) == pytest.approx(rate, abs=0.08)


def test_crossover_exchanges_genes_without_copying_any():
    crossover = {"crossover": "cxTwoPoint", "crossover_rate": 1}
    trial = start_ga_trial(selection="selBest", elites=0, mutation_rate=0, **crossover)
    initial_genomes = trial.genomes[1]
    fitter_half = np.argsort(-trial.step().fitness[1], kind="stable")[:8]
    parents = initial_genomes[fitter_half].repeat(2, axis=0)
    assert_array_equal(np.sort(trial.genomes[1], axis=0), np.sort(parents, axis=0))
    # A child equals a parent only where the two copies of that parent were mated.
    assert (trial.genomes[1][:, None] == initial_genomes).all(axis=2).sum() <= 4


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        ({"selection": "selRoulete"}, "did you mean 'selRoulette'"),
        ({"crossover": "cxBlend"}, "cxBlend needs alpha"),
        ({"crossover": "cxBlend", "crossover_args": {"alfa": 1}}, "did you mean 'alpha'"),
        ({"crossover": "cxBlend", "crossover_args": {"alpha": "x"}}, "cxBlend .* raised TypeError"),
        ({"selection": "selNSGA2"}, "needs several objectives"),
        ({"selection": "selLexicase"}, "needs several objectives"),
        (
            {"mutation": "mutGaussian", "mutation_args": {"mu": 0, "sigma": [1] * 99, "indpb": 1}},
            "sigma has 99 values, and a genome has up to 167",
        ),
        (
            {
                "mutation": "mutPolynomialBounded",
                "mutation_args": BOUNDS | {"indpb": 0.1, "up": -0.5},
            },
            "below",
        ),
        ({"selection": "selBest", "tournament_size": 3}, "not a setting"),
        ({"shared_genomes": True, "elite_teams": 99}, "leaves no offspring"),
    ],
)
def test_an_invalid_operator_raises_input_error(learner, message):
    with pytest.raises(coevo.InputError, match=message):
        start_ga_trial(**learner)


@pytest.mark.parametrize(("population", "elites"), [(1, 0), (2, 1), (10, 2), (64, 10), (1000, 10)])
def test_the_default_elites_fit_any_population(population, elites):
    learner = build_setup(
        "pairs", {"learner": {"population": population, "optimiser": "ga"}}
    ).learner
    assert learner.optimiser.get_elite_count(population) == elites


@pytest.mark.parametrize(
    ("settings", "parents"),
    [
        ({"selection": "selBest", "elites": 0}, [7, 6, 5, 4, 7, 6, 5, 4]),
        ({"selection": "selWorst", "elites": 0}, [0, 1, 2, 3, 0, 1, 2, 3]),
        ({"selection": "selBest", "elites": 2}, [7, 6, 7, 6, 5, 4, 7, 6]),
        ({"selection": "selBest", "elites": 5}, [7, 6, 5, 4, 3, 7, 6, 5]),
        ({"selection": "selBest", "elites": 0, "selection_args": {"k": 2}}, [7, 6] * 4),
    ],
)
def test_truncation_selects_half_of_the_members_or_k(settings, parents):
    ga = GeneticAlgorithm(mutation_rate=0, **settings)
    rng = np.random.default_rng(0)
    genomes = rng.permutation(8).astype(np.float32)[:, None]  # The only gene is the fitness.
    state = ga.tell(ga.start(genomes), genomes, genomes[:, 0], rng)
    assert ga.ask(state, 8, rng)[:, 0].tolist() == parents


def test_mates_are_random_even_if_selection_returns_copies_side_by_side():
    crossover = {"crossover": "cxOnePoint", "crossover_rate": 1, "mutation_rate": 0}
    ga = GeneticAlgorithm(selection="selStochasticUniversalSampling", elites=0, **crossover)
    genomes = np.arange(400, dtype=np.float32)[:, None].repeat(2, 1)
    rng = np.random.default_rng(0)
    state = ga.tell(ga.start(genomes), genomes, (np.arange(400) < 2) * 1.0, rng)
    first_gene, second_gene = ga.ask(state, 400, rng).T
    assert np.mean(first_gene != second_gene) == pytest.approx(0.5, abs=0.1)


def test_tell_and_update_subpopulations_create_the_same_offspring():
    rng = np.random.default_rng(0)
    ga = GeneticAlgorithm(crossover="cxOnePoint")
    genomes = rng.random((1, 20, 7), np.float32)
    fitness = rng.random((1, 20))
    subpopulations = ga.update_subpopulations(
        ga.initialise_subpopulations(genomes, np.array([7]), rng), fitness, np.random.default_rng(1)
    )
    state = ga.tell(ga.start(genomes[0]), genomes[0], fitness[0], np.random.default_rng(1))
    assert_array_equal(ga.ask(state, 20, rng), subpopulations.genomes[0])


def test_an_overridden_tell_of_the_ga_is_called():
    class ConstantGA(GeneticAlgorithm):
        def tell(self, state, genomes, fitness, rng):
            return state

    trial = coevo.start(overrides={"learner.optimiser": ConstantGA}, only="G")
    before = trial.genomes
    trial.step()
    assert_array_equal(trial.genomes, before)
