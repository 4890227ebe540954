"""Checks that a domain follows the Domain protocol, run by its author and before training."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from coevo.policies.mlp import MLP
from coevo.policies.protocol import Policy
from coevo.rollouts.runner import BatchLayout, RolloutRunner, roll_out, sample_spawns
from domains.core.errors import ContractError, InputError
from domains.core.metrics import check_metric_names, compute_checked_metrics
from domains.core.prefixes import list_prefix_ends, make_prefix, rescore_prefix
from domains.core.presence import Counterfactuals
from domains.core.protocol import Domain
from domains.core.trajectory import Trajectory
from fitness.shaping import Shaping

_MIN_BATCH_SIZE = 32
_MAX_AGENTS_CHECKED = 16  # limits the checks that run once per agent


class TrainingSetup(Protocol):
    """The attributes of `Setup` that the checks read. `Setup` itself is in a higher layer."""

    @property
    def domain(self) -> Domain: ...
    @property
    def policy(self) -> Policy: ...
    @property
    def learner(self) -> Any: ...
    @property
    def fitness(self) -> Shaping: ...
    @property
    def genes(self) -> int: ...


def check_domain(domain: Domain, seed: int = 0) -> None:
    """Check that a domain follows the Domain protocol, by rolling out random policies in it.

    The checks cover array shapes, determinism, branching from recorded states, `presence`, the
    running scores, and the hints `scorers`, `reach` and `parties`. Nothing is returned if they all
    pass.

    Args:
        domain: The Domain instance to check.
        seed: The seed for the random policies and spawns.

    Raises:
        ContractError: The domain violates a rule. The message names the first violated rule.
    """
    checker = _ConformanceChecker(domain, seed)
    checker.check_shapes()
    checker.check_metrics()
    checker.check_dynamics()
    checker.check_presence()
    checker.check_rescore(with_counterfactuals=True)
    checker.check_running_scores(with_counterfactuals=True)


def check_for_training(domain: Domain, setups: Iterable[TrainingSetup]) -> None:
    """Raise ContractError if `domain` violates a rule that training any of `setups` depends on.

    These are the rules of `check_domain`, except that those on `presence` apply only if a fitness
    changes `presence`. The optional reward methods are validated when a fitness calls them.
    """
    checker = _ConformanceChecker(domain, seed=0)
    checker.check_metrics()
    try:
        domain.check_counterfactual_support()
    except InputError:  # a nondeterministic simulator, which `Shaping.check` has already restricted
        return
    checker.check_dynamics()
    checker.check_rescore(with_counterfactuals=False)
    checker.check_running_scores(with_counterfactuals=False)
    try:
        checker.check_presence()
        if domain.list_overrides(Domain, "rescore") or not domain.scorers.all():
            checker.check_rescore(with_counterfactuals=True)
        checker.check_running_scores(with_counterfactuals=True)
    except Exception:  # a domain that is only trained under G need not support `presence` at all
        if any(map(_needs_presence, setups)):
            raise


class _PresenceChanged(Exception):
    """Aborts a call of a fitness at its first use of a `presence` other than 1."""


def _needs_presence(setup: TrainingSetup) -> bool:
    """Return whether the fitness evaluates G with an agent removed or copied.

    A user's fitness does not declare this, so it is called once, with a spy in place of the domain.
    """
    if not setup.learner.has_policy:  # a tabular learner computes its rewards without a Rollout
        return True
    domain = setup.domain

    def team_reward(trajectory: Trajectory, presence: np.ndarray) -> np.ndarray:
        if np.any(presence != 1):
            raise _PresenceChanged
        return domain.team_reward(trajectory, presence)

    def spy_on(method: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
        def call_method(trajectory: Trajectory, counterfactuals: Counterfactuals) -> np.ndarray:
            if counterfactuals.size or counterfactuals.base != 1:
                raise _PresenceChanged
            return method(trajectory, counterfactuals)

        return call_method

    spy = copy.copy(domain)
    vars(spy)["team_reward"] = team_reward
    for name in "rescore", "rescore_prefixes", "rescore_states":
        vars(spy)[name] = spy_on(getattr(domain, name))
    rng = np.random.default_rng(0)
    layout = BatchLayout(team_count=4, episode_count=2, multiple=domain.batch_multiple)
    genome_shape = len(domain.roster), layout.team_count, setup.genes
    genomes = rng.uniform(-1, 1, genome_shape).astype(np.float32)
    rollout = roll_out(
        spy,
        setup.policy,
        genomes,
        sample_spawns(domain, rng, layout.episode_count),
        layout,
        record_observations=setup.fitness.uses_observations,
        generation=1,
    )
    try:
        if setup.fitness.list_agent_potentials(domain):
            setup.fitness.compute_step_rewards(rollout, gamma=1)
        else:
            setup.fitness.credit(rollout)
    except _PresenceChanged:
        return True
    return False


def _is_user_defined(domain: Domain, method: str) -> bool:
    return not getattr(domain, method).__module__.startswith("domains.")


def _make_full_presence(trajectory: Trajectory) -> np.ndarray:
    """Return the `presence` [state, agent, batch] in which every agent counts once."""
    return trajectory.make_counterfactuals(1).compute_presence(0)


class _ConformanceChecker:
    """One batch rolled out with random policies, and a method to check each group of rules."""

    def __init__(self, domain: Domain, seed: int) -> None:
        self.domain = domain
        self.seed = seed
        self.policy = MLP(hidden=[4])
        self.check_condition(
            len(set(domain.names)) == len(domain.roster) > 0,
            f"`roster` needs at least one agent, with distinct names, but has {domain.names}",
        )
        self.rng = np.random.default_rng(seed)
        multiple = 2 * domain.batch_multiple  # one check runs half of the batch
        self.batch_size = -(-_MIN_BATCH_SIZE // multiple) * multiple
        self.check_spawn_type()
        gene_count = max(map(self.policy.genome_size, domain.roster))
        genome_shape = len(domain.roster), self.batch_size, gene_count
        self.genomes = self.rng.uniform(-1, 1, genome_shape).astype(np.float32)
        self.spawns = sample_spawns(domain, np.random.default_rng(seed), self.batch_size)
        self.trajectory = self.run_episodes(np.arange(self.batch_size))
        self.actions = np.asarray(self.trajectory.actions)
        self.full_presence = _make_full_presence(self.trajectory)

    def check_condition(self, condition: Any, message: str) -> None:
        if not condition:
            raise ContractError(f"{self.domain.label}: {message}")

    def run_episodes(
        self, batch_indices: np.ndarray, frozen: Sequence[int] = (), team_offset: int = 0
    ) -> Trajectory:
        genomes = self.genomes[:, (batch_indices + team_offset) % self.batch_size]
        spawns = self.spawns.take(batch_indices, axis=-1)
        runner = RolloutRunner(self.domain, self.policy, genomes, len(batch_indices))
        try:
            return runner.run_episodes(spawns, keep_actions=True, frozen=frozen)
        except ValueError as error:
            self.check_condition(
                "read-only" not in str(error),
                "`step` must return a new state, but modifies `state` in place",
            )
            raise

    def compute_observations(self, trajectory: Trajectory) -> np.ndarray:
        return np.array([np.array(self.domain.observe(state)) for state in trajectory.states])

    def compute_team_reward(
        self, presence: np.ndarray, trajectory: Trajectory | None = None
    ) -> np.ndarray:
        G = self.domain.team_reward(trajectory or self.trajectory, presence)
        return self.domain.check_shape("team_reward", G, {"batch": presence.shape[2]})

    def check_spawn_type(self) -> None:
        spawns: Any = self.domain.spawn(np.random.default_rng(self.seed), self.batch_size)
        try:
            is_array = not isinstance(spawns, Mapping) and np.ndim(spawns) > 0
        except ValueError:  # a sequence of arrays with different shapes
            is_array = False
        self.check_condition(
            is_array,
            f"`spawn` must return one array [..., episode], but returned {type(spawns).__name__}; "
            "stack the values into one array, and build any other state from it in `reset`",
        )

    def check_shapes(self) -> None:
        self.compute_team_reward(self.full_presence)
        for name in self.domain.list_overrides(Domain, "rewards", "shaped_rewards", "step_rewards"):
            getattr(self.trajectory, name)  # the property validates the shape
        if self.domain.has_positions:
            axes = {
                "state": len(self.trajectory.states),
                "agent": len(self.domain.roster),
                "xy": 2,
                "batch": self.batch_size,
            }
            self.domain.check_shape("positions", self.trajectory.positions, axes)

    def check_metrics(self) -> None:
        if not self.domain.has_custom_metrics:
            return
        metrics = compute_checked_metrics(self.trajectory)
        small_batch = self.run_episodes(np.arange(self.domain.batch_multiple), team_offset=1)
        check_metric_names(self.domain, metrics, compute_checked_metrics(small_batch))

    def check_dynamics(self) -> None:
        self.check_determinism()
        self.check_batch_independence()
        self.check_branching()
        self.check_reach()
        self.check_parties()

    def check_determinism(self) -> None:
        spawns = sample_spawns(self.domain, np.random.default_rng(self.seed), self.batch_size)
        self.check_condition(
            np.array_equal(spawns, self.spawns),
            "two calls of `spawn` with the same seed differ; it must sample from its `rng` alone",
        )
        rerun = self.run_episodes(np.arange(self.batch_size))
        self.check_condition(
            np.array_equal(np.asarray(rerun.actions), self.actions)
            and np.array_equal(
                self.compute_team_reward(self.full_presence, rerun),
                self.compute_team_reward(self.full_presence),
            ),
            "`reset` and `step` are not deterministic: two rollouts with the same `spawns` differ; "
            "sample all random values from `rng` in `spawn`",
        )

    def check_batch_independence(self) -> None:
        batch_indices = np.arange(self.batch_size)[::-2]
        half_batch = self.run_episodes(batch_indices)
        presence = self.full_presence[: len(half_batch.states), :, batch_indices]
        self.check_condition(
            np.allclose(
                self.compute_observations(half_batch)[:2],
                self.compute_observations(self.trajectory)[:2, ..., batch_indices],
                atol=1e-4,
            )
            and np.allclose(
                self.compute_team_reward(presence, half_batch),
                self.compute_team_reward(self.full_presence)[batch_indices],
                atol=1e-2,
            ),
            "an episode must not depend on the others in its batch, but its results differ between "
            f"batches of {self.batch_size} and {len(batch_indices)} episodes",
        )

    def check_branching(self) -> None:
        observations = self.compute_observations(self.trajectory)
        for t in {0, len(self.actions) // 2, len(self.actions) - 1}:
            state = self.domain.branch(self.trajectory, t, self.actions[t : t + 1].copy())
            self.check_condition(
                np.array_equal(self.domain.observe(state), observations[t + 1]),
                f"`branch` from recorded state {t} with the recorded actions must return recorded "
                f"state {t + 1}, but the observations differ",
            )
            self.domain.branch(self.trajectory, t, self.actions[t : t + 1, ..., ::-1].copy())
        self.check_condition(
            np.array_equal(self.compute_observations(self.trajectory), observations),
            "`branch` must not modify `trajectory`, but its observations changed",
        )

    def check_presence(self) -> None:
        if self.is_sensitive_to_presence(self.trajectory):
            return
        # With a sparse reward no agent may have scored, so require that the policies do affect G.
        other_trajectory = self.run_episodes(np.arange(self.batch_size), team_offset=1)
        other_G = self.compute_team_reward(_make_full_presence(other_trajectory), other_trajectory)
        self.check_condition(
            np.array_equal(other_G, self.compute_team_reward(self.full_presence))
            or self.is_sensitive_to_presence(other_trajectory),
            "`team_reward` ignores `presence`, so every difference reward would be 0",
        )

    def is_sensitive_to_presence(self, trajectory: Trajectory) -> bool:
        full_presence = _make_full_presence(trajectory)
        G = self.compute_team_reward(full_presence, trajectory)
        # Removing all agents comes last, because a mean over the present agents is then undefined.
        for removed in (*np.flatnonzero(self.domain.scorers)[:_MAX_AGENTS_CHECKED], slice(None)):
            presence = full_presence.copy()
            presence[:, removed] = 0
            if not np.array_equal(self.compute_team_reward(presence, trajectory), G):
                return True
        return False

    def sample_counterfactuals(self, with_counterfactuals: bool) -> Counterfactuals:
        """Return no counterfactuals, or two: 0 removes agents at random states, and 1 removes all
        but the `scorers`."""
        counterfactuals = self.trajectory.make_counterfactuals(2 if with_counterfactuals else 0)
        mask_shape = 1, len(self.full_presence), self.batch_size
        for agent in range(len(self.domain.roster) if with_counterfactuals else 0):
            counterfactuals.set_presence(agent, [0], mask=self.rng.random(mask_shape) < 0.3)
            if not self.domain.scorers[agent]:
                counterfactuals.set_presence(agent, [1])
        return counterfactuals

    def check_rescore(self, with_counterfactuals: bool) -> None:
        G = self.compute_team_reward(self.full_presence)
        counterfactuals = self.sample_counterfactuals(with_counterfactuals)
        expected = np.array([G, *map(self.compute_team_reward, counterfactuals)])
        self.check_condition(
            np.allclose(expected[-1], G),
            "G changes when the agents that are not among `scorers` are removed",
        )
        actual = self.domain.rescore(self.trajectory, counterfactuals)
        self.check_condition(
            np.allclose(actual, expected, rtol=1e-4, atol=1e-4),
            "`rescore` must equal `team_reward` for each counterfactual, within 1e-4",
        )
        self.check_condition(
            np.array_equal(self.compute_team_reward(self.full_presence), G),
            "`team_reward` must not modify `trajectory`, but a second call returned a different G",
        )

    def check_running_scores(self, with_counterfactuals: bool) -> None:
        """Compare a plug-in's running scores with the scores of some prefixes."""
        domain = self.domain
        if _is_user_defined(domain, "rescore_prefixes"):
            counterfactuals = self.sample_counterfactuals(with_counterfactuals)
            self.check_prefix_scores(
                "rescore_prefixes",
                domain.rescore_prefixes(self.trajectory, counterfactuals),
                "rescore",
                lambda prefix: rescore_prefix(prefix, counterfactuals),
            )
        if with_counterfactuals and _is_user_defined(domain, "compute_running_local_rewards"):
            self.check_prefix_scores(
                "compute_running_local_rewards",
                domain.compute_running_local_rewards(self.trajectory),
                "local_rewards",
                domain.local_rewards,
            )

    def check_prefix_scores(
        self, method: str, scores: Any, reference: str, score: Callable[[Trajectory], np.ndarray]
    ) -> None:
        """Check the `scores` [state, row, batch] from `method`. `score` calls the method named
        `reference` on a prefix."""
        final_scores = score(self.trajectory)
        state_count = len(self.trajectory.states)
        axes = {"state": state_count, "row": len(final_scores), "batch": self.batch_size}
        scores = self.domain.check_shape(method, scores, axes)
        for t in reversed(list_prefix_ends(state_count - 1)[1:]):
            expected = final_scores
            if t < state_count - 1:
                try:
                    expected = score(make_prefix(self.trajectory, t))
                except Exception:  # `reference` may be defined for whole episodes only
                    return
            self.check_condition(
                np.allclose(scores[t], expected, rtol=1e-4, atol=1e-4),
                f"`{method}` at state {t} must equal `{reference}` of states 0 to {t}, within 1e-4",
            )

    def check_reach(self) -> None:
        t = len(self.actions) // 2
        reach = self.domain.reach | np.eye(len(self.domain.roster), dtype=bool)
        expected = np.array(self.domain.observe(self.trajectory.states[t + 1]))
        for agent in np.flatnonzero(~reach.all(axis=1))[:_MAX_AGENTS_CHECKED]:
            actions = self.actions[t : t + 1].copy()
            actions[:, agent] = np.roll(actions[:, agent], 1, axis=-1)
            actual = self.domain.observe(self.domain.branch(self.trajectory, t, actions))
            self.check_condition(
                np.array_equal(actual[~reach[agent]], expected[~reach[agent]]),
                f"{self.domain.names[agent]} changes what an agent outside its `reach` observes",
            )

    def check_parties(self) -> None:
        is_in_other_party = self.domain.parties != self.domain.parties[0]
        if not is_in_other_party.any():
            return
        first_party = np.flatnonzero(~is_in_other_party).tolist()
        frozen_trajectory = self.run_episodes(np.arange(self.batch_size), frozen=first_party)
        self.check_condition(
            np.array_equal(
                self.compute_observations(frozen_trajectory)[:, is_in_other_party],
                self.compute_observations(self.trajectory)[:, is_in_other_party],
            ),
            f"the party of {self.domain.names[0]} changes what other `parties` observe",
        )
