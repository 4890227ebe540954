import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from domains.kernels.compiled import HAS_WIDE_VECTORS
from tests.support import (
    QUICK_OVERRIDES,
    ROOT,
    make_set_options,
    read_csv_files,
    run_cli_subprocess,
    run_quick_study,
)

STUDY_ARGUMENTS = ["--only", "dynamic"]


def test_a_run_works_when_no_cache_can_be_written():
    Path("file").touch()  # nothing can be created below a file, even by root
    unwritable_path = str(Path("file/below").resolve())
    env = dict.fromkeys(
        ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "NUMBA_CACHE_DIR"), unwritable_path
    )
    env["NUMBA_CACHE_LOCATOR_CLASSES"] = "UserWideCacheLocator"  # as if the install were read-only
    env["NUMBA_OPT"] = "0"  # to compile faster
    # This domain needs the fewest kernels.
    study = ["beach", "--only", "G", "--set", "learner.type=ccea", "--set", "domain.agents=2"]
    options = [*make_set_options(QUICK_OVERRIDES), "--jobs", 1, "--out", "uncached"]
    process = run_cli_subprocess("run", *study, *options, env=env)
    assert process.returncode == 0, process.stderr
    run_quick_study(*study, "--out", "expected")
    assert read_csv_files("uncached") == read_csv_files("expected")


def test_a_run_works_under_the_spawn_start_method():
    Path("script.py").write_text(
        "import multiprocessing, coevo\n"
        "if __name__ == '__main__':\n"
        "    multiprocessing.set_start_method('spawn')\n"
        f"    coevo.train(overrides={QUICK_OVERRIDES}, only='dynamic', jobs=2, out='spawned')\n"
    )
    subprocess.run([sys.executable, "script.py"], check=True)
    run_quick_study(*STUDY_ARGUMENTS, "--out", "expected")
    assert read_csv_files("spawned") == read_csv_files("expected")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 CPU")
def test_the_kernels_are_correct_without_wide_vectors(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CPU_NAME", "x86-64")
    monkeypatch.setenv("NUMBA_CPU_FEATURES", "")
    monkeypatch.setenv("NUMBA_OPT", "1")  # to compile faster
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    migration_tests = ROOT / "tests/coevo/storage/test_migrations.py"
    tests = [f"{migration_tests}::test_a_stored_run_can_be_resumed"]  # with different rounding
    if HAS_WIDE_VECTORS:  # otherwise the main run of these tests covers this case
        tests += [ROOT / "tests/domains/rover/test_kernels.py"]
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *tests]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout


def test_the_summary_prints_on_an_ascii_terminal():
    arguments = [*STUDY_ARGUMENTS, *make_set_options(QUICK_OVERRIDES), "--jobs", 1]
    process = run_cli_subprocess("run", *arguments, env={"PYTHONIOENCODING": "ascii"})
    assert process.returncode == 0, process.stderr
    assert "SEM" in process.stdout


def test_help_imports_no_slow_library():
    imports = run_cli_subprocess("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "click" in imports
    assert not any(name in imports for name in ("numpy", "pydantic", "rich"))


def test_running_with_numba_disabled_fails_with_a_one_line_error():
    process = run_cli_subprocess("run", env={"NUMBA_DISABLE_JIT": "1"})
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)


PLUGIN_SOURCE = """
import functools, multiprocessing, os, torch
@functools.cache
def start_child_process():
    child = multiprocessing.Process(target=os.getpid)
    child.start(), child.join()
    assert child.exitcode == 0
def credit(rollout):
    torch.ones(9).sum()
    start_child_process()
    open("cores", "a").write(f"{len(os.sched_getaffinity(0))}\\n")
    return [rollout.G] * 2
"""


@pytest.mark.skipif(platform.system() != "Linux", reason="reads CPU affinity")
def test_workers_keep_all_cores_under_an_openmp_binding_and_can_start_processes():
    Path("plugin.py").write_text(PLUGIN_SOURCE)
    settings = make_set_options(
        QUICK_OVERRIDES | {"fitness.type": "plugin.py:credit", "learner.generations": 1}
    )
    process = run_cli_subprocess(
        "run", "--only", "G", *settings, "--jobs", 2, env={"OMP_PROC_BIND": "true"}
    )
    assert process.returncode == 0, process.stderr
    assert set(Path("cores").read_text().split()) == {str(len(os.sched_getaffinity(0)))}
