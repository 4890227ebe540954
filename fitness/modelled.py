"""D_MODEL: a difference reward from a model of the team's reward, which needs no extra episode.

    D_MODEL_i = G − β Σ_j (1 − w_ij) F_j

F_j, from `fitness.models.reward_model`, is teammate j's contribution to G. w_ij, from
`fitness.models.dependence`, is the dependence between the actions and observations of i and j, and
w_ii is 1. So the contributions of independent teammates are subtracted, and the agent keeps the
rest of G. β, from 0 to 1, is the regression slope of G on Σ_j F_j among teams that share a spawn.
It is measured on episodes that the model had not yet been fitted to.
"""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from domains.core.prefixes import accumulate_rewards
from domains.core.protocol import Domain
from domains.core.reference_digests import reference_implementation
from fitness.fallbacks import record_fallback
from fitness.models import dependence, reward_model
from fitness.models.transitions import (
    STEPS_PER_EPISODE,
    collect_training_data,
    get_training_data,
    subtract_spawn_means,
)
from fitness.protocol import Fitness
from fitness.rollout import Arrays, Rollout
from fitness.running import RunningRollout, split_credit

REFIT_INTERVAL = 4  # generations between fits, while all agents depend on each other
_OUTCOMES_KEY = "D_MODEL.outcomes"
_SLOPE_KEY = "D_MODEL.slope"


class ModelledDifference(Fitness):
    """G, minus the modelled contributions of the teammates that an agent is independent of."""

    uses_policies: ClassVar[bool] = False
    uses_observations: ClassVar[bool] = True
    fallback: ClassVar[str] = "G"

    @reference_implementation("68ffd6973bfd")
    def credit(self, rollout: Rollout) -> np.ndarray:
        independence = 1 - dependence.compute_dependence(rollout.domain, rollout.memory)
        is_due = rollout.generation < REFIT_INTERVAL or rollout.generation % REFIT_INTERVAL == 0
        if is_due or independence.any():
            collect_training_data(rollout)
        credit = np.tile(rollout.G, (len(independence), 1))
        if independence.any() and reward_model.is_fitted(rollout.memory):
            contributions = reward_model.predict_contributions(rollout)
            rollout.collect(_OUTCOMES_KEY, _list_outcomes(rollout, contributions))
            variance, covariance = rollout.memory.get(_SLOPE_KEY, (1, 1))
            slope = np.clip(covariance / variance, 0, 1) if variance else 0
            credit = credit - slope * independence @ contributions
        equals_G = (credit == rollout.G).reshape(-1, rollout.trajectory.batch).all(axis=0)
        record_fallback(rollout, self.fallback, equals_G)
        return credit

    def compute_step_credit(self, rollout: Rollout) -> np.ndarray:
        def compute_running_credit(running_rollout: RunningRollout) -> np.ndarray:
            # G must be exact at every state, as F is, and without the initial state's score.
            running_rollout.G = accumulate_rewards(running_rollout.step_rewards)[:, None]
            return ModelledDifference.credit(self, running_rollout)

        # No two of PPO's episodes share a spawn, so β and w are measured across all of them.
        pooled_rollout = replace(rollout, episode=np.zeros_like(rollout.episode))
        return split_credit(pooled_rollout, compute_running_credit)

    def estimate_memory(self, domain: Domain, episode_count: int, batch_size: int) -> int:
        step_bytes = 4 * len(domain.roster) * (2 * domain.observation_width + domain.action_width)
        # The transitions are held by each rollout, concatenated, and then filtered.
        data_bytes = 3 * STEPS_PER_EPISODE * episode_count * step_bytes
        models = dependence, reward_model
        return data_bytes + sum(model.estimate_memory(domain, episode_count) for model in models)

    def learn(self, domain: Domain, memory: Arrays, collected: Arrays) -> Arrays:
        if not (data := get_training_data(collected)):
            return {}
        updates = dependence.update_statistics(memory, data)
        # The reward model is used only if some agents are independent.
        if dependence.compute_dependence(domain, updates).min() < 1:
            updates |= reward_model.update_model(domain, memory, data)
        if (outcomes := collected.get(_OUTCOMES_KEY)) is not None:
            deviations = subtract_spawn_means(outcomes[:2], outcomes[2])  # of Σ_j F_j and of G
            moments = deviations @ deviations[0]
            updates[_SLOPE_KEY] = moments + reward_model.DECAY * memory.get(_SLOPE_KEY, 0)
        return updates


def _list_outcomes(rollout: Rollout, contributions: np.ndarray) -> list[np.ndarray]:
    """Return each episode's Σ_j F_j, G and spawn index, from which β is estimated."""
    if isinstance(rollout, RunningRollout):
        return [contributions[-1].sum(axis=0), rollout.G[-1, 0], rollout.episode]
    return [contributions.sum(axis=0), rollout.G, rollout.episode]
