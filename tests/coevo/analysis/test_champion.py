import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import coevo
from tests.support import QUICK_OVERRIDES, run_cli


def test_evaluate_reproduces_the_final_score(relay_run):
    table = coevo.load(relay_run).evaluate()
    assert table["G"].tolist() == table["final"].tolist()


def test_another_test_seed_changes_G_equally_in_the_api_and_the_command(relay_run):
    table = coevo.load(relay_run).evaluate(test_seed=7)
    assert (table["G"] != table["final"]).all()
    run_cli("evaluate", relay_run, "--test-seed", 7, "--out", "reseeded.csv")
    assert pd.read_csv("reseeded.csv")["G"].tolist() == pytest.approx(table["G"].tolist())


def test_evaluate_applies_overrides_to_the_domain(relay_run):
    overrides = {f"domain.pois.{name}_poi.value": 1e-3 for name in ("first", "second")}
    table = coevo.load(relay_run).evaluate(overrides=overrides)
    assert table["G"].max() < 0.01 < table["final"].max()


def test_a_champion_keeps_its_genomes_in_a_larger_team(relay_run):
    results = coevo.load(relay_run)
    trained = results.champion()
    larger = results.champion(overrides={"domain.copies": 4})
    assert np.array_equal(larger.genomes[:9], trained.genomes)
    assert len(larger.evaluate()) == 64


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"domain.sectors": 8}, "no trained agent has the interface of rover_0"),
        ({"policy.hidden": [3]}, "policy.hidden"),
        ({"fitness.type": "G"}, "raw G"),
        ({"domain.step": 3}, "did you mean 'steps'"),
    ],
)
def test_an_override_that_cannot_apply_to_a_champion_is_rejected(relay_run, overrides, message):
    with pytest.raises(coevo.InputError, match=message):
        coevo.load(relay_run).evaluate(overrides=overrides)


def test_an_earlier_champion_scores_the_curves_value_at_its_generation(relay_run):
    results = coevo.load(relay_run)
    for generation in 20, 45:
        G = results.evaluate(generation=generation).groupby("condition")["G"].mean()
        curves = results.curves.query("step == @generation")
        assert G.tolist() == pytest.approx(curves["mean"].tolist(), abs=1e-12)
    assert "generation 20" in run_cli("replay", relay_run, "--generation", 20, "--out", "early.csv")
    with pytest.raises(
        coevo.InputError, match=r"only of 0, 10, 20, 30, 40, 45; learner\.keep_every"
    ):
        results.evaluate(generation=25)


def test_each_pois_capture_rate_is_the_fraction_of_episodes_with_a_rover_in_range(relay_run):
    champion = coevo.load(relay_run).champion("D", trial=0)
    rollout = champion.play(episodes=21)
    rovers = rollout.positions[:, champion.setup.domain.scorers][..., :21]
    expected = {
        poi.name: (np.linalg.norm(rovers - poi.position[:, :21], axis=2) <= poi.radius)
        .any(axis=(0, 1))
        .mean()
        for poi in champion.setup.domain.landmarks(rollout.trajectory)
    }
    assert len(set(expected.values())) > 1
    printed = run_cli("evaluate", relay_run, "--episodes", 21, "--out", "rates.csv")
    row = pd.read_csv("rates.csv").iloc[0]
    assert {name: row[f"captured:{name}"] for name in expected} == pytest.approx(expected)
    assert "first_poi_0" in printed


def test_reports_have_a_short_repr_and_show_figures_in_a_notebook(relay_run):
    results = coevo.load(relay_run).select("dynamic")
    champion = results.champion(overrides={"domain.steps": 4, "domain.copies": 1})
    studies = champion.influence(2), champion.freeze("drone", 2), results.crossplay(episodes=2)
    for report in results, results.diagnose(16), *studies:
        assert len(repr(report)) < 1200
        assert {"<table", "<img"} <= set(re.findall(r"<\w+", report._repr_html_()))
    assert "data:image/gif" in champion.replay()._repr_html_()
    assert len(repr(champion.replay())) < 100


def test_where_selects_a_champion_that_has_the_setting():
    key = "fitness.distance_threshold"
    overrides = QUICK_OVERRIDES | {"conditions.dynamic.learner.generations": 1}
    results = coevo.train(overrides=overrides, only=["G", "dynamic"], sweep={key: [0.1, 5]}, jobs=1)
    assert results.champion().label.startswith("G")
    assert results.champion(where={key: 0.1}).label.startswith("dynamic (distance_threshold=0.1)")


def test_evaluate_does_not_overwrite_a_file_of_another_type_or_a_runs_file(relay_run):
    Path("user.toml").write_text("trials = 3")
    Path("link_to_toml.csv").symlink_to("user.toml")
    for protected_path in "user.toml", "link_to_toml.csv", relay_run / "summary.csv":
        with pytest.raises(coevo.InputError, match="choose another name"):
            run_cli("evaluate", relay_run, "--out", protected_path)
    assert Path("user.toml").read_text() == "trials = 3"


def test_evaluate_writes_through_a_link_or_a_pipe_without_replacing_it(relay_run):
    Path("link.csv").symlink_to("target.csv")
    run_cli("evaluate", relay_run, "--out", "link.csv")
    os.mkfifo("pipe")
    with subprocess.Popen(["cat", "pipe"], stdout=subprocess.PIPE) as reader:
        run_cli("evaluate", relay_run, "--out", "pipe")
        assert reader.stdout.read() == Path("target.csv").read_bytes()
    assert Path("link.csv").is_symlink()
    assert Path("pipe").is_fifo()


def test_each_agent_of_a_very_large_team_maps_to_its_trained_table():
    settings = {"domain.agents": 30_000, "learner.episodes": 2, "trials": 1}
    champion = coevo.train("beach", settings, only="D", jobs=1).champion()
    assert champion.stored_condition.source_agent_indices == list(range(30_000))
    assert len(champion.evaluate(episodes=1)) == 1
