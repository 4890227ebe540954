"""The argument `show`, which selects the statistics that a table holds."""

from collections.abc import Iterable, Sequence

from domains.core.errors import InputError, check_choices

# These are written in the cell of `final`, as in "0.54 ± 0.01 ↓".
FINAL_ANNOTATIONS = "sem", "significant"


def resolve_statistics(show: Sequence[str] | None, valid_names: Iterable[str]) -> list[str]:
    """Return the distinct names in `show`, or raise InputError if the table cannot hold them."""
    names = list(dict.fromkeys([show] if isinstance(show, str) else show or []))
    check_choices("`show`", names, valid_names, "statistic")
    for name in names:
        if name in FINAL_ANNOTATIONS and "final" not in names:
            raise InputError(f"`show`: {name} is written beside the final, so add final too")
    return names
