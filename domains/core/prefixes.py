"""Running scores for a domain that can score only whole trajectories.

The prefix at state t is the trajectory of states 0 to t. Scoring every prefix takes time that is
quadratic in the steps, so a running score is computed from a bounded number of them.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise

import numpy as np

from domains.core.presence import Counterfactuals
from domains.core.trajectory import Trajectory

PREFIX_COUNT = 16  # the most prefixes that are scored, besides the initial state


def make_prefix(trajectory: Trajectory, t: int) -> Trajectory:
    """Return the prefix of `trajectory` at state `t`."""
    actions = None if trajectory.actions is None else trajectory.actions[:t]
    return Trajectory(trajectory.domain, trajectory.states[: t + 1], trajectory.batch, actions)


def rescore_prefix(prefix: Trajectory, counterfactuals: Counterfactuals) -> np.ndarray:
    """Return `Domain.rescore` of `prefix`, given the `counterfactuals` of its whole trajectory."""
    state_count = len(prefix.states)
    changes = [
        change
        if change.mask is None
        else change._replace(mask=np.ascontiguousarray(change.mask[:, :state_count]))
        for change in counterfactuals.changes
    ]
    truncated = replace(counterfactuals, state_count=state_count, changes=changes)
    return np.asarray(prefix.domain.rescore(prefix, truncated))


def list_prefix_ends(step_count: int) -> list[int]:
    """Return the evenly spaced state indices, from 0 to `step_count`, whose prefixes are scored."""
    interval_count = max(min(step_count, PREFIX_COUNT), 1)
    return sorted({index * step_count // interval_count for index in range(interval_count + 1)})


def sample_running_scores(
    score_prefix: Callable[[int], np.ndarray | float], step_count: int, label: str
) -> np.ndarray:
    """Return the running score [state, ...], where `score_prefix(t)` scores the prefix at state t.

    Only the prefixes of `list_prefix_ends` are scored. Every other state repeats the latest score,
    so credit can arrive late but never early. A prefix whose scoring raises an exception is skipped
    too, since the function named `label` may be defined for whole episodes only.
    """
    final_score = np.asarray(score_prefix(step_count))
    scores = np.zeros((step_count + 1, *final_score.shape))
    scores[-1] = final_score
    for t, next_t in pairwise(list_prefix_ends(step_count)):
        try:
            with np.errstate(all="ignore"):
                scores[t:next_t] = score_prefix(t)
        except Exception as error:
            if t:  # a reduction over no steps commonly fails, and leaves the score at 0
                scores[t:next_t] = scores[t - 1]
                _warn_of_skipped_prefix(label, type(error).__name__)
    return scores


def score_prefixes(
    trajectory: Trajectory, score: Callable[[Trajectory], np.ndarray], method: str
) -> np.ndarray:
    """Return `sample_running_scores` of `score`, which calls the domain's `method` on a prefix."""
    step_count = len(trajectory.states) - 1

    def score_prefix(t: int) -> np.ndarray:
        if t == step_count:
            return score(trajectory)
        prefix = make_prefix(trajectory, t)
        scores = trajectory.domain.check_finite(method, score(prefix))
        trajectory.replayed += prefix.replayed
        return np.asarray(scores)

    return sample_running_scores(score_prefix, step_count, f"{trajectory.domain.label}.{method}")


def rescore_prefixes(
    trajectory: Trajectory, counterfactuals: Counterfactuals, has_step_rewards: bool
) -> np.ndarray:
    """Return the default `Domain.rescore_prefixes`: [state, 1 + counterfactual, batch].

    If the domain `has_step_rewards` of its own, the recorded G is exact at every state.
    """
    if not (has_step_rewards and counterfactuals.base == 1):
        score = partial(rescore_prefix, counterfactuals=counterfactuals)
        return score_prefixes(trajectory, score, "team_reward")
    if counterfactuals.size:
        scores = rescore_prefixes(trajectory, counterfactuals, has_step_rewards=False)
    else:
        scores = rescore_prefix(trajectory, counterfactuals)[None]
    G = accumulate_rewards(np.where(trajectory.has_state[1:], trajectory.step_rewards, 0))
    G += scores[-1, 0] - G[-1]  # the initial state's score
    return np.asarray(G[:, None] + (scores - scores[:, :1]))


def score_every_prefix(trajectory: Trajectory) -> np.ndarray:
    """Return G [state, batch] of every prefix, in time that is quadratic in the steps."""
    prefixes = (make_prefix(trajectory, t) for t in range(len(trajectory.states)))
    return np.array(
        [rescore_prefix(prefix, prefix.make_counterfactuals(0))[0] for prefix in prefixes]
    )


def make_solo_counterfactuals(trajectory: Trajectory) -> Counterfactuals:
    """Return one counterfactual per agent, in which only that agent is present."""
    agent_count = len(trajectory.domain.roster)
    counterfactuals = trajectory.make_counterfactuals(agent_count, base=0)
    for agent in range(agent_count):
        counterfactuals.set_presence(agent, [agent], count=1)
    return counterfactuals


def accumulate_rewards(rewards: np.ndarray) -> np.ndarray:
    """Return the running sum [state, ...] of `rewards` [step, ...], which is 0 at state 0."""
    return np.cumulative_sum(rewards, axis=0, dtype=float, include_initial=True)


@cache
def _warn_of_skipped_prefix(label: str, error_name: str) -> None:
    logging.getLogger("coevo").warning(
        "%s raised %s on the first steps of an episode, so their credit arrives at a later step",
        label,
        error_name,
    )
