import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import coevo
from coevo.results.metrics import RESERVED_COLUMNS, assign_metric_columns
from examples.own_domain import Lookout
from tests.marl_eval_files import write_json
from tests.support import DATA, read_csv_files, run_cli

OVERRIDES = {"trials": 2, "learner.population": 16, "learner.test_every": 2, "domain.steps": 25}
UNUSUAL_NAMES = ["mean", "return", "a.b/c", "$^$", "=1+1", "a.b/c_sem", "metric:x"]


def train(out, generations=4, **options):
    overrides = OVERRIDES | {"learner.generations": generations}
    return coevo.train("poi-capture", overrides, only=["G", "D"], out=out, quiet=True, **options)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return train(tmp_path_factory.mktemp("metrics") / "run")


def write_export(path, energy_by_method):
    """Write a file as coevo exports one. Each trial is a list of energies, or None if missing."""
    methods = {
        method: {
            f"seed_{seed}": {
                f"step_{index}": {"step_count": 100 * index, "return": [index + seed]}
                | ({} if energy is None else {"energy": [energy]})
                for index, energy in enumerate(energies)
            }
            for seed, energies in enumerate(trials)
        }
        for method, trials in energy_by_method.items()
    }
    return write_json(path, {"coevo": {"task": methods}})


def test_each_metric_is_a_column_that_matches_the_champions_episodes(results):
    expected = []
    for champion in results.champions():
        steps = np.diff(champion.play().positions, axis=0)
        expected.append(np.linalg.norm(steps, axis=2).sum(axis=0).mean())
    assert_allclose(results.trials["distance_travelled"], expected, 1e-5)
    assert_allclose(results.points.query("step == 4")["distance_travelled"], expected, 1e-5)
    assert_allclose(results.evaluate()["distance_travelled"], expected, 1e-5)
    by_row = np.reshape(expected, (2, 2))
    assert_allclose(results.summary["distance_travelled"], by_row.mean(axis=1), 1e-5)
    assert_allclose(results.summary["distance_travelled_sem"], np.ptp(by_row, axis=1) / 2, 1e-3)
    assert "distance_travelled" in str(results)
    assert "captured_fraction" in run_cli("evaluate", results.path, "--trial", 0)


def test_a_metric_replaces_G_without_a_bound_a_target_or_a_best_row(results):
    text = run_cli("table", results.path, "--metric", "distance_travelled", "--format", "csv")
    table = pd.read_csv(io.StringIO(text))
    assert_allclose(table["mean"], results.summary["distance_travelled"])
    assert table[["share", "target", "reached"]].isna().all(axis=None)
    assert (table["ci_high"] > 1).all()  # 1 is the upper bound of G
    markdown = results.table(metric="distance_travelled")
    assert "final distance_travelled" in markdown
    comparison = results.compare(metric="distance_travelled")
    assert_allclose(comparison.worlds["final"], table["mean"])
    assert "P(above G)" in comparison.table()
    assert not any(word in markdown + comparison.table() for word in ("**", "never", "target"))
    assert results.select(metric="distance_travelled").table(metric="G") == results.table()


def test_a_metric_changes_neither_the_champion_nor_the_runs_files(results):
    selection = coevo.load(results.path, metric="distance_travelled")
    assert selection.champion().final == results.trials["final"].max()
    with pytest.raises(coevo.InputError, match="own output directory"):
        selection.write()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "distance"}, "did you mean 'distance_travelled'"),
        ({"metric": "captured_fraction", "share": True}, "has no upper bound"),
    ],
)
def test_invalid_options_are_named(results, options, message):
    with pytest.raises(coevo.InputError, match=message):
        results.table(**options)


@pytest.mark.parametrize(("target", "expected"), [(4, [100, 200]), (12, [np.nan, 100])])
def test_a_target_is_reached_from_the_side_that_training_starts_on(target, expected):
    path = write_export("a.json", {"fast": [[10, 3, 1]], "slow": [[10, 13, 4]]})
    summary = coevo.load(path, metric="energy", target=target).summary
    assert_allclose(summary["episodes_to_target"].astype(float), expected)


def test_missing_values_never_give_a_wrong_final_or_area(caplog):
    energies = {
        "complete": [[1, 2, 3]],
        "late": [[None, 4, 6]],
        "mixed": [[1, 2, 7], [None, None, None]],
        "stopped": [[1, 2, None]],
    }
    loaded = coevo.load(write_export("a.json", energies))
    assert_allclose(loaded.summary["energy"], [3, 6, 7, np.nan])
    summary = replace(loaded, target=3).select(metric="energy").summary
    assert_allclose(summary["mean"], [3, 6, 7, np.nan])
    assert summary["trials"].tolist() == [1, 1, 1, 0]
    assert_allclose(summary["auc"], [2, np.nan, 3, np.nan])
    assert_allclose(summary["episodes_to_target"].astype(float), [200, np.nan, 200, np.nan])
    assert "1 of 2 in mixed; 1 of 1 in stopped" in caplog.text


def test_a_gap_in_a_metric_leaves_only_its_final():
    summary = coevo.load(write_export("a.json", {"gap": [[1, None, 3]]}), metric="energy").summary
    assert_allclose(summary.loc[0, ["mean", "auc"]].astype(float), [3, np.nan])


def test_metrics_survive_resume_shards_merge_and_export(results):
    for index in 1, 2:
        train(f"shard-{index}", 3, shard=f"{index}/2")
        train(f"shard-{index}", 4, shard=f"{index}/2")
    coevo.merge(["shard-1", "shard-2"], "merged")
    assert read_csv_files("merged") == read_csv_files(results.path)
    trial_table = pd.read_csv(results.condition_results[0].trials[0].path.with_suffix(".csv"))
    expected = results.points["distance_travelled"][:3]
    assert_allclose(trial_table["metric:distance_travelled"].dropna(), expected, 1e-5)

    Path("export.json").write_text(results.table("marl-eval"))
    columns = ["G", "distance_travelled", "captured_fraction"]
    imported = coevo.load("export.json").points.sort_values(
        "condition", ascending=False, kind="stable"
    )
    assert_allclose(imported[columns], results.points[columns])
    with pytest.raises(coevo.InputError, match="did you mean 'distance_travelled'"):
        coevo.load("export.json", metric="distance")


def test_another_tools_metric_joins_the_runs_metric_of_that_name(results):
    run = {"step_0": {"step_count": 0, "Distance_Travelled": [50], "date": "today"}}
    path = write_json("ppo.json", {"lab": {"task": {"PPO": {"seed_0": run}}}})
    loaded = coevo.load(
        results.path, path, metric="distance_travelled", tasks={"task": "poi-capture"}
    )
    assert_allclose(loaded.summary["mean"], [*results.summary["distance_travelled"], 50])


def test_an_older_run_has_metrics_only_for_its_new_tests():
    shutil.copytree(DATA / "runs/format-7-ccea", "old")
    old = coevo.load("old")
    assert old.metric_names == []
    with pytest.raises(coevo.InputError, match="recorded no metrics"):
        old.table(metric="distance_travelled")
    length = int(old.trials["steps"].max())
    extended = coevo.train(
        "old/study.toml", {"learner.generations": length + 1}, out="old", quiet=True
    )
    points = extended.points
    assert (points["distance_travelled"].notna() == (points["step"] > length)).all()
    assert_allclose(
        extended.trials["distance_travelled"], extended.evaluate()["distance_travelled"]
    )
    assert extended.select(metric="distance_travelled").summary["auc"].isna().all()


class UnusuallyNamed(Lookout):
    def compute_metrics(self, trajectory):
        return {name: np.full(trajectory.batch, index) for index, name in enumerate(UNUSUAL_NAMES)}


def test_any_name_gets_its_own_column_and_stays_text():
    config = {"domain": UnusuallyNamed, "learner": {"generations": 1, "population": 8}, "trials": 1}
    results = coevo.train(config, out="run", quiet=True)
    columns = ["metric:mean", "return", "a.b/c", "$^$", "=1+1", "metric:a.b/c_sem", "metric:x"]
    Path("export.json").write_text(results.table("marl-eval"))
    imported = coevo.load("export.json")
    for table in (
        results.points,
        results.trials,
        results.summary,
        results.evaluate(),
        imported.trials,
    ):
        assert table[columns].iloc[0].tolist() == list(range(len(columns)))
        assert {name for name in table if name.isidentifier() and "_sem" not in name} <= {
            *RESERVED_COLUMNS,
            "return",
        }
    assert_allclose(imported.summary["mean"], results.summary["mean"])
    assert "metric:return" in json.dumps(json.loads(results.table("marl-eval")))
    assert ",'=1+1," in Path("run/summary.csv").read_text()
    assert r"final \$\textasciicircum{}\$" in results.table("latex", metric="$^$")
    assert results.select(metric="mean").summary["mean"].tolist() == [0]
    paths = run_cli("plot", "run", "--metric", "$^$", "--tradeoff", "a.b/c").split()
    assert [Path(path).parent.name for path in paths] == ["run", "run"]


def test_a_swept_key_keeps_its_column():
    assert assign_metric_columns(["seed", "energy"], ["seed"]) == {
        "seed": "metric:seed",
        "energy": "energy",
    }


def test_a_comparison_notes_that_missing_values_shorten_every_area():
    path = write_export("a.json", {"complete": [[1, 2, 3]], "late": [[None, 4, 6]]})
    text = coevo.compare(path, metric="energy").table("text")
    assert "late lacks energy at some tests" in text
    assert "from 100 to 200 world steps" in text
    assert "complete lacks" not in text


def test_a_metrics_sem_column_does_not_replace_an_earlier_metric():
    assert assign_metric_columns(["energy_sem", "energy"], []) == {
        "energy_sem": "energy_sem",
        "energy": "metric:energy",
    }
