"""After any code change, a run matches a fresh run, or fails with an error that names it."""

import functools
import importlib
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import coevo
from coevo.core import package_digest
from coevo.experiments import tasks
from tests.support import QUICK_OVERRIDES, ROOT, make_set_options, run_cli, run_cli_subprocess

SIGNED_FITNESS_SOURCE = "def credit(rollout):\n    return [{} * rollout.G] * 2\n"
WEIGHT = 1


def train_final_scores(settings, jobs=1, **options):
    results = coevo.train(
        overrides=QUICK_OVERRIDES | settings, only="G", jobs=jobs, quiet=True, **options
    )
    return results.trials["final"].tolist()


def write_modules(**files):
    """Write Python files. In a name, `__` stands for a slash, and `init` for `__init__`."""
    for name, text in files.items():
        path = Path(name.replace("__", "/").replace("init", "__init__") + ".py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def assert_change_is_detected(apply_change, get_settings, cause, **options):
    """Assert that after the change, a resume fails with `cause` and a new run uses the new code."""
    before = train_final_scores(get_settings(), **options)
    apply_change()
    with pytest.raises(coevo.InputError, match=cause):
        train_final_scores(get_settings(), out="runs/poi-capture", **options)
    assert (
        train_final_scores(get_settings(), **options)
        == train_final_scores(get_settings(), out="fresh")
        != before
    )


@pytest.mark.parametrize(
    ("reference", "jobs"),
    [("plugin/main.py:credit", 1), ("plugin.main:credit", 1), ("plugin.main:credit", 2)],
)
def test_an_edit_to_an_indirectly_imported_module_is_detected(reference, jobs):
    package = "plugin." * ("/" not in reference)
    write_modules(
        plugin__main=f"def credit(rollout):\n    from {package}tools import sign\n"
        "    return [sign() * rollout.G] * 2",
        plugin__tools__init="from .signs import sign",
        plugin__tools__signs="def sign(): return 1",
    )
    edit = functools.partial(write_modules, plugin__tools__signs="def sign(): return -1")
    assert_change_is_detected(
        edit, lambda: {"fitness.type": reference}, "plugin/tools/signs.py", jobs=jobs
    )


def test_two_plug_ins_each_import_the_helper_in_their_own_directory():
    for name, sign in {"a": 1, "b": -1}.items():
        write_modules(
            **{f"{name}__main": "import helper\n" + SIGNED_FITNESS_SOURCE.format("helper.SIGN")}
        )
        write_modules(**{f"{name}__helper": f"SIGN = {sign}"})
    references = ["a/main.py:credit", "b/main.py:credit"]
    positive_scores, negative_scores = np.reshape(
        train_final_scores({}, sweep={"fitness.type": references}), (2, 2)
    ).tolist()
    assert positive_scores == train_final_scores({}, out="G") != negative_scores


def test_an_edit_to_a_data_file_is_detected_and_reaches_the_workers():
    write_modules(
        plugin="SIGN = float(open('sign.txt').read())\n" + SIGNED_FITNESS_SOURCE.format("SIGN")
    )
    Path("sign.txt").write_text("1")
    edit = functools.partial(Path("sign.txt").write_text, "-1")
    assert_change_is_detected(
        edit, lambda: {"fitness.type": "plugin.py:credit"}, "different fitness", jobs=2
    )


def test_a_change_that_affects_only_late_generations_is_detected():
    write_modules(
        plugin=SIGNED_FITNESS_SOURCE.format(
            "(float(open('sign.txt').read()) if rollout.generation > 5 else 1)"
        )
    )
    Path("sign.txt").write_text("1")
    edit = functools.partial(Path("sign.txt").write_text, "-1")
    assert_change_is_detected(
        edit, lambda: {"fitness.type": "plugin.py:credit"}, "different fitness"
    )


def compute_weighted_credit(rollout):
    return [(WEIGHT if 3 < rollout.generation < 18 else 1) * rollout.G for _ in range(2)]


class Weighted(coevo.Fitness):
    def credit(self, rollout):
        return compute_weighted_credit(rollout)


@pytest.mark.parametrize(
    ("plugin", "jobs"), [(compute_weighted_credit, 1), (Weighted, 1), (Weighted, 2)]
)
def test_a_changed_global_is_detected_even_if_no_regression_check_reads_it(
    monkeypatch, plugin, jobs
):
    edit = functools.partial(monkeypatch.setitem, globals(), "WEIGHT", -1)
    assert_change_is_detected(edit, lambda: {"fitness.type": plugin}, plugin.__name__, jobs=jobs)


def test_a_reloaded_module_reaches_the_workers(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    write_modules(reloaded=SIGNED_FITNESS_SOURCE.format(1))
    module = importlib.import_module("reloaded")
    monkeypatch.setitem(sys.modules, "reloaded", sys.modules.pop("reloaded"))

    def reload_module():
        write_modules(reloaded=SIGNED_FITNESS_SOURCE.format(-1))
        importlib.reload(module)

    assert_change_is_detected(
        reload_module, lambda: {"fitness.type": module.credit}, "reloaded:credit", jobs=2
    )


SCRIPT = """
import functools, sys, coevo, neighbour
from lookout import Lookout
NAMES = {"a", "b", "c"}
@functools.cache
def scale(): return neighbour.SCALE * len(NAMES)
class ScaledLookout(Lookout):
    def team_reward(self, trajectory, presence):
        import late
        return late.SCALE * scale() * super().team_reward(trajectory, presence)
config = {"trials": 2, "domain": ScaledLookout, "learner": {"generations": 3}}
print(coevo.train(config, jobs=2).path)
"""


def test_a_script_finds_its_directory_again_and_its_champions_outlive_it():
    write_modules(plugin__script=SCRIPT, plugin__neighbour="SCALE = 5", plugin__late="SCALE = 2")
    shutil.copy(ROOT / "examples/own_domain.py", "plugin/lookout.py")
    for _ in range(2):
        process = subprocess.run(
            [sys.executable, "plugin/script.py"], capture_output=True, text=True
        )
        assert process.stdout == "runs/study\n", process.stderr
    shutil.rmtree("plugin")
    assert run_cli_subprocess("evaluate", "runs/study", "--out", "scores.csv").returncode == 0
    table = np.genfromtxt("scores.csv", delimiter=",", names=True)
    assert table["G"].tolist() == table["final"].tolist()


def test_a_stored_helper_that_numba_caches_still_runs_after_its_file_is_deleted():
    write_modules(plugin__main="import compiled\n" + SIGNED_FITNESS_SOURCE.format("compiled.one()"))
    write_modules(plugin__compiled="import numba\n@numba.njit(cache=True)\ndef one(): return 1")
    expected = train_final_scores({"fitness.type": "plugin/main.py:credit"}, out="run")
    shutil.rmtree("plugin")
    assert coevo.load("run").evaluate()["G"].tolist() == expected


LOCK = threading.Lock()


def compute_credit_with_lock(rollout):
    with LOCK:
        return [rollout.G] * 2


def test_an_unpicklable_plug_in_runs_from_its_file_or_is_rejected():
    assert train_final_scores({"fitness.type": compute_credit_with_lock}) == train_final_scores(
        {}, out="G"
    )
    with pytest.raises(coevo.InputError, match="cannot be copied"):
        train_final_scores({"fitness.type": lambda rollout: compute_credit_with_lock(rollout)})


def test_a_champion_uses_the_stored_domain_or_reports_that_it_has_changed():
    source = (ROOT / "examples/own_domain.py").read_text()
    source = source.replace(
        "np.exp(-distance)", "float(open('unit.txt').read()) * np.exp(-distance)"
    )
    write_modules(domain=source)
    Path("unit.txt").write_text("1")
    coevo.train({"domain": {"type": "domain:Lookout"}}, QUICK_OVERRIDES, out="run", jobs=1)
    write_modules(domain=source.replace("np.exp(-distance)", "100"))
    table = coevo.load("run").evaluate()
    assert table["G"].tolist() == table["final"].tolist()
    Path("unit.txt").write_text("2")
    with pytest.raises(coevo.InputError, match="now gives a different G"):
        coevo.load("run").evaluate()
    assert run_cli("evaluate", "run", "--allow-changed-code")
    with pytest.raises(coevo.InputError, match="now gives a different G"):
        coevo.diagnose("run", samples=16)
    assert str(coevo.diagnose("run", samples=16, allow_changed_code=True))


def test_a_condition_that_is_not_selected_is_checked_too():
    write_modules(plugin=SIGNED_FITNESS_SOURCE.format(1))
    train_final_scores({"fitness.type": "plugin.py:credit"}, out="run")
    write_modules(plugin=SIGNED_FITNESS_SOURCE.format(-1))
    with pytest.raises(coevo.InputError, match=r"plugin\.py has changed"):
        coevo.train(overrides=QUICK_OVERRIDES, only="D", out="run")


def test_a_plug_in_that_never_ran_can_be_fixed_in_place():
    write_modules(plugin=SIGNED_FITNESS_SOURCE.format("undefined_name"))
    with pytest.raises(coevo.TrialsFailed):
        train_final_scores({"fitness.type": "plugin.py:credit"}, out="run")
    write_modules(plugin=SIGNED_FITNESS_SOURCE.format(1))
    assert train_final_scores(
        {"fitness.type": "plugin.py:credit"}, out="run"
    ) == train_final_scores({})


def test_shards_run_under_different_code_are_not_merged():
    write_modules(plugin=SIGNED_FITNESS_SOURCE.format("float(open('sign.txt').read())"))
    for shard, sign in (1, "1"), (2, "-1"):
        Path("sign.txt").write_text(sign)
        train_final_scores({"fitness.type": "plugin.py:credit"}, shard=f"{shard}/2", out=str(shard))
    with pytest.raises(coevo.InputError, match="its code gave condition 'G' different fitness"):
        coevo.merge(["1", "2"], "merged")


def test_edits_to_coevo_itself_count_only_if_they_change_behaviour():
    for package in package_digest.PACKAGES:
        shutil.copytree(ROOT / package, package)  # the working directory comes first on the path
    options = [*make_set_options(QUICK_OVERRIDES), "--jobs", 1, "--out", "run"]
    study = ["run", "--only", "G,D", *options]
    assert run_cli_subprocess(*study).returncode == 0
    rewards = Path("fitness/rewards.py")
    rewards.write_text(rewards.read_text() + "# harmless\n")
    assert run_cli_subprocess(*study, "--set", "seed=0").returncode == 0
    rewards.write_text(rewards.read_text().replace("G_without=-1", "G_without=-0.99"))
    process = run_cli_subprocess("run", "--only", "G", *options)
    assert process.returncode == 2
    assert "condition 'D' now gives different fitness" in process.stderr


def test_a_driver_or_worker_with_stale_coevo_source_fails(monkeypatch):
    task = tasks.serialize_task(print)
    monkeypatch.setattr(package_digest, "IMPORTED_DIGEST", "other")
    assert "restart the workers" in tasks.execute_task(0, task)[1]
    with pytest.raises(coevo.InputError, match="restart Python"):
        train_final_scores({})
