"""Counterfactuals and rendering in an external environment, by replaying recorded actions."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from domains.core.errors import ContractError
from domains.core.protocol import Domain
from domains.core.trajectory import Trajectory
from domains.external.records import ExternalState, ReplayLog, build_state
from domains.external.simulator import TimeStep

NOT_REPEATABLE_MESSAGE = (
    "counterfactuals need replays, but the environment does not repeat an episode from the same "
    'seed and actions; seed all its random generators in `reset`, or use fitness.type = "G"'
)


def replay_states(domain: Domain, seeds: np.ndarray, actions: np.ndarray) -> list[ExternalState]:
    """Apply `actions` [step, agent, action, batch] with `domain.step`, and return every state."""
    states = [domain.reset(seeds)]
    for joint_action in actions:
        if not domain.is_over(states[-1]):
            states.append(domain.step(states[-1], joint_action))
    return states


def iter_env_states(replay_log: ReplayLog, initial_time_step: TimeStep) -> Iterator[Any]:
    """Replay `replay_log`, and yield the `env_state` at each state of its first episode."""
    runner = replay_log.episode_runner
    batch = runner.reset(replay_log.seeds, initial_time_step)
    yield batch.time_step.env_state
    for joint_action in replay_log.actions:
        if batch.is_running[0]:
            batch = runner.step(batch, joint_action)
            yield batch.time_step.env_state


def simulate_branch(
    start_state: ExternalState, actions: np.ndarray, use_copies: bool
) -> ExternalState:
    """Return the state that `actions` [step, agent, action, batch] lead to from `start_state`.

    With `use_copies`, the branch steps copies of the environments, and not a new replay.
    """
    replay_log = start_state.replay_log
    runner = replay_log.episode_runner
    simulator = runner.simulator
    batch = None
    if use_copies:
        with suppress(Exception):  # this state may hold an object that cannot be copied
            batch = replay_log.copy_at_step(start_state.t)
    if batch is None:
        if not simulator.can_save:  # the branch would corrupt the log's cached replay
            replay_log = ReplayLog(runner, replay_log.seeds, replay_log.actions)
        batch = replay_log.replay_to_step(start_state.t)
    check_replay_matches(replay_log, batch.G, start_state.G)
    env_state = batch.time_step.env_state
    snapshot = simulator.save_snapshot(env_state) if simulator.can_save else None
    for joint_action in actions:
        batch = runner.step(batch, joint_action)
    state = build_state(replay_log, start_state.t + len(actions), batch)
    state.episode_batch = None
    if simulator.can_save:
        simulator.load_snapshot(env_state, snapshot)
    return state


def replay_counterfactual(
    trajectory: Trajectory, presence: np.ndarray, use_domain_step: bool
) -> np.ndarray:
    """Return the running G [state, batch] of a replay in which absent agents take their null
    action. The last state has the replay's final G, even if the replay has more steps.

    An agent whose `presence` [state, agent, batch] is 0 at a state takes the null action in the
    step before that state. With `use_domain_step`, the replay calls `Domain.step` instead of the
    episode runner.
    """
    domain = trajectory.domain
    replay_log = trajectory.states[0].replay_log
    G = np.array([state.G for state in trajectory.states])
    null_actions = domain.null_actions[..., None]
    recorded_actions = np.array(trajectory.actions if use_domain_step else replay_log.actions)
    # If a changed episode lasts longer than the recorded one, all agents take the null action.
    is_recorded = trajectory.has_state[1:, None, None]
    recorded_actions = np.where(is_recorded, recorded_actions[: len(presence) - 1], null_actions)
    actions = np.where(presence[1:, :, None] == 0, null_actions, recorded_actions)
    is_step_changed = (actions != recorded_actions).any(axis=(1, 2))  # [step, batch]
    is_episode_changed = is_step_changed.any(axis=0)
    if not is_episode_changed.any():
        return G

    padding = np.broadcast_to(null_actions, (domain.steps - len(actions), *actions.shape[1:]))
    is_replayed = is_episode_changed | replay_log.episode_runner.simulator.is_batched
    seeds = replay_log.seeds[is_replayed]
    actions = np.concatenate([actions, padding])[..., is_replayed]
    if use_domain_step:
        cumulative_G = np.array([state.G for state in replay_states(domain, seeds, actions)[1:]])
    else:
        cumulative_G = replay_log.episode_runner.replay_actions(seeds, actions)
    if unchanged_step_count := int(is_step_changed.any(axis=1).argmax()):
        replayed_G = cumulative_G[min(unchanged_step_count, len(cumulative_G)) - 1]
        recorded_G = trajectory.states[unchanged_step_count].G[is_replayed]
        check_replay_matches(replay_log, replayed_G, recorded_G)
    trajectory.replayed += int(is_episode_changed.sum())
    steps = np.append(np.arange(len(G) - 2).clip(max=len(cumulative_G) - 1), -1)
    G[1:, is_episode_changed] = cumulative_G[np.ix_(steps, is_episode_changed[is_replayed])]
    return G


def check_replay_matches(replay_log: ReplayLog, replayed_G: Any, recorded_G: np.ndarray) -> None:
    """Raise ContractError if a sequential environment's replay differs from its recording."""
    is_batched = replay_log.episode_runner.simulator.is_batched
    if not (is_batched or np.array_equal(replayed_G, recorded_G)):
        raise ContractError(NOT_REPEATABLE_MESSAGE)
