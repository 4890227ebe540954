"""Regression checks detect changed code on any platform, and do not mistake rounding for it."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import coevo
from coevo.core.records import Checkpoint
from coevo.experiments import code_change
from coevo.learners import protocol, scaling
from coevo.learners.ccea.noise import ReliabilityEstimator
from coevo.learners.ccea.trial import CoevolutionTrial
from coevo.optimisers import adaptive
from coevo.provenance import platform_fingerprint, regression_check
from coevo.storage import checkpoints
from coevo.storage.run_directory import RunDirectory
from fitness.rewards import Difference, Terms
from tests.support import DATA, QUICK_OVERRIDES, build_setup


class LogisticMap(gymnasium.Env):
    """A logistic map, in which an error in the seventh digit decides how an episode ends."""

    error = 0.0
    growth = 3.9
    reward_scale = 1.0
    late_reward_scale = 1.0
    final_perturbation = 0.0
    observation_space = spaces.Tuple([spaces.Box(0, 1, (1,))] * 2)
    action_space = spaces.Tuple([spaces.Box(-1, 1, (1,))] * 2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(0.2, 0.8)
        self.t = 0
        return (np.float32([self.x]),) * 2, {}

    def step(self, actions):
        self.t += 1
        rate = self.growth + 0.05 * float(actions[0][0] + actions[1][0])
        self.x = rate * self.x * (1 - self.x) * (1 - self.error)
        self.x *= 1 - self.final_perturbation * (self.t == 39)
        reward = self.x * self.reward_scale * (self.late_reward_scale if self.t > 6 else 1)
        return (np.float32([self.x]),) * 2, reward, False, False, {}


gymnasium.register(
    "LogisticMap-v0", entry_point=LogisticMap, max_episode_steps=40, disable_env_checker=True
)
CONFIG = {
    "domain": {"type": "gymnasium", "env": "LogisticMap-v0", "null_action": {"agent": 0}},
    "fitness": {"type": "D"},
    "learner": {"generations": 1, "population": 4, "episodes": 1, "test_episodes": 1},
    "policy": {"scaling": "none"},
}
TRAIN_OPTIONS = {"jobs": 1, "quiet": True}


def simulate_another_platform(monkeypatch):
    monkeypatch.setattr(LogisticMap, "error", 1e-7)
    monkeypatch.setattr(platform_fingerprint, "_compute_numpy_fingerprint", lambda: 1)


def compute_start_outputs():
    return regression_check.compute_regression_outputs(build_setup(CONFIG), 0, None)


@pytest.fixture(scope="module")
def stored_outputs():
    return compute_start_outputs()


def test_a_rounding_error_that_grows_does_not_count_as_changed_code(stored_outputs, monkeypatch):
    simulate_another_platform(monkeypatch)
    current_outputs = compute_start_outputs()
    assert not np.allclose(
        current_outputs["start/whole/G"], stored_outputs["start/whole/G"], rtol=0.01
    )
    assert regression_check.list_differences(stored_outputs, current_outputs) == []


@pytest.mark.parametrize("is_other_platform", [False, True])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ((LogisticMap, "reward_scale", 1.02), "G"),
        ((LogisticMap, "late_reward_scale", 2.0), "episodes"),
        ((LogisticMap, "growth", 3.89), "episodes"),
        ((Difference, "terms", Terms(G=1, G_without=-0.9)), "fitness"),
    ],
)
def test_changed_code_is_detected_on_any_platform(
    stored_outputs, monkeypatch, is_other_platform, change, expected
):
    if is_other_platform:
        simulate_another_platform(monkeypatch)
    monkeypatch.setattr(*change)
    assert expected in regression_check.list_differences(stored_outputs, compute_start_outputs())


@pytest.mark.parametrize("change", [("error", 1e-7), ("final_perturbation", 1e-3)])
def test_a_small_change_is_not_attributed_to_rounding_on_the_same_platform(
    stored_outputs, monkeypatch, change
):
    monkeypatch.setattr(LogisticMap, *change)
    assert "G" in regression_check.list_differences(stored_outputs, compute_start_outputs())


def test_a_chaotic_run_merges_and_resumes_on_any_platform_unless_its_code_changed(
    monkeypatch,
):
    config = CONFIG | {"trials": 3, "fitness": {"type": "G"}}
    coevo.train(config, shard="1/3", out="first", **TRAIN_OPTIONS)
    simulate_another_platform(monkeypatch)
    coevo.train(config, shard="2/3", out="second", **TRAIN_OPTIONS)
    assert coevo.merge(["first", "second"], "merged").summary["trials"][0] == 2
    assert coevo.train(config, out="merged", **TRAIN_OPTIONS).summary["trials"][0] == 3
    # Only the second shard has the same fingerprint, so only it can reveal so small a change.
    monkeypatch.setattr(LogisticMap, "error", 2e-7)
    coevo.train(config, shard="3/3", out="third", **TRAIN_OPTIONS)
    with pytest.raises(coevo.InputError, match="cannot merge third"):
        coevo.merge(["first", "second", "third"], "rejected")


def test_an_external_environment_is_checked_although_its_config_names_no_code(monkeypatch):
    config = CONFIG | {"trials": 1, "fitness": {"type": "G"}}
    coevo.train(config, out="run", **TRAIN_OPTIONS)
    monkeypatch.setattr(LogisticMap, "reward_scale", 100.0)
    with pytest.raises(coevo.InputError, match="the code has changed"):
        coevo.train(config, out="run", **TRAIN_OPTIONS)
    with pytest.raises(coevo.InputError, match="a different G"):
        coevo.load("run").evaluate()


def test_loading_a_champion_recomputes_only_the_traces(monkeypatch):
    config = CONFIG | {"trials": 1, "fitness": {"type": "G"}}
    coevo.train(config, out="run", **TRAIN_OPTIONS)
    monkeypatch.setattr(CoevolutionTrial, "compute_regression_outputs", None)
    assert coevo.load("run").champion().stored_condition.code_changes == []
    monkeypatch.setattr(LogisticMap, "late_reward_scale", 2.0)
    assert {"G", "fitness"} <= {*coevo.load("run").champion().stored_condition.code_changes}


def test_a_checkpoint_without_traces_is_checked_by_the_learners_outputs(
    stored_outputs, monkeypatch
):
    trace_prefixes = tuple(f"start/{group}" for group in regression_check._GROUP_PREFIXES)
    learner_outputs = {
        name: array for name, array in stored_outputs.items() if not name.startswith(trace_prefixes)
    }
    checkpoint = Checkpoint(0, {}, {}, learner_outputs)
    arguments = build_setup(CONFIG), 0, checkpoint
    assert regression_check.detect_regressions(*arguments, checks_learner=False) == []
    monkeypatch.setattr(LogisticMap, "reward_scale", 2.0)
    assert "G" in regression_check.detect_regressions(*arguments, checks_learner=False)


def test_only_built_in_components_with_unchanged_libraries_skip_the_check(monkeypatch):
    coevo.train(
        overrides=QUICK_OVERRIDES | {"learner.generations": 1}, only="G", out="run", **TRAIN_OPTIONS
    )
    directory = RunDirectory("run")
    record = directory.manifest.entries[0]
    assert code_change.can_skip_regression_check(record, directory)
    for changes in (
        {"domain": {"type": "vmas"}},
        {"policy": {"type": "gru"}},
        {"policy": {"type": "mlp", "kinds": {"drone": {"type": "torch"}}}},
    ):
        assert not code_change.can_skip_regression_check(
            record.copy_with(settings=record.settings | changes), directory
        )
    get_version = code_change.version
    monkeypatch.setattr(code_change, "get_versions", code_change.get_versions.__wrapped__)
    monkeypatch.setattr(
        code_change, "version", lambda name: "99" if name == "scipy" else get_version(name)
    )
    assert not code_change.can_skip_regression_check(record, directory)


def train_small_run(**overrides):
    settings = QUICK_OVERRIDES | {"trials": 1, "learner.generations": 2} | overrides
    return coevo.train(overrides=settings, only="G", out="run", **TRAIN_OPTIONS)


@pytest.mark.parametrize("is_other_platform", [False, True])
def test_a_change_to_the_rounds_of_a_generation_is_detected(monkeypatch, is_other_platform):
    setup = build_setup("poi-capture", QUICK_OVERRIDES)
    before = regression_check.compute_regression_outputs(setup, 0, None)
    if is_other_platform:
        simulate_another_platform(monkeypatch)
    monkeypatch.setattr(
        ReliabilityEstimator, "plan_rounds", lambda self, episode_count: [episode_count]
    )
    assert "offspring" in regression_check.list_differences(
        before, regression_check.compute_regression_outputs(setup, 0, None)
    )


def test_a_change_to_the_scoring_of_a_whole_generation_is_detected(monkeypatch):
    train_small_run()
    score_teams = protocol.score_teams

    def score_reversed_spawns(setup, blocks, teams, spawns, *arguments):
        return score_teams(setup, blocks, teams, spawns[..., ::-1].copy(), *arguments)

    monkeypatch.setattr(protocol, "score_teams", score_reversed_spawns)
    monkeypatch.setattr(code_change, "compute_environment_digest", lambda: "edited")
    with pytest.raises(coevo.InputError, match=r"different .*log\.training_G"):
        train_small_run(trials=2)


@pytest.mark.parametrize("name", ["start/fitness", "start/step/offspring", "start/whole/steps"])
def test_an_array_that_only_one_side_has_is_a_difference(stored_outputs, name):
    incomplete = {key: array for key, array in stored_outputs.items() if key != name}
    assert (
        regression_check.list_differences(stored_outputs, incomplete)
        == regression_check.list_differences(incomplete, stored_outputs)
        != []
    )


def test_an_array_of_an_earlier_release_must_still_be_computed(stored_outputs):
    earlier = stored_outputs | {
        "start/source/release": np.array("0.0.1"),
        "start/removed": np.ones(2),
    }
    assert regression_check.detect_regressions(
        build_setup(CONFIG), 0, Checkpoint(1, {}, {}, earlier)
    ) == ["removed"]


def test_nan_does_not_hide_a_difference(stored_outputs):
    corrupt = stored_outputs | {"start/fitness": stored_outputs["start/fitness"] * np.nan}
    assert regression_check.list_differences(stored_outputs, corrupt) == ["fitness"]


def test_a_regression_check_simulates_one_sample_of_teams_only(monkeypatch):
    setup = build_setup("poi-capture", {"learner.generations": 1, "policy.scaling": "none"})
    monkeypatch.delattr(protocol, "score_teams")
    monkeypatch.delattr(protocol, "evaluate_teams")
    outputs = CoevolutionTrial(setup, 0, setup.learner).compute_regression_outputs()
    assert outputs["G"].shape == (8, 16)


def test_an_earlier_release_resumes_under_a_new_optimiser_that_is_then_checked(monkeypatch, caplog):
    def resume_run(generations, environment_digest):
        monkeypatch.setattr(code_change, "compute_environment_digest", lambda: environment_digest)
        coevo.train(
            "old/study.toml", {"learner.generations": generations}, out="old", **TRAIN_OPTIONS
        )

    shutil.copytree(DATA / "runs/format-6-ccea", "old")
    monkeypatch.setattr(adaptive, "LEARNING_RATE", 2 * adaptive.LEARNING_RATE)
    resume_run(24, "upgraded")
    assert "has trials from coevo 0.6.0" in caplog.text
    resume_run(25, "edited a comment")
    monkeypatch.setattr(adaptive, "LEARNING_RATE", 2 * adaptive.LEARNING_RATE)
    with pytest.raises(coevo.InputError, match="offspring"):
        resume_run(26, "edited the optimiser")


def test_the_start_outputs_of_an_earlier_release_are_retaken_on_resume():
    def load_outputs():
        (path,) = Path("old/trials").glob("*/0.npz")
        return checkpoints.load_checkpoint(path).regression_outputs

    shutil.copytree(DATA / "runs/format-7-ccea", "old")
    assert not regression_check.is_current_release(load_outputs())
    assert f"start/{regression_check.WITH_FIRST_STEP_KEY}" in load_outputs()
    coevo.train("old/study.toml", {"learner.generations": 24}, out="old", **TRAIN_OPTIONS)
    retaken = regression_check.select_start_outputs(load_outputs())
    expected = regression_check.compute_regression_outputs(build_setup("old/config.toml"), 0, None)
    # `expected` has no WITH_FIRST_STEP_KEY, since this release did not run the first generation.
    assert retaken.keys() == expected.keys()
    assert regression_check.is_current_release(retaken)
    assert regression_check.list_differences(retaken, expected) == []


SCALED_CONFIG = CONFIG | {
    "domain": CONFIG["domain"] | {"steps": 4},
    "fitness": {"type": "G"},
    "learner": {"population": 8},
    "policy": {},
}


@pytest.fixture(scope="module")
def unlimited_outputs():
    """The start outputs of a slow domain as format 7 stored them, with no limit on the samples."""
    outputs = regression_check.compute_regression_outputs(build_setup(SCALED_CONFIG), 0, None, None)
    assert outputs["start/G"].shape == (8, 8)
    return outputs | {"start/source/release": np.array("0.9.0")}


def test_a_slow_domain_is_checked_with_the_sample_size_that_was_stored(
    unlimited_outputs, monkeypatch
):
    arguments = build_setup(SCALED_CONFIG), 0, Checkpoint(1, {}, {}, unlimited_outputs)
    assert regression_check.detect_regressions(*arguments) == []
    monkeypatch.setattr(scaling, "INPUT_GAIN", 3.0)  # which the traces do not depend on
    assert regression_check.detect_regressions(*arguments) == ["G", "fitness"]


@pytest.mark.parametrize(("reward_scale", "expected"), [(1.0, set()), (1.02, {"G", "fitness"})])
def test_outputs_with_different_sample_sizes_are_compared_by_their_traces(
    unlimited_outputs, monkeypatch, reward_scale, expected
):
    monkeypatch.setattr(LogisticMap, "reward_scale", reward_scale)
    outputs = regression_check.compute_regression_outputs(build_setup(SCALED_CONFIG), 0, None)
    assert outputs["start/G"].shape == (1, 4)
    differences = regression_check.list_differences(unlimited_outputs, outputs)
    assert set(differences) - {"episodes"} == expected
