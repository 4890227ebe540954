"""A difference reward that replays the episode, so that teammates can respond to the change."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import ClassVar

import numpy as np

from domains.core.trajectory import Trajectory
from fitness.protocol import Fitness
from fitness.rollout import Rollout


class Resimulated(Fitness):
    """D_RESIM_i = G - G', where G' is from a replay in which i always takes its null action."""

    uses_counterfactuals: ClassVar[bool] = True

    def credit(self, rollout: Rollout) -> np.ndarray:
        """Return D_RESIM as [agent, batch]. Each replay counts as a training episode."""
        domain = rollout.domain
        credit = np.empty((len(domain.roster), rollout.trajectory.batch))
        for agent, replayed in _iter_frozen_replays(rollout):
            G_frozen = domain.rescore(replayed, replayed.make_counterfactuals(0))[0]
            credit[agent] = rollout.G - G_frozen
        rollout.trajectory.replayed += len(credit) * int(rollout.real.sum())
        return credit


def _iter_frozen_replays(rollout: Rollout) -> Iterator[tuple[int, Trajectory]]:
    """Yield each agent's index, with the trajectory in which only that agent is frozen.

    The independent groups of `Domain.parties` cannot affect each other, so one replay freezes an
    agent from every group. Each group's new actions are then combined with the other groups'
    recorded actions and stepped again, which needs no policies or observations.
    """
    group_indices = rollout.domain.parties
    groups = [
        np.flatnonzero(group_indices == group_index).tolist()
        for group_index in np.unique(group_indices)
    ]
    for one_per_group in zip_longest(*groups):
        frozen = [agent for agent in one_per_group if agent is not None]
        replayed = rollout.policies.replay(frozen)
        if len(frozen) == 1:
            yield frozen[0], replayed
            continue
        for agent in frozen:
            is_in_group = (group_indices == group_indices[agent])[:, None, None]
            actions = np.where(is_in_group, np.asarray(replayed.actions), rollout.actions)
            states = [rollout.domain.reset(rollout.policies.spawns)]
            for joint_action in actions:
                states.append(rollout.domain.step(states[-1], joint_action))
            yield agent, Trajectory(rollout.domain, states, replayed.batch, actions)
