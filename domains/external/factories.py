"""Calls the factories that create external environments."""

from collections.abc import Callable
from typing import Any

from domains.core.errors import InputError


def call_factory(setting: str, factory: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a library's or a user's factory. If it fails, raise an InputError naming `setting`."""
    try:
        return factory(*args, **kwargs)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"domain.{setting} with args {kwargs} raised {type(error).__name__}: {error}"
        ) from error
