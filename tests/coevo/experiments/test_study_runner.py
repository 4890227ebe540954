import json
import os
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

import coevo
from coevo.experiments import driver, workers
from coevo.storage.run_directory import RunDirectory
from tests.coevo.experiments.support import collect_episode_counts, make_logging_config
from tests.support import (
    QUICK_OVERRIDES,
    build_command_line,
    make_set_options,
    read_csv_files,
    run_cli,
    run_cli_subprocess,
    run_quick_study,
)

THRESHOLD_KEY = "fitness.distance_threshold"
STOCHASTIC_OVERRIDES = {
    "domain.steps": 10,
    "learner.population": 16,
    "learner.episodes": 2,
    "learner.test_episodes": 8,
    "domain.sensor_noise": 0.01,
    "domain.pois.first_poi.drift": 0.1,
    "domain.agents.rover.motion": "heading",
}
STOCHASTIC_STUDY = [
    "relay",
    "--only",
    "G,dynamic",
    *make_set_options(STOCHASTIC_OVERRIDES),
    "--trials",
    2,
]
LONG_STUDY = [*STOCHASTIC_STUDY, "--set", "learner.generations=50"]


def get_checkpoint_mtimes(directory):
    return {path: path.stat().st_mtime_ns for path in Path(directory).rglob("*.npz")}


def are_checkpoints_unchanged(before, directory):
    return before.items() <= get_checkpoint_mtimes(directory).items()


def wait_until(predicate, timeout=60):
    deadline = time.monotonic() + timeout
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture(scope="module")
def uninterrupted_tables(tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    run_cli("run", *LONG_STUDY, "--out", directory, "--jobs", 1)
    return read_csv_files(directory)


@pytest.mark.parametrize(
    ("stop_signal", "return_code", "signals_group"),
    [
        (signal.SIGKILL, -9, False),
        (signal.SIGTERM, 130, False),
        (signal.SIGINT, 130, True),
    ],
)
def test_a_repeatedly_stopped_run_matches_an_uninterrupted_run(
    uninterrupted_tables, stop_signal, return_code, signals_group
):
    directory = Path("runs/relay")
    stops = [(2, "starting"), (2, "working"), (1, "working")]
    # SIGTERM reaches the same handler as SIGINT, so one stop is enough to test it.
    for jobs, phase in {signal.SIGKILL: stops[:2], signal.SIGTERM: stops[2:]}.get(
        stop_signal, stops
    ):
        before = get_checkpoint_mtimes(directory)
        arguments = build_command_line(
            "run", *LONG_STUDY, "--jobs", jobs, "--checkpoint-every", 0.05
        )
        run = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, start_new_session=True)
        if phase == "starting":
            wait_until(psutil.Process(run.pid).children)
        else:
            wait_until(lambda before=before: get_checkpoint_mtimes(directory) != before)
            time.sleep(0.03 * jobs)
        workers = psutil.Process(run.pid).children(recursive=True)
        (os.killpg if signals_group else os.kill)(run.pid, stop_signal)
        stderr = run.communicate(timeout=60)[1]
        assert run.returncode == return_code, stderr
        # A worker that gets Ctrl-C while Python is still starting prints its own traceback.
        allows_traceback = stop_signal == signal.SIGKILL or (signals_group and phase == "starting")
        assert allows_traceback or "Traceback" not in stderr, stderr
        wait_until(lambda workers=workers: not any(map(is_alive, workers)), 20)
    assert set(coevo.load(directory).trials["status"]) != {"done"}
    run_cli("run", *LONG_STUDY, "--jobs", 1)
    assert read_csv_files(directory) == uninterrupted_tables


# 100,000 bytes is enough for any file but a checkpoint, which has at least about 190,000.
@pytest.mark.parametrize("max_file_size", [300, 100_000])
def test_a_full_disk_loses_nothing(max_file_size):
    short, extended = ([*STOCHASTIC_STUDY, "--set", f"learner.generations={n}"] for n in (3, 6))
    run_cli("run", *short, "--out", "run", "--jobs", 1)
    before = get_checkpoint_mtimes("run")
    process = run_cli_subprocess(
        "run", *extended, "--out", "run", "--jobs", 1 + (max_file_size > 300),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size,) * 2),
    )  # fmt: skip
    assert process.returncode == 1
    assert "File too large" in process.stderr
    assert "Traceback" not in process.stderr
    assert get_checkpoint_mtimes("run") == before
    for directory in "run", "uninterrupted":
        run_cli("run", *extended, "--out", directory, "--jobs", 1)
    assert read_csv_files("run") == read_csv_files("uninterrupted")


@pytest.mark.parametrize("stop_signal", ["SIGHUP", "SIGTERM"])
def test_a_script_saves_its_progress_on_sighup_or_sigterm(stop_signal):
    Path("script.py").write_text(
        "import os, signal, coevo\n"
        "from coevo.experiments import driver\n"
        "driver.TIME_SLICE_SECONDS = 0\n"
        "def credit(rollout):\n"
        f"    if rollout.generation == 15: os.kill(os.getpid(), signal.{stop_signal})\n"
        "    return [rollout.G] * 2\n"
        "coevo.train(overrides={'fitness.type': credit}, only='G', jobs=1, out='run')\n"
    )
    assert subprocess.run([sys.executable, "script.py"]).returncode == 128 + getattr(
        signal, stop_signal
    )
    assert coevo.load("run").trials["steps"].tolist() == [10, 0, 0, 0, 0]


def test_a_run_extended_from_7_to_20_generations_matches_a_run_of_20():
    for generations, directory in (7, "split"), (20, "split"), (20, "single"):
        run_quick_study("--out", directory, **{"learner.generations": generations})
    assert read_csv_files("split") == read_csv_files("single")


@pytest.mark.parametrize(
    "corrupt_data",
    [lambda data: b"", lambda data: data[:-200], lambda data: data[:999] + bytes(9) + data[1008:]],
)
def test_a_corrupt_checkpoint_is_reported_and_only_its_trial_is_rerun(corrupt_data, caplog):
    study = ["--only", "G,dynamic", "--out", "run"]
    run_quick_study(*study)
    before = get_checkpoint_mtimes("run")
    tables = read_csv_files("run")
    corrupt_path, _ = before.popitem()
    corrupt_path.write_bytes(corrupt_data(corrupt_path.read_bytes()))
    run_quick_study(*study)
    assert f"{corrupt_path} is corrupt" in caplog.text
    assert are_checkpoints_unchanged(before, "run")
    assert read_csv_files("run") == tables


def test_more_trials_conditions_and_sweeps_add_only_the_missing_work():
    run_quick_study("--only", "G,dynamic")
    before = get_checkpoint_mtimes("runs")
    arguments = ["--only", "D,dynamic", "--sweep", f"{THRESHOLD_KEY}=5,2"]
    arguments += make_set_options(QUICK_OVERRIDES | {"trials": 3})
    plan = [
        line.split("  ")[-1]
        for line in run_cli("run", *arguments, "--dry-run").splitlines()
        if "new" in line
    ]
    assert [work.strip() for work in plan] == ["3 new", "1 new", "3 new"]
    assert get_checkpoint_mtimes("runs") == before
    run_cli("run", *arguments, "--jobs", 1)
    assert are_checkpoints_unchanged(before, "runs")
    summary = pd.read_csv("runs/poi-capture/summary.csv").fillna({THRESHOLD_KEY: 0})
    assert summary[["condition", THRESHOLD_KEY, "trials"]].to_numpy().tolist() == [
        ["G", 0, 2], ["dynamic", 2, 3], ["dynamic", 5, 3], ["D", 0, 3],
    ]  # fmt: skip


def test_a_name_reused_for_other_settings_is_rejected_or_gets_its_own_directory():
    run_quick_study("--only", "G,D")
    before = get_checkpoint_mtimes("runs")
    other = {"domain.steps": 9, "seed": 3}
    with pytest.raises(
        coevo.InputError,
        match=r"'G' was run with a different seed, domain\.steps \(seed was 0 and is now 3",
    ):
        run_quick_study("--only", "G,D", "--out", "runs/poi-capture", **other)
    for _ in range(2):
        run_quick_study("--only", "G,D", **other)
    assert sorted(path.name for path in Path("runs").iterdir()) == ["poi-capture", "poi-capture-2"]
    assert are_checkpoints_unchanged(before, "runs")


def test_a_swept_choice_can_gain_values_with_settings_of_their_own():
    for types in "G,D", "D_IND":
        run_quick_study("--only", "G", "--sweep", f"fitness.type={types}", "--out", "run")
    assert coevo.load("run").summary["fitness.type"].tolist() == ["G", "D", "D_IND"]


def test_two_runs_cannot_write_one_directory():
    message = "coevo: another run is writing to run; if none is, delete run/.lock\n"
    with RunDirectory("run").lock_directory():
        process = run_cli_subprocess("run", "--out", "run")
    assert (process.returncode, process.stderr) == (2, message)


def test_the_stored_config_reruns_the_study():
    run_quick_study("relay", "--out", "first", **{"learner.generations": 3, "domain.steps": 10})
    run_cli("run", "first/config.toml", "--out", "second", "--jobs", 1)
    assert read_csv_files("first") == read_csv_files("second")


def test_extending_a_swept_run_from_its_stored_config_adds_no_rows():
    study = ["--only", "G,dynamic", "--sweep", f"{THRESHOLD_KEY}=2,5"]
    run_quick_study(*study, "--out", "single", **{"learner.generations": 2})
    run_quick_study(*study, "--out", "split", **{"learner.generations": 1})
    run_quick_study("split/config.toml", "--out", "split", **{"learner.generations": 2})
    assert coevo.load("split").summary["condition"].tolist() == ["G", "dynamic", "dynamic"]
    assert read_csv_files("split") == read_csv_files("single")


def test_a_directory_of_a_later_format_is_rejected():
    Path("run").mkdir()
    Path("run/run.json").write_text(json.dumps({"format": 999}))
    with pytest.raises(coevo.InputError, match="upgrade coevo"):
        coevo.load("run")


def test_a_trial_that_raises_is_reported_and_excluded(monkeypatch):
    Path("flaky.py").write_text(
        "import os\n"
        "def credit(rollout):\n"
        "    if rollout.seed[1] == 1 and rollout.generation == 15 and 'FIXED' not in os.environ:\n"
        "        raise ZeroDivisionError('injected')\n"
        "    return [rollout.G] * 2\n"
    )
    study = ["run", "--only", "G,D", "--set", "conditions.G.fitness.type=flaky.py:credit"]
    study += ["--out", "run"]
    study += [*make_set_options(QUICK_OVERRIDES | {"trials": 3}), "--checkpoint-every", 0]
    process = run_cli_subprocess(*study)
    assert process.returncode == 1
    assert "trial 1 of G failed: ZeroDivisionError: injected" in process.stderr
    assert "2 (1 failed)" in process.stdout
    results = coevo.load("run")
    assert results.trials["status"].tolist() == ["done", "failed", "done"] + ["done"] * 3
    assert results.summary["mean"][0] == results.trials["final"][[0, 2]].mean()
    monkeypatch.setenv("FIXED", "1")
    run_cli(*study)
    assert coevo.load("run").summary["trials"].tolist() == [3, 3]


@pytest.mark.parametrize("fitness", ["G", "D"])
def test_checks_add_at_most_half_to_a_slow_domains_first_generation(fitness):
    config = make_logging_config(fitness)
    coevo.start(config).step()
    manual_episode_count = collect_episode_counts().total()
    coevo.train(config, jobs=1, quiet=True)
    assert collect_episode_counts().total() <= 1.5 * manual_episode_count


def test_local_workers_do_not_repeat_the_equivalence_check():
    config = make_logging_config(trials=2, episodes=1)
    episode_counts = []
    for jobs in 1, 2:
        coevo.train(config, out=f"jobs-{jobs}", jobs=jobs, quiet=True)
        episode_counts.append(collect_episode_counts())
    assert episode_counts[1].keys() > {os.getpid()}
    assert episode_counts[1].total() == pytest.approx(episode_counts[0].total())


def test_workers_share_a_slow_domains_last_trial_without_changing_it(monkeypatch, capsys):
    # Trials 0 and 1 resume a generation ahead, so trial 2 runs its last generation alone.
    monkeypatch.setattr(driver, "TIME_SLICE_SECONDS", 0)
    config = make_logging_config(trials=3, generations=2, episodes=1)
    coevo.train(config, out="serial", jobs=1, quiet=True)
    coevo.train(config | {"trials": 2}, {"learner.generations": 1}, out="parallel", jobs=1)
    collect_episode_counts()
    capsys.readouterr()
    shared_functions = []
    map_calls = workers._RolloutPool.map_calls

    def record_calls(self, function, argument_tuples):
        argument_tuples = list(argument_tuples)
        shared_functions.append((function.__name__, len(argument_tuples)))
        return map_calls(self, function, argument_tuples)

    monkeypatch.setattr(workers._RolloutPool, "map_calls", record_calls)
    coevo.train(config, out="parallel", jobs=2)
    assert shared_functions == [("_score_block", 2), ("_evaluate_block", 2)]
    assert read_csv_files("parallel") == read_csv_files("serial")
    episode_counts = collect_episode_counts()
    assert episode_counts.keys() > {os.getpid()}
    printed_count = int(re.search(r"Simulated (\d+)", capsys.readouterr().err)[1])
    assert printed_count == pytest.approx(episode_counts.total(), abs=0.5)
