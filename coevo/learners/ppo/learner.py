"""The `ppo` learner: proximal policy optimisation."""

import numpy as np

from coevo.learners.ppo.experience import collect_experience
from coevo.learners.ppo.settings import PPOSettings
from coevo.learners.ppo.trial import PPOTrial
from coevo.learners.setup import Setup
from fitness.rollout import Rollout


class PPO(PPOSettings):
    """Trains the policies by gradient ascent on each agent's per-step credit."""

    def start(self, setup: Setup, number: int) -> PPOTrial:
        return PPOTrial(setup, number, self)

    def score_rollout(self, setup: Setup, rollout: Rollout) -> np.ndarray:
        rewards = setup.fitness.compute_step_rewards(rollout, self.gamma)
        collect_experience(rollout, rewards)
        return np.asarray(rewards.sum(axis=0))
