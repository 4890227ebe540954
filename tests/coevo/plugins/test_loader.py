import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import coevo
from tests.support import (
    QUICK_OVERRIDES,
    ROOT,
    make_set_options,
    read_csv_files,
    run_cli,
    run_quick_study,
)

SERIAL_OPTIONS = {"only": "dynamic", "jobs": 1, "quiet": True}


@pytest.fixture
def examples():
    shutil.copytree(ROOT / "examples", "plugins")


def test_a_plugin_file_beside_its_config_works_with_workers_sweeps_and_resume(examples):
    Path("plugins/study.toml").write_text(
        "[domain]\ntype = 'own_domain.py:Lookout'\nspeed = 0.3\n"
        "[policy]\ntype = 'own_policy.py:Momentum'\n"
        "[fitness]\ntype = 'D_IND'\ninfluence = 'own_influence.py:heading'\n"
        "sets = 'own_set_rule.py:lasting'\n"
        "[sweep]\n'fitness.alignment' = [0, 0.05]\n"
    )
    run_quick_study(
        "plugins/study.toml", "--out", "resumed", "--jobs", 2, **{"learner.generations": 7}
    )
    run_quick_study("plugins/study.toml", "--out", "resumed", "--jobs", 2)
    run_quick_study("plugins/study.toml", "--out", "uninterrupted")
    assert read_csv_files("resumed") == read_csv_files("uninterrupted")
    assert coevo.load("uninterrupted").summary["mean"].nunique() == 2
    stored_sources = {path.read_text() for path in Path("uninterrupted/code").iterdir()}
    assert Path("plugins/own_domain.py").read_text() in stored_sources
    shutil.rmtree("plugins")  # the run directory is self-contained
    table = coevo.load("uninterrupted").evaluate()
    assert table["G"].tolist() == table["final"].tolist()
    assert run_cli("replay", "uninterrupted", "--out", "path.png")


def test_a_run_resumes_with_changed_code_only_if_allowed(examples):
    arguments = [
        "--only",
        "G",
        "--set",
        "fitness.type=plugins/own_fitness.py:blend",
        "--out",
        "run",
    ]
    run_quick_study(*arguments)
    file = Path("plugins/own_fitness.py")
    file.write_text(file.read_text() + "# edited\n")
    with pytest.raises(coevo.InputError, match=r"own_fitness\.py has changed"):
        run_quick_study(*arguments, trials=3)
    run_quick_study(*arguments, "--allow-changed-code", trials=3)
    assert len(coevo.load("run").trials) == 3
    assert len(list(Path("run/code").iterdir())) == 2


def test_a_module_reference_and_its_settings_are_checked():
    Path("credit_module.py").write_text("def credit(rollout, weight: float = 1.0): ...")
    fitness = {"fitness.type": "credit_module:credit"}
    assert coevo.build(overrides=fitness | {"fitness.weight": 2}, only="G").fitness.type.weight == 2
    with pytest.raises(coevo.InputError, match="did you mean 'weight'"):
        run_cli("run", *make_set_options(fitness | {"fitness.wieght": 2}))
    with pytest.raises(coevo.InputError, match=r'fitness\.weight = "much"'):
        run_cli("run", *make_set_options(fitness | {"fitness.weight": "much"}))


ANNOTATED_SOURCE = """
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    import numpy as np
    from coevo import Rollout
Pair = tuple[float, float]
def credit(rollout: Rollout, weights: Pair = (1, 1), unused: list[np.ndarray] = ()) -> np.ndarray:
    assert weights == (1, 2)
    return [weight * rollout.G for weight in weights]
"""


@pytest.mark.parametrize("header", ["", "from __future__ import annotations"])
@pytest.mark.parametrize("is_object", [False, True])
def test_annotations_may_name_what_only_a_type_checker_imports(header, is_object):
    Path("plugin.py").write_text(header + ANNOTATED_SOURCE)
    credit = runpy.run_path("plugin.py")["credit"] if is_object else "plugin.py:credit"
    overrides = QUICK_OVERRIDES | {"fitness.type": credit, "learner.generations": 1}
    with pytest.raises(coevo.InputError, match=r'fitness\.weights = "much"'):
        coevo.build(overrides=overrides | {"fitness.weights": "much"}, only="G")
    overrides["fitness.weights"] = [1, 2]
    assert len(coevo.train(overrides=overrides, only="G", jobs=1, quiet=True).trials) == 2


def test_closures_that_differ_only_in_what_they_capture_are_different_conditions():
    def make_scaled_credit(factor):
        return lambda rollout: [factor * rollout.G] * 2

    conditions = {
        name: {"fitness": {"type": make_scaled_credit(factor)}}
        for name, factor in [("up", 1), ("down", -1)]
    }
    results = coevo.train(
        {"extends": "poi-capture", "conditions": conditions},
        QUICK_OVERRIDES,
        only=[*conditions],
        jobs=1,
    )
    up, down = results.summary["mean"]
    assert up != down


def test_a_setting_can_be_a_function_or_none():
    def credit(rollout, activation=np.tanh, extra=None):
        return [activation(extra["scale"](rollout.G))] * 2

    overrides = {"fitness.type": credit, "fitness.extra": {"scale": np.sqrt, "unused": None}}
    assert (
        len(coevo.train("poi-capture", QUICK_OVERRIDES | overrides, only="G", jobs=2).trials) == 2
    )
    setup = coevo.build(overrides=overrides | {"fitness.extra": {1: {2.5}}}, only="G")
    assert setup.fitness.type.extra == {1: {2.5}}


class DelayedInfluence(coevo.Influence):
    """A heuristic that checks its memory and policies, and is random after generation 3."""

    def strengths(self, rollout, k, j):
        rollout.remember("episodes", rollout.real.sum())
        assert rollout.memory.get("episodes", 0) // (16 * 8) == rollout.generation - 1
        actions = np.zeros_like(rollout.actions[0])
        rollout.policies.respond(rollout.trajectory.states[0], 0, np.array([j]), actions)
        assert np.array_equal(actions[j], rollout.actions[0, j])
        draws = rollout.rng.random((len(rollout.trajectory.states), rollout.episodes))
        return (draws[:, rollout.episode] > 0.5) * (rollout.generation > 3)


def test_a_heuristic_gets_policies_an_rng_and_memory_that_survives_a_resume():
    for generations, output_directory in (5, "resumed"), (20, "resumed"), (20, "uninterrupted"):
        overrides = QUICK_OVERRIDES | {
            "fitness.influence": DelayedInfluence(),
            "learner.generations": generations,
        }
        coevo.train("poi-capture", overrides, out=output_directory, **SERIAL_OPTIONS)
    assert read_csv_files("resumed") == read_csv_files("uninterrupted")


def compute_short_credit(rollout):
    return rollout.G


def compute_nan_credit(rollout):
    return np.full((2, rollout.trajectory.batch), np.nan)


def compute_short_strengths(rollout, k, j):
    return rollout.G


def select_short_members(strengths):
    return strengths[0] > 0


def compute_nan_potential(domain, cells):
    return np.full(len(cells), np.nan)


class InfinitePolicy(coevo.Policy):
    def genome_size(self, agent):
        return 1

    def act(self, agent, genomes, observations, memory):
        return np.full((agent.actions, genomes.shape[1]), np.inf), None


@pytest.mark.parametrize(
    ("key", "plugin", "message"),
    [
        (
            "fitness.type",
            compute_short_credit,
            r"compute_short_credit.credit returned shape \(128,\), but \[agent, batch\]",
        ),
        ("fitness.type", compute_nan_credit, "compute_nan_credit.credit returned NaN"),
        (
            "fitness.influence",
            compute_short_strengths,
            "compute_short_strengths.strengths returned shape",
        ),
        ("fitness.sets", select_short_members, "select_short_members.members returned shape"),
        ("policy.type", InfinitePolicy, "InfinitePolicy.act returned NaN or infinity"),
    ],
)
def test_a_wrong_shape_or_a_nan_is_reported_by_name(key, plugin, message):
    with pytest.raises(coevo.TrialsFailed, match=message):
        coevo.train("poi-capture", QUICK_OVERRIDES | {key: plugin}, **SERIAL_OPTIONS)


def test_a_potential_written_as_a_function_matches_the_built_in_potential():
    def compute_middle_potential(domain, cells):
        return 10.0 * (cells == 2)

    custom = coevo.start("beach", {"fitness.potential": compute_middle_potential}, only="G")
    builtin = coevo.start("beach", {"fitness.potential": "middle"}, only="G")
    assert custom.step(50).tolist() == builtin.step(50).tolist()


def test_a_potential_that_returns_nan_is_reported_by_name():
    with pytest.raises(coevo.ContractError, match=r"compute_nan_potential\.values returned NaN"):
        coevo.start("beach", {"fitness.potential": compute_nan_potential}, only="G").step(5)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "cannot read .*plugin.py"),
        ("def credit(:", "loading plugin.py raised SyntaxError"),
        ("", "plugin.py defines no 'credit'"),
        ("credit = 3", "must be a subclass of coevo.Fitness"),
        ("import coevo\nclass credit(coevo.Fitness): ...", "does not define credit"),
    ],
)
def test_a_plugin_that_cannot_load_is_rejected(source, message):
    if source is not None:
        Path("plugin.py").write_text(source)
    with pytest.raises(coevo.InputError, match=message):
        coevo.build(overrides={"fitness.type": "plugin.py:credit"}, only="G")
