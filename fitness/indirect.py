"""The indirect difference reward: section 2.2 of the influence paper."""

from collections.abc import Iterable
from functools import partial
from typing import ClassVar

import numpy as np

from domains.core.errors import check_choices
from domains.core.presence import Counterfactuals
from domains.core.protocol import Domain
from domains.core.reference_digests import reference_implementation
from fitness.protocol import Fitness, Influence, Influences, SetRule, mask_ended_episodes
from fitness.rollout import Rollout
from fitness.running import get_source_rollout, split_credit


class IndirectDifference(Fitness):
    """D_IND: how much G falls when an agent and the teammates that it influenced are removed."""

    uses_counterfactuals: ClassVar[bool] = True
    fast_paths: ClassVar[dict[str, list[str]]] = {"uses_policies": ["credit"]}

    influence: Influence
    sets: SetRule
    influencers: list[str] | None = None
    influenced: list[str] | None = None

    @property
    def uses_policies(self) -> bool:  # type: ignore[override]
        return self.influence.uses_policies

    def check(self, domain: Domain) -> None:
        check_choices("fitness.influencers", self.influencers or [], domain.kinds, "kind of agent")
        check_choices("fitness.influenced", self.influenced or [], domain.kinds, "kind of agent")

    def estimate_memory(self, domain: Domain, episode_count: int, batch_size: int) -> int:
        return 0  # it reads the influence on one agent at a time

    @reference_implementation("78c0576f5a44")
    def credit(self, rollout: Rollout) -> np.ndarray:
        """Equation 2: D_IND_i = G(T) - G(T without F_i)."""
        domain = rollout.domain
        # An agent whose removal cannot change G need not be in any set.
        pairs = self.get_pair_mask(domain) & domain.scorers
        influences = self.influence.measure_pairs(get_source_rollout(rollout), pairs)
        G_without = rollout.rescore(make_set_counterfactuals(rollout, influences, self.sets))
        return rollout.G - G_without

    def compute_step_credit(self, rollout: Rollout) -> np.ndarray:
        return split_credit(rollout, partial(IndirectDifference.credit, self))

    def get_pair_mask(self, domain: Domain) -> np.ndarray:
        """Return bool [k, j]: the pairs that the `influencers` and `influenced` settings allow."""
        is_influencer, is_influenced = (
            np.array([kinds is None or kind in kinds for kind in domain.kinds])
            for kinds in (self.influencers, self.influenced)
        )
        pairs = is_influencer[:, None] & is_influenced
        np.fill_diagonal(pairs, False)
        return pairs


def make_set_counterfactuals(
    rollout: Rollout, influences: Iterable[Influences], rule: SetRule
) -> Counterfactuals:
    """Return a counterfactual for each agent i, in which its influence set F_i is removed.

    This also sets `rollout.set_sizes`, for the log.
    """
    sets = rollout.trajectory.make_counterfactuals(len(rollout.domain.roster))
    for incoming in mask_ended_episodes(rollout, influences):
        members = rule.select_members(incoming)
        sets.set_presence(incoming.influenced, incoming.influencers, mask=members)
    rollout.set_sizes = 1 + _compute_mean_member_counts(rollout, sets)
    sets.changes += rollout.make_agent_counterfactuals(0).changes
    return sets


def _compute_mean_member_counts(rollout: Rollout, sets: Counterfactuals) -> np.ndarray:
    """Return the mean number of teammates in each agent's set, as [agent]. States after an
    episode's end do not count."""
    trajectory = rollout.trajectory
    if not trajectory.ends_early:
        return sets.compute_mean_change_counts(rollout.real)
    member_counts = [
        (presence == 0).sum(axis=1).mean(0, where=trajectory.has_state) for presence in sets
    ]
    return np.asarray(np.mean(member_counts, axis=1, where=rollout.real))
