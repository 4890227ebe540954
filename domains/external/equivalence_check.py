"""The check before training that an adapter gives the same episodes as the library's own loop.

An adapter that batches, saves or reuses another library's objects can always miss some of their
state. So a few episodes are run individually, each in a new environment, and then run again in each
of the ways that training uses.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from domains.core.errors import ContractError
from domains.external.episode_runner import EpisodeRunner
from domains.external.hooks import HookError
from domains.external.random_episodes import SEEDS, iter_episode_batches, sample_random_actions
from domains.external.records import read_observation_batch
from domains.external.simulator import Simulator

RESTORE_MISMATCH = "episodes that are restored from a snapshot"
# The number of steps to compare. To save time, only the last episode is compared beyond this, and
# only in the first check.
_SHORT_CHECK_STEPS = 24
_MAX_OBSERVATION_VALUES = 256  # compared per observation, so that images do not exhaust the memory


class AdapterSelection(NamedTuple):
    """The result of the equivalence check over a domain's adapters."""

    adapter_index: int  # the index in `list_simulator_factories()` of the fastest correct adapter
    is_repeatable: bool
    rejection_reason: str  # why the previous, faster adapter was rejected; empty if there was none


class NoEquivalentAdapterError(Exception):
    """Raised if every adapter fails the check. The message is the last one's rejection reason."""


def find_equivalent_adapter(
    reference: Simulator,
    factories: Sequence[Callable[[], Simulator]],
    make_runner: Callable[[Simulator], EpisodeRunner],
) -> AdapterSelection:
    """Select the first of the adapters from `factories` that is equivalent to `reference`."""
    check = EquivalenceCheck(make_runner(reference))
    reason = ""
    for index, make_simulator in enumerate(factories):
        try:
            simulator = make_simulator()
            mismatch = check.find_mismatch(make_runner(simulator))
        except HookError:
            raise
        except ContractError as error:
            reason = str(error)
            continue
        except Exception as error:  # an environment that cannot be batched may raise anything
            reason = f"a batch of its episodes raised {type(error).__name__}: {error}"
            continue
        if not mismatch:
            return AdapterSelection(index, is_repeatable=True, rejection_reason=reason)
        if not (simulator.is_batched or check.is_repeatable()):
            # Each episode is still valid, although it cannot be repeated.
            return AdapterSelection(index, is_repeatable=False, rejection_reason=reason)
        reason = f"{mismatch} differ from those of the library's own loop"
    raise NoEquivalentAdapterError(reason)


class EquivalenceCheck:
    """Compares adapters with episodes of random actions that `reference` runs individually."""

    def __init__(self, reference: EpisodeRunner) -> None:
        self.reference = reference
        self.actions = sample_random_actions(reference, reference.steps)
        self.expected = self._run_reference_episodes()

    def _run_reference_episodes(self) -> list[np.ndarray]:
        """Return the history [state, value] of each of `SEEDS`."""
        step_counts = [_SHORT_CHECK_STEPS] * (len(SEEDS) - 1) + [len(self.actions)]
        histories = []
        for index, step_count in enumerate(step_counts):
            actions = self.actions[:step_count, ..., [index]]
            histories.append(_record_history(self.reference, SEEDS[[index]], actions)[..., 0])
        return histories

    def is_repeatable(self) -> bool:
        """Return whether the library itself gives the same episodes a second time."""
        return all(map(np.array_equal, self.expected, self._run_reference_episodes(), strict=True))

    def find_mismatch(self, runner: EpisodeRunner) -> str | None:
        """Describe which of `runner`'s episodes differ from the reference's, or return None."""
        history = _record_history(runner, SEEDS, self.actions)
        if not self._matches_reference(history):
            return "episodes that share a batch"
        short_actions = self.actions[:_SHORT_CHECK_STEPS]
        if runner.simulator.is_batched:  # an unbatched adapter replays with the loop above
            replayed_G = runner.replay_actions(SEEDS, short_actions)
            if not _is_within_rounding_error(replayed_G, history[1:, 0]):
                return "episodes that are replayed"
        if runner.simulator.can_save:
            history = _record_history(runner, SEEDS, short_actions, with_snapshots=True)
            if not self._matches_reference(history):
                return RESTORE_MISMATCH
        return None

    def _matches_reference(self, history: np.ndarray) -> bool:
        return all(
            _is_within_rounding_error(history[: len(expected), :, index], expected)
            for index, expected in enumerate(self.expected)
        )


def _record_history(
    runner: EpisodeRunner, seeds: np.ndarray, actions: np.ndarray, with_snapshots: bool = False
) -> np.ndarray:
    """Apply `actions`, and return [state, value, episode]. The values are the cumulative G, whether
    the episode is still running, and a sample of the observations."""
    rows = []
    for batch in iter_episode_batches(runner, seeds, actions, with_snapshots):
        observations = read_observation_batch(runner, batch).observations
        stride = -(-observations.shape[1] // _MAX_OBSERVATION_VALUES) or 1
        is_running = runner.simulator.to_numpy(batch.is_running)
        G = runner.validate_returns(batch.G)
        rows.append(np.vstack([G, is_running, *observations[:, ::stride]]))
    return np.array(rows)


def _is_within_rounding_error(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether two histories [state, value] differ only by rounding.

    A batch rounds differently from a single episode, and in a chaotic environment that error grows
    from step to step. So only a sudden error, between histories that had agreed until then, counts
    as a mismatch.
    """
    state_count = min(len(actual), len(expected))
    actual = actual[:state_count]
    expected = expected[:state_count]
    errors = (abs(actual - expected) / (1 + abs(expected))).max(axis=1)
    max_prior_errors = np.maximum.accumulate(np.append(0, errors[:-1]))
    return not ((errors > 1e-4 + 1000 * max_prior_errors) & (max_prior_errors < 1e-5)).any()
