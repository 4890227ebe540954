"""Output noise and action masks, which are applied between a policy and the choice of an action.

The functions accept NumPy, torch and JAX arrays in any layout, so that the rollout loop and the
native rollouts of external environments share them. Noise is added before the mask is applied.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from domains.core.protocol import MASKED_ACTION_SCORE, Agent


def list_exploring_agents(noise: np.ndarray | None) -> tuple[int, ...]:
    """Return the indices of the agents with any nonzero `noise` [step, agent, action, batch]."""
    return () if noise is None else tuple(np.flatnonzero(noise.any(axis=(0, 2, 3))).tolist())


def remove_bounds(roster: Sequence[Agent], indices: Sequence[int]) -> list[Agent]:
    """Return `roster`, with `Agent.remove_bounds` applied to the agents with these `indices`."""
    return [
        agent.remove_bounds() if index in indices else agent for index, agent in enumerate(roster)
    ]


def get_output_limit(agent: Agent) -> float:
    """Return the bound on the magnitude of `agent`'s outputs. Discrete scores are unbounded."""
    return math.inf if agent.discrete else 1


def add_output_noise(outputs: Any, noise: Any, limit: Any) -> Any:
    """Return `outputs + noise`, clipped to [-`limit`, `limit`]. See `get_output_limit`."""
    return (outputs + noise).clip(-limit, limit)


def mask_outputs(outputs: Any, mask: Any, xp: Any = np, *, propagate_nan: bool = False) -> Any:
    """Return `outputs` with `MASKED_ACTION_SCORE` wherever `mask` is False.

    `xp` is the array module. With `propagate_nan`, a masked output that is not finite becomes NaN,
    so that the caller can still detect it.
    """
    masked_score = MASKED_ACTION_SCORE + 0 * outputs if propagate_nan else MASKED_ACTION_SCORE
    return xp.where(mask, outputs, masked_score)
