"""`collect` and `learn`, with which a fitness keeps state over a trial."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import coevo
from coevo.learners import evaluation
from tests.fitness.support import (
    MODEL_OVERRIDES,
    NARROWING_OVERRIDES,
    run_generations,
)
from tests.support import (
    QUICK_OVERRIDES,
    ROOT,
    read_csv_files,
)

CRITIC_OVERRIDES = {"fitness.type": f"{ROOT}/examples/fitness_critic.py:Critic"}
DECAYING_BONUS = {"fitness.bonus": {"from": 1, "to": 0, "generations": 8}}


def test_learnt_state_resumes_exactly_for_any_worker_count():
    methods = {
        "critic": CRITIC_OVERRIDES,
        "model": MODEL_OVERRIDES,
        "narrowing": NARROWING_OVERRIDES,
        "bonus": DECAYING_BONUS,
    }
    conditions = {
        name: {"fitness": {key.removeprefix("fitness."): value for key, value in overrides.items()}}
        for name, overrides in methods.items()
    }
    config = {"extends": "poi-capture", "conditions": conditions}
    runs = (5, "resumed", 1), (11, "resumed", 1), (11, "uninterrupted", 2)
    for generation_count, directory, jobs in runs:
        settings = QUICK_OVERRIDES | {
            "learner.generations": generation_count,
            "learner.test_every": 1,
        }
        coevo.train(config, settings, only=list(methods), out=directory, jobs=jobs, quiet=True)
    expected = read_csv_files("uninterrupted")
    actual = read_csv_files("resumed")
    assert {name: actual[name] for name in expected} == expected


def test_learn_gets_each_episode_once_however_a_generation_is_split(monkeypatch):
    settings = CRITIC_OVERRIDES | {"learner.population": 40, "learner.episodes": 3}
    unsplit = run_generations("poi-capture", 2, settings, "G")
    monkeypatch.setattr(evaluation, "MAX_BLOCK_BYTES", 1)
    split = run_generations("poi-capture", 2, settings, "G")
    assert split.setup.learner.count_tasks_per_step(split.setup) > 3
    assert_array_equal(split.memory["weights"], unsplit.memory["weights"])
    assert split.memory["xx"][0, 0, 0] == pytest.approx(1.9 * 40 * 3)  # the constant feature


@pytest.mark.parametrize(
    ("collected", "learnt", "message"),
    [
        (np.zeros(3), 0, "its last axis must be"),
        (None, np.nan, "learn returned NaN"),
        (None, {}, "numbers"),
    ],
)
def test_invalid_values_from_collect_or_learn_raise_a_contract_error(collected, learnt, message):
    class InvalidFitness(coevo.Fitness):
        def credit(self, rollout):
            rollout.collect("x", rollout.G if collected is None else collected)
            return np.array([rollout.G] * 2)

        def learn(self, domain, memory, collected):
            return {"x": learnt}

    with pytest.raises(coevo.ContractError, match=message):
        run_generations("poi-capture", 1, {"fitness.type": InvalidFitness}, "G")
