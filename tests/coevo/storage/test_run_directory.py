"""Each result in a run directory equals a fresh run with the same settings, length and trials."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import coevo
from coevo.experiments import driver
from coevo.results.tidy import ResultTables
from tests.support import QUICK_OVERRIDES, run_cli, run_quick_study


def train(out="run", only="G", config="poi-capture", **settings):
    settings = {key.replace("__", "."): value for key, value in settings.items()}
    return coevo.train(config, QUICK_OVERRIDES | settings, only=only, out=out, jobs=1, quiet=True)


def get_summary_rows(results):
    return results.summary[["steps", "trials", "mean", "unfinished"]].to_numpy().tolist()


def test_a_shorter_run_has_its_own_row_until_the_longer_run_is_repeated():
    long = get_summary_rows(train())
    short = get_summary_rows(train("fresh", learner__generations=5, trials=1))
    both = train(learner__generations=5, trials=1)
    assert get_summary_rows(both) == short + long
    assert [result.label for result in both.condition_results] == [
        "G (generations=5)",
        "G (generations=20)",
    ]
    assert get_summary_rows(train()) == long
    assert len(list(Path("run/trials").iterdir())) == 1


def test_extending_only_some_trials_keeps_the_shorter_row_with_all_trials():
    short = get_summary_rows(train())
    assert get_summary_rows(train(learner__generations=35, trials=1))[0] == short[0]


def test_conditions_that_differ_only_in_length_have_separate_champions():
    conditions = {f"{n} long": {"learner": {"generations": n}} for n in (8, 30)}
    config = {"extends": "poi-capture", "trials": 2, "conditions": conditions}
    table = coevo.train(config, only=[*conditions], jobs=1).evaluate()
    assert table["G"].tolist() == table["final"].tolist()
    assert table["G"][0] != table["G"][2]


def test_a_setting_changed_between_commands_gets_another_directory_or_a_column():
    first = train(None, "D", learner__episodes=2)
    second = train(None)
    assert first.path != second.path
    both = train(first.path, domain__copies=2)
    assert [result.label for result in both.condition_results] == [
        "D (copies=1, episodes=2)",
        "G (copies=2, episodes=auto)",
    ]
    assert both.summary["domain.copies"].tolist() == [1, 2]
    assert both.comparisons.empty  # their upper bounds differ
    assert "learner.episodes" not in coevo.load(second.path).summary


def test_the_summary_distinguishes_worlds_that_differ_in_their_agents():
    train("first", config="relay")
    train("second", config="relay", domain__agents__second_drone=False)
    conditions = {"D": {"domain": {"agents": {"second_drone": False}}}}
    results = train("both", ["G", "D"], {"extends": "relay", "conditions": conditions})
    assert any("second_drone" in column for column in results.summary)
    assert coevo.load("first", "second").summary["world"].tolist() == ["first", "second"]


@pytest.mark.parametrize("change", ["fitness.causal_threshold=0.5", "fitness.probes=3"])
def test_a_changed_setting_of_a_swept_choice_is_rejected(change):
    study = ["--only", "causal", "--sweep", "fitness.influence=causal,distance", "--out", "run"]
    run_quick_study(*study)
    with pytest.raises(coevo.InputError, match=f"a different {change.partition('=')[0]}"):
        run_quick_study(*study, "--set", change)


def test_the_order_of_pois_is_part_of_a_condition():
    def make_config(*names):
        pois = {name: {"spawn": {"box": [[0, 0], [9, 9]]}} for name in names}
        return {"domain": {"agents": {"r": {"spawn": {"at": [5, 5]}}}, "pois": pois}}

    train(only=None, config=make_config("a", "b"))
    with pytest.raises(coevo.InputError, match=r"a different order of domain\.pois"):
        train(only=None, config=make_config("b", "a"))


def test_changing_the_device_reuses_the_stored_trials():
    settings = {"policy__type": "gru", "learner__generations": 1, "domain__steps": 9}
    train(**settings)
    before = Path(next(Path("run").rglob("0.npz"))).stat().st_mtime_ns
    assert len(train(policy__device="cpu:0", **settings).summary) == 1
    assert [path.stat().st_mtime_ns for path in Path("run").rglob("0.npz")] == [before]


def test_a_missing_shards_trials_count_as_unfinished():
    for shard in 1, 2:
        run_quick_study("--only", "G", "--shard", f"{shard}/3", "--out", shard, trials=6)
    assert "4 (2 unfinished)" in run_cli("merge", 1, 2, "--out", "merged")


def test_extending_a_run_keeps_the_users_files_in_its_directory():
    train(learner__generations=5)
    user_files = [Path("run/.draft.partial"), next(Path("run/trials").iterdir()) / "notes.txt"]
    for path in user_files:
        path.write_text("user data")
    train()
    assert [path.read_text() for path in user_files] == ["user data", "user data"]


@pytest.mark.draws
def test_a_symlink_in_a_run_directory_is_not_followed():
    train()
    Path("target").write_text("user data")
    Path("run/curves.png").unlink()
    Path("run/curves.png").symlink_to("../target")
    run_cli("plot", "run")
    assert Path("target").read_text() == "user data"


class SimulatedUser:
    """Runs, extends, shortens, interrupts, shards, merges, renames and edits a study at random."""

    def __init__(self, seed, monkeypatch):
        self.rng = np.random.default_rng(seed)
        self.monkeypatch = monkeypatch
        self.condition_names = ["builtin", "plugin"]
        self.expected_curves = {}
        self.state = {"helper": 1, "data": 1, "episodes": 2}
        self.history = []
        Path("plugin.py").write_text(
            "import helper\nSIGN = int(open('sign.txt').read())\n"
            "def credit(rollout): return [SIGN * rollout.G, helper.SIGN * rollout.G]"
        )
        self.write_state()

    def choose_one(self, *options):
        return options[self.rng.integers(len(options))]

    def write_state(self):
        Path("helper.py").write_text(f"SIGN = {self.state['helper']}")
        Path("sign.txt").write_text(str(self.state["data"]))
        self.history.append(dict(self.state))

    def edit_state(self):
        key = self.choose_one(*self.state)
        self.state[key] = 5 - self.state[key] if key == "episodes" else -self.state[key]
        self.write_state()

    def rename_condition(self):
        names = self.condition_names
        names[self.choose_one(0, 1)] = self.choose_one("x", "y", "builtin", "plugin")
        names[1] += "2" * (names[0] == names[1])

    def run_study(self, interrupt=False, shard="1/1"):
        names = self.condition_names
        fitnesses = zip(names, ("G", "plugin.py:credit"), strict=True)
        conditions = {name: {"fitness": {"type": fitness}} for name, fitness in fitnesses}
        length = self.choose_one(2, 3, 5, 6, 9)
        trial_count = self.choose_one(1, 2, 3)
        learner = {"population": 8, "generations": length, "test_every": 3, "test_episodes": 8}
        learner["episodes"] = self.state["episodes"]
        overrides = {"trials": trial_count, "learner": learner, "domain.steps": 6}
        overrides["domain.pois.poi.capture_radius"] = 30  # so that every team has a distinct G
        only = self.choose_one(names, names[:1], names[1:])
        with self.monkeypatch.context() as patch:
            if interrupt:
                handler = make_interrupting_handler(self.choose_one(1, 2, 4))
                patch.setattr(driver.Driver, "_handle_result", handler)
            try:
                results = coevo.train(
                    {"extends": "poi-capture", "conditions": conditions},
                    overrides,
                    only=only,
                    out=self.choose_one(None, "a", "a", "b"),
                    shard=shard,
                    checkpoint_every=0,
                    jobs=1,
                    quiet=True,
                )
            except (KeyboardInterrupt, coevo.InputError) as error:
                return type(error).__name__
        for result in results.condition_results:
            assert self.matches_fresh_run(result)
        if shard == "1/1":
            for name in only:
                trials = next(
                    result.trials
                    for result in results.condition_results
                    if (result.record.name, result.record.length) == (name, length)
                )
                assert [trial.status for trial in trials[:trial_count]] == ["done"] * trial_count
            table = results.evaluate()
            assert table["G"].tolist() == table["final"].tolist()
        return "ran"

    def merge_runs(self):
        shutil.rmtree("merged", ignore_errors=True)
        try:
            results = coevo.merge(["a", "b"], "merged")
        except coevo.InputError:
            return "InputError"
        # A merge runs no code, so a result may date from before an edit. It must not mix trials
        # from before and after the edit.
        current_state = self.state
        states = list(self.history)
        for result in results.condition_results:
            assert any(self.matches_under_state(state, result) for state in states)
        self.state = current_state
        self.write_state()
        shutil.rmtree("a")
        Path("merged").rename("a")
        return "merged"

    def matches_under_state(self, state, result):
        self.state = dict(state)
        self.write_state()
        return self.matches_fresh_run(result)

    def matches_fresh_run(self, result):
        """Return whether a result's trials and summary row match freshly run trials."""
        record = result.record
        trials = [trial for trial in result.trials if len(trial.steps)]
        expected_curves = [
            self.compute_expected_curve(record, trial.number, trial.steps[-1]) for trial in trials
        ]
        table_curves = ResultTables([result], []).curve_list
        expected_finals = [
            [
                self.compute_expected_curve(record, trial.number, curve.steps[-1])[-1]
                for trial in result.included_trials
            ]
            for curve in table_curves
        ]
        return (
            [trial.G.tolist() for trial in trials] == expected_curves
            and [curve.finals.tolist() for curve in table_curves] == expected_finals
            and all(
                (trial.status == "done") == (trial.steps[-1] == record.length) for trial in trials
            )
        )

    def compute_expected_curve(self, record, trial_index, length):
        key = record.id, trial_index, length, self.state["helper"], self.state["data"]
        if key not in self.expected_curves:
            overrides = {"learner.generations": max(int(length), 1)}
            trial = coevo.start(record.settings, overrides, trial=trial_index)
            trial.test_untrained()
            while trial.steps < length:
                trial.step()
            self.expected_curves[key] = trial.records["curve.G"].tolist()
        return self.expected_curves[key]


def make_interrupting_handler(result_count):
    """Return a `Driver._handle_result` that is interrupted after `result_count` results."""
    handle_result = driver.Driver._handle_result
    countdown = iter(range(result_count, 0, -1))

    def handle_and_count(*arguments):
        handle_result(*arguments)
        if next(countdown) == 1:
            raise KeyboardInterrupt

    return handle_and_count


@pytest.mark.parametrize("seed", range(2))
def test_results_match_fresh_runs_after_any_sequence_of_commands_and_edits(seed, monkeypatch):
    user = SimulatedUser(seed, monkeypatch)
    actions = [user.run_study] * 4 + [user.edit_state, user.rename_condition, user.merge_runs]
    actions += [lambda: user.run_study(interrupt=True)] * 2
    actions += [lambda: user.run_study(shard=user.choose_one("1/2", "2/2"))] * 2
    assert "ran" in {user.choose_one(*actions)() for _ in range(40)}
