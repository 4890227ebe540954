import runpy
import sys
from pathlib import Path

import pytest

DEFINITIONS = """
from collections import namedtuple
DIRECT = 1
IN_HELPER = 10
IN_MODULE = 100
Pair = namedtuple("Pair", "first second")
"""
KERNEL = """
import kernel_definitions
from domains.kernels.compiled import inline_kernel, kernel
from kernel_definitions import DIRECT, IN_HELPER, Pair

@inline_kernel
def get_offset():
    return IN_HELPER

@kernel
def add(pair):
    return pair.first + DIRECT + get_offset() + kernel_definitions.IN_MODULE

result = add(Pair(first=1000, second=2000))
cache_hit_count = sum(add.stats.cache_hits.values())
"""


@pytest.fixture
def run_kernel(monkeypatch):
    """Return a function that imports the definitions anew and calls the kernel, as a new process
    would."""
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("cached_kernel.py").write_text(KERNEL)

    def run(definitions):
        Path("kernel_definitions.py").write_text(definitions)
        sys.modules.pop("kernel_definitions", None)
        return runpy.run_path(str(Path("cached_kernel.py").resolve()), run_name="__main__")

    yield run
    del sys.modules["kernel_definitions"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("DIRECT = 1", "DIRECT = 2", 1112),
        ("IN_HELPER = 10", "IN_HELPER = 20", 1121),
        ("IN_MODULE = 100", "IN_MODULE = 200", 1211),
        ("first second", "second first", 1111),
    ],
)
def test_a_cached_kernel_follows_an_edit_to_an_imported_definition(run_kernel, old, new, expected):
    assert run_kernel(DEFINITIONS)["result"] == 1111
    assert run_kernel(DEFINITIONS.replace(old, new))["result"] == expected


def test_a_kernel_with_unchanged_constants_is_loaded_from_the_cache(run_kernel):
    run_kernel(DEFINITIONS)
    assert run_kernel(DEFINITIONS + "UNUSED = 1\n")["cache_hit_count"] == 1
