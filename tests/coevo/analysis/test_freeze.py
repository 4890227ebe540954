from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import coevo
from coevo.analysis.freeze import compute_js_divergence
from tests.support import run_cli


@pytest.fixture(scope="module")
def run_path(tmp_path_factory):
    overrides = {"trials": 1, "learner.generations": 100}
    directory = tmp_path_factory.mktemp("run")
    return coevo.train(overrides=overrides, only="dynamic", out=directory, jobs=1).path


def test_a_rover_misses_the_poi_when_its_drone_is_frozen(run_path):
    printed = run_cli(
        "influence", run_path, "--freeze", "drone", "--set", "fitness.samples=2", "--out", "report"
    )
    assert "50 of 50" in printed
    free, frozen = pd.read_csv("report/freeze-summary.csv").itertuples()
    assert frozen.captured < 25 < free.captured
    assert pd.read_csv("report/freeze-divergence.csv")["states"][0] > 0.2
    states = pd.read_csv("report/freeze-states.csv").groupby(["arm", "agent"])["x"]
    assert states.size().tolist() == [50 * 51] * 4
    assert states.nunique()["frozen", "drone_0"] == 1
    assert len(list(Path("report").glob("*.png"))) == 5


def test_an_unknown_agent_cannot_be_frozen(run_path):
    with pytest.raises(coevo.InputError, match="did you mean 'drone'"):
        coevo.load(run_path).champion().freeze("drones")


def test_divergence_is_0_for_identical_samples_and_1_for_disjoint_samples():
    points = np.random.default_rng(0).random((100, 2))
    assert compute_js_divergence(points, points[::-1]) == 0
    assert compute_js_divergence(points, points + 5) == pytest.approx(1)
    assert compute_js_divergence(np.ones((9, 4)), np.ones((9, 4))) == 0


@pytest.mark.parametrize("method", ["table", "plot_scatter"])
def test_a_misspelt_choice_of_states_or_actions_is_rejected(run_path, method):
    study = coevo.load(run_path).champion().freeze("drone", 2)
    with pytest.raises(coevo.InputError, match="not 'state'"):
        getattr(study, method)("state")


def test_freeze_accepts_a_list_of_agents(relay_run):
    champion = coevo.load(relay_run).champion()
    names = champion.setup.domain.names
    assert champion.freeze([names[2], names[0]], episodes=2).frozen_agents == [0, 2]
