import runpy
import shutil
import subprocess
import sys

import pytest

import coevo
from tests.support import ROOT


def assert_one_finished_run(directory):
    (run,) = (directory / "runs").iterdir()
    assert set(coevo.load(run).trials["status"]) == {"done"}


@pytest.mark.parametrize(
    "script", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem
)
def test_an_example_runs_from_outside_the_checkout(script, tmp_path, monkeypatch):
    def train_quickly(config, overrides=None, train=coevo.train, **options):
        length = {"learner.generations": 2, "domain.steps": 5}
        if config == "beach":
            length = {"learner.episodes": 20}
        return train(config, (overrides or {}) | length | {"trials": 1}, **options)

    monkeypatch.setattr(coevo, "train", train_quickly, raising=False)
    runpy.run_path(shutil.copy(script, tmp_path), run_name="__main__")
    assert_one_finished_run(tmp_path)


def test_an_example_runs_unmodified_as_a_script_with_workers(tmp_path, monkeypatch):
    monkeypatch.delenv("LOKY_MAX_CPU_COUNT")
    subprocess.run([sys.executable, shutil.copy(ROOT / "examples/own_domain.py", ".")], check=True)
    assert_one_finished_run(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        "own_fitness",
        "fitness_critic",
        "own_indirect",
        "own_influence",
        "own_set_rule",
        "own_domain",
        "own_policy",
        "own_optimiser",
        "own_learner",
        "own_rover_parts",
    ],
)
def test_the_manual_quotes_an_example_exactly(name):
    source = (ROOT / "examples" / f"{name}.py").read_text().partition("\n\nif __name__")[0]
    pages = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert source.partition("import coevo\n")[2].strip() in pages
