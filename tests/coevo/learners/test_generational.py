import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import coevo
from coevo.config.study import resolve_study
from coevo.results.condition_results import read_condition_results
from coevo.storage.run_directory import RunDirectory
from tests.support import run_trial

TINY = {"trials": 1, "learner.generations": 2, "learner.test_episodes": 4}
SMALL = TINY | {"learner.population": 4, "learner.episodes": 1}


def read_stored_test_seeds(run_directory):
    return [
        record.get_setting("learner.test_seed")
        for record in RunDirectory(run_directory).manifest.entries
    ]


def test_the_test_seed_follows_the_seed_unless_it_is_given():
    def get_test_spawns(overrides):
        setup = coevo.build("poi-capture", overrides, only="G")
        return setup.learner.test_spawns(setup, 0).tolist()

    assert (
        get_test_spawns({"seed": 3})
        == get_test_spawns({"learner.test_seed": 3})
        != get_test_spawns({})
    )
    assert get_test_spawns({"seed": 3, "learner.test_seed": 0}) == get_test_spawns({})


def test_a_sweep_of_seeds_has_one_column_and_can_grow():
    for seeds in [1, 2], [2, 3]:
        coevo.train("poi-capture", SMALL, sweep={"seed": seeds}, only="G", out="run", jobs=1)
    assert read_stored_test_seeds("run") == [1, 2, 3]
    assert RunDirectory("run").manifest.columns == ["seed"]
    with pytest.raises(coevo.InputError, match=r"a different learner\.test_seed"):
        coevo.train("poi-capture", SMALL | {"seed": 1, "learner.test_seed": 0}, only="G", out="run")


def test_a_legacy_run_keeps_the_test_seed_0():
    legacy_settings = {"test_seed": 0, "optimiser": "ga"}
    options = {"only": "G", "out": "run", "jobs": 1}
    coevo.train("poi-capture", SMALL | {"seed": 3, "learner": legacy_settings}, **options)
    manifest = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(manifest | {"format": 4, "begun_in": 4}))
    coevo.train("poi-capture", SMALL | {"seed": 3, "learner.generations": 3}, **options)
    assert read_stored_test_seeds("run") == [0]


@pytest.mark.parametrize(
    ("config", "overrides"),
    [
        ("poi-capture", SMALL),
        ("poi-capture", SMALL | {"learner.optimiser": "es", "learner.frozen": "drone"}),
        ("poi-capture", {"learner.population": 4, "learner.budget": 5}),
        ("poi-capture", TINY | {"learner.type": "random"}),
        ("gridworld", {"learner.episodes": 5}),
    ],
)
def test_the_test_at_step_0_does_not_affect_training(config, overrides):
    trial = coevo.start(config, overrides, only="G")
    trial.test_untrained()
    assert (trial.records["curve.step"].tolist(), trial.episodes) == ([0], 0)
    while not trial.is_finished:
        trial.step()
    expected = run_trial(resolve_study(config, overrides, only="G").conditions[0].setup)
    np.testing.assert_equal(trial.save(), expected.save())
    for name, rows in expected.records.items():
        np.testing.assert_equal(trial.records[name][name.startswith(("curve", "kept")) :], rows)


@pytest.mark.parametrize("learner", ["ccea", "random"])
def test_generation_0_loads_the_team_that_was_tested_first(learner):
    overrides = TINY | {"learner.type": learner, "domain.pois.poi.capture_radius": 100}
    results = coevo.train("poi-capture", overrides, only="G", out="run", jobs=1)
    (trial,) = read_condition_results(RunDirectory("run"))[0].trials
    assert (trial.steps.tolist(), trial.episodes[0]) == ([0, 2], 0)
    assert results.champion(generation=0).evaluate().mean() == pytest.approx(trial.G[0])
    assert trial.G[0] != trial.G[1]
    first_row = pd.read_csv(trial.path.with_suffix(".csv")).iloc[0]
    assert (first_row["step"], first_row["G"]) == (0, pytest.approx(trial.G[0]))


def test_a_warm_start_that_uses_up_the_budget_runs_and_tests_one_generation():
    options = {"only": "G", "jobs": 1, "quiet": True}
    coevo.train("poi-capture", SMALL, out="source", **options)
    learner = {"start_from": "source", "budget": 1, "population": 4, "test_episodes": 4}
    coevo.train("poi-capture", {"trials": 1, "learner": learner}, out="run", **options)
    (trial,) = read_condition_results(RunDirectory("run"))[0].trials
    assert trial.steps.tolist() == [0, 1]


@pytest.mark.parametrize("learner", ["ccea", "ppo", "random"])
def test_steps_beyond_a_trials_length_have_only_the_regular_tests(learner):
    overrides = {"learner.generations": 1, "learner.test_every": 3, "domain.steps": 2}
    trial = coevo.start("poi-capture", overrides | {"learner.type": learner}, only="G")
    for _ in range(3):
        trial.step()
    assert trial.records["curve.step"].tolist() == [1, 3]
    assert trial.records["curve.scheduled"].tolist() == [False, True]
