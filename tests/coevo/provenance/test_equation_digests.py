"""An edit to an equation stops a run from resuming, even on a branch that is never executed.

The tests edit the source that the process holds in `package_digest.IMPORTED_FILES`. The edited
branches are never taken, so this is equivalent to editing the files and restarting Python.
"""

import ast
import re
from functools import cache

import numpy as np
import pytest

import coevo
from coevo.core import package_digest
from coevo.experiments import code_change
from coevo.optimisers.protocol import Optimiser
from coevo.provenance import regression_check
from coevo.provenance.equation_digests import (
    EQUATION_MODULES,
    compute_equation_digests,
    list_edited_equations,
)
from fitness.protocol import Fitness, SetRule
from tests.support import ROOT, build_setup

SMALL_RUN = {
    "trials": 1,
    "domain.steps": 4,
    "learner.generations": 1,
    "learner.population": 4,
    "learner.test_episodes": 1,
}
SMALL_Q_RUN = {"trials": 1, "learner.episodes": 2}
# Each is (preset, condition, overrides). Together they use every equation.
RUNS = [
    *(
        ("poi-capture", "G", SMALL_RUN | {"fitness.type": name})
        for name in Fitness.builtins
        if name not in ("CaP", "DRiP")
    ),
    *(("poi-capture", "dynamic", SMALL_RUN | {"fitness.sets": name}) for name in SetRule.builtins),
    *(("poi-capture", "G", SMALL_RUN | {"learner.optimiser": name}) for name in Optimiser.builtins),
    ("poi-capture", "G", SMALL_RUN | {"policy.type": "gru"}),
    ("beach", "CaP", {"trials": 1, "learner.type": "ppo", "learner.budget": 1, "domain.agents": 3}),
    ("beach", "L", SMALL_Q_RUN),
    ("gridworld", "L", SMALL_Q_RUN),
]
NOISE_FILE = "coevo/learners/ccea/noise.py"


def list_documented_equations():
    """Return (file, dotted name) for each entry of the table in docs/equations.md."""
    text = (ROOT / "docs/equations.md").read_text()
    table = text.partition("| equation | file | function |\n")[2].partition("\n\n")[0]
    rows = [re.findall("`(.+?)`", line.split("|", 2)[2]) for line in table.splitlines()[1:]]
    return [(file, name) for file, *names in rows for name in names]


def find_definition(tree, dotted_name):
    for name in dotted_name.split("."):
        (tree,) = (
            node
            for node in tree.body
            if name == getattr(node, "name", None)
            or (isinstance(node, ast.AnnAssign) and node.target.id == name)
        )
    return tree


def iter_edited_sources(file, dotted_name):
    """Yield the file's source with a rare branch added to the definition, or to each method."""
    source = (ROOT / file).read_text()
    definition = find_definition(ast.parse(source), dotted_name)
    if isinstance(definition, ast.ClassDef):
        for method in definition.body:
            if isinstance(method, ast.FunctionDef):
                yield from iter_edited_sources(file, f"{dotted_name}.{method.name}")
        return
    definition = find_definition(tree := ast.parse(source), dotted_name)
    if isinstance(definition, ast.FunctionDef):
        definition.body[-1:-1] = ast.parse("if np.random.random() < 1e-30: return None").body
    else:
        value = f"None if np.random.random() < 1e-30 else {ast.unparse(definition.value)}"
        definition.value = ast.parse(value, mode="eval").body
    yield ast.unparse(tree)


def train_run(run_index, directory, **overrides):
    preset, condition, settings = RUNS[run_index]
    options = {"only": condition, "out": directory, "jobs": 1, "quiet": True}
    return coevo.train(preset, settings | overrides, **options)


@cache
def build_setup_for_run(run_index):
    preset, condition, settings = RUNS[run_index]
    return build_setup(preset, settings, [condition])


@cache
def get_labels(run_index):
    return set(compute_equation_digests(build_setup_for_run(run_index))[:, 1])


@pytest.fixture(scope="module")
def store_run(tmp_path_factory):
    """Return a function that gives the directory of a stored run, and trains it on first use."""
    return cache(lambda run_index: train_run(run_index, tmp_path_factory.mktemp("run")).path)


@pytest.fixture
def set_source(monkeypatch):
    def replace_source(file, source):
        monkeypatch.setitem(
            package_digest.IMPORTED_FILES, package_digest.ROOT / file, source.encode()
        )
        monkeypatch.setattr(code_change, "compute_environment_digest", lambda: source)

    return replace_source


@pytest.mark.parametrize(("file", "name"), list_documented_equations())
def test_an_edit_to_a_documented_equation_cannot_enter_a_stored_run(
    file, name, store_run, set_source, monkeypatch
):
    if file.startswith("coevo/analysis/"):  # these analyse a run, and training never calls them
        module = file.removesuffix(".py").replace("/", ".")
        expected = coevo.load(store_run(0)).curves
        monkeypatch.setattr(f"{module}.{name}.__code__", (lambda *_: 1 / 0).__code__)
        assert train_run(0, "edited").curves.equals(expected)
        return
    label = f"{name.partition('.')[0]} in {file}"
    run_index = next((index for index in range(len(RUNS)) if label in get_labels(index)), None)
    assert run_index is not None, f"no run has a digest of {label}; see EQUATION_MODULES and RUNS"
    directory = store_run(run_index)
    for source in iter_edited_sources(file, name):
        set_source(file, source)
        with pytest.raises(coevo.InputError, match=f"an edit to {label}"):
            train_run(run_index, directory, trials=2)


def test_the_equation_modules_are_those_in_the_documented_table():
    files = {file for file, _ in list_documented_equations()} - {"coevo/analysis/swaps.py"}
    assert files == {f"{module.replace('.', '/')}.py" for module in EQUATION_MODULES}


def rename_identifiers(source):
    """Rename the variables, parameters and constants that `source` defines, and one attribute.

    Functions and classes keep their names, by which the imported module finds them in `source`.
    """
    tree = ast.parse(source)
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in names:
            node.id = f"renamed_{node.id[::-1]}"
        elif isinstance(node, ast.arg):
            node.arg = f"renamed_{node.arg[::-1]}"
        elif isinstance(node, ast.Attribute) and node.attr == "sums":
            node.attr = "running_sums"
    return ast.unparse(tree)


@pytest.mark.parametrize(
    "edit",
    [
        lambda source: f"# A comment.\n\n{source}",
        lambda source: ast.unparse(ast.parse(source)),
        lambda source: source.replace('"""Return', '"""Compute'),
        lambda source: source.replace("-> float", "-> np.floating"),
        rename_identifiers,
    ],
    ids=["comment", "formatting", "docstring", "annotation", "rename"],
)
def test_a_cosmetic_edit_does_not_stop_a_resume(edit, set_source):
    train_run(0, "run")
    source = (ROOT / NOISE_FILE).read_text()
    assert edit(source) != source
    set_source(NOISE_FILE, edit(source))
    assert len(train_run(0, "run", trials=2).trials) == 2


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        (NOISE_FILE, "DECAY_FACTOR = ", "DECAY_FACTOR = 1e-9 + "),
        (NOISE_FILE, "np.log2(", "np.log1p("),
        (NOISE_FILE, "min(self.confidence_weight", "max(self.confidence_weight"),
        (NOISE_FILE, ">= SINGLE_EPISODE_RELIABILITY", ">= DECAY_FACTOR"),
        ("domains/rover/poi_rewards.py", "distances.prod(", "distances.sum("),
        ("domains/rover/sensors.py", ".optics.radius", ".optics.min_distance"),
    ],
)
def test_replacing_one_name_or_constant_is_not_a_rename(file, old, new, set_source):
    before = compute_equation_digests(build_setup_for_run(0))
    source = (ROOT / file).read_text()
    assert old in source
    set_source(file, source.replace(old, new))
    assert set(compute_equation_digests(build_setup_for_run(0))[:, 0]) != set(before[:, 0])


@pytest.mark.parametrize(
    ("file", "name"),
    [("fitness/shapley.py", "Shapley.credit"), ("fitness/rewards.py", "Difference.terms")],
)
def test_an_edit_to_an_unused_equation_does_not_stop_a_resume(file, name, set_source):
    train_run(0, "run")
    set_source(file, next(iter_edited_sources(file, name)))
    assert len(train_run(0, "run", trials=2).trials) == 2


def test_another_release_may_refactor_an_equation(set_source, monkeypatch):
    train_run(0, "run")
    set_source(
        NOISE_FILE, next(iter_edited_sources(NOISE_FILE, "ReliabilityEstimator.plan_rounds"))
    )
    monkeypatch.setattr(regression_check, "__version__", "99.0")
    assert len(train_run(0, "run", trials=2).trials) == 2


def test_an_edit_to_a_constant_is_named_even_if_another_has_the_same_value():
    stored = np.array([("4", "FENCE_WIDTH"), ("4", "HIDDEN"), ("5", "PRIOR")])
    current = np.array([("5", "FENCE_WIDTH"), ("4", "HIDDEN"), ("5", "PRIOR")])
    assert list_edited_equations(stored, current) == ["FENCE_WIDTH"]


def test_shards_with_different_equations_are_not_merged(set_source):
    train_run(0, "before")
    set_source(
        NOISE_FILE, next(iter_edited_sources(NOISE_FILE, "ReliabilityEstimator.plan_rounds"))
    )
    train_run(0, "after")
    with pytest.raises(coevo.InputError, match=f"an edit to ReliabilityEstimator in {NOISE_FILE}"):
        coevo.merge(["before", "after"], "merged")
