"""Counterfactuals from the `team_reward` hook, which scores recorded states without a replay."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from domains.core.prefixes import sample_running_scores
from domains.core.trajectory import Trajectory
from domains.external.hooks import HookError, call_hook, convert_hook_result

_MAX_AGENTS_CHECKED = 8
# The hook may differ from G by rounding, in proportion to the sum of the rewards' magnitudes.
_RELATIVE_TOLERANCE = 1e-4
_ABSOLUTE_TOLERANCE = 1e-5


class Rescorer:
    """Scores the episodes of `trajectory` with the hook `team_reward(states, presence)`.

    Raises HookError unless the hook returns each episode's G when every agent is present.
    """

    def __init__(self, team_reward: Callable[..., Any], trajectory: Trajectory) -> None:
        self.team_reward = team_reward
        self.agent_count = len(trajectory.domain.roster)
        self.has_state = trajectory.has_state
        by_state = [state.observation_batch.saved_states for state in trajectory.states]
        by_episode = zip(zip(*by_state, strict=True), trajectory.lengths, strict=True)
        self.episodes = [states[: length + 1] for states, length in by_episode]
        self.running_G = np.array([state.G for state in trajectory.states])
        self.G = self.running_G[-1]
        reward_scale = abs(np.diff(self.running_G, axis=0)).sum(axis=0)
        self.tolerances = _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * reward_scale
        self.full_presence = np.ones((len(by_state), self.agent_count), int)
        self.baselines = self.compute_baselines()
        self._check_baselines()
        self._prefix_baselines: dict[tuple[int, int], float] = {}  # by episode and last state

    def compute_baselines(self) -> np.ndarray:
        """Return the hook's result [batch] with every agent present."""
        return np.array(
            [self.score_episode(index, self.full_presence) for index in range(len(self.G))]
        )

    def score_episode(self, index: int, presence: np.ndarray) -> float:
        """Return the hook's result for episode `index`, given `presence` [state, agent].

        If `presence` has fewer states than the episode, only that prefix is scored.
        """
        states = list(self.episodes[index][: len(presence)])
        presence = presence[: len(states)].astype(int)
        result = call_hook("team_reward", self.team_reward, states, presence)
        if not isinstance(result, float):
            result = convert_hook_result("team_reward", result, (), "one number")
        if not -np.inf < result < np.inf:
            raise HookError(
                f"domain.team_reward returned {result}, but must be finite for any `presence`, "
                "even if no agent is present"
            )
        return float(result)

    def compute_G(self, presence: np.ndarray) -> np.ndarray:
        """Return G [batch] under `presence` [state, agent, batch].

        The change in the hook's result is added to the environment's G. So D is exactly 0 for an
        agent that the hook ignores, even if the hook rounds differently from the environment.
        """
        G = self.G.copy()
        for index in self._list_changed_episodes(presence):
            G[index] += self.score_episode(index, presence[..., index]) - self.baselines[index]
        return np.asarray(G)

    def compute_running_G(self, presence: np.ndarray) -> np.ndarray:
        """Return `compute_G` up to each state, as [state, batch].

        The hook is called on the few prefixes that `sample_running_scores` selects.
        """
        G = self.running_G.copy()
        for index in self._list_changed_episodes(presence):
            step_count = len(self.episodes[index]) - 1
            compute_change = partial(self._compute_prefix_change, index, presence[..., index])
            changes = sample_running_scores(compute_change, step_count, "domain.team_reward")
            G[:, index] += changes[np.arange(len(G)).clip(max=step_count)]
        return G

    def _compute_prefix_change(self, index: int, presence: np.ndarray, t: int) -> float:
        """Return how much `presence` changes the hook's result for episode `index` up to `t`."""
        if (index, t) not in self._prefix_baselines:
            baseline = self.score_episode(index, self.full_presence[: t + 1])
            self._prefix_baselines[index, t] = baseline
        return self.score_episode(index, presence[: t + 1]) - self._prefix_baselines[index, t]

    def _list_changed_episodes(self, presence: np.ndarray) -> list[int]:
        is_changed = ((presence != 1).any(axis=1) & self.has_state).any(axis=0)
        return np.flatnonzero(is_changed).tolist()

    def _check_baselines(self) -> None:
        for index in np.flatnonzero(abs(self.baselines - self.G) > self.tolerances):
            raise HookError(
                f"domain.team_reward returned {self.baselines[index]:.7g} with every agent "
                f"present, but G is {self.G[index]:.7g} in that episode of "
                f"{len(self.episodes[index]) - 1} steps. G is the environment's reward, averaged "
                f"over its {self.agent_count} agents and summed over the steps; states[0] is the "
                "state after `reset`"
            )


def get_rescorer(team_reward: Callable[..., Any], trajectory: Trajectory) -> Rescorer:
    """Return the `Rescorer` of `trajectory`, which is cached in its last state."""
    final_state = trajectory.states[-1]
    rescorer = final_state.rescorer = final_state.rescorer or Rescorer(team_reward, trajectory)
    return rescorer


def check_team_reward(team_reward: Callable[..., Any], trajectory: Trajectory) -> None:
    """Raise HookError if `team_reward` is invalid on the sample episodes in `trajectory`."""
    rescorer = Rescorer(team_reward, trajectory)
    shape = *rescorer.full_presence.shape, trajectory.batch
    agent_indices = np.arange(rescorer.agent_count)[:, None]
    presences = [
        *(agent_indices != agent for agent in agent_indices[:_MAX_AGENTS_CHECKED]),
        np.random.default_rng(0).integers(2, size=shape),
        0,
    ]
    scores, repeated_scores = (
        np.array([rescorer.compute_G(np.broadcast_to(mask, shape)) for mask in presences])
        for _ in range(2)
    )
    if not (
        np.array_equal(scores, repeated_scores)
        and np.array_equal(rescorer.compute_baselines(), rescorer.baselines)
    ):
        raise HookError(
            "domain.team_reward returned different results for the same arguments; it must be "
            "deterministic, and must not modify `states`"
        )
    if (scores != rescorer.G).any():
        return
    # With a sparse reward no agent may have scored, so require that the actions do affect G.
    seeds = trajectory.states[0].replay_log.seeds
    if ((seeds[:, None] == seeds) & (rescorer.G[:, None] != rescorer.G)).any():
        raise HookError(
            "domain.team_reward ignores `presence`: removing agents did not change its result, so "
            "every difference reward would be 0"
        )
    if not _reads_presence(team_reward, rescorer):
        logging.getLogger("coevo").warning(
            "domain.team_reward did not read `presence` in %d episodes of random actions; if it "
            "never does, every difference reward is 0",
            trajectory.batch,
        )


def _reads_presence(team_reward: Callable[..., Any], rescorer: Rescorer) -> bool:
    try:
        for states in rescorer.episodes:
            team_reward(list(states), None)
    except Exception:
        return True
    return False
