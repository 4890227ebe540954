"""A hash of a function's source, including the helpers and constants that the function uses.

Comments, docstrings, type annotations and formatting do not count. The digest is made from the
syntax tree, because bytecode differs from one version of Python to the next.
"""

import ast
import hashlib
import inspect
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import filterfalse
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_PROJECT_PACKAGES = ("coevo", "domains", "fitness")
_IGNORED_FIELDS = ("annotation", "returns", "kind", "type_comment")
_Definition = ast.FunctionDef | ast.Lambda


def compute_source_digest(value: Any) -> str:
    """Return a short hash of a function, a constant, or a dict, list or tuple of them.

    The hash covers each coevo function that the source names directly, through a module or a class,
    or through `self`. It does not cover a method of an argument, whose class is unknown here.
    """
    return hashlib.sha256("\n".join(_iter_digest_inputs(value, set())).encode()).hexdigest()[:12]


def iter_code_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names in `code` and its nested code, except in annotations."""
    if code.co_name != "__annotate__":
        yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iter_code_names(constant)


def is_reference_decorator(node: Any) -> bool:
    """Return whether `node` is the decorator `reference_implementation(digest)`."""
    return isinstance(node, ast.Call) and ast.unparse(node.func) == "reference_implementation"


def _iter_digest_inputs(value: Any, visited: set[FunctionType]) -> Iterator[str]:
    value = getattr(value, "__func__", value)  # A class method wraps its function.
    if isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _iter_digest_inputs(item, visited)
    elif not (isinstance(value, FunctionType) and _is_coevo_module(value.__module__)):
        yield getattr(value, "__name__", None) or repr(value)
    elif value in visited:
        yield value.__name__
    elif definition := _find_definition(value):
        visited.add(value)
        yield _serialize_ast(definition)
        for referenced_value in _list_referenced_values(value, definition):
            yield from _iter_digest_inputs(referenced_value, visited)


def _is_coevo_module(module: str | None) -> bool:
    return str(module).partition(".")[0] in _PROJECT_PACKAGES


@cache
def _parse_definitions(file: str) -> dict[str, list[_Definition]]:
    """Return a file's functions by name. A file that cannot be read has none."""
    definitions = defaultdict(list)
    try:
        tree = ast.parse(Path(file).read_bytes())
    except OSError, SyntaxError:
        return {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):  # a digest cannot cover the decorator that holds it
            node.decorator_list = list(filterfalse(is_reference_decorator, node.decorator_list))
        if isinstance(node, _Definition):
            definitions[getattr(node, "name", "<lambda>")].append(node)
    return definitions


def _find_definition(function: FunctionType) -> _Definition | None:
    """Return a function's syntax tree. The line number separates functions of the same name."""
    code = function.__code__
    candidates = _parse_definitions(code.co_filename).get(code.co_name, [])
    return min(candidates, key=lambda node: abs(node.lineno - code.co_firstlineno), default=None)


def _serialize_ast(node: Any) -> str:
    """Return a syntax tree as text. Unlike `ast.dump`, this always leaves out empty fields, which
    new versions of Python keep adding."""
    if isinstance(node, list):
        return ",".join(_serialize_ast(child) for child in node if not _is_docstring(child))
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = [
        f"{name}={_serialize_ast(value)}"
        for name, value in sorted(ast.iter_fields(node))
        if name not in _IGNORED_FIELDS and value is not None and value != []
    ]
    return f"{type(node).__name__}({';'.join(fields)})"


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _iter_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Yield a node and all its descendants, except those in type annotations."""
    yield node
    for name, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and name not in _IGNORED_FIELDS:
                yield from _iter_nodes(child)


def _list_referenced_values(function: FunctionType, definition: _Definition) -> list[Any]:
    """Return the values of the globals that a function uses, and of the methods and module
    attributes that it reads from them or from `self`, sorted by name."""
    nodes = list(_iter_nodes(definition))
    scope = function.__globals__
    local_names = {n.arg for n in nodes if isinstance(n, ast.arg)}
    local_names |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    names = {n.id for n in nodes if isinstance(n, ast.Name)} - local_names
    values = {name: scope[name] for name in names if name in scope}
    namespaces = values | {"self": scope.get(function.__qualname__.partition(".")[0])}
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            namespace = namespaces.get(node.value.id)
            name = f"{node.value.id}.{node.attr}"
            if isinstance(namespace, ModuleType) and _is_coevo_module(namespace.__name__):
                values[name] = getattr(namespace, node.attr, None)
            elif isinstance(namespace, type):
                member = inspect.getattr_static(namespace, node.attr, None)
                if isinstance(member, FunctionType | classmethod | staticmethod):
                    values[name] = member
    return [values[name] for name in sorted(values)]
