"""Reads the `info` keys that `domain.metrics` lists."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from domains.core.errors import InputError, suggest_choice


class MetricReader:
    """Reads metrics from each step's `info`, and records which were missing or not numeric."""

    def __init__(self, names: Sequence[str] = ()) -> None:
        self.names = list(names)
        self.missing_names = set(names)  # those that no step has reported so far
        self.info_keys: set[Any] = set()  # of the infos that lacked one of `missing_names`
        self.invalid_values: dict[str, str] = {}  # the repr of an invalid value, by name

    def read_value(self, name: str, info: Any, convert: Callable[[Any], Any], zero: Any) -> Any:
        """Return `convert(info[name])`, or `zero` if `info` has no such key.

        If `convert` fails, the result is NaN, so that a metric cannot interrupt a training episode.
        """
        if not (type(info) is dict or isinstance(info, Mapping)):
            return zero
        if name not in info:
            if name in self.missing_names:
                self.info_keys.update(info)
            return zero
        self.missing_names.discard(name)
        try:
            return convert(info[name])
        except TypeError, ValueError, LookupError, RuntimeError:
            self.invalid_values[name] = f"{info[name]!r:.80}"
            return zero + float("nan")

    def read_values(self, info: Any, convert: Callable[[Any], Any], zero: Any) -> list[Any]:
        """Return the result of `read_value` for each of `names`."""
        return [self.read_value(name, info, convert, zero) for name in self.names]

    def make_invalid_value_error(self, name: str) -> InputError:
        """Return the error for the metric `name`, whose value is not finite."""
        return InputError(
            f"domain.metrics: info[{name!r}] must be a finite number for each agent, but was "
            f"{self.invalid_values.get(name, 'NaN or infinity')}"
        )

    def make_missing_key_error(self, name: str) -> InputError:
        """Return the error for the metric `name`, which no step has reported."""
        hint = suggest_choice(name, sorted(map(str, self.info_keys)))
        return InputError(
            f"domain.metrics: no `info` had the key {name!r} in episodes of random actions; "
            f"{hint}. If it counts a rare event, report 0 at the other steps"
        )
