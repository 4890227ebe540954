import pytest
from numpy.testing import assert_array_equal

from coevo.learners import evaluation
from tests.coevo.experiments.support import make_logging_config
from tests.support import QUICK_OVERRIDES, build_setup, run_trial


def count_blocks(trial):
    return max(len(plan) for (team_count, _), plan in trial._block_cache.items() if team_count > 1)


@pytest.mark.parametrize("population", [16, 50, 7])
@pytest.mark.parametrize("condition", ["G", "static", "dynamic", "causal"])
def test_results_do_not_depend_on_how_a_batch_is_split(monkeypatch, population, condition):
    learner = {
        "learner.population": population,
        "learner.episodes": "auto" if population > 7 else 8,
        "learner.generations": 3,
    }
    setup = build_setup("crowd", QUICK_OVERRIDES | learner, condition)
    unsplit = run_trial(setup)
    monkeypatch.setattr(evaluation, "MAX_BLOCK_BYTES", 1)
    split = run_trial(setup)
    assert count_blocks(split) > count_blocks(unsplit) == 1
    assert_array_equal(unsplit.genomes, split.genomes)
    assert_array_equal(unsplit.records["curve.G"], split.records["curve.G"])


@pytest.mark.parametrize("population", [50, 17])
@pytest.mark.parametrize("sampling", ["recorded", "freeze"])
def test_counterfactual_actions_do_not_depend_on_how_a_batch_is_split(
    monkeypatch, population, sampling
):
    learner = {"population": population, "episodes": 3, "generations": 5}
    setup = build_setup("poi-capture", {"learner": learner, "fitness.sampling": sampling}, "causal")
    unsplit = run_trial(setup)
    monkeypatch.setattr(evaluation, "MAX_BLOCK_BYTES", 1)
    split = run_trial(setup)
    assert count_blocks(split) > count_blocks(unsplit)
    assert_array_equal(unsplit.genomes, split.genomes)


@pytest.mark.parametrize(
    ("team_count", "episode_count", "expected_sizes"),
    [(16, 1, [8] * 2), (16, 2, [16] * 2), (24, 2, [12] * 4), (64, 2, [16] * 8), (1, 16, [8] * 2)],
)
def test_a_slow_domains_batch_divides_equally_between_two_workers(
    team_count, episode_count, expected_sizes
):
    blocks = evaluation.plan_blocks(build_setup(make_logging_config()), team_count, episode_count)
    assert [block.layout.batch_size for block in blocks] == expected_sizes
