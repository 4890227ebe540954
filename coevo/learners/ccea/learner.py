"""The `ccea` learner: cooperative coevolution."""

from coevo.learners.ccea.settings import CoevolutionSettings
from coevo.learners.ccea.trial import CoevolutionTrial
from coevo.learners.setup import Setup


class Coevolution(CoevolutionSettings):
    """Evolves a subpopulation for each agent, whose members are evaluated in teams."""

    def start(self, setup: Setup, number: int) -> CoevolutionTrial:
        return CoevolutionTrial(setup, number, self)
