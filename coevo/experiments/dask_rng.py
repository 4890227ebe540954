"""Keeps a Dask worker's own threads from drawing from Python's global `random`.

An environment may use that generator, with an episode's state swapped in. Dask samples from it to
size and compress results and to reconnect, which would change the episode that is running.
"""

import random
import sys
from functools import cache
from types import BuiltinMethodType, MethodType

from coevo.core.modules import import_private_copy

_MODULE_PREFIXES = "dask.sizeof", "distributed.", "tornado."
_METHOD_TYPES = MethodType, BuiltinMethodType  # what `from random import randint` binds


@cache
def isolate_dask_rng() -> None:
    """Make Dask's imported modules use a second import of `random`, which has its own state."""
    private_random = import_private_copy("random")
    for module_name, module in sys.modules.copy().items():
        if not module_name.startswith(_MODULE_PREFIXES):
            continue
        for name, value in vars(module).copy().items():
            if value is random:
                setattr(module, name, private_random)
            elif type(value) in _METHOD_TYPES and value.__self__ is random._inst:
                setattr(module, name, getattr(private_random, value.__name__))
