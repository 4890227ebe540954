import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import distributed
import pytest

import coevo
from tests.support import (
    QUICK_OVERRIDES,
    build_command_line,
    make_set_options,
    read_csv_files,
    run_cli,
)

# The plug-in exists only in the driver's directory, and creates a file wherever it runs.
PLUGIN_SOURCE = """
from pathlib import Path
def credit(rollout):
    Path("ran-here").touch()
    return [rollout.G] * len(rollout.domain.roster)
"""
STUDY_ARGUMENTS = ["relay", "--only", "G,dynamic", "--trials", 2]
STUDY_ARGUMENTS += make_set_options(
    {
        "conditions.G.fitness.type": "plugin.py:credit",
        "domain.steps": 20,
        "learner.population": 16,
    }
)


def find_free_address():
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture
def start_cluster(tmp_path):
    """Yield a function that starts a scheduler and workers on loopback, in separate directories."""
    address = find_free_address()
    processes = []

    def start_process(name, *arguments):
        (tmp_path / name).mkdir()
        program = [sys.executable, "-m", "dask", *arguments, "--no-dashboard"]
        processes.append(subprocess.Popen(program, cwd=tmp_path / name, stderr=subprocess.DEVNULL))

    def start_processes(worker_count, thread_count):
        start_process(
            "scheduler", "scheduler", "--host", address, "--dashboard-address", "127.0.0.1:0"
        )
        for worker_index in range(worker_count):
            options = ["--nthreads", str(thread_count), "--no-nanny", "--host", "127.0.0.1"]
            options += ["--dashboard-address", "127.0.0.1:0"]
            start_process(f"worker-{worker_index}", "worker", address, *options)
        with distributed.Client(address, timeout=60) as client:
            client.wait_for_workers(worker_count, timeout=60)
        return address, processes

    Path("plugin.py").write_text(PLUGIN_SOURCE)
    yield start_processes
    for process in processes:
        process.kill()
        process.wait()


def test_a_cluster_that_loses_a_worker_gives_the_results_of_a_local_run(start_cluster):
    address, processes = start_cluster(2, 2)
    study = [*STUDY_ARGUMENTS, "--set", "learner.generations=12"]
    # Each generation is a separate task, so most tasks remain when the first checkpoint is saved.
    options = ["--scheduler", address, "--out", "remote", "--checkpoint-every", 0]
    run = subprocess.Popen(build_command_line("run", *study, *options), stdout=subprocess.DEVNULL)
    while run.poll() is None and not any(Path("remote").rglob("*.npz")):
        time.sleep(0.02)
    assert run.poll() is None
    processes[-1].kill()
    assert run.wait(timeout=180) == 0
    assert list(Path().glob("worker-*/ran-here"))
    assert not Path("ran-here").exists()
    run_cli("run", *study, "--out", "local", "--jobs", 1)
    assert read_csv_files("remote") == read_csv_files("local")


def test_losing_the_scheduler_ends_the_run_with_one_message(start_cluster):
    address, processes = start_cluster(1, 1)
    options = ["--scheduler", address, "--checkpoint-every", 0, "--set", "learner.generations=1000"]
    run = subprocess.Popen(
        build_command_line("run", *STUDY_ARGUMENTS, *options), stderr=subprocess.PIPE, text=True
    )
    while run.poll() is None and not any(Path("runs").rglob("*.npz")):
        time.sleep(0.02)
    processes[0].kill()
    stderr = run.communicate(timeout=120)[1]
    assert run.returncode == 1
    assert "the cluster failed" in stderr


def test_an_unreachable_scheduler_is_rejected(monkeypatch):
    monkeypatch.setattr("coevo.experiments.workers.CONNECT_TIMEOUT_SECONDS", 0.5)
    with pytest.raises(coevo.InputError, match="cannot reach a Dask scheduler at tcp://127"):
        coevo.train(scheduler=find_free_address())
    assert not Path("runs").exists()


def test_a_single_long_lived_worker_runs_the_latest_source_of_a_module(start_cluster, monkeypatch):
    # As if the workers shared the disk.
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    address, _ = start_cluster(1, 1)
    Path("signed.py").write_text(
        "import plugin, sign\ndef credit(r): return [sign.VALUE * G for G in plugin.credit(r)]"
    )
    settings = QUICK_OVERRIDES | {"fitness.type": "signed:credit"}

    def train_final_scores(**options):
        return coevo.train(overrides=settings, only="G", **options).trials["final"].tolist()

    results = []
    for value in 1, -1:
        Path("sign.py").write_text(f"VALUE = {value}")
        results.append(train_final_scores(scheduler=address))
        assert not Path("ran-here").exists()
        assert results[-1] == train_final_scores(jobs=1, out=f"local{value}")
        Path("ran-here").unlink()
    assert results[0] != results[1]
