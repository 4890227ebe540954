"""D_IND+, coevo's own method. docs/influence-and-models.md explains each term."""

from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from domains.core.presence import pack_bits
from domains.core.reference_digests import reference_implementation
from fitness.indirect import make_set_counterfactuals
from fitness.influence.causal import Causal
from fitness.influence.causal_measure import CausalMeasure
from fitness.influence.sets import Dynamic
from fitness.protocol import Fitness, Influences
from fitness.rollout import Rollout
from fitness.running import get_source_rollout, split_credit

STATE_STRIDE = 4  # `compute_coalition_value` scores one state in this many


class IndirectPlusTerms(NamedTuple):
    """The terms of D_IND+, each [agent, batch]."""

    D: np.ndarray
    D_IND: np.ndarray
    A: np.ndarray  # from `compute_coalition_value`
    w: np.ndarray  # from `compute_exclusivity`


class IndirectPlus(Fitness):
    """D_IND+: a blend of D and of the value of the teammates that an agent influences.

    It is close to D when many agents influence the same teammates. It credits an agent with its
    influence set when that agent is the only influencer.
    """

    uses_counterfactuals: ClassVar[bool] = True
    fast_paths: ClassVar[dict[str, list[str]]] = {
        "compute_step_credit": ["credit", "compute_terms"]
    }

    c: CausalMeasure

    @reference_implementation("c8d57686290c")
    def credit(self, rollout: Rollout) -> np.ndarray:
        """Return D_IND+_i = (1 - w_i) D_i + w_i (D_IND_i + A_i) / 2, as [agent, batch]."""
        domain = rollout.domain
        pairs = ~np.eye(len(domain.roster), dtype=bool) & domain.scorers
        influences = list(Causal(c=self.c).measure_pairs(get_source_rollout(rollout), pairs))
        D, D_IND, A, w = self.compute_terms(rollout, influences)
        return np.asarray((1 - w) * D + w * (D_IND + A) / 2)

    def compute_step_credit(self, rollout: Rollout) -> np.ndarray:
        return split_credit(rollout, partial(IndirectPlus.credit, self))

    def compute_terms(self, rollout: Rollout, influences: list[Influences]) -> IndirectPlusTerms:
        """Return the terms that `credit` combines, given the causal `influences` in `rollout`."""
        agent_removals = rollout.make_agent_counterfactuals(0)
        set_removals = make_set_counterfactuals(rollout, influences, Dynamic())
        # One call scores the counterfactuals of both D and D_IND, since they share most work.
        G_without = rollout.rescore(agent_removals + set_removals)
        D, D_IND = np.split(rollout.G - G_without, 2, axis=-2)
        A = compute_coalition_value(rollout, influences)
        w = compute_exclusivity(influences, D.shape[-2:])
        return IndirectPlusTerms(D, D_IND, A, w)


def compute_coalition_value(
    rollout: Rollout,
    influences: list[Influences],
    stride: int = STATE_STRIDE,
    is_always_present: bool = False,
) -> np.ndarray:
    """Return A [agent, batch]: G with only an agent's influence set, minus G with no agents.

    A teammate is present at the states where the agent influences it. The agent is present where
    anyone influences the agent, or regardless of influence if `is_always_present`. Only one state
    in `stride` is scored, going back from the episode's last state, so that a brief success adds
    little.
    """
    trajectory = rollout.trajectory
    steps_to_end = trajectory.lengths - np.arange(len(trajectory.states))[:, None]
    is_scored = pack_bits(steps_to_end % stride == 0)
    coalitions = trajectory.make_counterfactuals(len(rollout.domain.roster), base=0)
    for incoming in influences:
        j = incoming.influenced
        mask = incoming.get_packed_mask() & is_scored
        coalitions.set_presence(j, incoming.influencers, count=1, mask=mask)
        if not is_always_present:
            coalitions.set_presence(j, [j], count=1, mask=np.bitwise_or.reduce(mask, keepdims=True))
    if is_always_present:
        for j in np.flatnonzero(rollout.domain.scorers).tolist():
            coalitions.set_presence(j, [j], count=1, mask=is_scored[None])
    scores = rollout.compute_scores(coalitions)
    return np.asarray(scores[..., 1:, :] - scores[..., :1, :])


def compute_exclusivity(influences: list[Influences], shape: tuple[int, ...]) -> np.ndarray:
    """Return w [agent, batch]: the mean of 1 / m² over the influences that involve each agent.

    Both the influences that an agent exerts and those that it receives count. m is how many agents
    influence the same teammate at the same state. For an agent with no influences, w is 0.
    """
    sums = np.zeros((2, *shape), np.float32)  # the sum of 1 / m², and the number of influences
    for incoming in influences:
        mask = incoming.get_mask().astype(np.float32)
        m = np.maximum(mask.sum(axis=0), 1)
        pair_sums = np.array([np.einsum("ksb,sb->kb", mask, 1 / (m * m)), mask.sum(axis=1)])
        sums[:, incoming.influencers] += pair_sums
        sums[:, incoming.influenced] += pair_sums.sum(axis=1)
    return np.asarray(sums[0] / np.maximum(sums[1], 1))
