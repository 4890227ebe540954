import copy
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import coevo
from tests.marl_eval_files import build_run, write_json, write_task
from tests.support import run_cli

SMALL_OVERRIDES = {
    "learner.population": 4,
    "learner.generations": 2,
    "learner.test_every": 1,
    "trials": 2,
}
CURVES = {"ppo": [{0: 0, 500: 0.5}, {0: 0, 500: 0.7}]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    conditions = {"random": {"learner": {"type": "random"}}, "reseeded": {"seed": 5}}
    config = {"extends": "poi-capture", "conditions": conditions}
    options = {"only": ["G", *conditions], "jobs": 1, "quiet": True}
    return coevo.train(config, SMALL_OVERRIDES, out=tmp_path_factory.mktemp("run"), **options)


def sample_run(rng):
    """Return a run with its own test interval, first step and last step."""
    interval = rng.choice([50, 70, 250])
    step_counts = range(rng.choice([0, 0, 0, 600]), rng.choice([1001, 1001, 901, 3001]), interval)
    return build_run({count: count / 1000 + rng.gauss(0, 0.2) for count in step_counts})


def sample_document(rng):
    return {
        environment: {
            task: {
                name: {f"seed_{seed}": sample_run(rng) for seed in range(5)} for name in ("a", "b")
            }
            for task in tasks
        }
        for environment, tasks in {"lab": ["near", "far"], "field": ["near"]}.items()
    }


def shuffle_keys(value, rng):
    """Return a JSON value with each object's keys in random order and random letter case."""
    if not isinstance(value, dict):
        return value
    keys = rng.sample(list(value), len(value))
    return {rng.choice([key, key.upper()]): shuffle_keys(value[key], rng) for key in keys}


def compute_tables(*paths):
    """Return every table as CSV, in lower case since names keep their spelling."""
    results = coevo.load(*paths)
    comparison = results.compare()
    names = "points", "trials", "summary", "curves", "comparisons"
    tables = [*(getattr(results, name) for name in names), comparison.methods, comparison.worlds]
    return [table.to_csv().lower() for table in tables]


@pytest.mark.parametrize("seed", range(3))
def test_no_table_depends_on_order_or_letter_case_or_the_split_into_files(seed):
    rng = random.Random(seed)
    document = sample_document(rng)
    fragments = [
        {environment: {task: {algorithm: {name: run}}}}
        for environment, tasks in document.items()
        for task, algorithms in tasks.items()
        for algorithm, runs in algorithms.items()
        for name, run in runs.items()
    ]
    fragments = rng.sample(fragments, len(fragments)) + rng.sample(fragments, 3)
    paths = [
        write_json(f"{index}.json", shuffle_keys(fragment, rng))
        for index, fragment in enumerate(fragments)
    ]
    expected = compute_tables(write_json("original.json", document))
    assert compute_tables(write_json("shuffled.json", shuffle_keys(document, rng))) == expected
    assert compute_tables(*paths) == expected


@pytest.mark.parametrize("change", ["add", "shorten", "remove"])
@pytest.mark.parametrize("seed", range(4))
def test_a_trial_does_not_depend_on_another_trial(seed, change):
    rng = random.Random(seed)
    document = sample_document(rng)
    changed_document = copy.deepcopy(document)
    runs = changed_document["lab"]["near"]["a"]
    name = f"seed_{9 if change == 'add' else rng.randrange(5)}"
    if change == "add":
        runs[name] = sample_run(rng)
    elif change == "shorten":
        runs[name] = dict(list(runs[name].items())[: rng.randrange(len(runs[name]))])
    else:
        del runs[name]
    original = coevo.load(write_json("a.json", document), target=0.8)
    changed = coevo.load(write_json("b.json", changed_document), target=0.8)
    columns = {"points": ["step", "episodes", "G"], "trials": ["final", "episodes_to_target"]}
    for table, names in columns.items():
        expected, actual = (
            getattr(results, table).query(f"run_name != '{name}'")[["trial", *names]]
            for results in (original, changed)
        )
        assert actual.to_csv(index=False) == expected.to_csv(index=False)


def test_a_restored_trial_does_not_shorten_the_areas_of_the_others():
    curve = {step_count: step_count / 1000 for step_count in range(0, 1001, 100)}
    restored = {step_count: G for step_count, G in curve.items() if step_count >= 800}
    comparison = coevo.compare(write_task("a.json", {"a": [curve, curve, restored], "b": [curve]}))
    assert comparison.worlds["area"].tolist() == pytest.approx([0.5, 0.5])
    assert "The area of a in task leaves out 1 of its trials" in str(comparison)


def test_a_longer_trial_does_not_extend_the_area_of_its_row():
    path = write_task("a.json", {"a": [{0: 0, 100: 1}, {0: 0, 100: 1}, {0: 0, 100: 1, 900: 9}]})
    assert coevo.load(path).summary["auc"].tolist() == [0.5]


def test_smoothing_does_not_extend_a_trial():
    path = write_task("a.json", {"a": [{0: 1, 100: 1}, {0: 1, 100: 1}, {0: 4, 100: 4, 200: 4}]})
    (line,) = coevo.load(path).plot_curves(smooth=3, band="ci").axes[0].lines
    assert line.get_ydata().tolist() == [2, 2, 4]
    assert "1 to 3 trials" in line.axes.get_ylabel()


@pytest.mark.parametrize(
    ("environment", "task", "tasks", "expected"),
    [
        ("Rover", "POI-capture", None, "poi-capture"),
        ("vmas", "poi-capture", None, "vmas/poi-capture"),
        ("rover", "other", None, "other"),
        ("vmas", "Other", {"other": "poi-capture"}, "poi-capture"),
        ("vmas", "other", {"vmas/other": "poi-capture"}, "poi-capture"),
    ],
)
def test_a_task_matches_by_name_and_simulator_or_by_tasks(run, environment, task, tasks, expected):
    path = write_task("a.json", CURVES, environment, task)
    assert coevo.compare(run.path, path, tasks=tasks).worlds["world"].iloc[-1] == expected


@pytest.mark.parametrize(
    ("option", "message"),
    [("tsk=poi-capture", "--task: there is no imported task 'tsk'"), ("task=poi", "world 'poi'")],
)
def test_an_unknown_task_or_world_is_rejected(run, option, message):
    with pytest.raises(coevo.InputError, match=message):
        run_cli("table", run.path, write_task("a.json", CURVES), "--task", option)


def test_a_return_above_the_upper_bound_is_rejected(run):
    path = write_task("a.json", {"ppo": [{0: 0, 500: 4}]}, "rover", "poi-capture")
    with pytest.raises(coevo.InputError, match="reaches 4, above the upper bound 1"):
        run.beside(path)


def test_an_export_loaded_with_its_sources_adds_no_trial(run):
    sources = run.path, write_task("a.json", CURVES)
    tasks = {"task": "poi-capture"}
    results = coevo.load(*sources, tasks=tasks)
    Path("export.json").write_text(results.table("marl-eval"))
    actual = coevo.load(*sources, "export.json", tasks=tasks).trials
    pd.testing.assert_frame_equal(actual, results.trials)


def test_an_export_keeps_the_finals_and_the_choice_of_test(run):
    Path("export.json").write_text(run.table("marl-eval"))
    columns = ["mean", "other_mean", "test"]
    actual = coevo.load("export.json").comparisons[columns]
    pd.testing.assert_frame_equal(actual, run.comparisons[columns])


def test_run_and_compare_pair_only_trials_with_equal_seeds(run):
    results = run.beside(write_task("a.json", CURVES, "rover", "poi-capture"))
    tests = results.comparisons.query("condition == 'G'")
    worlds = results.compare("G").worlds[1:]
    assert tests["test"].tolist() == worlds["test"].tolist() == ["paired", "welch", "welch"]
    np.testing.assert_allclose(tests["p"], worlds["p"])


@pytest.mark.parametrize(
    ("environment", "tasks", "panel_count"),
    [("rover", None, 1), ("vmas", None, 2), ("vmas", {"poi-capture": "poi-capture"}, 1)],
)
def test_a_csv_task_is_matched_by_the_same_rule(run, environment, tasks, panel_count):
    Path("a.csv").write_text(f"environment,task,step,G\n{environment},poi-capture,0,0.5\n")
    assert len(run.plot_curves(overlay="a.csv", tasks=tasks).axes) == panel_count


def test_a_csv_value_above_the_upper_bound_is_rejected(run):
    Path("a.csv").write_text("world,step,G\npoi-capture,0,4\n")
    with pytest.raises(coevo.InputError, match="above the upper bound"):
        run.plot_curves(overlay="a.csv")


def test_a_curve_in_two_csv_files_is_drawn_once(run):
    Path("a.csv").write_text("step,PPO\n0,0.1\n2,0.5\n")
    Path("b.csv").write_text("step,ppo\n2,0.5\n0,0.1\n")
    assert len(run.select("G").plot_curves(overlay=["a.csv", "b.csv"]).axes[0].lines) == 2
