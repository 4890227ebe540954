"""How a fitness responds when one agent of a team is swapped, and when all the others are.

Alignment and sensitivity are the factoredness and learnability of Agogino and Tumer, "Analyzing and
Visualizing Multiagent Rewards in Dynamic and Stochastic Domains", 2008.
"""

from typing import NamedTuple

import numpy as np

from coevo.core.records import Arrays
from coevo.learners.assignment import SubpopulationAssignment
from coevo.learners.evaluation import plan_blocks, score_teams
from coevo.learners.setup import Setup
from coevo.rollouts.runner import sample_spawns

TEAM_COUNT = 16  # the number of teams sampled for each set of spawns
_ROUNDING_TOLERANCE = 1e-6  # relative to the largest value; a smaller change may be rounding


class SwapDeltas(NamedTuple):
    """The change that each swap made, as arrays [swap]. f is the fitness of the chosen agent i."""

    G: np.ndarray  # the change in G when i is swapped
    f: np.ndarray  # the change in f when i is swapped
    f_by_teammates: np.ndarray  # the change in f when all the agents but i are swapped
    G_by_teammates: np.ndarray  # the change in G when all the agents but i are swapped


def compute_silence(deltas: SwapDeltas) -> float:
    """Return the fraction of swaps that leave f unchanged, among the swaps that change G."""
    return _compute_true_fraction(deltas.f[deltas.G != 0] == 0)


def compute_alignment(deltas: SwapDeltas) -> float:
    """Return the fraction of swaps that move G and f the same way, of those that change both."""
    is_changed = (deltas.G != 0) & (deltas.f != 0)
    return _compute_true_fraction(np.sign(deltas.f[is_changed]) == np.sign(deltas.G[is_changed]))


def compute_sensitivity(deltas: SwapDeltas) -> float:
    """Return the mean change in f from swapping i, divided by that from swapping i's teammates.

    It is 0 if swapping i never changes f, and infinite if only swapping i does.
    """
    signal = abs(deltas.f).mean()
    noise = abs(deltas.f_by_teammates).mean()
    return float(signal / noise) if noise else np.inf if signal else 0.0


def _compute_true_fraction(flags: np.ndarray) -> float:
    return float(flags.mean()) if len(flags) else np.nan


class PopulationSnapshot(NamedTuple):
    """One trial's subpopulations, with the generation and fitness memory to score them with."""

    setup: Setup
    members: np.ndarray  # unscaled genomes [agent, member, gene]
    generation: int
    memory: Arrays


def compute_swap_deltas(
    snapshot: PopulationSnapshot, rng: np.random.Generator
) -> dict[str, SwapDeltas]:
    """Sample TEAM_COUNT teams, and return by kind the changes that swapping members makes.

    For each kind, the teams are evaluated again with one agent of that kind swapped, and again with
    that agent's teammates swapped. Agents that share a subpopulation count as one agent.
    """
    setup = snapshot.setup
    agent_count, population_size, _ = snapshot.members.shape
    groups = setup.learner.list_subpopulations(setup)
    assignment = SubpopulationAssignment(setup, groups)
    kinds = np.array([setup.domain.kinds[group[0]] for group in groups])

    # Member indices and masks are [subpopulation, team].
    originals = rng.integers(population_size, size=(len(groups), TEAM_COUNT))
    replacements = (originals + rng.integers(1, population_size, originals.shape)) % population_size
    variants = [originals]
    agent_masks = {}  # by kind: [agent, team], true for agent i
    for kind in dict.fromkeys(kinds.tolist()):
        swapped_indices = rng.choice(np.flatnonzero(kinds == kind), TEAM_COUNT)
        is_i = np.arange(len(groups))[:, None] == swapped_indices
        variants.append(np.where(is_i, replacements, originals))
        variants.append(np.where(is_i, originals, replacements))
        agent_masks[kind] = is_i[assignment.subpopulation_indices] & assignment.is_evolving[:, None]

    member_indices = np.hstack(variants)[assignment.subpopulation_indices]
    teams = snapshot.members[np.arange(agent_count)[:, None], member_indices]
    credit, G = _evaluate_teams(snapshot, teams, rng)
    deltas_by_kind = {}
    for kind_index, (kind, agent_mask) in enumerate(agent_masks.items()):
        rows = [0, 1 + 2 * kind_index, 2 + 2 * kind_index]  # original, i swapped, teammates swapped
        f = credit[:, rows].mean(axis=0, where=agent_mask[:, None])
        G_delta, G_delta_by_teammates = _compute_deltas(G[rows], G)
        f_delta, f_delta_by_teammates = _compute_deltas(f, G)
        deltas_by_kind[kind] = SwapDeltas(
            G_delta, f_delta, f_delta_by_teammates, G_delta_by_teammates
        )
    return deltas_by_kind


def _evaluate_teams(
    snapshot: PopulationSnapshot, teams: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return fitness [agent, variant, team] and G [variant, team], averaged over new spawns."""
    setup = snapshot.setup
    learner = setup.learner
    episode_count = learner.allowance if learner.episodes == "auto" else learner.episodes
    spawns = sample_spawns(setup.domain, rng, episode_count)
    seed = (int(rng.integers(2**32)),)
    context = {"generation": snapshot.generation, "seed": seed, "memory": snapshot.memory}
    blocks = plan_blocks(setup, teams.shape[1], episode_count)
    scores = score_teams(setup, blocks, teams, spawns, context)
    return scores.credit.reshape(len(teams), -1, TEAM_COUNT), scores.G.reshape(-1, TEAM_COUNT)


def _compute_deltas(values: np.ndarray, G: np.ndarray) -> np.ndarray:
    """Return the later rows minus the first, with 0 for changes that may be rounding error.

    The tolerance also grows with `G`: a fitness that is a difference of two Gs can contain their
    rounding error even where it should be 0.
    """
    deltas = values[1:] - values[0]
    tolerance = _ROUNDING_TOLERANCE * abs(values).max() + _ROUNDING_TOLERANCE**2 * abs(G).max()
    return np.where(abs(deltas) > tolerance, deltas, 0)
