"""Conversions between a batch's arrays and the values of individual sequential environments.

They run at every step, so each has a fast path for the usual types.
"""

from typing import Any

import numpy as np
from gymnasium import spaces

from domains.core.errors import InputError

_SCALAR_TYPES = frozenset([float, int, np.float32, np.float64])


def cast_actions(actions: np.ndarray, space: Any) -> Any:
    """Return one agent's `actions` [batch, ...] in `space.dtype`, or as ints if discrete."""
    is_choice = actions.ndim <= 1 and actions.dtype.kind != "f"
    return actions.tolist() if is_choice else actions.astype(space.dtype)


def stack_observations(rows: list[Any], space: Any, size: int) -> np.ndarray:
    """Return one agent's observation in each episode as [batch, `size`], with 0 for None."""
    stacked = np.zeros((len(rows), size), np.float32)
    is_box = isinstance(space, spaces.Box)
    for index, row in enumerate(rows):
        if is_box and type(row) is np.ndarray and row.ndim == 1:
            stacked[index] = row
        elif row is not None:
            values: Any = row if is_box else spaces.flatten(space, row)
            stacked[index] = np.ravel(values)
    return stacked


def stack_rewards(rewards: list[Any]) -> np.ndarray:
    """Return `rewards`, each of which holds one number, as a float64 vector."""
    if not _SCALAR_TYPES.issuperset(map(type, rewards)):
        rewards = list(map(to_scalar_reward, rewards))
    return np.array(rewards, float)


def to_scalar_reward(reward: Any) -> float:
    """Return a reward of any type as a float. Raises InputError unless it holds one number."""
    if isinstance(reward, float):
        return float(reward)
    if (values := np.asarray(reward)).size != 1:
        raise InputError(
            f"domain.env returned a vector of {values.size} rewards for one agent, not a scalar"
        )
    return float(values.item())


def to_scalar_metric(value: Any) -> float:
    """Return one agent's metric. Raises TypeError or ValueError unless it holds one number."""
    if type(value) in _SCALAR_TYPES:
        return float(value)
    return float(np.asarray(value).astype(float, casting="same_kind").item())


def to_agent_metrics(is_active: list[bool], value: Any) -> np.ndarray:
    """Return a team's metric as [agent or 1]. `value` is one number, or has one for each agent."""
    values = np.asarray(value).astype(float, casting="same_kind").ravel()
    if len(values) == 1:
        return values
    values = values.reshape(len(is_active))
    return values if all(is_active) else np.where(is_active, values, 0)
