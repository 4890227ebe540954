"""The two errors that a user can cause, and helpers that format their messages."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Raised when a config, file or option cannot be used. The message names the cause."""


class ContractError(RuntimeError):
    """Raised when a domain, policy, fitness or heuristic breaks its interface, for example by
    returning the wrong shape or NaN."""


def suggest_choice(word: object, choices: Iterable[str]) -> str:
    """Return a hint for an error message: the choice most like `word`, and the first 20 choices."""
    by_casefold = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(str(word).casefold(), by_casefold, n=1, cutoff=0.5)
    ellipsis = ", ..." if len(by_casefold) > 20 else ""
    listing = ", ".join(list(by_casefold.values())[:20]) + ellipsis
    listing = f"choices: {listing or 'none'}"
    return f"did you mean {by_casefold[matches[0]]!r}? ({listing})" if matches else listing


def check_choices(key: str, names: Iterable[str], choices: Iterable[str], noun: str) -> None:
    """Raise InputError if any of `names` is not in `choices`.

    The message calls the setting `key`, and calls a choice a `noun`.
    """
    valid_names = dict.fromkeys(choices)
    for name in names:
        if name not in valid_names:
            raise InputError(
                f"{key}: there is no {noun} {name!r}; {suggest_choice(name, valid_names)}"
            )
