import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from coevo import InputError
from tests.support import (
    QUICK_OVERRIDES,
    TABLE_FILENAMES,
    make_set_options,
    read_csv_files,
    run_cli,
    run_cli_subprocess,
    run_quick_study,
)


def test_the_default_run_prints_a_table_and_writes_a_run_directory(monkeypatch):
    monkeypatch.delenv("LOKY_MAX_CPU_COUNT")
    arguments = [sys.executable, "-m", "coevo.run", *make_set_options(QUICK_OVERRIDES)]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "mean ± SEM" in process.stdout
    assert "240 of 240 generations, ETA" in process.stderr
    run_directory = Path("runs/poi-capture")
    assert {*TABLE_FILENAMES, "curves.png", "run.json", "config.toml"} <= {
        path.name for path in run_directory.iterdir()
    }
    trials, summary = (pd.read_csv(run_directory / name) for name in TABLE_FILENAMES[:2])
    assert list(trials.columns[:5]) == ["world", "condition", "trial", "steps", "final"]
    by_condition = trials.groupby("condition", sort=False)["final"]
    assert summary["mean"].tolist() == pytest.approx(by_condition.mean().tolist())
    assert summary["sem"].tolist() == pytest.approx(by_condition.sem().tolist())
    curve = pd.read_csv(next(run_directory.glob("trials/dynamic-*/0.csv")))
    assert curve["set_size:drone_0"][1:].between(1.001, 2).all()
    assert curve["G"].notna().tolist() == [step % 10 == 0 for step in range(21)]


@pytest.mark.parametrize(
    "study_arguments",
    [
        ["relay", "--trials", 3, "--set", "domain.steps=20"],
        # This single trial is large enough for its rollouts to be split among the workers.
        ["pairs", "--only", "dynamic", "--trials", 1, "--set", "learner.episodes=500"],
    ],
)
def test_workers_do_not_change_the_results(study_arguments):
    for jobs in 1, 2:
        run_quick_study(
            *study_arguments, "--jobs", jobs, "--out", jobs, **{"learner.generations": 3}
        )
    assert read_csv_files("1") == read_csv_files("2")


def test_bad_input_exits_with_2_and_one_line_before_any_work():
    process = run_cli_subprocess("run", "--set", "fitness.typ=D")
    assert process.returncode == 2
    assert process.stderr.count("\n") == 1
    assert "did you mean 'type'" in process.stderr
    assert not Path("runs").exists()


def test_a_non_empty_directory_that_is_not_a_run_is_not_modified():
    Path("existing").mkdir()
    Path("existing/summary.csv").write_text("user data")
    with pytest.raises(InputError, match="not a run"):
        run_quick_study("--out", "existing")
    assert [path.read_text() for path in Path("existing").iterdir()] == ["user data"]


def test_a_users_fitness_py_that_shadows_the_package_is_named_in_the_error():
    Path("fitness.py").write_text("")
    process = run_cli_subprocess("run")
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)
    assert "fitness.py shadows coevo's" in process.stderr


def test_a_printed_preset_works_as_a_config_file():
    assert "pairs" in run_cli("presets")
    Path("copy.toml").write_text(run_cli("presets", "pairs"))
    file_plan = run_cli("run", "copy.toml", "--dry-run")
    preset_plan = run_cli("run", "pairs", "--dry-run")
    assert file_plan.count("5 new") == preset_plan.count("5 new") > 0
