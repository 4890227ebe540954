"""Detects edits to reference implementations, so that their fast paths can be disabled.

A reference implementation is the readable NumPy version of an equation. Its decorator holds the
digest that its source had when its fast paths (kernels and hints) were tested against it.
"""

import logging
from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name
from typing import Any

from domains.core.source_digest import compute_source_digest

REFERENCE_DIGESTS: dict[str, str] = {}  # by `module:qualified_name`; filled by the decorator


def reference_implementation[F: Callable[..., Any]](digest: str) -> Callable[[F], F]:
    """Return a decorator that registers a function's tested `digest` and does not wrap it.

    To try another equation, edit the function and keep the decorator as it is. Update `digest` only
    after changing every fast path of the function to match.
    """

    def register_function(function: F) -> F:
        REFERENCE_DIGESTS[f"{function.__module__}:{function.__qualname__}"] = digest
        return function

    return register_function


@cache
def is_reference_modified(name: str) -> bool:
    """Return whether the function `name`, as `module:qualified_name`, differs from its digest.

    The function is looked up by name, so redefining or wrapping it counts as an edit, as does
    removing its decorator. Each function is checked at most once in a process.
    """
    function = resolve_name(name)  # imports its module, which registers the digest
    if compute_source_digest(function) == REFERENCE_DIGESTS.get(name):
        return False
    logging.getLogger("coevo").warning(
        "%s, or something that it calls, has been edited, so its fast paths are disabled", name
    )
    return True
