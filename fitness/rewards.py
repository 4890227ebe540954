"""G, L and D, as in section 2 of Devlin, Yliniemi, Kudenko and Tumer (2014)."""

from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from domains.core.reference_digests import reference_implementation
from fitness.protocol import Fitness
from fitness.rollout import Rollout
from fitness.running import split_credit


class Terms(NamedTuple):
    """A reward as a weighted sum of G(z), L_i(z) and G(z without i), for any learner to apply."""

    G: float = 0.0
    L: float = 0.0
    G_without: float = 0.0


class Reward(Fitness):
    """A fitness that can score a single step as well as a whole episode."""

    terms: ClassVar[Terms]
    uses_policies: ClassVar[bool] = False
    uses_counterfactuals: ClassVar[bool] = True
    fast_paths: ClassVar[dict[str, list[str]]] = {"uses_policies": ["credit"]}

    @reference_implementation("f33ad0bcc816")
    def credit(self, rollout: Rollout) -> np.ndarray:
        credit = np.zeros((len(rollout.domain.roster), rollout.trajectory.batch))
        if self.terms.G_without:
            G_without = rollout.rescore(rollout.make_agent_counterfactuals(0))
            credit = credit + self.terms.G_without * G_without
        if self.terms.L:
            credit = credit + self.terms.L * rollout.local_rewards
        if self.terms.G:
            credit = credit + self.terms.G * rollout.G
        return credit

    def compute_step_credit(self, rollout: Rollout) -> np.ndarray:
        return split_credit(rollout, partial(Reward.credit, self))


class Global(Reward):
    """G: every agent gets the team's reward."""

    uses_counterfactuals: ClassVar[bool] = False
    terms: ClassVar[Terms] = Terms(G=1)


class Local(Reward):
    """L: every agent gets its local reward."""

    uses_counterfactuals: ClassVar[bool] = False
    terms: ClassVar[Terms] = Terms(L=1)


class Difference(Reward):
    """Equation 2: D_i(z) = G(z) - G(z without i)."""

    terms: ClassVar[Terms] = Terms(G=1, G_without=-1)
