"""Every module imports only from its own layer and lower ones, as docs/architecture.md says."""

import ast
import graphlib
import re

import pytest

from coevo.core.package_digest import PACKAGES
from tests.support import ROOT

FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.py")
}
ENTRY_POINTS = {"coevo", "coevo.__main__", "coevo.run"}


def read_layers():
    """Return each layer's packages from the table in docs/architecture.md, lowest layer first."""
    text = (ROOT / "docs/architecture.md").read_text()
    return [
        re.findall("`(.+?)`", cell) for cell in re.findall(r"^\| (`.+?`) \|", text, re.MULTILINE)
    ]


def iter_imports(module):
    """Yield every module that `module` imports, even inside a function or for type checking."""
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def list_project_imports(module):
    """Return the project's modules that `module` imports, apart from the lazy `coevo` itself."""
    return sorted(set(iter_imports(module)) & FILES.keys() - {"coevo"})


def test_every_module_imports_only_from_its_own_layer_or_lower_ones():
    layers = read_layers()
    layer_indices = {
        module: index
        for module in FILES
        for index, packages in enumerate(layers)
        if any(f"{module}.".startswith(f"{package}.") for package in packages)
    }
    assert FILES.keys() - layer_indices.keys() == ENTRY_POINTS | {"domains"}
    upward_imports = [
        (module, imported)
        for module, index in layer_indices.items()
        for imported in list_project_imports(module)
        if layer_indices[imported] > index
    ]
    assert upward_imports == []


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("fitness", r"domains\.(rover|external|tabular\.(beach|gridworld))"),
        ("coevo.config", r"domains\.(rover|external|tabular)"),
    ],
)
def test_generic_code_imports_no_concrete_domain(package, forbidden):
    modules = (module for module in FILES if module.startswith(package))
    imports = [name for module in modules for name in iter_imports(module)]
    assert [name for name in imports if re.match(forbidden, name)] == []


def test_there_are_no_circular_imports():
    graph = {module: list_project_imports(module) for module in FILES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)


def test_only_the_entry_points_and_the_api_are_directly_in_coevo():
    names = {path.stem for path in (ROOT / "coevo").glob("*.py")}
    assert names == {"__init__", "__main__", "run", "api"}


def test_no_test_module_imports_another():
    paths = (ROOT / "tests").rglob("*.py")
    pattern = re.compile(r"^\s*(from|import) tests\..*\btest_\w+", re.MULTILINE)
    assert [path.name for path in paths if pattern.search(path.read_text())] == []


def test_only_commands_name_command_line_options():
    library = (path for name, path in FILES.items() if not name.startswith("coevo.commands"))
    naming = [path.name for path in library if re.search(r"[ \"(]--[a-z]", path.read_text())]
    assert naming == ["trust.py"]  # its advice is for a later command, or for `coevo.load`
