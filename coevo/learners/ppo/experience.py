"""The data that PPO learns from, and how it is taken from the rollouts of a batch."""

from typing import NamedTuple

import numpy as np

from coevo.core.records import Arrays
from domains.core.protocol import MASKED_ACTION_SCORE
from fitness.rollout import Rollout

_PREFIX = "ppo."  # of the names under which a rollout collects the arrays


class Experience(NamedTuple):
    """A batch of episodes. Nothing in it is data where `is_running` is False."""

    observations: np.ndarray  # [episode, step, agent, observation]
    is_allowed: np.ndarray  # bool [episode, step, agent, action]: the action mask
    rewards: np.ndarray  # [episode, step, agent]
    is_acting: np.ndarray  # bool [episode, step, agent]: False once the agent has left
    is_running: np.ndarray  # bool [episode, step]: False once the episode has ended


def collect_experience(rollout: Rollout, rewards: np.ndarray) -> None:
    """Pass an `Experience`'s fields to `rollout.collect`, given `rewards` [step, agent, batch].

    They are padded to `domain.steps`, since the rollouts of one batch may end at different steps.
    """
    trajectory = rollout.trajectory
    step_count = len(rewards)
    is_running = trajectory.has_state[1:]
    arrays = Experience(
        observations=np.where(is_running[:, None, None], rollout.observations[:-1], 0),
        is_allowed=rollout.policies.outputs[:step_count] != MASKED_ACTION_SCORE,
        rewards=rewards.astype(np.float32),
        is_acting=trajectory.plays[:-1],
        is_running=is_running,
    )
    for name, array in arrays._asdict().items():
        padded = np.zeros((rollout.domain.steps, *array.shape[1:]), array.dtype)
        padded[:step_count] = array
        rollout.collect(_PREFIX + name, padded)


def read_experience(collected: Arrays) -> Experience:
    """Return the `Experience` in a batch's `collected` arrays, up to its longest episode's end."""
    step_count = collected[_PREFIX + "is_running"].any(axis=1).sum()
    arrays = (collected[_PREFIX + name][:step_count] for name in Experience._fields)
    return Experience(*(np.ascontiguousarray(np.moveaxis(array, -1, 0)) for array in arrays))
