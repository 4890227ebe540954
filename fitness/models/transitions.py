"""D_MODEL's training data: observations, actions and rewards at a few steps per episode."""

from functools import cache
from typing import NamedTuple

import numpy as np

from domains.core.protocol import Domain
from fitness.rollout import Arrays, Rollout
from fitness.running import RunningRollout

STEPS_PER_EPISODE = 8  # the number of training steps sampled from each episode
MAX_OBSERVATION_WIDTH = 48  # a longer observation is reduced to this length by a random projection
_RNG_STREAM = 3
_KEY_PREFIX = "D_MODEL."


class Transitions(NamedTuple):
    """Some steps of a batch of episodes. An agent's values are 0 where it took no action."""

    before: np.ndarray  # observations [step, agent, observation, episode]
    after: np.ndarray
    actions: np.ndarray  # [step, agent, action, episode]; a choice is one-hot
    is_terminal: np.ndarray  # bool [step, agent, 1, episode]: whether it is the agent's last step


class TrainingData(NamedTuple):
    """The transitions that were sampled from an iteration's episodes."""

    transitions: Transitions
    reward: np.ndarray  # the team's reward: [step, episode]
    spawn: np.ndarray  # [episode]: the index of the spawn that each episode started from


def project_observations(observations: np.ndarray) -> np.ndarray:
    """Return `observations` [..., observation, batch], projected onto `MAX_OBSERVATION_WIDTH`
    dimensions if they have more."""
    width = observations.shape[-2]
    if width <= MAX_OBSERVATION_WIDTH:
        return observations
    return np.asarray(_make_projection_matrix(width) @ observations)


@cache
def _make_projection_matrix(width: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return rng.standard_normal((MAX_OBSERVATION_WIDTH, width), np.float32) / width**0.5


def encode_one_hot(domain: Domain, actions: np.ndarray) -> np.ndarray:
    """Return actions [step, agent, action, batch], with discrete choices one-hot encoded."""
    is_discrete = np.array([agent.discrete for agent in domain.roster])[:, None, None]
    return np.where(is_discrete, actions[:, :, :1] == np.arange(actions.shape[2])[:, None], actions)


def get_transitions(rollout: Rollout, steps: np.ndarray | int) -> Transitions:
    """Return the transitions at the indices `steps`, as int [step, batch] or one index for all.

    A domain may replace an agent's final observation by zeros. The observation before the terminal
    step is then used instead, so that the step's reward can still be modelled.
    """
    batch_indices = np.arange(rollout.trajectory.batch)

    def gather_steps(values: np.ndarray, offset: int = 0) -> np.ndarray:
        if isinstance(steps, int):
            return values[None, steps + offset]
        return np.moveaxis(values[steps + offset, ..., batch_indices], 1, -1)

    active_mask = rollout.trajectory.plays[:, :, None]
    is_active = gather_steps(active_mask)
    is_terminal = is_active & ~gather_steps(active_mask, 1)
    before = np.where(is_active, gather_steps(rollout.observations), 0)
    after = np.where(is_active, gather_steps(rollout.observations, 1), 0)
    if is_terminal.any():
        after = np.where(is_terminal & ~after.any(axis=2, keepdims=True), before, after)
    actions = np.where(is_active, encode_one_hot(rollout.domain, gather_steps(rollout.actions)), 0)
    return Transitions(
        project_observations(before), project_observations(after), actions, is_terminal
    )


def collect_training_data(rollout: Rollout) -> None:
    """Collect `STEPS_PER_EPISODE` steps of each episode for `learn`: its last step, which may carry
    all the reward, and a stratified sample of the others."""
    rng = np.random.default_rng((*rollout.seed, _RNG_STREAM))
    stratum_count = STEPS_PER_EPISODE - 1
    fractions = np.append((np.arange(stratum_count) + rng.random(stratum_count)) / stratum_count, 1)
    steps = (fractions[:, None] * np.maximum(rollout.lengths - 1, 0)).astype(int)
    scores = rollout if isinstance(rollout, RunningRollout) else rollout.trajectory
    arrays = get_transitions(rollout, steps)._asdict() | {
        "reward": np.take_along_axis(scores.step_rewards, steps, axis=0),
        "spawn": rollout.episode,
        "length": rollout.lengths,
    }
    for name, values in arrays.items():
        rollout.collect(_KEY_PREFIX + name, values)


def get_training_data(collected: Arrays) -> TrainingData | None:
    """Return the data of an iteration's episodes that had a step, or None if there are none."""
    has_step = collected.get(_KEY_PREFIX + "length", np.zeros(0)) > 0
    if not has_step.any():
        return None
    names = *Transitions._fields, "reward", "spawn"
    *transitions, reward, spawn = (collected[_KEY_PREFIX + name][..., has_step] for name in names)
    return TrainingData(Transitions(*transitions), reward, spawn)


def subtract_spawn_means(values: np.ndarray, spawn: np.ndarray) -> np.ndarray:
    """Return `values` [..., episode], minus their mean over the episodes with the same `spawn`."""
    _, first_indices, group_indices, group_sizes = np.unique(spawn, True, True, True)
    values = (
        values - values[..., first_indices[group_indices]]
    )  # so that constant values come out as exactly 0
    means = values @ ((group_indices[:, None] == np.arange(len(group_sizes))) / group_sizes).astype(
        values.dtype
    )
    return np.asarray(values - means[..., group_indices])
