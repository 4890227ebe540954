import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import coevo
from tests.marl_eval_files import write_curves
from tests.support import MINIMAL_OVERRIDES, QUICK_OVERRIDES, run_cli

SIGNIFICANCE_COLUMNS = ["significant", "area_significant"]


def sample_curves(seed, slopes, trial_count=6, worlds=("small", "large", "huge")):
    """Return noisy linear curves [trial, test] by world and method, with a scale per world."""
    rng = np.random.default_rng(seed)
    return {
        (world, method): 10**exponent
        * (rng.normal(size=(trial_count, 3)) + slope * np.arange(3) - 5)
        for exponent, world in enumerate(worlds)
        for method, slope in slopes.items()
    }


@pytest.mark.parametrize("seed", range(3))
def test_iqm_area_and_improvement_match_their_definitions(seed):
    curves = sample_curves(seed, {"old": 1, "new": 1.5}, trial_count=5 + seed)
    actual = coevo.compare(write_curves("a.json", curves), baseline="old").methods.set_index(
        "method"
    )
    scaled = {}
    for (world, method), G in curves.items():
        world_G = np.array([curves[world, "old"], curves[world, "new"]])
        scaled.setdefault(method, []).append((G - world_G.min()) / np.ptp(world_G))
    for method, G in scaled.items():
        G = np.array(G)
        for name, values in ("iqm", G[..., -1]), ("area", G @ [0.25, 0.5, 0.25]):
            assert actual.loc[method, name] == pytest.approx(stats.trim_mean(values, 0.25, None))
            assert actual.loc[method, f"{name}_low"] < actual.loc[method, name]
            assert actual.loc[method, f"{name}_high"] > actual.loc[method, name]
    new, old = (np.array(scaled[method])[..., -1] for method in ("new", "old"))
    assert actual.loc["new", "improvement"] == pytest.approx((new[..., None] > old[:, None]).mean())
    assert coevo.compare("a.json", baseline="old").methods.equals(actual.reset_index())


def test_equal_methods_rarely_differ_significantly():
    slopes = dict.fromkeys("abcd", 1)
    tables = [
        coevo.compare(write_curves("a.json", sample_curves(seed, slopes))).worlds
        for seed in range(60)
    ]
    assert sum(table[SIGNIFICANCE_COLUMNS].any(axis=None) for table in tables) <= 4


def test_a_significant_difference_is_marked():
    curves = sample_curves(0, {"old": 3, "same": 3, "new": 9, "bad": 0}, trial_count=10)
    comparison = coevo.compare(write_curves("a.json", curves), baseline="old")
    is_significant = comparison.worlds[SIGNIFICANCE_COLUMNS].all(axis=1)
    assert is_significant.tolist() == [True, True, False, False] * 3
    row = comparison.worlds.set_index(["world", "method"]).loc["small", "new"]
    expected = stats.ttest_rel(curves["small", "new"][:, -1], curves["small", "old"][:, -1])
    assert row["p"] == pytest.approx(expected.pvalue, rel=1e-6, abs=0)
    expected = stats.ttest_rel(*(curves["small", method] @ [1, 2, 1] for method in ("new", "old")))
    assert row["area_p"] == pytest.approx(expected.pvalue, rel=1e-6, abs=0)
    for line in comparison.plot_curves().axes[0].lines[1:]:
        assert line.get_ydata()[-1] > line.get_ydata()[0]
    cells = next(line for line in comparison.table().splitlines() if "small" in line).split("|")
    arrow_counts = [(cell.count("↑"), cell.count("↓")) for cell in cells[2:6]]
    assert arrow_counts == [(0, 2), (2, 0), (0, 0), (0, 0)]


def test_a_method_that_lacks_a_world_is_reported_as_missing():
    curves = sample_curves(0, {"old": 1, "new": 2})
    del curves["huge", "new"]
    comparison = coevo.compare(write_curves("a.json", curves), baseline="old")
    assert comparison.methods.set_index("method")["iqm"].isna().to_dict() == {
        "old": False,
        "new": True,
    }
    assert "new is missing from huge" in str(comparison)
    assert len(comparison.worlds) == 5
    against_new = coevo.compare("a.json", baseline="new").methods.set_index("method")
    del curves["huge", "old"]
    expected = coevo.compare(write_curves("b.json", curves), baseline="new").methods.set_index(
        "method"
    )
    assert against_new.sort_index().equals(expected)


@pytest.mark.parametrize(("worlds", "trial_count"), [("a", 4), ("abcde", 2)])
def test_too_few_trials_give_no_interval(worlds, trial_count):
    comparison = coevo.compare(
        write_curves("a.json", sample_curves(0, {"old": 1}, trial_count, worlds))
    )
    assert comparison.methods[["iqm", "iqm_low"]].isna().to_numpy().tolist() == [[False, True]]
    assert "An interval needs 3 trials" in str(comparison)


def test_an_improvement_probability_of_1_has_no_interval():
    comparison = coevo.compare(
        write_curves("a.json", sample_curves(0, {"old": 1, "near": 1.2, "far": 99})), baseline="old"
    )
    far, near = comparison.methods[
        ["improvement", "improvement_low", "improvement_high"]
    ].to_numpy()[:2]
    assert near[1] < near[0] < near[2]
    assert np.array_equal(far, [1, np.nan, np.nan], equal_nan=True)
    assert "P has no interval" in comparison.table()
    assert coevo.compare("a.json", baseline="far").methods["improvement_low"][1:].isna().all()


def test_a_baseline_with_too_few_trials_is_given_as_the_reason_for_no_interval():
    path = write_curves("a.json", sample_curves(0, {"old": 1}, 2) | sample_curves(1, {"new": 1}))
    text = coevo.compare(path, baseline="old").table()
    assert ("An interval needs" in text, "P has no interval" in text) == (True, False)


@pytest.mark.parametrize("last_step", [200, 400])
def test_budgets_are_shown_only_if_they_differ(last_step):
    old = write_curves("old.json", sample_curves(0, {"old": 1}))
    new = write_curves("new.json", sample_curves(1, {"new": 1}), (0, 100, last_step))
    text = coevo.compare(old, new).table()
    assert (" of 200" in text) == ('"of" gives' in text) == (last_step > 200)


def test_a_truncated_trial_is_excluded_with_a_note():
    write_curves("a.json", {("w", "A"): [[0, 1, 2]] * 2, ("w", "B"): [[0, 1, 1]] * 2})
    write_curves("cut/a.json", {("w", "A"): [[0, 1, 2]] * 2, ("w", "B"): [[0, 1, 1]] * 2})
    short = {"crashed": {"step_0": {"step_count": 0, "return": [0]}}}
    Path("cut/b.json").write_text(json.dumps({"lab": {"w": {"A": short}}}))
    assert coevo.compare("cut").methods.equals(coevo.compare("a.json").methods)
    assert "A in w counts 2 of its trials, and leaves out 1 unfinished" in str(coevo.compare("cut"))


def test_the_mean_curve_has_the_step_counts_of_every_trial():
    step_counts_by_run = {"coarse": [400, 0, 200], "fine": [0, 100, 200, 300, 400]}
    runs = {
        name: {f"step_{count}": {"step_count": count, "return": [count]} for count in step_counts}
        for name, step_counts in step_counts_by_run.items()
    }
    Path("a.json").write_text(json.dumps({"lab": {"w": {"A": runs}}}))
    results = coevo.load("a.json")
    assert (
        results.curves["mean"].tolist() == results.curves["step"].tolist() == [*range(0, 401, 100)]
    )
    assert "world steps" in results.table()


def test_areas_start_at_the_latest_first_test_of_any_method():
    write_curves("a.json", {("w", "early"): [[0, 1, 1]]})
    write_curves("b.json", {("w", "late"): [[1, 1]]}, step_counts=(100, 200))
    assert coevo.compare("a.json", "b.json").worlds["area"].tolist() == [1, 1]
    summary = coevo.load("a.json", "b.json").summary
    assert summary[["auc", "target"]].to_numpy().tolist() == [[1, 0.9]] * 2


def test_a_method_keeps_its_name_when_one_world_has_an_extra_row_for_it():
    options = {"worlds": ["poi-capture", "pairs"], "jobs": 1, "quiet": True}
    coevo.train("pairs", MINIMAL_OVERRIDES, only=["G", "D"], out="a", **options)
    coevo.train("pairs", MINIMAL_OVERRIDES, only=["G"], out="b", **options | {"worlds": ["pairs"]})
    assert coevo.compare("a", "b").missing == {"b: G": ["poi-capture"]}
    shorter = MINIMAL_OVERRIDES | {"learner.generations": 1}
    coevo.train("pairs", shorter, only=["G"], out="a", **options | {"worlds": ["pairs"]})
    assert coevo.compare("a", baseline="G").missing == {"G (generations=1)": ["poi-capture"]}


@pytest.fixture(scope="module")
def beach_run(tmp_path_factory):
    settings = {"trials": 2, "learner.episodes": 300}
    directory = tmp_path_factory.mktemp("run")
    return coevo.train("beach", settings, only=["L", "D"], out=directory, jobs=1, quiet=True)


def test_an_outlier_episode_does_not_reach_the_target(beach_run):
    G = beach_run.points.query("condition == 'L'")["G"]
    assert coevo.load(beach_run.path, target=G.quantile(0.9)).summary["reached"][0] == 0
    assert coevo.load(beach_run.path, target=0).summary["episodes_to_target"][0] == 150


def test_an_export_of_a_q_learning_run_keeps_its_finals(beach_run):
    run_cli("table", beach_run.path, "--out", "run.json")
    expected = beach_run.summary.sort_values("condition")["mean"].tolist()
    assert coevo.load("run.json").summary["mean"].tolist() == pytest.approx(expected)
    exported = json.loads(Path("run.json").read_text())["coevo"]["beach"]["D"]["seed_1"]
    expected = [beach_run.trials["final"].iloc[-1]]
    assert exported["absolute_metrics"]["return"] == pytest.approx(expected)


def test_an_export_of_a_short_q_learning_run_leaves_the_untrained_episode_out_of_its_final():
    run = coevo.train("beach", {"trials": 2, "learner.episodes": 20}, only="L", jobs=1, quiet=True)
    Path("run.json").write_text(run.table("marl-eval"))
    assert coevo.load("run.json").trials["final"].tolist() == pytest.approx([*run.trials["final"]])


def test_areas_end_at_the_last_test_of_the_method_that_trained_least():
    write_curves("runs/a.json", {("w", "short"): [[0, 1]] * 2}, step_counts=(0, 100))
    write_curves("runs/deep/b.json", {("w", "long"): [[0, 1, 0]] * 2}, step_counts=(0, 200, 400))
    Path("runs/config.json").write_text('{"lr": 0.1}')
    table = coevo.compare("runs", "runs/a.json").worlds
    assert table["area"].tolist() == [0.25, 0.5]
    assert table["trials"].tolist() == [2, 2]
    assert "of 400" in str(coevo.compare("runs"))


def test_a_run_can_be_compared_with_another_tools_results_and_matches_its_own_export():
    settings = QUICK_OVERRIDES | {"trials": 3, "domain.steps": 20}
    run = coevo.train("poi-capture", settings, only=["G", "D"], out="run", jobs=1, quiet=True)
    run_cli("table", "run", "--format", "marl-eval", "--out", "run.json")
    exported = coevo.compare("run.json", baseline="G").methods.set_index("method").round(9)
    assert exported.equals(run.compare().methods.set_index("method").sort_index().round(9))
    write_curves("ppo.json", {("POI-capture", "ppo"): [[0, 0.95, 1]] * 2}, (0, 2000, 4000), "wins")
    ppo = coevo.compare(
        "run", "ppo.json", metric="wins", tasks={"poi-capture": "poi-capture"}
    ).worlds.iloc[2]
    assert ppo[["world", "episodes_to_target", "share"]].tolist() == ["poi-capture", 100, 1]

    options = "--metric wins --task lab/poi-capture=poi-capture --baseline D --out c"
    output = run_cli("compare", "run", "ppo.json", *options.split())
    assert "P(beats D)" in output
    suffixes = sorted(path.suffix for path in Path("c").iterdir())
    assert suffixes == [".csv", ".csv", ".md", ".png", ".png", ".png", ".tex"]
    assert run_cli("compare", "run", "--format", "latex", "--share").count(r"\begin{tabular}") == 2
    with pytest.raises(coevo.InputError, match=r"--baseline: there is no method .* 'g'"):
        run_cli("compare", "run", "--baseline", "g")


def test_each_point_of_a_sweep_is_a_method_or_a_world():
    sweep = {"domain.steps": [5, 6], "fitness.distance_threshold": [2, 9]}
    results = coevo.train(
        "poi-capture", MINIMAL_OVERRIDES, sweep=sweep, only=["G", "dynamic"], jobs=1
    )
    table = results.compare().worlds
    assert [*table["world"].unique()] == ["poi-capture (steps=5)", "poi-capture (steps=6)"]
    assert [*table["method"].unique()] == [
        "G",
        *(f"dynamic (distance_threshold={threshold})" for threshold in (2, 9)),
    ]


def test_the_target_ignores_a_warm_starts_first_test_and_compare_skips_unfinished_rows():
    options = {"only": ["G"], "jobs": 1, "quiet": True}
    coevo.train("pairs", QUICK_OVERRIDES, out="first", **options)
    sweep = {"learner.start_from": [False, "first"]}
    run = coevo.train("pairs", QUICK_OVERRIDES | {"learner.generations": 2}, sweep=sweep, **options)
    cold, warm = run.curves.query("step == 0")["mean"]
    assert warm > cold
    assert run.summary["target"][0] == pytest.approx(0.1 * cold + 0.9 * run.summary["mean"].max())
    warm_row = run.condition_results[1]
    warm_row.trials[:] = [trial._replace(status="unfinished") for trial in warm_row.trials]
    comparison = replace(
        run, condition_results=[run.condition_results[0], replace(warm_row)]
    ).compare()
    assert (len(comparison.methods), len(comparison.missing)) == (1, 1)
