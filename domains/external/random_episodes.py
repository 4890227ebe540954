"""Episodes of random actions, which reveal the properties that an environment does not declare."""

from collections import Counter, deque
from collections.abc import Iterator

import numpy as np

from domains.external.episode_runner import EpisodeBatch, EpisodeRunner
from domains.external.simulator import FIRST_METRIC_ROW

SEEDS = np.array([1, 2, 1])  # one seed is repeated, as it is when several teams share a spawn
# The number of steps for which each episode repeats a random action. Agents whose actions change at
# every step hardly move.
_ACTION_REPEATS = np.array([1, 16, 4])
_SNAPSHOT_INTERVAL = 4  # the number of steps between tests of saving and restoring


def sample_random_actions(runner: EpisodeRunner, step_count: int) -> np.ndarray:
    """Return random actions from a fixed seed, as float32 [step, agent, action, episode]."""
    roster = runner.roster
    shape = step_count, len(roster), runner.action_width, len(SEEDS)
    sample_indices = (np.arange(step_count)[:, None] // _ACTION_REPEATS)[:, None, None]
    samples = np.take_along_axis(np.random.default_rng(0).random(shape), sample_indices, axis=0)
    choice_counts = np.array([agent.actions * agent.discrete for agent in roster])[:, None, None]
    return np.where(choice_counts, samples * choice_counts // 1, 2 * samples - 1).astype(np.float32)


def iter_episode_batches(
    runner: EpisodeRunner, seeds: np.ndarray, actions: np.ndarray, with_snapshots: bool = False
) -> Iterator[EpisodeBatch]:
    """Apply `actions` [step, agent, action, batch], and yield the batch at each state.

    With `with_snapshots`, the environment is periodically saved, stepped with another action and
    restored.
    """
    simulator = runner.simulator
    batch = runner.reset(seeds)
    yield batch
    for t, joint_action in enumerate(actions):
        if not batch.is_running.any():
            return
        if with_snapshots and t % _SNAPSHOT_INTERVAL == 0:
            snapshot = simulator.save_snapshot(batch.time_step.env_state)
            runner.step(batch, np.roll(joint_action, 1, axis=-1))
            simulator.load_snapshot(batch.time_step.env_state, snapshot)
        batch = runner.step(batch, joint_action)
        yield batch


def measure_time_limit(runner: EpisodeRunner, max_steps: int) -> int | None:
    """Return the environment's time limit, or None if none is found within `max_steps` steps.

    The longest episode of random actions gives the limit, provided that it has the declared length
    or that two episodes have that same length.
    """
    actions = sample_random_actions(runner, max_steps)
    length_counts = Counter[int]()
    for index in range(len(SEEDS)):
        batches = iter_episode_batches(runner, np.array([index]), actions[..., [index]])
        ((length, final_batch),) = deque(enumerate(batches), maxlen=1)
        if final_batch.is_running.any():
            return None
        if length == runner.simulator.declared_time_limit:
            return length
        length_counts[length] += 1
    max_length = max(length_counts)
    return max_length if length_counts[max_length] > 1 else None


def detect_shaped_rewards(runner: EpisodeRunner) -> bool:
    """Return whether the environment reports a shaped reward, even 0, under random actions."""
    if runner.simulator.has_shaped_rewards:  # a JAX adapter knows this from tracing a step
        return True
    actions = sample_random_actions(runner, runner.steps)
    batches = iter_episode_batches(runner, SEEDS[:1], actions[..., :1])
    return any(runner.simulator.has_shaped_rewards for _ in batches)


def check_metrics(runner: EpisodeRunner) -> None:
    """Raise InputError unless random episodes report each of `domain.metrics` as a number.

    The episodes stop once every metric has been reported, which usually takes one step.
    """
    reader = runner.simulator.metric_reader
    reader.missing_names = set(reader.names)
    actions = sample_random_actions(runner, runner.steps)
    for index in range(len(SEEDS)):
        for batch in iter_episode_batches(runner, SEEDS[[index]], actions[..., [index]]):
            values = runner.simulator.to_numpy(batch.rewards)[0, FIRST_METRIC_ROW:]
            for metric_index in np.flatnonzero(~np.isfinite(values).all(axis=1)):
                raise reader.make_invalid_value_error(reader.names[metric_index])
            if not reader.missing_names:
                return
    raise reader.make_missing_key_error(min(reader.missing_names))
