import numpy as np
import pandas as pd
import pytest

import coevo
from tests.support import QUICK_OVERRIDES, run_cli


def test_the_summary_separates_self_play_from_mixed_teams():
    results = coevo.train(overrides=QUICK_OVERRIDES | {"trials": 3}, only="dynamic", jobs=1)
    crossplay = results.crossplay()
    finals = results.trials["final"]
    mixed = crossplay.table.query("trial != teammates_trial")["G"]
    assert abs(mixed.mean() - finals.mean()) > 1e-3
    (row,) = crossplay.summary[["own", "own_sem", "mixed"]].to_numpy(float).tolist()
    assert row == pytest.approx([finals.mean(), finals.std() / np.sqrt(3), mixed.mean()], 1e-5)


def test_crossplay_takes_one_kind_from_another_trial(relay_run):
    results = coevo.load(relay_run).select("dynamic")
    run_cli("crossplay", relay_run, "--only", "dynamic", "--out", "mixed.csv")
    G = pd.read_csv("mixed.csv").set_index(["kind", "trial", "teammates_trial"])["G"]["rover"]
    first, second = results.champions()
    assert [G[0, 0], G[1, 1]] == pytest.approx([first.final, second.final])
    second.genomes[::3] = first.genomes[::3]
    assert G[0, 1] == pytest.approx(second.evaluate().mean())
    assert results.crossplay().summary["mixed"][0] == pytest.approx((G[0, 1] + G[1, 0]) / 2)


def test_crossplay_has_a_column_for_each_override(relay_run):
    table = coevo.load(relay_run).select("dynamic").crossplay(overrides={"domain.steps": 4}).table
    assert set(table["domain.steps"]) == {4}


def test_crossplay_requires_two_trials(relay_run):
    with pytest.raises(coevo.InputError, match="at least two trials"):
        coevo.load(relay_run).select("dynamic", trial=0).crossplay()
