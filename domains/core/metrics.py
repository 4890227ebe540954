"""Validation of the metrics that `Domain.compute_metrics` returns."""

from collections.abc import Collection, Mapping

import numpy as np

from domains.core.errors import ContractError, InputError
from domains.core.protocol import Domain
from domains.core.trajectory import Trajectory


def is_valid_metric_name(name: object) -> bool:
    """Return whether `name` is printable text that is neither blank nor "G"."""
    return isinstance(name, str) and bool(name.strip()) and name.isprintable() and name != "G"


def has_case_duplicates(names: Collection[str]) -> bool:
    """Return whether two of `names` are equal apart from letter case, which marl-eval ignores."""
    return len(set(map(str.casefold, names))) < len(names)


def compute_checked_metrics(trajectory: Trajectory) -> dict[str, np.ndarray]:
    """Return the domain's metrics of `trajectory` as float64 arrays [batch], by name.

    Raises:
        ContractError: `compute_metrics` returned an invalid name, shape or value.
    """
    domain = trajectory.domain
    try:
        metrics = domain.compute_metrics(trajectory)
    except InputError, ContractError:
        raise
    except Exception as error:
        raise ContractError(f"{domain.label}.compute_metrics raised {error!r}") from error
    if not isinstance(metrics, Mapping):
        raise ContractError(
            f"{domain.label}.compute_metrics returned {type(metrics).__name__}, "
            "but must return a dict of arrays [batch]"
        )
    arrays = {}
    for name, values in metrics.items():
        if not is_valid_metric_name(name):
            raise ContractError(
                f"{domain.label}.compute_metrics returned the key {name!r}, "
                "but a metric's name must be printable text other than 'G'"
            )
        array = domain.check_shape(
            f"compute_metrics[{name!r}]", values, {"batch": trajectory.batch}
        )
        arrays[str(name)] = array.astype(np.float64)
    if has_case_duplicates(arrays):
        raise ContractError(
            f"{domain.label}.compute_metrics returned keys that differ only in letter case: "
            f"{sorted(arrays)}"
        )
    return arrays


def check_metric_names(domain: Domain, expected: Collection[str], actual: Collection[str]) -> None:
    """Raise ContractError unless two calls of `compute_metrics` returned the same keys."""
    if set(expected) != set(actual):
        raise ContractError(
            f"{domain.label}.compute_metrics must return the same keys in every call, "
            f"but returned {sorted(expected)} and then {sorted(actual)}"
        )
