import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import coevo
from coevo.optimisers.adaptive import BASE_STEP_SIZE, LEARNING_RATE, AdaptiveStrategy
from coevo.optimisers.ga import GeneticAlgorithm
from tests.support import build_setup, run_trial

GENOMES = np.float32([[2, 0.5], [-1, 1], [0, -2], [1, 0], [3, 3], [0, 4]])


def make_initial_state(optimiser, multiplier):
    return optimiser.start(np.ones((6, 2), np.float32)) | {"pace": np.array(multiplier)}


@pytest.mark.parametrize(
    ("fitness", "rank_weights"),
    [
        ([9, 0, 5, 1, 7, 2], np.log([4, 1, 4 / 3, 1, 2, 1])),
        ([0, 0, 0, 3, 0, 0], np.array([0, 0, 0, 1, 0, 0])),  # tied members are not parents
        ([3, 3, 0, 3, 3, 1], np.array([1, 1, 0, 1, 1, 0])),  # unless they tie for best
    ],
)
def test_the_mean_moves_towards_the_fitter_half_as_the_equation_says(fitness, rank_weights):
    optimiser = AdaptiveStrategy()
    weights = rank_weights / rank_weights.sum() - 1 / 6
    state = optimiser.tell(
        make_initial_state(optimiser, 0.25), GENOMES, np.array(fitness, float), None
    )
    update = LEARNING_RATE * (0.25 / 1.01) ** 0.5 * weights @ GENOMES / np.linalg.norm(weights)
    assert_allclose(state["mean"], 1 + update, 1e-5)
    assert_allclose(optimiser.mean(state), 1 + update / 1.05, 1e-5)


def test_the_mean_stays_when_no_member_is_fitter():
    optimiser = AdaptiveStrategy()
    state = optimiser.tell(make_initial_state(optimiser, 1.0), GENOMES, np.full(6, 3.0), None)
    assert state["mean"].tolist() == [1, 1]


def test_the_champions_moving_average_lengthens_with_the_rounds():
    optimiser = AdaptiveStrategy()
    state = make_initial_state(optimiser, 1.0) | {
        "rounds": np.array(199),
        "mean": np.float32([12, 12]),
    }
    state = optimiser.tell(state, GENOMES, np.zeros(6), None)
    assert (optimiser.mean(state).tolist(), state["rounds"]) == ([2, 2], 200)


@pytest.mark.parametrize(
    ("step_size", "std"), [(None, BASE_STEP_SIZE / 2), (False, BASE_STEP_SIZE / 2), (2, 2)]
)
def test_the_std_follows_the_multiplier_unless_a_step_size_is_set(step_size, std):
    optimiser = AdaptiveStrategy(step_size=step_size)
    members = optimiser.ask(make_initial_state(optimiser, 0.25), 40_000, np.random.default_rng(0))
    assert_allclose(members.std(axis=0), std, 0.01)
    assert_allclose(members.mean(axis=0), 1, atol=0.02 * std)


class UnbatchedStrategy(AdaptiveStrategy):
    def tell(self, state, genomes, fitness, rng):
        return super().tell(state, genomes, fitness, rng) | {"is_told": np.array(True)}


def run_subpopulations(optimiser, seed):
    """Run five rounds, with random genome sizes, bias indices and ties in fitness."""
    rng = np.random.default_rng(seed)
    genome_sizes = rng.choice([5, 9, 30], 8)
    bias_indices = [rng.permutation(size)[: rng.choice([0, 2, 4])] for size in genome_sizes]
    genomes = rng.random((8, rng.integers(2, 20), 30), np.float32)
    subpopulations = optimiser.initialise_subpopulations(genomes, genome_sizes, rng)
    for _ in range(5):
        for state, indices in zip(subpopulations.states, bias_indices, strict=True):
            state |= {"bias_indices": indices, "pace": np.array(rng.random())}
        fitness = np.floor(rng.random(genomes.shape[:2]) * rng.choice([1, 2, 1000], (8, 1)))
        subpopulations = optimiser.update_subpopulations(subpopulations, fitness, rng)
    return subpopulations


@pytest.mark.parametrize("seed", range(5))
def test_a_batched_update_equals_a_tell_for_each_subpopulation(seed):
    batched = run_subpopulations(AdaptiveStrategy(), seed)
    unbatched = run_subpopulations(UnbatchedStrategy(), seed)
    assert_array_equal(batched.genomes, unbatched.genomes)
    for state, expected in zip(batched.states, unbatched.states, strict=True):
        assert expected.pop("is_told")
        assert_equal(state, expected)


def test_the_default_is_the_adaptive_optimiser_with_automatic_episodes():
    learner = coevo.build("pairs", only="G").learner
    assert (type(learner.optimiser), learner.episodes) == (AdaptiveStrategy, "auto")


@pytest.mark.parametrize("key", sorted(GeneticAlgorithm.model_fields))
def test_any_setting_of_ga_chooses_ga(key):
    assert coevo.Optimiser.get_default_choice({key: 1}) == "ga"


def test_setting_a_mutation_width_trains_the_same_as_choosing_ga():
    explicit, implicit = (
        run_trial(build_setup("poi-capture", {"learner": {"generations": 2} | learner}, "G"))
        for learner in ({"optimiser": "ga"}, {"mutation_width": 0.3})
    )
    assert implicit.settings.episodes == 8
    assert_array_equal(explicit.genomes, implicit.genomes)


def test_the_adaptive_optimiser_solves_pairs_in_few_episodes():
    setup = build_setup("pairs", {"learner.budget": 10_000}, "dynamic")
    assert run_trial(setup).records["curve.G"][-1] > 0.9 * setup.domain.upper_bound


def test_a_sweep_over_optimisers_has_one_axis_and_tests_them_against_each_other():
    settings = {"trials": 2, "learner": {"generations": 1, "population": 8}}
    sweep = {"learner.optimiser": ["adaptive", "ga"]}
    results = coevo.train("poi-capture", settings, only="G", sweep=sweep, jobs=1)
    assert "learner.episodes" not in results.summary
    assert len(results.comparisons) == 1


def test_a_shared_step_size_reaches_a_condition_that_chooses_es():
    conditions = {"G": {"learner": {"optimiser": "es"}}}
    config = {"extends": "poi-capture", "learner": {"step_size": 2}, "conditions": conditions}
    assert coevo.build(config, only="G").learner.optimiser.step_size == 2
