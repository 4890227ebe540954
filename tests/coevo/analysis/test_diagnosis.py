from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import coevo
from coevo.analysis import swaps
from tests.support import MINIMAL_OVERRIDES, QUICK_OVERRIDES, run_cli


def compute_metrics(*arguments, **options):
    return coevo.diagnose(*arguments, **options).table.set_index(["condition", "kind"])


def get_first_action(rollout):
    """A fitness that depends on no teammate."""
    return rollout.actions[0, :, 0]


def test_G_is_aligned_and_D_is_silent_for_a_drone():
    table = compute_metrics("pairs", only=["G", "D"], samples=64)
    assert table.loc["G"][["alignment", "silence"]].to_numpy().tolist() == [[1, 0]] * 2
    assert table.loc["D", "drone"][["silence", "sensitivity"]].tolist() == [1, 0]
    assert np.isnan(table.loc["D", "drone"]["alignment"])
    assert table.loc["D", "rover"]["alignment"] == 1
    assert table.loc["G"]["swaps"].tolist() == table.loc["D"]["swaps"].tolist()


def test_sensitivity_falls_with_team_size_under_G_but_not_under_D_IND():
    table = compute_metrics("pairs", only=["G", "dynamic"], sweep={"domain.copies": [1, 4, 16]})
    G, dynamic = (table["sensitivity"].sort_index()[name, "drone"] for name in ("G", "dynamic"))
    assert G.iloc[0] > 2 * G.iloc[1] > 3 * G.iloc[2]
    assert dynamic.min() > 0.7


def test_negated_local_and_noisy_fitnesses_get_the_expected_metrics():
    def negate_G(rollout):
        return [-rollout.G] * 2

    def add_noise(rollout):
        noise = rollout.rng.normal(size=rollout.episodes)[rollout.episode]
        return [rollout.G + 1e-3 * noise] * 2

    fitnesses = {"negated": negate_G, "local": get_first_action, "noisy": add_noise}
    conditions = {name: {"fitness": fitness} for name, fitness in fitnesses.items()}
    config = {"extends": "poi-capture", "conditions": conditions}
    table = compute_metrics(config, only=list(conditions), samples=32)
    assert table.loc["negated"]["alignment"].tolist() == [0, 0]
    assert table.loc["local"]["sensitivity"].tolist() == [np.inf, np.inf]
    assert table.loc["noisy"]["alignment"].tolist() == [1, 1]


def test_a_run_is_diagnosed_on_its_last_subpopulations_under_any_fitness():
    run_path = coevo.train(
        "pairs", QUICK_OVERRIDES | {"learner.frozen": "rover"}, only="G", jobs=1
    ).path
    printed = run_cli(
        "diagnose", run_path, "--samples", 32, "--set", "fitness.type=D", "--size", 3.3
    )
    assert "after training" in printed
    assert "G (fitness.type=D)" in printed
    (file,) = run_path.glob("diagnosis-set.fitness.type=D-*.csv")
    table = pd.read_csv(file)
    assert table[["fitness.type", "kind", "silence"]].to_numpy().tolist() == [["D", "drone", 1]]
    assert file.with_suffix(".png").exists()
    with pytest.raises(coevo.InputError, match=r"for G, fitness\.distance_threshold"):
        run_cli("diagnose", run_path, "--set", "fitness.distance_threshold=3")
    after, again, before = (
        compute_metrics(*source, only="G", samples=32)
        for source in ([run_path], [str(run_path)], [run_path / "config.toml"])
    )
    assert after.equals(again)
    assert not after.equals(before)


def test_a_member_is_never_swapped_for_itself():
    settings = {"fitness.type": get_first_action, "learner.population": 2}
    ((_, deltas_by_kind),) = coevo.diagnose(
        overrides=settings, only="G", samples=32
    ).deltas_by_condition
    assert [np.count_nonzero(deltas.f) for deltas in deltas_by_kind.values()] == [32, 32]


def test_a_run_is_diagnosed_as_its_next_generation_would_be_scored():
    def scale_by_generation(rollout):
        return [rollout.generation * rollout.G] * 2

    settings = QUICK_OVERRIDES | {"fitness.type": scale_by_generation, "learner.generations": 4}
    ((_, deltas_by_kind),) = (
        coevo.train(overrides=settings, only="G", jobs=1).diagnose(32).deltas_by_condition
    )
    G, f, *_ = deltas_by_kind["rover"]
    assert G.any()
    assert f == pytest.approx(5 * G, abs=1e-5)


def get_deltas_by_batch(diagnosis):
    """Return the change in G from each swap of a drone, as [batch, team]."""
    _, deltas_by_kind = diagnosis.deltas_by_condition[0]
    return deltas_by_kind["drone"].G.reshape(-1, swaps.TEAM_COUNT).tolist()


def test_the_stored_trials_supply_batches_round_robin():
    results = coevo.train("pairs", MINIMAL_OVERRIDES, only="G", jobs=1)
    first, second = (
        get_deltas_by_batch(results.select(trial=index).diagnose(48)) for index in (0, 1)
    )
    assert first[1] != second[1]
    assert first[0] != first[2]
    assert sorted(get_deltas_by_batch(results.diagnose(48))) == sorted(
        [first[0], second[1], first[2]]
    )


def test_the_initial_trials_supply_batches_round_robin():
    one_trial, two_trials = (
        get_deltas_by_batch(coevo.diagnose("pairs", {"trials": count}, only="G", samples=32))
        for count in (1, 2)
    )
    assert one_trial[0] == two_trials[0]
    assert one_trial[1] != two_trials[1]


def test_rows_of_a_sweep_stay_distinct_when_its_key_is_overridden():
    run_path = coevo.train(
        "pairs", MINIMAL_OVERRIDES, sweep={"domain.copies": [1, 2]}, only="G", jobs=1
    ).path
    printed = run_cli("diagnose", run_path, "--samples", 16, "--set", "domain.copies=3")
    assert "G (copies=1, copies_now=3)" in printed
    table = pd.read_csv(*run_path.glob("diagnosis-set.domain.copies=3*.csv")).query(
        "kind == 'drone'"
    )
    assert table[["domain.copies", "domain.copies_now"]].to_numpy().tolist() == [[1, 3], [2, 3]]
    run_cli(
        "diagnose",
        run_path,
        "--samples",
        16,
        "--where",
        "domain.copies=1",
        "--set",
        "domain.copies=3",
    )
    assert len([*run_path.glob("diagnosis-domain.copies=1-set.domain.copies=3*.csv")]) == 1


def test_a_config_is_diagnosed_into_a_file_and_rows_without_subpopulations_are_omitted():
    run_cli("diagnose", "grid", "--only", "random,G", "--samples", 16, "--out", "out/d.csv")
    assert set(pd.read_csv("out/d.csv")["condition"]) == {"G"}
    assert Path("out/d.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["beach"], "needs learner.type"),
        (["pairs", "--set", "learner={population=1, elites=0}"], "population must be at least 2"),
        (["pairs", "--samples", 0], "from 1 to"),
        (["pairs", "--trial", 1], "select within a run"),
    ],
)
def test_diagnose_rejects_unusable_configs_and_options(arguments, message):
    with pytest.raises(coevo.InputError, match=message):
        run_cli("diagnose", *arguments)


def test_a_changed_fitness_is_diagnosed_only_if_allowed_or_replaced():
    Path("sign.txt").write_text("1")
    Path("signed.py").write_text(
        "def credit(rollout):\n    return [float(open('sign.txt').read()) * rollout.G] * 2\n"
    )
    settings = QUICK_OVERRIDES | {
        "trials": 1,
        "learner.generations": 1,
        "fitness.type": "signed.py:credit",
    }
    coevo.train(overrides=settings, only="G", out="run", jobs=1)
    Path("sign.txt").write_text("-1")
    with pytest.raises(coevo.InputError, match="now gives different fitness"):
        compute_metrics("run", samples=16)
    assert set(compute_metrics("run", samples=16, allow_changed_code=True)["alignment"]) == {0}
    assert set(compute_metrics("run", {"fitness.type": "G"}, samples=16)["alignment"]) == {1}


@pytest.mark.parametrize("is_trained", [False, True])
def test_D_MODEL_is_fitted_before_it_is_diagnosed(is_trained):
    source = "pairs"
    if is_trained:
        settings = QUICK_OVERRIDES | {"trials": 1, "learner.generations": 4}
        source = coevo.train(source, settings, only="G", jobs=1).path
    G, modelled = (
        compute_metrics(source, {"fitness.type": name}, only="G", samples=16)[
            "sensitivity"
        ].to_numpy()
        for name in ("G", "D_MODEL")
    )
    assert (modelled != G).all()


def test_a_fitted_D_MODEL_that_equals_G_is_reported_as_such(caplog):
    compute_metrics("poi-capture", {"fitness.type": "D_MODEL"}, only="G", samples=16)
    assert "equals G in every swap" in caplog.text


def test_a_fitness_that_only_removes_teammates_noise_is_not_reported_as_G(caplog):
    compute_metrics("pairs", {"trials": 1}, only="causal-static", samples=16)
    assert "equals G" not in caplog.text


def test_sweeping_a_stored_run_is_rejected_for_the_sweep(relay_run):
    with pytest.raises(coevo.InputError, match="cannot be swept"):
        run_cli("diagnose", relay_run, "--sweep", "domain.steps=3,4", "--trial", 0)


def test_an_infinite_sensitivity_is_drawn_to_the_edge_of_its_panel():
    overrides = {"conditions.L.fitness.type": "L", "trials": 1}
    diagnosis = coevo.diagnose("scatter", overrides, only=["G", "L"], samples=16)
    assert list(map(np.isinf, diagnosis.table["sensitivity"])) == [False, True]
    axes = diagnosis.plot().axes[2]
    finite_bar, _, arrow = axes.patches
    assert finite_bar.get_width() < arrow.get_xy()[:, 0].max() == pytest.approx(axes.get_xlim()[1])
