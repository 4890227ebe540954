"""One trial of cooperative coevolution, which advances a generation at a time."""

import json
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from pydantic import BaseModel

from coevo.core.records import Arrays, select_by_prefix
from coevo.learners.assignment import SubpopulationAssignment
from coevo.learners.ccea.champions import ChampionSelector
from coevo.learners.ccea.generation_log import GenerationLogger
from coevo.learners.ccea.inheritance import WarmStart
from coevo.learners.ccea.pools import Pooling
from coevo.learners.ccea.regression_scorer import RegressionScorer
from coevo.learners.ccea.rounds import RoundController
from coevo.learners.ccea.settings import CoevolutionSettings
from coevo.learners.ccea.team_formation import TeamAssignment, TeamFormation
from coevo.learners.evaluation import Scores
from coevo.learners.protocol import Trial
from coevo.learners.scaling import Scaling
from coevo.learners.setup import Setup
from coevo.learners.warm_start import WarmStartGenomes
from domains.core.errors import InputError

# The keys of a trial's random streams. Key 2 is `protocol.COUNTERFACTUAL_STREAM`.
_SPAWN_STREAM = 0
_VARIATION_STREAM = 1
_SCALING_STREAM = 3
_FROZEN_STREAM = 4
_WARM_START_STREAM = 5


class GenerationResult(NamedTuple):
    """The results of one generation, as `step` returns them."""

    number: int
    fitness: np.ndarray  # the shaped fitness in the last round: [subpopulation, member]
    G: float | None  # the champion's G on held-out spawns, or None if it was not tested


class Scorer(Protocol):
    """The methods of `Trial` with which `step` evaluates teams."""

    def score(self, teams: np.ndarray, spawns: np.ndarray, groups: np.ndarray | None) -> Scores: ...

    def test(self, team: np.ndarray, scheduled: bool) -> float: ...


class CoevolutionTrial(Trial):
    """One run of cooperative coevolution.

    Attributes:
        champion: The unscaled network weights [agent, gene] of the team that was last tested.
        subpopulations: The members, as scaled genes (see `coevo.learners.scaling`), and the
            optimiser's states.
        scorer: Replaces the trial's own `score` and `test` in `step`, unless it is None.
    """

    def __init__(self, setup: Setup, number: int, settings: CoevolutionSettings) -> None:
        super().__init__(setup, number)
        self.settings = settings
        self.scorer: Scorer | None = None
        self.needs_warm_start = settings.start_from is not None
        self.round_index = 0
        self.rng = self.stream(_VARIATION_STREAM)
        self.spawn_rng = self.stream(_SPAWN_STREAM)

        groups = settings.list_subpopulations(setup)
        pooling = Pooling.from_settings(settings, setup)
        self.optimiser, self.pools, self.partial_pools = pooling
        self.assignment = SubpopulationAssignment(setup, groups, settings.list_frozen_agents(setup))
        self.scaling = Scaling(setup, self.assignment, settings.list_pool_agents(setup))
        # The scaling that `untrained_team` calibrated, and its episode count.
        self._cached_calibration: tuple[Scaling, int] | None = None
        bias_indices = self.scaling.list_bias_indices()
        self.rounds = RoundController(setup, settings, self.assignment, pooling, bias_indices)
        self.champion_selector = ChampionSelector(settings, self.pools)
        self.logger = GenerationLogger(self.assignment, self.optimiser)

        frozen_genomes = self.assignment.frozen_genomes
        frozen_genomes[:] = settings.sample_genomes(
            self.stream(_FROZEN_STREAM), *frozen_genomes.shape
        )
        self._initial_genomes = self.scaling.scale_initial_genomes(
            settings.sample_genomes(self.rng, len(groups), settings.population, setup.genes)
        )
        for pool in self.partial_pools:  # every offset starts at 0
            self._initial_genomes[pool] = self._initial_genomes[pool[0]]
        self._initialise_subpopulations(self._initial_genomes.copy())

    def _initialise_subpopulations(self, genomes: np.ndarray) -> None:
        roster = self.setup.domain.roster
        genome_sizes = np.array(
            [self.setup.policy.genome_size(roster[agents[0]]) for agents in self.assignment.groups]
        )
        self.team_formation = TeamFormation(self.settings, genomes[:, 0].copy(), self.partial_pools)
        self.champion = self.assignment.build_team_genomes(genomes[:, :1])[:, 0].copy()
        self.subpopulations = self.optimiser.initialise_subpopulations(
            genomes, genome_sizes, self.rng
        )

    @property
    def genomes(self) -> np.ndarray:
        """The scaled genomes that the optimiser works on: [subpopulation, member, gene]."""
        return self.subpopulations.genomes

    def step(self) -> GenerationResult:
        """Run one generation: a few rounds of evaluation and update, and then a test if due."""
        if self.needs_warm_start:
            raise InputError("learner.start_from needs `coevo.train` or `coevo.start`")
        scorer = self.scorer or self
        was_finished = self.is_finished
        self.steps += 1
        self._calibrate_scaling(self.steps)

        round_scores = []
        for round_index, episode_count in enumerate(self.rounds.plan_rounds()):
            self.round_index = round_index

            # Sample the spawns. The optimiser sampled the members in its last update.
            spawns = self.rounds.sample_spawns(episode_count, self.spawn_rng)
            parents = self.subpopulations

            # Form teams.
            teams = self.team_formation.form_teams(parents.genomes, self.rng)

            # Evaluate the teams, and give each member its agents' credit in its teams.
            scores = scorer.score(self._decode_teams(teams), spawns, self.rounds.spawn_groups)
            credit = self.rounds.compute_selection_credit(scores)
            fitness = self.team_formation.compute_member_fitness(teams, credit)
            round_scores.append(scores)

            # Update the subpopulations, and preserve the best teams.
            self.rounds.prepare_optimiser_states(parents.states, episode_count)
            self.subpopulations = self.optimiser.update_subpopulations(parents, fitness, self.rng)
            self.team_formation.preserve_best_teams(teams, scores.G, self.genomes)

        self.append_records("log", **self.logger.build_row(self.steps, round_scores, parents))
        test_G = self._update_champion(scorer, parents.genomes, fitness, was_finished)
        if self.rounds.centres_credit:  # the caller gets the fitness before centring
            credit = self.assignment.average_by_subpopulation(scores.credit)
            fitness = self.team_formation.compute_member_fitness(teams, credit)
        return GenerationResult(self.steps, fitness, test_G)

    def _decode_teams(self, teams: TeamAssignment) -> np.ndarray:
        """Return the weights [agent, team, gene] of `teams`, decoding each candidate only once."""
        decoded_teams = teams._replace(candidates=self.scaling.decode_genomes(teams.candidates))
        return self.assignment.build_team_genomes(decoded_teams.gather_genomes())

    def _update_champion(
        self, scorer: Scorer, genomes: np.ndarray, fitness: np.ndarray, was_finished: bool
    ) -> float | None:
        """Test and archive the champion if each is due. Return its G, or None if it is not tested.

        `genomes` [subpopulation, member, gene] are the last round's members, which had `fitness`.
        """
        is_test_due = self.settings.is_test_due(self, was_finished)
        is_archive_due = self.settings.is_archive_due(self)
        if not (is_test_due or is_archive_due):
            return None
        selected = self.champion_selector.select_genomes(genomes, fitness, self.subpopulations)
        champion = self.scaling.decode_teams(selected[:, None])[:, 0]
        test_G = None
        if is_test_due:
            self.champion = champion
            test_G = scorer.test(champion, self.settings.is_test_scheduled(self))
        if is_archive_due:
            self.keep(champion)
        return test_G

    def _calibrate_scaling(self, generation: int) -> None:
        if self._cached_calibration:
            self.scaling, episode_count = self._cached_calibration
            self._cached_calibration = None
        else:
            make_rng = partial(self.stream, _SCALING_STREAM)
            episode_count = self.scaling.calibrate_if_due(generation, self.genomes, make_rng)
        self.episodes += episode_count

    def get_rollout_context(self) -> dict[str, Any]:
        context = super().get_rollout_context()
        if self.round_index:
            context["seed"] = (*context["seed"], self.round_index)
        return context

    def untrained_team(self) -> np.ndarray:
        """Return each subpopulation's first member, with the scaling that generation 1 will use.

        The calibrated scaling is cached until generation 1, which counts its episodes.
        """
        scaling = Scaling(self.setup, self.assignment, self.scaling.pool_agents)
        make_rng = partial(self.stream, _SCALING_STREAM)
        self._cached_calibration = scaling, scaling.calibrate_if_due(1, self.genomes, make_rng)
        first_members = self.genomes[:, :1].copy()
        for pool in self.pools + self.partial_pools:
            first_members[pool] = first_members[pool[0]]
        self.champion = scaling.decode_teams(first_members)[:, 0].copy()
        return self.champion

    def members(self) -> np.ndarray:
        if not self.steps:
            self._calibrate_scaling(1)
        return self.scaling.decode_teams(self.genomes)

    def inherit_genomes(self, source: WarmStartGenomes) -> None:
        warm_start = WarmStart(self.setup, source, self.assignment)
        self.assignment.set_frozen_genomes(warm_start.champion)
        self._calibrate_scaling(1)
        genomes = warm_start.encode_members(
            self.scaling, self._initial_genomes, self.stream(_SCALING_STREAM, 0)
        )
        warm_start.select_pool_policies(
            genomes, self.pools, partial(self.stream, _WARM_START_STREAM)
        )
        self.episodes += warm_start.episode_count
        self._initialise_subpopulations(genomes)
        self.champion = warm_start.champion
        self.needs_warm_start = False
        self.test(self.champion)
        self.keep(self.champion)

    def compute_regression_outputs(self) -> Arrays:
        """Run `step` with a `RegressionScorer`, and return its sample and the step's results."""
        scorer = RegressionScorer(self, deepcopy(self.spawn_rng), self.settings.allowance)
        self.scorer = scorer
        self.settings = BaseModel.model_copy(self.settings, update={"test_every": 1})
        self.needs_warm_start = False
        self.step()
        return scorer.sample | {
            "step/offspring": self.genomes[:4, -16:, :64],
            "step/champions": self.champion[:4, :64],
            "step/rounds": np.array(scorer.episode_counts),
            "step/diversity": self.records["log.diversity"][0, :4],
        }

    def snapshot(self) -> Arrays:
        rng_states = [rng.bit_generator.state for rng in (self.spawn_rng, self.rng)]
        return {
            "genomes": self.genomes,
            "champion": self.champion,
            "hall_of_fame": self.team_formation.hall_of_fame,
            "streams": np.array(json.dumps(rng_states)),
            **self.scaling.snapshot(),
            **self.rounds.snapshot(),
            **{
                f"optimiser.{index}.{key}": array
                for index, state in enumerate(self.subpopulations.states)
                for key, array in state.items()
            },
        }

    def restore(self, state: Arrays) -> None:
        states: list[Arrays] = [{} for _ in self.assignment.groups]
        for name, array in select_by_prefix(state, "optimiser.").items():
            index, _, key = name.partition(".")
            states[int(index)][key] = array
        self.subpopulations = self.subpopulations._replace(genomes=state["genomes"], states=states)
        self.champion = state["champion"]
        self.assignment.set_frozen_genomes(self.champion)
        self.team_formation.hall_of_fame = state["hall_of_fame"]
        self.needs_warm_start = False
        self._cached_calibration = None
        rng_states = json.loads(str(state["streams"]))
        self.spawn_rng.bit_generator.state, self.rng.bit_generator.state = rng_states
        self.scaling.restore(state)
        self.rounds.restore(state)
