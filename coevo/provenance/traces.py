"""Comparing episodes from two platforms with different floating-point rounding.

A chaotic environment amplifies a rounding error, so two platforms can end the same episode in very
different states. But that error grows gradually, while a code change causes a jump in one step. A
trace therefore records every step, and two traces are compared only at steps that both begin in the
same state.
"""

from typing import Any

import numpy as np

from coevo.core.records import Arrays
from coevo.learners.setup import Setup
from coevo.rollouts.runner import BatchLayout, roll_out, sample_spawns

_STATE_TOLERANCE = 1e-4  # two episodes are in the same state until their traces differ by this much
_MAX_ERROR_GROWTH = 100  # the factor by which one step may amplify a rounding error


def record_trace(setup: Setup, genomes: np.ndarray, episode_count: int, **context: Any) -> Arrays:
    """Roll out unscaled `genomes` [agent, team, gene] on fixed spawns, with the Rollout `context`.

    Returns `G` [entry], `fitness` [agent, entry] and `steps` [2, step, entry], with an entry for
    each team and episode. The first row of `steps` is a weighted sum of the agents' observations
    and actions. The second is the G of the state after that step, or 0 if states have no G.
    """
    domain = setup.domain
    agent_count = len(domain.roster)
    layout = BatchLayout(genomes.shape[1], episode_count, domain.batch_multiple)
    spawns = sample_spawns(domain, np.random.default_rng(0), episode_count)
    rollout = roll_out(domain, setup.policy, genomes, spawns, layout, **context)
    states = rollout.trajectory.states
    steps = np.zeros((2, domain.steps, layout.batch_size))
    # Unequal weights keep two changes from cancelling, as they would if two inputs were swapped.
    shape = agent_count, domain.observation_width + domain.action_width
    weights = np.random.default_rng(0).uniform(0.5, 1.5, shape)
    for t, actions in enumerate(rollout.actions):
        observations = domain.observe_some(states[t], np.arange(agent_count))[:agent_count]
        # Under arcsinh, the error of small values is absolute, and that of large ones is relative.
        values = np.arcsinh(np.concatenate([observations, actions], axis=1, dtype=float))
        rewards = np.arcsinh(getattr(states[t + 1], "G", np.zeros(layout.batch_size)))
        steps[:, t] = np.einsum("av,avb->b", weights, values), rewards
        steps[:, t, t >= rollout.trajectory.lengths] = 0
    trace = {"steps": steps, "fitness": setup.fitness.credit(rollout), "G": rollout.G}
    return {name: array[..., layout.is_valid] for name, array in trace.items()}


def compare_traces(stored: Arrays, current: Arrays) -> list[str]:
    """Return which of "episodes", "G" and "fitness" differ by more than rounding can explain."""
    if stored["steps"].shape != current["steps"].shape:
        return ["episodes"]
    state_error, reward_error = abs(stored["steps"] - current["steps"])  # each [step, entry]
    max_error = np.maximum.accumulate(state_error)
    previous_max_error = np.vstack([np.zeros_like(state_error[:1]), max_error[:-1]])
    has_state_jump = (previous_max_error < _STATE_TOLERANCE) & (
        state_error > _STATE_TOLERANCE + _MAX_ERROR_GROWTH * previous_max_error
    )
    has_reward_jump = (max_error < _STATE_TOLERANCE) & (
        reward_error > 1e-3 + _MAX_ERROR_GROWTH * max_error
    )
    # Rounding also causes a jump where it flips a discrete action or a threshold, but rarely.
    jump_count = (has_state_jump | has_reward_jump).any(axis=0).sum()
    differences = ["episodes"] if jump_count > 1 + 0.1 * state_error.shape[1] else []
    is_matching = max_error[-1] < _STATE_TOLERANCE
    # A fitness may replay episodes with other actions, and those replays can diverge too.
    for name, outlier_fraction in ("G", 0.05), ("fitness", 0.1 + 2 * np.mean(~is_matching)):
        if not are_arrays_close(
            stored[name][..., is_matching], current[name][..., is_matching], outlier_fraction
        ):
            differences.append(name)
    return differences


def are_arrays_close(
    stored: np.ndarray, current: np.ndarray, outlier_fraction: float | None
) -> bool:
    """Return whether two arrays are close, apart from a few outliers.

    One value may differ, and so may `outlier_fraction` of the non-zero values. None means that the
    platform fingerprints are equal, and then every value must meet a tighter tolerance.
    """
    if stored.shape != current.shape:
        return False
    if not np.array_equal(is_finite := np.isfinite(stored), np.isfinite(current)):
        return False
    stored = stored[is_finite]  # one NaN or infinity would make every comparison below false
    current = current[is_finite]
    scale = max(abs(stored).max(initial=0), abs(current).max(initial=0))
    if outlier_fraction is None:
        return not (abs(stored - current) > 1e-5 * scale).any()
    outlier_count = np.count_nonzero(abs(stored - current) > 1e-3 * scale)
    nonzero_count = np.count_nonzero((stored != 0) | (current != 0))
    return bool(outlier_count <= 1 + outlier_fraction * nonzero_count)
