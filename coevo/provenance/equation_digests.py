"""Digests of the source of the equations that a condition uses.

A regression check cannot detect an edit to a branch that it does not execute, such as one for late
generations. These digests can. They ignore comments, docstrings, annotations, formatting, the
arguments of `raise`, and consistent renaming of coevo's identifiers.
"""

import ast
import builtins
import hashlib
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache, lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from coevo.core import package_digest
from coevo.learners.setup import Setup
from domains.core.source_digest import is_reference_decorator, iter_code_names
from fitness.shaping import KindShaping

# The modules in the table of docs/equations.md that training executes.
EQUATION_MODULES = {
    "coevo.learners.ccea.champions",
    "coevo.learners.ccea.diversity",
    "coevo.learners.ccea.noise",
    "coevo.learners.ppo.actor",
    "coevo.learners.ppo.update",
    "coevo.learners.q_learning.kernels",
    "coevo.learners.scaling",
    "coevo.optimisers.adaptive",
    "coevo.optimisers.bias_gain",
    "coevo.optimisers.es",
    "coevo.optimisers.partial_pooling",
    "coevo.policies.gru",
    "coevo.policies.mlp",
    "domains.rover.behaviours",
    "domains.rover.motions",
    "domains.rover.reference",
    "domains.rover.sensors",
    "domains.rover.poi_rewards",
    "domains.tabular.beach",
    "domains.tabular.gridworld",
    "fitness.influence.causal_measure",
    "fitness.influence.counterfactual_outputs",
    "fitness.models.dependence",
    "fitness.indirect",
    "fitness.indirect_plus",
    "fitness.modelled",
    "fitness.potentials",
    "fitness.resimulated",
    "fitness.models.reward_model",
    "fitness.rewards",
    "fitness.influence.sets",
    "fitness.shapley",
    "fitness.d_plus_plus",
}
CROSS_REFERENCES_LABEL = "the cross-references of the equations"

# Attributes with these names may belong to a library, so changing one is not a rename.
_LIBRARY_TYPES = np.ndarray, np.ufunc, np.random.Generator, dict, list, set, str
_LIBRARY_ATTRIBUTES = {name for cls in _LIBRARY_TYPES for name in dir(cls)}
# The attributes in which methods, properties, caches, kernels and fast paths hold their function.
_WRAPPER_ATTRIBUTES = "__func__", "fget", "func", "__wrapped__", "py_func", "fast_path"
_IGNORED_FIELDS = "annotation", "returns", "kind", "type_comment"
_REGISTRIES = (
    "builtins",
    "fast_paths",
    "renamed_methods",
)  # class attributes that list identifiers as strings


class _Definition(NamedTuple):
    """A top-level statement of a module."""

    name: str | None  # of a function or class; None for an assignment
    label: str
    digest: str
    identifiers: list[str]  # coevo's globals and attributes, in order of first occurrence


def compute_equation_digests(setup: Setup) -> np.ndarray:
    """Return str [definition, (digest, label)] for the equations that `setup` can reach."""
    sections = setup.domain, setup.policy, setup.learner, setup.fitness
    components = (
        component for section in sections if section for component in section.iter_components()
    )
    # The `[fitness]` table only dispatches, and refers to fitnesses that are not selected.
    classes = dict.fromkeys(
        type(component) for component in components if not isinstance(component, KindShaping)
    )
    definitions = [
        definition
        for module, names in sorted(_find_reachable_names(list(classes)).items())
        for definition in _parse_definitions(_get_source(module), module)
        if definition.name is None or definition.name in names
    ]
    # A definition's digest is unchanged if it replaces one identifier with another throughout.
    # The sets of definitions that share each identifier do change.
    occurrences = defaultdict(list)
    for definition in definitions:
        for index, identifier in enumerate(definition.identifiers):
            occurrences[identifier].append((definition.digest, index))
    references = _hash_value(sorted(map(sorted, occurrences.values())))
    rows = [(definition.digest, definition.label) for definition in definitions]
    return np.array([*rows, (references, CROSS_REFERENCES_LABEL)])


def list_edited_equations(stored: np.ndarray, current: np.ndarray) -> list[str]:
    """Return the labels that differ between two results of `compute_equation_digests`."""
    # Equal constants have equal digests, so count the digests.
    counts = Counter(stored[:, 0])
    counts.subtract(current[:, 0])
    unmatched = {*map(tuple, stored)} ^ {*map(tuple, current)}
    labels = {str(label) for digest, label in unmatched if counts[digest]}
    return sorted(labels - {CROSS_REFERENCES_LABEL} or labels)


def _get_source(module: str) -> bytes:
    return package_digest.IMPORTED_FILES[package_digest.ROOT / f"{module.replace('.', '/')}.py"]


def _hash_value(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


@cache
def _is_package_module(name: str | None) -> bool:
    return str(name).partition(".")[0] in package_digest.PACKAGES


def _find_reachable_names(classes: list[type]) -> dict[str, set[str]]:
    """Return, by equation module, the top-level names that the code of `classes` can refer to."""
    plugin_modules = {cls.__module__ for cls in classes}
    reachable = defaultdict(set)
    pending: list[Any] = list(classes)
    visited = {}  # holds each value, so that its id is not reused
    while pending:
        value = pending.pop()
        if value is None or (value_id := id(value)) in visited:
            continue
        visited[value_id] = value
        if not isinstance(value, (type, FunctionType)):
            pending += _list_contents(value)
            continue
        if value.__module__ in EQUATION_MODULES:
            name = value.__qualname__ if isinstance(value, type) else value.__code__.co_qualname
            reachable[value.__module__].add(name.partition(".")[0])
        if isinstance(value, type):
            pending += value.__bases__
        if _is_package_module(value.__module__) or value.__module__ in plugin_modules:
            pending += _list_references(value)
    return reachable


def _list_contents(value: Any) -> list[Any]:
    """Return the functions in a lookup table, or the function in a wrapper."""
    if isinstance(value, dict):
        return [item for item in value.values() if isinstance(item, FunctionType)]
    if callable(value) or hasattr(type(value), "__get__"):
        cls: type = type(value)
        names = {*_list_wrapper_attributes(cls), *getattr(value, "__dict__", ())}
        return [getattr(value, name) for name in _WRAPPER_ATTRIBUTES if name in names]
    return []


@lru_cache
def _list_wrapper_attributes(cls: type) -> set[str]:
    return set(dir(cls)).intersection(_WRAPPER_ATTRIBUTES)


@lru_cache(4096)
def _list_code_names(code: CodeType) -> set[str]:
    return set(iter_code_names(code))


def _list_references(value: type | FunctionType) -> list[Any]:
    """Return a class's members, or the globals and closure variables that a function uses."""
    if isinstance(value, type):
        return [member for member in vars(value).values() if not isinstance(member, dict)]
    names = _list_code_names(value.__code__)
    references = [value.__globals__[name] for name in value.__globals__.keys() & names]
    for module in list(references):
        if isinstance(module, ModuleType) and _is_package_module(module.__name__):
            references += [vars(module).get(name) for name in names]
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # the variable is unbound
            references.append(cell.cell_contents)
    return references


@cache
def _parse_definitions(source: bytes, module: str) -> list[_Definition]:
    """Return the top-level statements of `source`, except imports and its docstring."""
    tree = ast.parse(source)
    library_names = {name: name for name in dir(builtins)}
    statements = []
    for node in tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = getattr(node, "module", None)
            for alias in node.names:
                if not _is_package_module(package or alias.name):
                    library_names[alias.asname or alias.name] = f"{package}.{alias.name}"
        elif not _is_ignored(node):
            statements.append(node)
    definitions = []
    for node in statements:
        normaliser = _Normaliser(library_names)
        digest = _hash_value(normaliser.normalise(node, {}))
        name = getattr(node, "name", None)
        label = f"{name or 'a constant'} in {module.replace('.', '/')}.py"
        definitions.append(_Definition(name, label, digest, list(normaliser.identifiers)))
    return definitions


def _is_ignored(node: Any) -> bool:
    """Return whether `node` is a docstring, a reference digest, or a class's registry of names."""
    if is_reference_decorator(node):
        return True
    if isinstance(node, ast.AnnAssign):
        return getattr(node.target, "id", None) in _REGISTRIES
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


class _Normaliser:
    """Converts a syntax tree to nested lists, with coevo's identifiers replaced by indices."""

    def __init__(self, library_names: dict[str, str]) -> None:
        self.library_names = library_names
        self.identifiers: dict[str, int] = {}

    def normalise(self, node: Any, local_names: dict[str, int]) -> Any:
        """Return the normal form of `node`, given the index of each local variable in scope."""
        if isinstance(node, list):
            return [self.normalise(item, local_names) for item in node if not _is_ignored(item)]
        if not isinstance(node, ast.AST):
            return repr(node)
        if isinstance(node, ast.Raise):
            return "raise"
        if isinstance(node, ast.FunctionDef | ast.Lambda) and not local_names:
            name = self._normalise_identifier(getattr(node, "name", "lambda"))
            return [name, self._normalise_fields(node, _index_local_names(node), "name")]
        if isinstance(node, ast.Attribute) and self._is_library_value(node, local_names):
            return [self.normalise(node.value, local_names), node.attr]
        if isinstance(node, ast.Attribute | ast.keyword | ast.ClassDef):
            field = {ast.Attribute: "attr", ast.keyword: "arg", ast.ClassDef: "name"}[type(node)]
            name = self._normalise_identifier(str(getattr(node, field)))
            return [name, self._normalise_fields(node, local_names, field)]
        if variable := _get_variable_name(node):
            if variable in local_names:
                name = f"local {local_names[variable]}"
            else:
                name = self.library_names.get(variable) or self._normalise_identifier(variable)
            return [name, self._normalise_fields(node, local_names, "id", "arg", "name")]
        return self._normalise_fields(node, local_names)

    def _normalise_fields(
        self, node: ast.AST, local_names: dict[str, int], *skipped_fields: str
    ) -> Any:
        # Empty fields are omitted, because new versions of Python add them.
        return [type(node).__name__] + [
            (name, self.normalise(value, local_names))
            for name, value in ast.iter_fields(node)
            if name not in skipped_fields + _IGNORED_FIELDS
            and value is not None
            and value != []
            and not (name == "decorator_list" and all(map(_is_ignored, value)))
        ]

    def _normalise_identifier(self, name: str) -> str:
        if name in _LIBRARY_ATTRIBUTES:
            return name
        return f"identifier {self.identifiers.setdefault(name, len(self.identifiers))}"

    def _is_library_value(self, node: ast.expr, local_names: dict[str, int]) -> bool:
        """Return whether `node` is a dotted name in a library, such as `np.linalg.norm`."""
        while isinstance(node, ast.Attribute):
            node = node.value
        name = getattr(node, "id", None)
        return name in self.library_names and name not in local_names


def _get_variable_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.arg):
        return node.arg
    return node.name if isinstance(node, ast.FunctionDef) else None


def _index_local_names(function: ast.FunctionDef | ast.Lambda) -> dict[str, int]:
    """Return the index of each name that is bound inside `function`."""
    indices: dict[str, int] = {}
    for node in ast.walk(function):
        name = _get_variable_name(node)
        if name and node is not function and not isinstance(getattr(node, "ctx", None), ast.Load):
            indices.setdefault(name, len(indices))
    return indices
