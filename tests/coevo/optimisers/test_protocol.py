import numpy as np
import pytest
from numpy.testing import assert_allclose

import coevo
from coevo.optimisers.cma import CMA
from coevo.optimisers.es import SNES
from coevo.optimisers.ga import GeneticAlgorithm
from examples.own_optimiser import CrossEntropy
from tests.support import build_setup, read_csv_files, run_trial

OPTIMISERS = ["adaptive", "ga", "es", "cma", CrossEntropy]
SMALL_OVERRIDES = {"trials": 2, "learner.population": 9, "policy.hidden": [2]}


def run_optimiser(optimiser, score, generations=150):
    rng = np.random.default_rng(0)
    state = optimiser.start(rng.uniform(-1, 1, (32, 5)).astype(np.float32))
    for _ in range(generations):
        genomes = optimiser.ask(state, 32, rng).astype(np.float32)
        state = optimiser.tell(state, genomes, score(genomes), rng)
    return genomes


@pytest.mark.parametrize("optimiser", [GeneticAlgorithm, SNES, CMA])
def test_each_optimiser_converges_to_the_optimum_and_stays_finite(optimiser):
    genomes = run_optimiser(optimiser(), lambda genomes: -((genomes - 2) ** 2).sum(axis=1), 600)
    assert_allclose(np.median(genomes, axis=0), 2, atol=0.02)


@pytest.mark.parametrize("optimiser", ["es", "cma"])
def test_a_strategys_champion_is_its_mean(optimiser):
    settings = {"learner.optimiser": optimiser, "learner.generations": 1, "policy.scaling": "none"}
    trial = run_trial(build_setup("poi-capture", SMALL_OVERRIDES | settings, "G"))
    for champion, state in zip(trial.champion, trial.subpopulations.states, strict=True):
        mean = trial.setup.learner.optimiser.mean(state)
        assert_allclose(champion[: len(mean)], mean, 1e-6)


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_each_optimiser_teaches_a_drone_to_guide(optimiser):
    settings = {"learner.optimiser": optimiser, "learner.generations": 60, "policy.hidden": [4]}
    assert run_trial(build_setup("poi-capture", settings, "dynamic")).records["curve.G"][-1] > 0.85


@pytest.mark.parametrize("optimiser", OPTIMISERS[1:])
def test_each_optimiser_works_with_every_fitness_and_resumes_exactly_for_any_workers(optimiser):
    config = {
        "extends": "poi-capture",
        "conditions": {name: {"fitness": {"type": name}} for name in ("L", "D++")},
    }
    worker_count = (
        2 if optimiser is CrossEntropy else 1
    )  # only a user's class must be copied to them
    for generations, directory, jobs in (
        (2, "resumed", 1),
        (5, "resumed", 1),
        (5, "uninterrupted", worker_count),
    ):
        settings = SMALL_OVERRIDES | {
            "learner.optimiser": optimiser,
            "learner.generations": generations,
        }
        coevo.train(config, settings | {"domain.steps": 15}, out=directory, jobs=jobs)
    assert read_csv_files("resumed") == read_csv_files("uninterrupted")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimiser": "es", "mutation_width": 1}, "mutation_width = 1 .* is not a setting"),
        ({"optimiser": "cma", "elite_teams": 1}, "elite_teams = 1 .* is not a setting"),
        ({"selection": "selBest", "population": 8, "selection_args": {"k": 8}}, "k = 8 .* below"),
        ({"selection": "selWorst", "selection_args": {"k": 0.5}}, "must be an integer"),
        ({"selection": "selBest", "selection_args": {"n": 2}}, "argument of selBest"),
        ({"step_size": 1, "elites": 1}, "step_size = 1 .* is not a setting"),
        ({"population": 1}, "adaptive needs at least 2"),
        ({"optimiser": "es", "population": 1}, "needs at least 2"),
        ({"budget": 999, "generations": 3}, "generations = 3 .* is not a setting"),
    ],
)
def test_an_invalid_optimiser_setting_raises_input_error(settings, message):
    with pytest.raises(coevo.InputError, match=message):
        coevo.build(overrides={"learner": settings}, only="G")


def test_a_wrong_shape_from_ask_is_reported_by_name():
    class ShortBatch(CrossEntropy):
        def ask(self, state, population, rng):
            return super().ask(state, population - 1, rng)

    with pytest.raises(coevo.ContractError, match=r"ShortBatch.ask returned shape \(15,"):
        coevo.start(overrides={"learner.optimiser": ShortBatch, "learner.population": 16}, only="G")
