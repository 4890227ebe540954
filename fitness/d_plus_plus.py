"""D++, which rewards an agent that would raise G if there were more copies of it."""

from typing import ClassVar

import numpy as np

from domains.core.errors import InputError
from domains.core.protocol import Domain
from domains.core.reference_digests import reference_implementation
from fitness.protocol import Fitness
from fitness.rewards import Difference
from fitness.rollout import Rollout


class DPlusPlus(Fitness):
    """D++: the gain in G per copy from adding n copies of an agent, for the smallest n at which
    that gain exceeds D. If there is no such n, the agent gets D."""

    uses_policies: ClassVar[bool] = False
    uses_counterfactuals: ClassVar[bool] = True
    fast_paths: ClassVar[dict[str, list[str]]] = {"uses_policies": ["credit"]}

    def check(self, domain: Domain) -> None:
        if domain.useful_copies is None:
            hint = " without domain.team_reward" * ("team_reward" in domain.get_field_names())
            raise InputError(
                f'fitness.type = "D++" adds copies of agents, which {domain.label} does not support'
                + hint
            )

    @reference_implementation("97bbede94058")
    def credit(self, rollout: Rollout) -> np.ndarray:
        credit = D = Difference().credit(rollout)
        # Count down, so that the smallest n is applied last.
        for n in range(rollout.domain.useful_copies or 0, 0, -1):
            gain = (rollout.rescore(rollout.make_agent_counterfactuals(1 + n)) - rollout.G) / n
            credit = np.where(gain > D, gain, credit)
        return credit
