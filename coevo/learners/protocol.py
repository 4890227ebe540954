"""The interfaces of a learning algorithm (`Learner`) and of one run of it (`Trial`)."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np

from coevo.core.records import METRIC_PREFIX, Arrays, MetricSpec, select_by_prefix
from coevo.learners.evaluation import (
    Block,
    ParallelMap,
    Scores,
    count_episodes_per_team,
    evaluate_teams,
    plan_blocks,
    score_teams,
)
from coevo.learners.setup import Setup, make_rng
from coevo.learners.warm_start import WarmStartGenomes
from coevo.policies.protocol import Policy
from coevo.rollouts.runner import sample_spawns
from domains.core.component import Component, Count
from domains.core.errors import InputError
from domains.core.metrics import check_metric_names
from fitness.fallbacks import get_fallback_columns
from fitness.rollout import Rollout

LENGTH_MARKER = "length"
# Marks the setting that may be increased when a run is resumed.
TrialLength = Annotated[Count, LENGTH_MARKER]
COUNTERFACTUAL_STREAM = 2  # the key of the random stream that fitnesses draw from


class Team(NamedTuple):
    """A trained team: its policy, and each agent's genome."""

    policy: Policy
    genomes: np.ndarray  # [agent, gene]


class Learner(Component):
    """A learning algorithm. Its annotated fields are its settings in `[learner]`.

    A subclass needs a setting called `generations`, and defines `start`, which returns a `Trial`.
    The other methods are optional. In all of them, `setup` is the condition's `Setup`.

    Attributes:
        measure: A class attribute that says what a step and the curve are called, and over how many
            points a trial's final value and convergence are measured.
        has_policy: A class attribute. It is False if the learner defines its own policy, as
            Q-learning does, and so takes no `[policy]` table.
        default_hidden: A class attribute that replaces the default of an MLP's `hidden`, or None.
        uses_observations: A class attribute. Set it to True if `score_rollout` reads observations,
            so that training rollouts record them.
    """

    builtins: ClassVar[dict[str, str]] = {
        "ccea": "coevo.learners.ccea.learner:Coevolution",
        "ppo": "coevo.learners.ppo.learner:PPO",
        "q-learning": "coevo.learners.q_learning.learner:QLearning",
        "random": "coevo.learners.random_teams:RandomTeams",
    }
    measure: ClassVar[MetricSpec] = MetricSpec("generation", "held-out G", 1, 5, 3)
    has_policy: ClassVar[bool] = True
    default_hidden: ClassVar[tuple[int, ...] | None] = None
    uses_observations: ClassVar[bool] = False
    # What the user can lower if `estimate_memory` exceeds the memory limit.
    memory_hint: ClassVar[str] = "the steps or team size"

    @property
    def length_key(self) -> str:
        """The name of the setting that gives a trial's length: "generations" by default."""
        return "generations"

    @property
    def length(self) -> int:
        """The length of a trial, which is the value of the setting that `length_key` names."""
        if not hasattr(self, self.length_key):
            raise InputError(f"learner.type: {self.label} needs a setting `{self.length_key}`")
        return int(getattr(self, self.length_key))

    def list_subpopulations(self, setup: Setup) -> list[list[int]]:
        """Return, for each subpopulation, the indices of the agents that it supplies genomes for.

        The default is an empty list, for a learner whose trials have no population of `members`.
        """
        return []

    @abstractmethod
    def start(self, setup: Setup, number: int) -> Trial:
        """Return a new `Trial` of `setup` that has taken no step. `number` is the trial's index."""

    def check(self, setup: Setup) -> None:
        """Raise InputError if this learner cannot work with the other components of `setup`."""
        setup.fitness.check(setup.domain)
        self.check_agents(setup)

    def check_agents(self, setup: Setup) -> None:
        """Raise InputError if `setup` has no agent to train."""
        if not len(setup.domain.learners):
            raise InputError("domain: no agent learns, so there is nothing to train")

    def score_rollout(self, setup: Setup, rollout: Rollout) -> np.ndarray:
        """Return each agent's credit [agent, batch] in one of the rollouts of `Trial.score`.

        By default it is that of `setup.fitness`. An override may also pass arrays to
        `rollout.collect`, which the result of `Trial.score` then has in `collected`.
        """
        return setup.fitness.credit(rollout)

    def team(self, setup: Setup, state: Arrays) -> Team:
        """Return the trained team in the saved `state` of a trial of `setup`.

        The result is `(policy, genomes)`, with genomes as [agent, gene]. By default they are
        `setup.policy` and `state["champion"]`.
        """
        return Team(setup.policy, state["champion"])

    def test_spawns(
        self, setup: Setup, number: int, seed: int | None = None, episodes: int | None = None
    ) -> np.ndarray:
        """Return the held-out spawns [..., episode] on which a trial's team is tested.

        By default they are the same for every trial and condition, and come from a random stream
        that training never uses.

        Args:
            setup: The condition's components.
            number: The trial's index.
            seed: The seed of the spawns, or None for the run's own.
            episodes: The number of spawns to sample, or None for the run's own number.
        """
        return sample_spawns(setup.domain, make_rng(seed or 0), episodes or 64)

    def count_episodes_per_step(self, setup: Setup) -> int:
        """Return how many training episodes every step of a trial runs.

        A trial records any episodes beyond these in its curve, as `extra_episodes`.
        """
        return 0

    def estimate_memory(self, setup: Setup) -> int:
        """Return roughly how many bytes one trial needs."""
        return 2**27

    def count_tasks_per_step(self, setup: Setup) -> int:
        """Return how many workers can share the work of one step of one trial."""
        return 1


class Trial(ABC):
    """One run of a learner. A subclass defines `step`, `snapshot` and `restore`.

    Draw all random numbers from `stream`, so that they depend only on the seed and the trial's
    number. Train with `score`, and add points to the learning curve with `test`.

    Args:
        setup: The condition's `Setup`, which is kept as `self.setup`.
        number: The trial's index within its condition, which is kept as `self.number`.

    Attributes:
        steps: How many generations (or Q-learning episodes) are done. `step` must increase it.
        episodes: How many training episodes have been run. `score` increases it.
        memory: The arrays that the fitness has accumulated and learnt, by name. `score` updates it.
        share: A function like `itertools.starmap` that runs on several workers, or None if the
            trial has only one. `score` and `test` use it.
        on_episodes: A function that `score` calls with the number of episodes that have just
            finished, to show progress within a step, or None.
    """

    def __init__(self, setup: Setup, number: int) -> None:
        self.setup = setup
        self.number = number
        self.steps = 0
        self.episodes = 0
        self.memory: Arrays = {}
        self.share: ParallelMap | None = None
        self.on_episodes: Callable[[int], None] | None = None
        self._columns: dict[str, list[np.ndarray]] = defaultdict(list)
        self._block_cache: dict[tuple[int, int], list[Block]] = {}
        self._metric_names: list[str] | None = None  # as of the first test

    @abstractmethod
    def step(self) -> Any:
        """Train for a short while, usually one generation, and add the number done to `steps`.

        The last step of a trial must call `test`.
        """

    @abstractmethod
    def snapshot(self) -> Arrays:
        """Return a dict of the arrays that `restore` needs to continue this trial exactly.

        Leave out `steps`, `episodes` and `memory`, which `save` adds. Commands load the key
        `champion` [agent, gene] as the trained team, unless `Learner.team` is overridden.
        """

    @abstractmethod
    def restore(self, state: Arrays) -> None:
        """Set the trial's state from `state`, which holds the arrays that `snapshot` returned."""

    def members(self) -> np.ndarray:
        """Return the unscaled genomes of each agent's subpopulation: [agent, member, gene].

        By default the champion is the only member.
        """
        return np.asarray(self.setup.learner.team(self.setup, self.snapshot()).genomes)[:, None]

    def inherit_genomes(self, source: WarmStartGenomes) -> None:
        """Start from another trial's genomes. Define this to support `start_from`.

        It is called before the first step.

        Args:
            source: The source trial's unscaled `members` [source agent, member, gene] and
                `champion` [source agent, gene]. Its `stand_ins` [agent] gives the index of each
                agent's source agent, or -1 for an agent that is initialised at random.
        """
        raise NotImplementedError

    @property
    def progress(self) -> int:
        """How much of the learner's `length` is done: `episodes` under a `budget`, else `steps`."""
        return self.episodes if self.setup.learner.length_key == "budget" else self.steps

    @property
    def is_finished(self) -> bool:
        """Whether the trial has taken a step, and has reached the learner's `length`."""
        # The episodes that prepare a warm start can use up a budget before the first step.
        return bool(self.steps and self.progress >= self.setup.learner.length)

    def stream(self, *purpose: int) -> np.random.Generator:
        """Return a new random number generator, seeded by the run's seed, the trial's number and
        the integers `purpose`. The same `purpose` always gives the same numbers."""
        return make_rng(self.setup.seed, self.number, *purpose)

    def score(
        self,
        teams: np.ndarray,
        spawns: np.ndarray,
        groups: np.ndarray | None = None,
        exploration_noise: np.ndarray | None = None,
    ) -> Scores:
        """Run training episodes, and return the teams' fitness and G.

        This also adds to `episodes`, and lets the fitness learn from the rollouts.

        Args:
            teams: The genomes, as [agent, team, gene].
            spawns: [..., episode], from `Domain.spawn`. By default every team runs on every spawn.
            groups: int [team], which numbers groups of teams from 0. If it is given, the spawns are
                split equally among the groups, and each team runs on only its group's spawns.
            exploration_noise: [step, agent, action, episode], which is added to the policies'
                outputs before `Policy.bound_outputs`.

        Returns:
            An object with `credit` [agent, team], the mean shaped fitness, and `G` [team], the mean
            team reward.
        """
        blocks = self._get_blocks(teams.shape[1], count_episodes_per_team(spawns, groups))
        context = self.get_rollout_context() | {"exploration_noise": exploration_noise}
        scores = score_teams(
            self.setup, blocks, teams, spawns, context, self.share, groups, self.on_episodes
        )
        self.episodes += scores.G_by_episode.size + scores.replayed_episode_count
        for name, increment in scores.remembered.items():
            self.memory = self.memory | {name: self.memory.get(name, 0) + increment}
        self.memory = self.setup.fitness.learn(self.setup.domain, self.memory, scores.collected)
        return scores

    def test(self, team: np.ndarray, scheduled: bool = True) -> float:
        """Evaluate `team` [agent, gene] on the held-out spawns, add its mean G and the means of the
        domain's metrics to the curve, and return the mean G.

        Pass `scheduled=False` for a test that is made only because the trial ends here. Such a test
        is dropped if the trial is later extended.
        """
        spawns = self._test_spawns
        blocks = self._get_blocks(1, spawns.shape[-1])
        evaluation = evaluate_teams(self.setup, blocks, team[:, None], spawns, self.share)
        G = evaluation.G.mean()
        # Episodes that were run to prepare a trial count towards its first step.
        extra_episode_count = (
            self.episodes - self.steps * self._episodes_per_step if self.steps else 0
        )
        if not self.steps:  # a learner's own test of its first team replaces the automatic one
            self._clear_records("curve.", "kept.")
        self.append_records(
            "curve",
            step=[self.steps],
            scheduled=[scheduled],
            G=[G],
            extra_episodes=[extra_episode_count],
        )
        self._record_metrics({name: [values.mean()] for name, values in evaluation.metrics.items()})
        fallbacks = get_fallback_columns(self.setup.fitness.credit_components, self.memory)
        self.append_records("curve", **fallbacks)
        return float(G)

    def _record_metrics(self, metrics: dict[str, Any]) -> None:
        """Add each metric's values [row] to the rows that were just appended to the curve."""
        if self._metric_names is None:
            self._metric_names = list(metrics)
        check_metric_names(self.setup.domain, self._metric_names, metrics)
        self.append_records("curve", **{METRIC_PREFIX + name: metrics[name] for name in metrics})

    def test_untrained(self) -> None:
        """Test `untrained_team()` as step 0 of the curve, unless the curve already has a point.

        This does not affect training, and its episodes are not counted.
        """
        if "curve.step" not in self._columns and (team := self.untrained_team()) is not None:
            self.test(team)
            # Commands load an archived team by substituting it for the state's `champion`.
            if getattr(self.setup.learner, "keep_every", 1) and "champion" in self.snapshot():
                self.keep(team)

    def untrained_team(self) -> np.ndarray | None:
        """Return the team [agent, gene] to test before the first step, or None for no test.

        By default it is the `champion` in the new trial's `snapshot`, if there is one.
        """
        setup = self.setup
        with suppress(Exception):  # a user's trial need not have a state before its first step
            policy, genomes = setup.learner.team(setup, self.snapshot())
            is_team = np.shape(genomes) == (len(setup.domain.roster), setup.genes)
            if policy is setup.policy and is_team and np.isfinite(genomes).all():
                return np.array(genomes, np.float32)
        return None

    def keep(self, team: np.ndarray) -> None:
        """Archive `team` [agent, gene] as this generation's champion, which commands can load."""
        self.append_records("kept", step=[self.steps], scheduled=[True], champion=team[None])

    def _clear_records(self, *prefixes: str) -> None:
        for name in [name for name in self._columns if name.startswith(prefixes)]:
            del self._columns[name]

    def get_rollout_context(self) -> dict[str, Any]:
        """Return the `generation`, `seed` and `memory` that this step's rollouts are given."""
        seed = self.setup.seed, self.number, COUNTERFACTUAL_STREAM, self.steps
        return {"generation": self.steps, "seed": seed, "memory": self.memory}

    def _get_blocks(self, team_count: int, episode_count: int) -> list[Block]:
        key = team_count, episode_count
        if key not in self._block_cache:
            self._block_cache[key] = plan_blocks(self.setup, team_count, episode_count)
        return self._block_cache[key]

    @cached_property
    def _test_spawns(self) -> np.ndarray:
        return np.asarray(self.setup.learner.test_spawns(self.setup, self.number))

    @cached_property
    def _episodes_per_step(self) -> int:
        return int(self.setup.learner.count_episodes_per_step(self.setup))

    def save(self) -> Arrays:
        """Return the arrays of a checkpoint: the snapshot, `steps`, `episodes` and `memory`."""
        counts = {"steps": np.array(self.steps), "episodes": np.array(self.episodes)}
        memory = {f"memory.{name}": np.asarray(value) for name, value in self.memory.items()}
        snapshot = {name: np.asarray(value) for name, value in self.snapshot().items()}
        return snapshot | counts | memory

    def load(self, state: Arrays) -> None:
        """Continue from a `state` that `save` returned. This clears `records`."""
        self.steps = int(state["steps"])
        self.episodes = int(state.get("episodes", self.steps * self._episodes_per_step))
        self.memory = select_by_prefix(state, "memory.")
        self._clear_records("")
        self.restore(state)

    def compute_regression_outputs(self) -> Arrays:
        """Run a short computation, and return a dict of arrays that would differ if the code
        changed.

        coevo compares them with stored ones to detect changed code, and then discards the trial. By
        default this takes one step and returns the floating-point arrays of `save`.
        """
        self.step()
        return {name: array for name, array in self.save().items() if array.dtype.kind == "f"}

    def append_records(self, table: str, **columns: Any) -> None:
        """Append rows to the table called `table`: "curve", "log" or "kept".

        Each keyword in `columns` is a column's name, with one value for each new row.
        `coevo.core.records` describes the tables.
        """
        for name, rows in columns.items():
            self._columns[f"{table}.{name}"].append(rows)

    @property
    def records(self) -> Arrays:
        """The rows recorded since the trial was started or loaded, as arrays named
        `table.column`."""
        return {name: np.concatenate(chunks) for name, chunks in self._columns.items()}
