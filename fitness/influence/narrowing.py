"""Influence that narrows as agents specialise: section 6 of the influence paper."""

from collections.abc import Iterator

import numpy as np

from domains.core.component import Count
from domains.core.protocol import Domain
from fitness.influence.causal import Causal
from fitness.protocol import Influences, group_by_influenced
from fitness.rollout import Rollout

_MIN_CREDIT_FRACTION = 0.25
_PAIR_CREDIT_KEY = "narrowing.earned"


class Narrowing(Causal):
    """Causal influence that is measured only in some generations, and reused in the others.

    It is measured in the first `narrow_after` generations, and then once every `narrow_after`. In
    between, an agent influences the teammates through which it has received credit, at the states
    where it received that credit.
    """

    narrow_after: Count = 10

    def measure_in_bulk(self, rollout: Rollout, pairs: np.ndarray) -> Iterator[Influences]:
        generation = rollout.generation
        is_training = generation > 0
        is_due = generation <= self.narrow_after or generation % self.narrow_after == 0
        if _PAIR_CREDIT_KEY in rollout.memory and not (is_training and is_due):
            return _iter_retained_influences(rollout, pairs)
        influences = list(super().measure_in_bulk(rollout, pairs))
        pair_credit = _compute_pair_credit(rollout, influences)
        # Later generations weigh more, since the policies keep changing.
        rollout.remember(_PAIR_CREDIT_KEY, pair_credit * generation**2)
        return iter(influences)


def _compute_pair_credit(rollout: Rollout, influences: list[Influences]) -> np.ndarray:
    """Return the credit of each pair at each state, as [reachable pair, state].

    In one episode, the credit of a pair (k, j) is the G that is lost by removing j wherever k
    influenced it. The result sums that over the episodes in which k influenced j at the state.
    """
    domain = rollout.domain
    pair_credit = np.zeros((domain.reachable_pair_count, domain.steps + 1))
    pair_indices = _compute_pair_indices(domain)
    offsets = np.cumsum([0, *(len(incoming.influencers) for incoming in influences)])
    removals = rollout.trajectory.make_counterfactuals(offsets[-1])  # one for each pair
    for incoming, start, end in zip(influences, offsets, offsets[1:], strict=False):
        mask = incoming.get_packed_mask()
        removals.set_presence(incoming.influenced, np.arange(start, end), mask=mask)
    # The 1e-12 retains an agent's influences even if none of them has changed G.
    losses = (np.maximum(rollout.G - rollout.rescore(removals), 0) + 1e-12) * rollout.real
    for incoming, pair_losses in zip(influences, np.split(losses, offsets[1:]), strict=False):
        rows = pair_indices[incoming.influencers, incoming.influenced]
        state_credit = np.einsum("ksb,kb->ks", incoming.get_mask(), pair_losses)
        pair_credit[rows, : removals.state_count] = state_credit
    return pair_credit


def _iter_retained_influences(rollout: Rollout, pairs: np.ndarray) -> Iterator[Influences]:
    """Yield influence for the pairs and states whose credit exceeds `_MIN_CREDIT_FRACTION` of their
    influencer's highest credit."""
    domain = rollout.domain
    trajectory = rollout.trajectory
    pair_credit = rollout.memory[_PAIR_CREDIT_KEY][:, : len(trajectory.states)]
    pair_indices = _compute_pair_indices(domain)
    max_credit = np.zeros(len(pairs))
    np.maximum.at(max_credit, domain.reach.nonzero()[0], pair_credit.max(axis=1))
    for j, influencers in group_by_influenced(pairs & domain.reach):
        credit = pair_credit[pair_indices[influencers, j]]
        is_retained = credit > _MIN_CREDIT_FRACTION * max_credit[influencers, None]
        strengths = (credit * is_retained).astype(np.float32)
        shape = *strengths.shape, trajectory.batch
        yield Influences(j, influencers, np.broadcast_to(strengths[..., None], shape))


def _compute_pair_indices(domain: Domain) -> np.ndarray:
    """Return int [k, j]: each pair's index among the pairs for which `domain.reach` is True."""
    return domain.reach.cumsum().reshape(domain.reach.shape) - 1
