import shutil
from pathlib import Path

import pandas as pd
import pytest

import coevo
from coevo.core.files import write_text
from tests.support import run_cli

SMALL_OVERRIDES = {
    "learner.population": 4,
    "learner.episodes": 1,
    "learner.generations": 1,
    "trials": 2,
}


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def stored_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("stored_run")
    return coevo.train(overrides=SMALL_OVERRIDES, only=["G", "D"], out=out, jobs=1, quiet=True).path


@pytest.fixture
def run(stored_run):
    return shutil.copytree(stored_run, Path("run"))


def test_a_run_file_cannot_be_overwritten_through_any_path(run):
    before = read_files(run)
    Path("trials-link").symlink_to(run / "trials")
    Path("link.csv").symlink_to(run / "summary.csv")
    curve_path = next(run.glob("trials/*/0.csv"))
    aliases = "link.csv", "run/trials/../run.json", Path("trials-link", *curve_path.parts[2:])
    for path in *before, *aliases, "run/code/0123456789ab.py", "run/Summary.csv":
        with pytest.raises(coevo.InputError, match="reserved by the run directory"):
            write_text(Path(path), "overwritten")
    assert read_files(run) == before


def test_other_files_can_be_written_in_a_run_directory(run):
    curve_path = next(run.glob("trials/*/0.csv"))
    for path in run / "notes.csv", run / "user/summary.csv", curve_path.with_name("notes.csv"):
        write_text(path, "user data")
        assert path.read_text() == "user data"


def test_commands_and_saves_never_overwrite_run_files(run):
    before = read_files(run)
    curve_path = next(run.glob("trials/*/0.csv"))
    for write_output in (
        lambda: run_cli("replay", run, "--out", curve_path),
        lambda: run_cli("plot", run, "--only", "G", "--out", run / "curves.png"),
        lambda: run_cli("crossplay", run, "--out", run / "sweep.csv"),
        lambda: coevo.load(run).champion().replay().save(curve_path),
        lambda: coevo.load(run).select("G").write(run),
    ):
        with pytest.raises(coevo.InputError, match="reserved by the run directory"):
            write_output()
    assert read_files(run) == before
    assert run_cli("plot", run, "--share").split() == ["run/curves-share.png"]
    assert run_cli("plot", run).split() == ["run/curves.png"]


def test_only_unfiltered_results_may_rewrite_a_runs_tables(run):
    other = shutil.copytree(run, "other")
    results = coevo.load(run)
    for selection in results.select("G").select(), results.select(trial=0), coevo.load(run, other):
        with pytest.raises(coevo.InputError, match="cover that whole run"):
            selection.write()
    results.select("D").write("selected")
    assert pd.read_csv("selected/summary.csv")["condition"].tolist() == ["D"]
    coevo.train(overrides=SMALL_OVERRIDES, only="static", out=run, jobs=1, quiet=True)
    (run / "summary.csv").unlink()
    results.write()
    assert pd.read_csv(run / "summary.csv")["condition"].tolist() == ["G", "D", "static"]
