import json
from pathlib import Path

import pandas as pd
import pytest

import coevo
from tests.marl_eval_files import build_run, write_curves, write_json, write_task
from tests.support import run_cli

CURVE = {0: 0, 100: 1, 200: 2}


@pytest.mark.parametrize(
    "step_count", [-1, 0.5, 2**60, 10**400, "ten"], ids=lambda value: str(value)[:9]
)
def test_an_invalid_step_count_is_rejected(step_count):
    with pytest.raises(coevo.InputError, match="seed_0/step_0: step_count must"):
        coevo.load(write_task("a.json", {"a": [{step_count: 1}]}))


def test_a_duplicate_key_is_rejected():
    text = Path(write_task("a.json", {"a": [CURVE, CURVE]})).read_text()
    Path("a.json").write_text(text.replace("seed_1", "seed_0"))
    with pytest.raises(coevo.InputError, match="'seed_0' occurs 2 times"):
        coevo.load("a.json")


def test_a_file_of_a_run_without_tests_is_an_unfinished_trial():
    write_task("results/a.json", {"a": [CURVE]})
    write_json("results/b.json", {"lab": {"task": {"a": {"seed_1": {}}}}})
    write_json("results/config.json", {"system": {"network": {"actor": {"kwargs": {}}}}})
    assert coevo.load("results").trials["status"].tolist() == ["done", "unfinished"]


def test_an_earlier_copy_of_a_trial_is_replaced_by_the_longer_copy():
    write_task("a.json", {"a": [{0: 0, 100: 1}]})
    write_task("b.json", {"a": [CURVE]})
    assert coevo.load("a.json", "b.json").trials["final"].tolist() == [2]


def test_copies_with_different_step_counts_are_rejected():
    write_task("a.json", {"a": [{0: 0, 100: 1}]})
    write_task("b.json", {"a": [{0: 0, 200: 1}]})
    with pytest.raises(coevo.InputError, match="different results for seed_0"):
        coevo.load("a.json", "b.json")


def test_an_export_has_equal_test_counts_without_changing_a_trial():
    source = coevo.load(write_task("a.json", {"a, b": [CURVE, {0: 0.1, 200: 0.7}]}))
    run_cli("table", "a.json", "--out", "export.json")
    runs = json.loads(Path("export.json").read_text())["lab"]["task"]["a; b"]
    assert [len(run) for run in runs.values()] == [4, 4]
    columns = ["run_name", "step", "G"]
    assert coevo.load("export.json").points[columns].equals(source.points[columns])
    pd.testing.assert_frame_equal(coevo.load("a.json", "export.json").trials, source.trials)


def test_a_trial_is_numbered_by_its_run_name():
    runs = {name: build_run(CURVE) for name in ("seed_42", "best", "seed_7")}
    trials = coevo.load(write_json("a.json", {"lab": {"task": {"a": runs}}})).trials
    assert dict(trials[["run_name", "trial"]].values) == {"seed_7": 7, "seed_42": 42, "best": 43}


@pytest.mark.parametrize(
    "arguments",
    [
        "table results/a.json --out results/a.json",
        "table results --out link.json",
        "compare results table.csv --out table.csv",
    ],
)
def test_a_command_does_not_overwrite_its_input(arguments):
    paths = [Path(write_task(path, {"a": [CURVE]})) for path in ("results/a.json", "table.csv")]
    Path("link.json").symlink_to(paths[0])
    expected = paths[0].read_text()
    with pytest.raises(coevo.InputError, match="is the input"):
        run_cli(*arguments.split())
    assert [path.read_text() for path in paths] == [expected] * 2


def test_two_results_for_one_trial_are_rejected():
    files = [write_curves(f"{G}.json", {("w", "A"): [[0, G]]}) for G in (1, 2)]
    with pytest.raises(coevo.InputError, match=r"1.json and 2.json have different results"):
        coevo.compare(*files)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not valid JSON"),
        ('{"a": 1}', "is not in marl-eval's format"),
        ('{"e": {"t": {"m": {"s": {"x": {"step_count": 1, "wins": [1]}}}}}}', "choices: wins"),
        (
            '{"e": {"t": {"m": {"s": {"x": {"step_count": 1, "return": [NaN]}}}}}}',
            "t/m/s/x: return",
        ),
        ('{"e": {"t": {"m": {"s": {"x": {"step_count": 1, "return": []}}}}}}', "finite numbers"),
    ],
)
def test_a_malformed_file_is_rejected_with_the_location_of_the_error(text, message):
    Path("a.json").write_text(text)
    with pytest.raises(coevo.InputError, match=message):
        coevo.compare("a.json")
