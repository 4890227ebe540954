"""Forms a round's teams from the members of the subpopulations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coevo.learners.ccea.settings import CoevolutionSettings

_ALL_TEAMS = slice(None)


class TeamAssignment(NamedTuple):
    """The teams of one round.

    Attributes:
        candidates: [subpopulation, candidate, gene]: the members, then any hall-of-fame genome.
        candidate_indices: [subpopulation, team]: the candidate that is in each team.
        evaluation_team_indices: [subpopulation, shuffle, member]: the teams that determine each
            member's fitness.
    """

    candidates: np.ndarray
    candidate_indices: np.ndarray
    evaluation_team_indices: np.ndarray

    def gather_genomes(self, team_indices: np.ndarray | slice = _ALL_TEAMS) -> np.ndarray:
        """Return a copy of the teams' scaled genomes: [subpopulation, team, gene]."""
        subpopulation_indices = np.arange(len(self.candidates))[:, None]
        return self.candidates[subpopulation_indices, self.candidate_indices[:, team_indices]]


def form_random_teams(
    genomes: np.ndarray,
    shuffle_count: int,
    elite_team_count: int,
    rng: np.random.Generator,
    aligned_pools: Sequence[list[int]] = (),
) -> TeamAssignment:
    """Return random teams, with each of `genomes` [subpopulation, member, gene] in `shuffle_count`.

    The first `elite_team_count` teams are not shuffled, so that elite teams stay together. The
    subpopulations in each of `aligned_pools` are shuffled alike.
    """
    subpopulation_count, population_size, _ = genomes.shape
    indices = np.empty((subpopulation_count, shuffle_count, population_size), np.intp)
    indices[:] = np.arange(population_size)
    for shuffled in indices[:, 0, elite_team_count:], indices[:, 1:]:
        if shuffled.size:
            rng.permuted(shuffled, axis=-1, out=shuffled)
    for first_index, *other_indices in aligned_pools:
        for index in other_indices:
            indices[index] = indices[first_index]
    shuffle_offsets = np.arange(0, shuffle_count * population_size, population_size)
    team_indices = indices.argsort(axis=-1) + shuffle_offsets[:, None]
    return TeamAssignment(genomes, indices.reshape(subpopulation_count, -1), team_indices)


def form_hall_of_fame_teams(genomes: np.ndarray, hall_of_fame: np.ndarray) -> TeamAssignment:
    """Return a team for each member: `hall_of_fame` [subpopulation, gene], with that member
    substituted into it. Team 0 is the hall-of-fame team itself."""
    subpopulation_count, population_size, _ = genomes.shape
    candidates = np.concatenate([genomes, hall_of_fame[:, None]], axis=1)
    team_indices = 1 + np.arange(subpopulation_count * population_size).reshape(genomes.shape[:2])
    indices = np.full((subpopulation_count, 1 + team_indices.size), population_size)
    np.put_along_axis(indices, team_indices, np.arange(population_size), axis=1)
    return TeamAssignment(candidates, indices, team_indices[:, None])


class TeamFormation:
    """Forms teams as `settings` specifies, and maps their results back to their members.

    Attributes:
        hall_of_fame: [subpopulation, gene]: the scaled genomes of the last round's best team. It is
            used and updated only if `settings.hall_of_fame` is set.
        aligned_pools: Lists of subpopulations whose members with equal indices share their teams.
    """

    def __init__(
        self,
        settings: CoevolutionSettings,
        hall_of_fame: np.ndarray,
        aligned_pools: list[list[int]],
    ) -> None:
        self.settings = settings
        self.aligned_pools = aligned_pools
        self.hall_of_fame = hall_of_fame

    def form_teams(self, genomes: np.ndarray, rng: np.random.Generator) -> TeamAssignment:
        """Return a round's teams, given the members' `genomes` [subpopulation, member, gene]."""
        settings = self.settings
        if settings.hall_of_fame:
            return form_hall_of_fame_teams(genomes, self.hall_of_fame)
        elite_team_count = settings.optimiser.elite_team_count
        return form_random_teams(
            genomes, settings.teams_per_individual, elite_team_count, rng, self.aligned_pools
        )

    def compute_member_fitness(self, teams: TeamAssignment, credit: np.ndarray) -> np.ndarray:
        """Return the fitness [subpopulation, member], given `credit` [subpopulation, team]."""
        by_shuffle = credit[np.arange(len(credit))[:, None, None], teams.evaluation_team_indices]
        if self.settings.team_fitness == "best":
            return by_shuffle.max(axis=1)
        return by_shuffle.sum(axis=1) / by_shuffle.shape[1]

    def preserve_best_teams(
        self, teams: TeamAssignment, G: np.ndarray, offspring: np.ndarray
    ) -> None:
        """Update the hall of fame, and copy the elite teams over the first members of `offspring`
        [subpopulation, member, gene]. Teams are ranked by `G` [team]."""
        if self.settings.hall_of_fame:
            self.hall_of_fame = teams.gather_genomes(G.argmax(keepdims=True))[:, 0]
        if elite_team_count := self.settings.optimiser.elite_team_count:
            elite_team_indices = np.argsort(-G, kind="stable")[:elite_team_count]
            offspring[:, :elite_team_count] = teams.gather_genomes(elite_team_indices)
