"""Scores many teams on many spawns, split into blocks so that memory use is bounded."""

from collections.abc import Callable, Iterable, Iterator
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from coevo.core.records import Arrays
from coevo.learners.setup import Setup
from coevo.rollouts.runner import BatchLayout, roll_out
from coevo.rollouts.simulation_counts import count_simulation
from domains.core.errors import ContractError
from domains.core.metrics import check_metric_names, compute_checked_metrics
from domains.kernels.lanes import LANES
from fitness.rollout import Rollout
from fitness.shaping import Shaping

ParallelMap = Callable[[Callable[..., Any], Iterable[tuple[Any, ...]]], Iterable[Any]]

# The maximum bytes of recorded states in a block. The allocator would not reuse larger arrays.
MAX_BLOCK_BYTES = 30 * 2**20
TARGET_BLOCK_COST = 200_000_000  # about 30 ms for rovers, which amortises the dispatch to a worker

# Allocate and free one large array, which makes glibc keep freed memory from then on. Otherwise it
# returns that memory to the system, and the page faults can take a third of each generation's time.
np.empty(MAX_BLOCK_BYTES, np.uint8)


class Block(NamedTuple):
    """The range of teams and the range of spawns that one rollout covers."""

    first_team: int
    first_episode: int
    layout: BatchLayout

    @property
    def team_slice(self) -> slice:
        """The block's slice of all the teams."""
        return slice(self.first_team, self.first_team + self.layout.team_count)

    @property
    def episode_slice(self) -> slice:
        """The block's slice of all the spawns."""
        return slice(self.first_episode, self.first_episode + self.layout.episode_count)


class Scores(NamedTuple):
    """The fitness and G of some teams in each of their episodes."""

    credit_by_episode: np.ndarray  # [agent, episode, team]
    G_by_episode: np.ndarray  # [episode, team]
    set_sizes: np.ndarray | float  # [agent]
    remembered: Arrays
    collected: Arrays  # [..., episode × team]
    replayed_episode_count: int  # the extra episodes that the fitness's counterfactuals ran

    @property
    def credit(self) -> np.ndarray:
        """The shaped fitness, averaged over episodes: [agent, team]."""
        return np.asarray(self.credit_by_episode.sum(axis=1) / len(self.G_by_episode))

    @property
    def G(self) -> np.ndarray:
        """G, averaged over episodes: [team]."""
        return np.asarray(self.G_by_episode.sum(axis=0) / len(self.G_by_episode))


class Evaluation(NamedTuple):
    """The G and the metrics of some teams in each of their episodes."""

    G: np.ndarray  # [team, episode]
    metrics: Arrays  # [team, episode], by name


def _split_evenly(total: int, max_size: int, multiple: int = 1) -> Iterator[tuple[int, int]]:
    """Split `total` into as few and as equal parts as possible, and yield each start and size.

    Every size but the last is a multiple of `multiple`. None exceeds the larger of `max_size` and
    `multiple`.
    """
    part_count = -(-total // max(max_size // multiple * multiple, multiple))
    size = -(-total // (part_count * multiple)) * multiple
    return ((start, min(size, total - start)) for start in range(0, total, size))


def estimate_episode_bytes(setup: Setup) -> int:
    """Return the bytes of one episode's states, with any recorded actions and observations."""
    domain = setup.domain
    records_observations = setup.fitness.uses_observations or setup.learner.uses_observations
    records_actions = domain.keeps_actions or setup.fitness.uses_policies or records_observations
    float_count = (
        domain.action_width * records_actions + domain.observation_width * records_observations
    )
    return (domain.state_bytes + 4 * len(domain.roster) * float_count) * (domain.steps + 1)


def compute_block_capacity(setup: Setup, episode_count: int) -> int:
    """Return the maximum batch size of a block, given each team's `episode_count`."""
    domain = setup.domain
    # The unit of work is one agent sensing one other. The rest of an agent's step costs about 45.
    episode_cost = domain.steps * (45 * len(domain.roster) + domain.reachable_pair_count)
    target_size = max(TARGET_BLOCK_COST // episode_cost, 8 * LANES)
    capacity = domain.batch_limit or min(
        max(MAX_BLOCK_BYTES // estimate_episode_bytes(setup), LANES), target_size
    )
    return max(capacity, _get_min_block_size(setup, episode_count))


def _get_min_block_size(setup: Setup, episode_count: int) -> int:
    return setup.domain.batch_multiple * episode_count * setup.fitness.needs_all_episodes


def plan_blocks(setup: Setup, team_count: int, episode_count: int) -> list[Block]:
    """Split `team_count` × `episode_count` into blocks.

    The split depends only on the config, so that the number of workers cannot change a result.
    """
    domain = setup.domain
    capacity = compute_block_capacity(setup, episode_count)
    if setup.has_slow_domain:
        # An even block count keeps two workers busy, even in a small round or a test. Smaller
        # blocks would suit more workers, but every block repeats the cost of calling the policies.
        batch_size = team_count * episode_count
        block_count = 2 * -(-batch_size // (2 * capacity))
        capacity = max(-(-batch_size // block_count), _get_min_block_size(setup, episode_count))
    multiple = domain.batch_multiple
    blocks = []
    for first_team, team_span in _split_evenly(team_count, capacity // episode_count, multiple):
        for first_episode, episode_span in _split_evenly(episode_count, capacity // team_span):
            layout = BatchLayout(team_span, episode_span, multiple)
            blocks.append(Block(first_team, first_episode, layout))
    return blocks


def roll_out_block(
    setup: Setup,
    block: Block,
    genomes: np.ndarray,
    spawns: np.ndarray,
    first_spawns: np.ndarray | None = None,
    **options: Any,
) -> Rollout:
    """Roll out one block, given its `genomes` [agent, team, gene] and all `spawns` [..., episode].

    If teams have different spawns, `first_spawns` [team] gives the index of each team's first
    spawn. It covers all the teams, not just this block's.
    """
    offsets = 0 if first_spawns is None else first_spawns[block.team_slice]
    options["first_episode"] = block.first_episode + offsets
    return roll_out(setup.domain, setup.policy, genomes, spawns, block.layout, **options)


def _score_block(
    setup: Setup, block: Block, genomes: np.ndarray, spawns: np.ndarray, context: dict[str, Any]
) -> Scores:
    options: dict[str, Any] = {
        "keep_actions": setup.fitness.uses_policies,
        "record_observations": setup.fitness.uses_observations or setup.learner.uses_observations,
    }
    with count_simulation("training", block.layout.batch_size):
        rollout = roll_out_block(setup, block, genomes, spawns, **options, **context)
    with count_simulation("counterfactuals"):
        credit = setup.learner.score_rollout(setup, rollout)
    return Scores(
        block.layout.unpack_batch(credit),
        block.layout.unpack_batch(rollout.G),
        rollout.set_sizes,
        rollout.remembered,
        {name: block.layout.unpack_batch(values) for name, values in rollout.collected.items()},
        rollout.trajectory.replayed,
    )


def score_teams(
    setup: Setup,
    blocks: list[Block],
    genomes: np.ndarray,
    spawns: np.ndarray,
    context: dict[str, Any],
    parallel_map: ParallelMap | None = None,
    groups: np.ndarray | None = None,
    on_episodes: Callable[[int], None] | None = None,
) -> Scores:
    """Return the scores of the teams `genomes` [agent, team, gene] on `spawns` [..., episode].

    Every team runs on every spawn, unless `groups` [team] is given. Then the spawns are split
    equally among the groups. `parallel_map` runs the blocks on several workers. `on_episodes` is
    called with the episode count of each block once it is scored.
    """
    agent_count, team_count, _ = genomes.shape
    episode_count = count_episodes_per_team(spawns, groups)
    if groups is not None:
        context = context | {"first_spawns": groups * episode_count}
    credit = np.empty((agent_count, episode_count, team_count))
    G = np.empty((episode_count, team_count))
    set_size_sums = np.zeros(agent_count)
    replayed_episode_count = 0
    remembered: Arrays = {}
    block_arrays: list[Arrays] = []
    tasks = ((setup, block, genomes[:, block.team_slice], spawns, context) for block in blocks)
    block_scores = (parallel_map or starmap)(_score_block, tasks)
    for block, scores in zip(blocks, block_scores, strict=True):
        credit[:, block.episode_slice, block.team_slice] = scores.credit_by_episode
        G[block.episode_slice, block.team_slice] = scores.G_by_episode
        set_size_sums += scores.set_sizes * scores.G_by_episode.size
        replayed_episode_count += scores.replayed_episode_count
        block_arrays.append(scores.collected)
        for name, increment in scores.remembered.items():
            remembered[name] = remembered.get(name, 0) + increment
        if on_episodes:
            on_episodes(scores.G_by_episode.size)
    collected = _merge_collected(blocks, block_arrays, team_count, episode_count)
    return Scores(credit, G, set_size_sums / G.size, remembered, collected, replayed_episode_count)


def count_episodes_per_team(spawns: np.ndarray, groups: np.ndarray | None) -> int:
    """Return how many of `spawns` [..., episode] each team runs on."""
    return int(spawns.shape[-1] // (1 if groups is None else groups.max() + 1))


def _merge_collected(
    blocks: list[Block], block_arrays: list[Arrays], team_count: int, episode_count: int
) -> Arrays:
    """Join the arrays that the blocks collected, as [..., episode × team].

    The order of the episodes does not depend on how the batch was split.
    """
    merged: Arrays = {}
    templates = {name: values for arrays in block_arrays for name, values in arrays.items()}
    for name, template in templates.items():
        array = np.empty((*template.shape[:-2], episode_count, team_count), template.dtype)
        for block, arrays in zip(blocks, block_arrays, strict=True):
            if name not in arrays or arrays[name].shape[:-2] != template.shape[:-2]:
                raise ContractError(
                    f"the rollouts of one round differ in whether they collect {name!r}, or in its "
                    "shape; call `rollout.collect` in every rollout, with the same leading axes"
                )
            array[..., block.episode_slice, block.team_slice] = arrays[name]
        merged[name] = array.reshape(*template.shape[:-2], episode_count * team_count)
    return merged


def sample_learned_state(rollout: Rollout, fitness: Shaping) -> Arrays:
    """Return a sample of what a fitness's built-in components learn from one scored rollout.

    The regression check uses this to detect changes to their code. A user's component is excluded,
    since it may expect a whole round. Changes to it are detected by its files' digests instead.
    """
    collected = {name: values[..., rollout.real] for name, values in rollout.collected.items()}
    learnt: Arrays = {}
    for component in fitness.credit_components:
        if type(component).__module__.startswith("fitness."):
            learnt |= component.learn(rollout.domain, rollout.memory, collected)
    return {name: np.ravel(values)[:: np.size(values) // 64 + 1] for name, values in learnt.items()}


def _evaluate_block(
    setup: Setup, block: Block, genomes: np.ndarray, spawns: np.ndarray, with_metrics: bool
) -> Evaluation:
    keep_actions = with_metrics and setup.domain.has_custom_metrics
    with count_simulation("tests", block.layout.batch_size):
        rollout = roll_out_block(setup, block, genomes, spawns, keep_actions=keep_actions)
    unpack_batch = block.layout.unpack_batch
    G = unpack_batch(rollout.G).T
    metrics = compute_checked_metrics(rollout.trajectory) if with_metrics else {}
    return Evaluation(G, {name: unpack_batch(values).T for name, values in metrics.items()})


def evaluate_teams(
    setup: Setup,
    blocks: list[Block],
    genomes: np.ndarray,
    spawns: np.ndarray,
    parallel_map: ParallelMap | None = None,
    with_metrics: bool = True,
) -> Evaluation:
    """Return G and the metrics of the teams `genomes` [agent, team, gene], without any fitness."""
    G = np.empty((genomes.shape[1], spawns.shape[-1]))
    metrics: Arrays | None = None
    tasks = ((setup, block, genomes[:, block.team_slice], spawns, with_metrics) for block in blocks)
    block_results = (parallel_map or starmap)(_evaluate_block, tasks)
    for block, result in zip(blocks, block_results, strict=True):
        if metrics is None:
            metrics = {name: np.empty_like(G) for name in result.metrics}
        check_metric_names(setup.domain, metrics, result.metrics)
        G[block.team_slice, block.episode_slice] = result.G
        for name, values in result.metrics.items():
            metrics[name][block.team_slice, block.episode_slice] = values
    return Evaluation(G, metrics or {})


def evaluate_team_returns(
    setup: Setup, blocks: list[Block], genomes: np.ndarray, spawns: np.ndarray
) -> np.ndarray:
    """Return G [team, episode] of the teams `genomes` [agent, team, gene], without any fitness."""
    return evaluate_teams(setup, blocks, genomes, spawns, with_metrics=False).G
