import itertools
from pathlib import Path

import pytest

from domains.core.source_digest import compute_source_digest

SOURCE = """
from domains.core.reference_digests import reference_implementation

LIMIT = 3
TABLE = {"twice": lambda x: 2 * x}

def helper(x):
    return min(x, LIMIT)

def unrelated():
    return 1

class Other:
    @classmethod
    def decrement(cls, x):
        return x - 1

class Example:
    def inner(self, x):
        return x + 5

    def evaluate(self, x, scale=7):
        unrelated = TABLE["twice"](x)
        return helper(unrelated) + self.inner(x) * Other.decrement(scale)
"""
FILE_INDICES = itertools.count()


@pytest.fixture(autouse=True)
def isolated_registry(monkeypatch):
    monkeypatch.setattr("domains.core.reference_digests.REFERENCE_DIGESTS", {})


def compute_example_digest(source):
    file = Path(f"example_{next(FILE_INDICES)}.py").resolve()
    scope = {"__name__": "domains.example"}
    file.write_text(source)
    exec(compile(source, file, "exec"), scope)
    return compute_source_digest(scope["Example"].evaluate)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (") + self", ") - self"),
        ("scale=7", "scale=8"),
        ("min(x", "max(x"),
        ("LIMIT = 3", "LIMIT = 4"),
        ("2 * x", "3 * x"),
        ("x + 5", "x + 6"),
        ("x - 1", "x - 2"),
        ("def helper", "import functools\n@functools.cache\ndef helper"),
        ("class Other", "def helper(x):\n    return x\nclass Other"),
    ],
)
def test_editing_a_function_or_what_it_calls_changes_its_digest(old, new):
    assert compute_example_digest(SOURCE.replace(old, new)) != compute_example_digest(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("LIMIT = 3", "\n\n# A comment.\nLIMIT = 3  # Another."),
        ("def helper(x):", 'def helper(x):\n    """A docstring."""'),
        ("def helper(x):", "def helper(x: Exception) -> int:"),
        ("min(x, LIMIT)", "min(\n        (x),\n        LIMIT,\n    )"),
        ('"twice"', "'twice'"),
        ("return 1", "return 2"),
        ("def helper", '@reference_implementation("0")\ndef helper'),
        ("def evaluate", '@reference_implementation("0")\n    def evaluate'),
    ],
)
def test_the_digest_ignores_comments_formatting_digests_and_unrelated_functions(old, new):
    assert old in SOURCE
    assert compute_example_digest(SOURCE.replace(old, new)) == compute_example_digest(SOURCE)
