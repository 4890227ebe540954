"""What coevo 0.8.1 stored still loads, although it names modules that have since moved."""

import pickle
import pkgutil
import runpy
import shutil
from importlib.util import MAGIC_NUMBER, find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

import coevo
from coevo.analysis.replay import Replay
from coevo.learners.setup import Setup
from coevo.plugins.loader import resolve_builtin_name
from coevo.plugins.migrations import MIGRATIONS
from coevo.plugins.object_graph import ObjectGraph
from coevo.plugins.serialization import load_pickle
from coevo.policies.protocol import Dense
from domains.rover import reference
from tests.coevo.plugins.helpers import define_public_plugins, read_released_pickles
from tests.support import DATA, build_setup, run_trial

PLUGINS = define_public_plugins()
PICKLES = read_released_pickles()
# The script that defined the classes in `format-6-pickled`.
STORED_RUN_SOURCE = """
import numpy as np
import coevo

class WithFuel(coevo.RoverDomain):
    price: float = 0.001

    def team_reward(self, trajectory, presence):
        moves = np.linalg.norm(np.diff(trajectory.positions, axis=0), axis=2)
        return super().team_reward(trajectory, presence) - self.price * (
            moves * presence[1:]
        ).sum(axis=(0, 1))

class Scaled(coevo.Fitness):
    scale: float = 2.0

    def credit(self, rollout):
        return self.scale * np.tile(rollout.G, (len(rollout.domain.roster), 1))
"""


def load_released_pickle(name):
    return load_pickle(name, PICKLES[name].data, in_worker=False)


@pytest.fixture
def stored_run():
    return shutil.copytree(DATA / "format-6-pickled", "run")


def test_a_stored_run_with_pickled_subclasses_evaluates_to_its_stored_scores(stored_run):
    expected = pd.read_csv(f"{stored_run}/trials.csv")["final"].tolist()
    scores = coevo.load(stored_run, trust_code=True).evaluate()
    assert scores["G"].tolist() == pytest.approx(expected, rel=1e-4)


def test_a_stored_run_with_pickled_subclasses_resumes(stored_run, caplog):
    coevo.load(stored_run, trust_code=True)
    Path("script.py").write_text(STORED_RUN_SOURCE)
    script = runpy.run_path("script.py", run_name="__main__")
    overrides = {
        "domain.type": script["WithFuel"],
        "fitness.type": script["Scaled"],
        "learner.generations": 8,
    }
    results = coevo.train(f"{stored_run}/config.toml", overrides, out=stored_run, jobs=1)
    assert results.trials["steps"].tolist() == [8, 8]
    assert "has trials from coevo 0.8.1" in caplog.text
    assert len(list(Path(stored_run, "trials").iterdir())) == 1


@pytest.mark.parametrize("name", PLUGINS)
def test_a_released_pickle_loads_as_its_source_would_run_today(name):
    assert ObjectGraph(load_released_pickle(name)).digest == ObjectGraph(PLUGINS[name]).digest


# The groups of agents in the domain instance have gained settings, which its digest covers.
@pytest.mark.parametrize("name", sorted(PLUGINS.keys() - {"domain_instance"}))
def test_unchanged_source_keeps_its_released_digest(name):
    assert ObjectGraph(PLUGINS[name]).digest == PICKLES[name].digest


@pytest.mark.parametrize("name", [name for name in PICKLES if name.startswith("builtins/")])
def test_a_released_subclass_of_a_builtin_derives_from_todays_class(name):
    _, family_name, builtin_name = name.split("/")
    builtin = pkgutil.resolve_name(getattr(coevo, family_name).builtins[builtin_name])
    subclass = load_released_pickle(name)
    assert subclass.__bases__ == (builtin,)
    assert subclass.model_fields.keys() == builtin.model_fields.keys()
    assert subclass.model_rebuild()
    assert [value for value in vars(subclass).values() if isinstance(value, type)] == []


def test_a_released_override_of_a_renamed_method_overrides_it_today():
    assert "split_layers" in vars(load_released_pickle("builtins/Policy/mlp"))


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("domain.type", "DoubledRewardDomain"),
        ("domain.type", "HalvedSensorDomain"),
        ("domain.type", "WrappedStepDomain"),
        ("policy.type", "ConstantPolicy"),
        ("fitness.type", "compute_credit"),
        ("fitness", "fitness_instance"),
        ("fitness.influence", "ConstantInfluence"),
        ("fitness.sets", "PositiveSets"),
    ],
)
def test_a_released_pickle_trains_like_its_source(key, name):
    overrides = {"learner.generations": 2, "learner.population": 8, "domain.steps": 5}
    expected, actual = (
        run_trial(build_setup("poi-capture", overrides | {key: plugin}, "dynamic")).records
        for plugin in (PLUGINS[name], load_released_pickle(name))
    )
    np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize(
    ("settings", "message"), [({"scale": 11}, "at most 10"), ({"scale": True}, "true or false")]
)
def test_a_released_class_runs_its_own_and_inherited_validators(settings, message):
    with pytest.raises(ValidationError, match=message):
        load_released_pickle("OffsetFitness")(**settings)


def test_a_released_instance_recomputes_its_caches():
    domain = load_released_pickle("domain_instance")
    assert domain.reset(domain.spawn(np.random.default_rng(0), 16)).agents.shape == (1, 2, 16)


def test_a_released_function_refers_to_the_moved_classes_and_modules():
    assert load_released_pickle("get_internal_objects")() == (Dense, Setup, Replay, reference)


def test_calling_a_removed_function_raises_an_error_that_names_it():
    data = pickle.GLOBAL + b"coevo.rollouts\nremoved\n" + pickle.EMPTY_DICT + pickle.TUPLE2
    function = load_pickle("plugin", MAGIC_NUMBER + data + pickle.STOP, in_worker=False)
    with pytest.raises(coevo.InputError, match=r"calls coevo\.rollouts:removed"):
        function()


def test_every_migration_has_an_existing_target():
    for target in MIGRATIONS.values():
        assert pkgutil.resolve_name(target) if ":" in target else find_spec(target), target


@pytest.mark.parametrize(
    ("key", "released_reference", "name"),
    [
        ("learner.optimiser", "coevo.optimisers.es:SeparableStrategy", "es"),
        ("fitness.influence", "fitness.causal:Causal", "causal"),
        ("fitness.type", "fitness.stepping_stones:DPlusPlus", "D++"),
    ],
)
def test_a_config_may_name_a_builtin_by_its_released_module(key, released_reference, name):
    actual = coevo.build("poi-capture", {key: released_reference}, only="dynamic")
    expected = coevo.build("poi-capture", {key: name}, only="dynamic")
    assert (actual.learner, actual.fitness) == (expected.learner, expected.fitness)
    assert resolve_builtin_name(released_reference) == name


def test_a_manifest_may_name_a_builtin_by_its_released_module():
    overrides = {"trials": 1, "learner.generations": 1, "learner.population": 8}
    coevo.train("poi-capture", overrides, only="dynamic", out="run", jobs=1)
    manifest = Path("run/run.json")
    text = manifest.read_text()
    manifest.write_text(text.replace('"distance"', '"fitness.heuristics:Distance"'))
    assert manifest.read_text() != text
    assert coevo.load("run", trust_code=True).evaluate(episodes=2)["G"].notna().all()
