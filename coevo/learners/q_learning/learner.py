"""The learner that `learner.type = "q-learning"` chooses."""

from coevo.learners.q_learning.settings import QSettings
from coevo.learners.q_learning.trial import QTrial
from coevo.learners.setup import Setup


class QLearning(QSettings):
    """Independent Q-learning: each agent learns its own Q-table from a reward at every step."""

    def start(self, setup: Setup, number: int) -> QTrial:
        return QTrial(setup, number, self)
