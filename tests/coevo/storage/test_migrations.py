"""Run directories of every released format must always open and resume."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import coevo
from coevo.experiments import code_change
from domains.tabular.beach import Beach
from fitness.rewards import Difference, Global, Terms
from tests.support import DATA, TABLE_FILENAMES, run_cli


@pytest.fixture(params=sorted((DATA / "runs").iterdir()), ids=lambda path: path.name)
def stored_run(request):
    return shutil.copytree(request.param, "run")


def test_a_stored_run_gives_its_tables_plots_and_champions(stored_run):
    coevo.merge([stored_run], "new")
    for name in TABLE_FILENAMES:
        expected, actual = (pd.read_csv(f"{directory}/{name}") for directory in (stored_run, "new"))
        # The interval and the rule for convergence were both corrected in later releases.
        columns = [column for column in expected if not column.startswith(("ci_", "converged_at"))]
        pd.testing.assert_frame_equal(actual[columns], expected[columns])
    assert {"run/curves.png", "run/agents.png"} <= {*run_cli("plot", "run", "--agents").split()}
    assert coevo.load(stored_run, trust_code=True).evaluate(episodes=2)["G"].notna().all()


def test_a_stored_run_can_be_resumed(stored_run):
    before = coevo.load(stored_run)
    length_key = f"learner.{before.condition_results[0].record.length_key}"
    after = coevo.train(f"{stored_run}/study.toml", {length_key: 31}, out=stored_run, jobs=1)
    assert set(after.trials["steps"]) == {31}
    unchanged_rows = after.curves.merge(before.curves.query("step <= 20"))
    assert len(unchanged_rows) == (before.curves["step"] <= 20).sum() > 0
    for path in Path(stored_run).glob(
        "trials/*/0.csv"
    ):  # columns that an older format lacks are blank
        assert not pd.read_csv(path).filter(like="diversity:drone").eq(0).any(axis=None)


def test_a_stored_run_is_not_resumed_if_the_code_gives_different_results(stored_run, monkeypatch):
    monkeypatch.setattr(Global, "terms", Terms(G=100))
    monkeypatch.setattr(Difference, "terms", Terms(G=100))
    monkeypatch.setattr(code_change, "compute_environment_digest", lambda: "edited")
    with pytest.raises(coevo.InputError, match="the code has changed"):
        coevo.train(f"{stored_run}/study.toml", out=stored_run, jobs=1)


def test_a_format_1_directory_keeps_the_defaults_that_it_was_created_with():
    shutil.copytree(DATA / "runs/format-1-ccea", "old")
    setup = coevo.build("old/config.toml", only="G")
    assert (setup.policy.scaling, setup.learner.optimiser.tournament_size) == ("none", 4)
    stored = coevo.load("old").select("G")
    rerun = coevo.train("old/config.toml", only="G", out="new", jobs=1)
    trained = rerun.curves.query("step > 0")
    assert trained["mean"].tolist() == pytest.approx(stored.curves["mean"].tolist(), abs=0.01)
    assert rerun.summary["episodes"].tolist() == stored.summary["episodes"].tolist() == [23 * 4 * 8]
    assert coevo.build("old/study.toml", only="G").policy.scaling == "auto"


def test_a_format_2_directory_keeps_its_causal_measure_and_no_other_domain_gains_probes():
    shutil.copytree(DATA / "runs/format-2-ccea", "old")
    Path("old/config.toml").write_text('extends = "pairs"')
    causal = coevo.build("old/config.toml", only="causal").fitness.type.influence
    assert (causal.hold, causal.c.samples, causal.c.probes) == (0, 4, None)


def test_a_built_in_that_was_stored_by_a_module_which_has_moved_still_loads():
    shutil.copytree(DATA / "runs/format-1-q-learning", "old")
    manifest = Path("old/run.json")
    manifest.write_text(manifest.read_text().replace('"beach"', '"domains.beach:Beach"'))
    assert len(coevo.load("old").evaluate(episodes=2)) == 2
    assert len(coevo.train("old/study.toml", {"domain.type": Beach}, out="old").summary) == 1
