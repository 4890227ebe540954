"""The bases of learners that run for some generations and test a champion on held-out spawns."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from coevo.learners.protocol import LENGTH_MARKER, Learner, Trial, TrialLength
from coevo.learners.setup import Setup
from coevo.learners.warm_start import StartFrom
from coevo.optimisers.protocol import PositiveScale
from domains.core.component import REPLACE_ON_MERGE, Count
from domains.core.errors import InputError, check_choices

DEFAULTS_TO_SEED = "follows seed"  # marks a setting whose default is the config's `seed`


class GenerationalLearner(Learner):
    """A learner with settings for its length, its initial genes and its test schedule."""

    generations: TrialLength = 200
    initial_range: PositiveScale = 1.0
    test_every: Count = 10
    test_episodes: Count = 64
    test_seed: Annotated[NonNegativeInt, DEFAULTS_TO_SEED] = 0

    def test_spawns(
        self, setup: Setup, number: int, seed: int | None = None, episodes: int | None = None
    ) -> np.ndarray:
        seed = self.test_seed if seed is None else seed
        return super().test_spawns(setup, number, seed, episodes or self.test_episodes)

    def sample_genomes(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        """Return random genes of the given shape, uniform within ± `initial_range`."""
        return (2 * rng.random(shape, np.float32) - 1) * self.initial_range

    def is_test_scheduled(self, trial: Trial) -> bool:
        """Return whether a regular test is due after the trial's latest generation."""
        return trial.steps % self.test_every == 0

    def is_test_due(self, trial: Trial, was_finished: bool) -> bool:
        """Return whether the latest generation has a regular test, or has finished the trial.

        `was_finished` is the value of `trial.is_finished` before that generation.
        """
        return self.is_test_scheduled(trial) or (trial.is_finished and not was_finished)


class GenomeLearner(GenerationalLearner):
    """A learner that trains the genomes of `[policy]`, with a budget and warm starts."""

    budget: Annotated[int | None, Field(gt=0, le=10**15), LENGTH_MARKER] = None
    shared_genomes: bool = False
    keep_every: NonNegativeInt = 10
    start_from: Annotated[StartFrom | None, REPLACE_ON_MERGE] = None
    frozen: list[str] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthands(cls, table: dict[str, Any]) -> dict[str, Any]:
        if table.get("start_from") is False:
            table = table | {"start_from": None}
        if isinstance(table.get("frozen"), str):
            table = table | {"frozen": [table["frozen"]]}
        return table

    @classmethod
    def has_setting(cls, key: str, table: dict[str, Any]) -> bool:
        return key != "generations" or table.get("budget") is None

    @property
    def length_key(self) -> str:
        return "generations" if self.budget is None else "budget"

    def list_frozen_agents(self, setup: Setup) -> list[int]:
        """Return the indices of the learning agents whose name or kind is in `frozen`."""
        domain = setup.domain
        return [index for index in domain.agents_called(self.frozen) if domain.roster[index].learns]

    def list_trained_agents(self, setup: Setup) -> list[int]:
        """Return the indices of the learning agents that are not frozen."""
        return sorted({*setup.domain.learners.tolist()} - {*self.list_frozen_agents(setup)})

    def check_agents(self, setup: Setup) -> None:
        """Raise InputError if `frozen` has an unknown name, or if there is no agent to train."""
        super().check_agents(setup)
        learning_agents = [setup.domain.roster[index] for index in setup.domain.learners]
        kinds = [agent.kind for agent in learning_agents]
        names = [agent.name for agent in learning_agents]
        check_choices("learner.frozen", self.frozen, kinds + names, "learning agent or kind")
        if not self.list_trained_agents(setup):
            raise InputError(
                f"learner.frozen = {self.frozen} lists every agent, so none would learn; "
                "remove at least one"
            )

    def is_archive_due(self, trial: Trial) -> bool:
        """Return whether the champion of the trial's latest generation is archived."""
        return bool(self.keep_every) and trial.steps % self.keep_every == 0

    def count_archived_champions(self, episodes_per_generation: int) -> int:
        """Return roughly how many champions a finished trial has archived."""
        generation_count = (
            self.budget // episodes_per_generation if self.budget else self.generations
        )
        return generation_count // self.keep_every if self.keep_every else 0
