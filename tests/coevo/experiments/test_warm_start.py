import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from tests.support import QUICK_OVERRIDES, read_csv_files, run_cli, run_trial

THRESHOLD_KEY = "fitness.distance_threshold"


def train(overrides, **options):
    options = {"only": "dynamic", "jobs": 1, "quiet": True} | options
    return coevo.train("poi-capture", QUICK_OVERRIDES | overrides, **options)


@pytest.fixture(scope="module")
def stored_run(tmp_path_factory):
    """A run with two pairs of agents, under G and under `dynamic` at two thresholds."""
    out = tmp_path_factory.mktemp("source")
    sweep = {THRESHOLD_KEY: [2, 5]}
    return train({"domain.copies": 2}, only=["G", "dynamic"], sweep=sweep, out=out).path


@pytest.fixture
def source_path(stored_run):
    return shutil.copytree(stored_run, "first")


def start_trial(overrides, only="dynamic", trial=0):
    return coevo.start(overrides=QUICK_OVERRIDES | overrides, only=only, trial=trial)


def test_twenty_four_pairs_started_from_six_score_near_the_maximum():
    settings = {"trials": 1, "learner.generations": 40}
    coevo.train("pairs", settings, only="dynamic", out="six", jobs=1)
    settings |= {"learner.start_from": "six", "domain.copies": 24, "learner.generations": 3}
    curves = coevo.train("pairs", settings, only="dynamic", out="more", jobs=1).curves
    assert curves["step"].tolist() == [0, 3]
    assert (curves["mean"] > 0.8 * 24).all()


@pytest.mark.parametrize("scaling", ["auto", "none"])
def test_trial_n_takes_the_members_of_trial_n_and_new_agents_cycle_through_them(
    source_path, scaling
):
    source = coevo.load(source_path).champion("dynamic", {THRESHOLD_KEY: 5}, trial=1)
    changes = {"domain.copies": 3, "policy.scaling": scaling, "domain.empty": -1}
    trial = start_trial(
        {"learner.start_from": source_path, "learner.optimiser": "ga"} | changes, trial=1
    )
    source_indices = [0, 1, 2, 3, 0, 1]
    members = trial.members()
    assert_array_equal(trial.champion, source.genomes[source_indices])
    assert_allclose(members[:, 0], source.genomes[source_indices], 1e-4, 1e-5)
    assert_allclose(members[:, 1:], source.members()[source_indices, :-1], 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("only", "changes", "row"),
    [
        ("G", {}, ("G", None)),
        ("dynamic", {THRESHOLD_KEY: 2}, ("dynamic", {THRESHOLD_KEY: 2})),
        ("D", {"learner.start_from": {"run": "first", "only": "G"}}, ("G", None)),
        (
            "D",
            {"learner.start_from": {"run": "first", "where": {THRESHOLD_KEY: 2}}},
            ("dynamic", {THRESHOLD_KEY: 2}),
        ),
    ],
)
def test_a_condition_starts_from_the_row_of_the_same_name_by_default(
    source_path, only, changes, row
):
    trial = start_trial({"learner.start_from": source_path, "domain.copies": 2} | changes, only)
    assert_array_equal(trial.champion, coevo.load(source_path).champion(*row, trial=0).genomes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"learner.start_from": "nowhere"}, "start_from: nowhere is not a run directory"),
        ({THRESHOLD_KEY: 9}, "has 2 rows that 'dynamic' could start from"),
        ({"learner.start_from": {"run": "first", "only": "g"}}, "did you mean 'G'"),
        ({"trials": 3}, "has 2 finished"),
        ({"policy.hidden": [4]}, "has the policy"),
        ({"domain.sectors": 3}, "no trained agent has the interface of rover_0"),
        ({"learner.frozen": ["drones"]}, "did you mean 'drone'"),
        ({"learner.frozen": ["drone", "rover_0"]}, "none would learn"),
    ],
)
def test_a_start_that_cannot_work_is_rejected_before_anything_is_written(
    source_path, changes, message
):
    with pytest.raises(coevo.InputError, match=message):
        train({"learner.start_from": source_path} | changes, out="second")
    assert not Path("second").exists()


def test_a_warm_start_resumes_and_merges_after_its_source_is_moved(source_path):
    warm_overrides = {"learner.start_from": source_path, "learner.frozen": "rover"}
    train(warm_overrides, out="single")
    train(warm_overrides | {"learner.generations": 7}, out="split")
    Path(source_path).rename("elsewhere")
    train(warm_overrides, out="split")
    assert read_csv_files("split") == read_csv_files("single")
    next(Path("split").glob("trials/*/1.npz")).write_text("corrupt")
    coevo.train("split/config.toml", out="split", jobs=1)
    coevo.merge(["split"], "merged")
    assert read_csv_files("merged") == read_csv_files("single")
    assert len(list(Path("merged").glob("trials/*/*.start.npz"))) == 2
    assert run_cli("diagnose", "merged", "--samples", 16)


def test_a_changed_source_gives_a_new_directory_and_is_never_mixed_with_the_old(
    source_path, caplog
):
    warm_overrides = {"learner.start_from": source_path, "trials": 1}
    before = train(warm_overrides)
    train({"domain.copies": 2, "learner.generations": 30}, out=source_path)
    assert train(warm_overrides, out=before.path).curves.equals(before.curves)
    assert "has changed since" in caplog.text
    after = train(warm_overrides)
    assert after.path != before.path
    assert after.curves["mean"][0] != before.curves["mean"][0]
    with pytest.raises(coevo.InputError, match="no trials can be added"):
        train(warm_overrides | {"trials": 2}, out=before.path)
    with pytest.raises(coevo.InputError, match="from a different version"):
        coevo.merge([before.path, after.path], "both")
    with pytest.raises(coevo.InputError, match="cannot start from itself"):
        train(warm_overrides, only="D", out=source_path)


def test_warm_and_cold_starts_can_be_swept_with_any_number_of_workers(source_path):
    for jobs in 1, 2:
        sweep = {"learner.start_from": [False, source_path]}
        results = train({}, sweep=sweep, out=f"by-{jobs}", jobs=jobs)
    assert read_csv_files("by-1") == read_csv_files("by-2")
    cold, warm = results.condition_results
    assert (cold.label, warm.label) == ("dynamic (start_from=false)", "dynamic (start_from=first)")
    assert cold.trials[0].G[0] < warm.trials[0].G[0]


@pytest.mark.parametrize("optimiser", ["es", "cma"])
def test_an_evolution_strategy_begins_around_the_champion(source_path, optimiser):
    settings = {
        "start_from": source_path,
        "optimiser": optimiser,
        "step_size": 1e-4,
        "population": 4,
    }
    trial = coevo.start(overrides={"learner": settings}, only="G")
    assert_allclose(trial.members()[1, 3], trial.champion[1], atol=0.02)


def test_a_warm_start_cannot_train_without_its_inherited_genomes(source_path):
    with pytest.raises(coevo.InputError, match="start_from needs"):
        run_trial(coevo.build(overrides={"learner.start_from": source_path}, only="G"))


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize(
    "learner",
    [{}, {"optimiser": "es"}, {"hall_of_fame": True}, {"shared_genomes": True, "elite_teams": 2}],
)
def test_a_frozen_agents_genome_never_changes(source_path, learner, is_warm):
    settings = {"population": 8, "frozen": ["rover", "drone_1"], "keep_every": 1} | learner
    settings |= {"start_from": source_path} if is_warm else {}
    trial = coevo.start(overrides={"domain.copies": 3, "learner": settings}, only="dynamic")
    frozen = [0, 2, 3, 4]
    initial_genomes = trial.champion.copy()
    evaluated_teams = []
    score = trial.score
    trial.score = lambda teams, *arguments: (
        evaluated_teams.append(teams) or score(teams, *arguments)
    )
    for _ in range(5):
        trial.step()
    for teams in *evaluated_teams, trial.records["kept.champion"].swapaxes(0, 1), trial.members():
        assert (teams[frozen] == initial_genomes[frozen, None]).all()
        assert (teams[1] != initial_genomes[1]).any()
    assert np.abs(initial_genomes[frozen]).sum(axis=1).all()
    assert (trial.records["log.diversity"] > 0).all(axis=0).nonzero()[0].tolist() == [1, 5]


@pytest.mark.parametrize("is_changed", [False, True])
def test_rows_that_are_added_or_merged_later_start_from_the_same_version(source_path, is_changed):
    warm_overrides = {"learner.start_from": source_path, "learner.generations": 1, "trials": 1}
    before = train(warm_overrides, only="G")
    if is_changed:
        longer = {"domain.copies": 2, "learner.generations": 21}
        train(longer, only=["G", "dynamic"], sweep={THRESHOLD_KEY: [2, 5]}, out=source_path)
    other_row = warm_overrides | {
        "learner.start_from": {"run": source_path, "where": {THRESHOLD_KEY: 5}}
    }
    train(other_row, out="separate")
    if is_changed:
        with pytest.raises(coevo.InputError, match="from a different version"):
            coevo.merge([before.path, "separate"], "both")
        with pytest.raises(coevo.InputError, match="first has changed since"):
            train(warm_overrides, out=before.path)
        assert train(warm_overrides).path != before.path
    else:
        assert len(coevo.merge([before.path, "separate"], "both").summary) == 2
        assert train(warm_overrides).path == before.path


# A scout's genome is longer than any genome in the run `first`.
SCOUT = {"spawn": {"at": [25, 25]}, "senses": ["poi", "rover", "drone"], "captures": False}


@pytest.mark.parametrize("learner", [{}, {"learner.shared_genomes": True}])
def test_a_new_kind_starts_from_random_genomes_beside_a_frozen_one_and_resumes(
    source_path, learner, caplog
):
    cold_overrides = {
        "domain.copies": 2,
        "domain.agents.scout": SCOUT,
        "learner.frozen": "rover",
    } | learner
    warm_overrides = cold_overrides | {
        "learner.start_from": source_path,
        "learner.generations": 4,
        "trials": 1,
    }
    source = coevo.load(source_path).champion("G", trial=0)
    trial = start_trial(warm_overrides, "G")
    cold = start_trial(cold_overrides, "G")
    assert "did not train scout" in caplog.text
    assert_array_equal(
        trial.subpopulations.states[-1]["mean"], cold.subpopulations.states[-1]["mean"]
    )
    assert trial.champion[5].any()
    final_genomes = train(warm_overrides, only="G", out="single").champion().genomes
    assert_array_equal(final_genomes[[0, 3], : source.genomes.shape[1]], source.genomes[[0, 2]])
    assert (final_genomes[5] != trial.champion[5]).any()
    for generations in 1, 4:
        train(warm_overrides | {"learner.generations": generations}, only="G", out="split")
    assert read_csv_files("split") == read_csv_files("single")
    with pytest.raises(coevo.InputError, match="scout_0 is frozen, but"):
        start_trial(warm_overrides | {"learner.frozen": "scout"}, "G")


@pytest.mark.parametrize(
    "changes",
    [
        {"domain.agents.drone.senses": ["poi", "rover"]},
        {"domain.agents.drone.senses": ["poi"], "domain.agents.drone.sectors": 8},
        {"domain.agents.drone.motion": "heading"},
    ],
)
def test_a_policy_is_rejected_if_its_inputs_or_outputs_change_meaning_but_not_shape(
    source_path, changes
):
    message = "of drone_0: it has 8 observations .* trained with 8 observations"
    with pytest.raises(coevo.InputError, match=message):
        start_trial({"learner.start_from": source_path} | changes)
    with pytest.raises(coevo.InputError, match=message):
        coevo.load(source_path).evaluate(overrides=changes)


def test_evaluate_names_the_overridden_settings(source_path):
    results = coevo.load(source_path).select("G")
    assert results.evaluate(overrides={"domain.copies": 3})["domain.copies"].tolist() == [3, 3]
    assert "G (copies=3)" in run_cli(
        "evaluate", source_path, "--only", "G", "--set", "domain.copies=3"
    )
    assert results.champion(overrides={"domain.copies": 3}).label.startswith("G (copies=3)")


@pytest.mark.parametrize("setting", ["learner.shared_genomes", "learner.pooled"])
def test_step_0_tests_the_one_policy_that_a_kind_starts_from(source_path, setting):
    warm_overrides = {
        "learner.start_from": source_path,
        "domain.copies": 2,
        "learner.step_size": 1e-6,
    }
    trial = start_trial(warm_overrides | {setting: True}, "G")
    (tested_team,) = trial.records["kept.champion"]
    assert_array_equal(tested_team[:2], tested_team[2:])
    unpadded = min(map(trial.setup.policy.genome_size, trial.setup.domain.roster))
    assert_allclose(trial.members()[:, 0, :unpadded], tested_team[:, :unpadded], atol=1e-3)


@pytest.mark.parametrize("is_source_shared", [False, True])
def test_genomes_for_different_inputs_are_shared_only_if_trained_so(is_source_shared):
    settings = QUICK_OVERRIDES | {"trials": 1, "learner.generations": 1}
    source = settings | {"learner.shared_genomes": is_source_shared}
    expected = coevo.train("relay", source, only="G", out="source", jobs=1).champion().genomes
    settings |= {"learner.start_from": "source", "learner.shared_genomes": True}
    if is_source_shared:
        assert_array_equal(coevo.start("relay", settings, only="G").champion, expected)
    else:
        with pytest.raises(coevo.InputError, match=r"first_drone_\d on .* and second_drone_\d"):
            coevo.start("relay", settings, only="G")


NETWORK_SOURCE = """from torch import nn
def make(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 3), nn.{}(), nn.Linear(3, outputs))
"""


def test_a_torch_network_is_identified_by_its_outputs():
    settings = {"trials": 1, "learner.generations": 1, "policy.type": "torch"}
    Path("net.py").write_text(NETWORK_SOURCE.format("ReLU"))
    source = train(settings | {"policy.module": "net.py:make"}, only="G", out="source")
    Path("moved.py").write_text("# Moved.\n" + NETWORK_SOURCE.format("ReLU"))
    Path("net.py").write_text(NETWORK_SOURCE.format("ReLU6"))
    settings |= {"learner.start_from": "source"}
    moved = start_trial(settings | {"policy.module": "moved.py:make"}, "G")
    assert_array_equal(moved.champion, source.champion().genomes)
    with pytest.raises(coevo.InputError, match="computes different outputs"):
        start_trial(settings | {"policy.module": "net.py:make"}, "G")
