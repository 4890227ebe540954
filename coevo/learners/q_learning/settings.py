"""Q-learning's settings, and the checks that the domain and fitness suit it."""

from typing import ClassVar, Literal

import numpy as np

from coevo.core.records import Arrays, MetricSpec
from coevo.learners.protocol import Learner, Team, TrialLength
from coevo.learners.setup import Setup, make_rng
from coevo.policies.q_table import GreedyPolicy
from domains.core.component import Count, Probability
from domains.core.errors import InputError
from domains.core.reference_digests import is_reference_modified
from domains.tabular.rules import TabularDomain
from fitness.potentials import Potential, RewardSignal, build_reward_signal
from fitness.rewards import Reward

# The keys of a trial's random streams.
TASK_PARAMETER_STREAM, ACTION_STREAM, UNTRAINED_STREAM = range(3)
_BATCHED_METHODS = "spawn", "reset", "observe", "step", "team_reward", "local_rewards", "rescore"


class QSettings(Learner):
    """`[learner]` with `type = "q-learning"`. docs/config.md explains each setting."""

    measure: ClassVar[MetricSpec] = MetricSpec("episode", "performance G", 150, 150, 10)
    has_policy: ClassVar[bool] = False

    episodes: TrialLength = 2500
    alpha: Probability = 0.1
    alpha_decay: Probability = 0.9999
    epsilon: Probability = 0.2
    epsilon_decay: Probability = 0.9999
    gamma: Probability = 0.9
    initial_q: float = -1.0
    terminal: Literal["absorbing", "textbook"] = "absorbing"
    decay: Literal["step", "episode"] = "step"
    log_every: Count = 50

    @property
    def length_key(self) -> str:
        return "episodes"

    def count_episodes_per_step(self, setup: Setup) -> int:
        return 1

    def check(self, setup: Setup) -> None:
        self.build_reward_signal(setup)

    def build_reward_signal(self, setup: Setup) -> tuple[RewardSignal, list[Potential]]:
        """Return the agents' reward signal, and the potentials that must be called from Python.

        Raises InputError if Q-learning cannot use the fitness or the domain.
        """
        domain = get_tabular_domain(setup)
        fitness = setup.fitness
        unsupported_keys = [
            key for key in ("bonus", "shaped_reward", "kinds") if getattr(fitness, key)
        ]
        if unsupported_keys or not isinstance(fitness.type, Reward):
            setting = unsupported_keys[0] if unsupported_keys else f"type {fitness.type.label}"
            raise InputError(
                f"fitness.{setting} scores whole trajectories, but Q-learning needs one reward per "
                "step: L, G, D, CaP or DRiP"
            )
        ignored_overrides = [
            *fitness.type.list_overrides(Reward, "credit"),
            *domain.list_overrides(TabularDomain, *_BATCHED_METHODS),
        ]
        if is_reference_modified("fitness.rewards:Reward.credit"):
            ignored_overrides.append("Reward.credit")
        if ignored_overrides:
            raise InputError(
                f"Q-learning reads a domain's `rules` and a reward's `terms`, so it would ignore "
                f'your `{ignored_overrides[0]}`; change those, or use learner.type = "ccea"'
            )
        return build_reward_signal(fitness.type, fitness.potential, domain)

    def estimate_memory(self, setup: Setup) -> int:
        rules = get_tabular_domain(setup).rules
        floats_per_agent = (
            len(rules.features) * rules.transitions.shape[1] + self.episodes // self.log_every
        )
        return 4 * 8 * (len(rules.start_cells) * floats_per_agent + 2 * self.episodes)

    def team(self, setup: Setup, state: Arrays) -> Team:
        Q = state["Q"]
        return Team(GreedyPolicy(domain=get_tabular_domain(setup)), Q.reshape(len(Q), -1))

    def test_spawns(
        self, setup: Setup, number: int, seed: int | None = None, episodes: int | None = None
    ) -> np.ndarray:
        """Return spawns with new transition noise, but with the trial's own task parameters."""
        spawns = setup.domain.spawn(make_rng(seed or 0), episodes or 64)
        task_parameters = sample_trial_parameters(setup, number)
        spawns[: len(task_parameters)] = task_parameters[:, None]
        return spawns


def get_tabular_domain(setup: Setup) -> TabularDomain:
    """Return the setup's domain. Raises InputError if it is not a tabular domain."""
    if not isinstance(setup.domain, TabularDomain):
        raise InputError(
            f"Q-learning keeps a table of states, but {setup.domain.label} has continuous "
            'observations; use the beach or the gridworld, or learner.type = "ccea"'
        )
    return setup.domain


def sample_trial_parameters(setup: Setup, trial_index: int) -> np.ndarray:
    """Return the random task parameters that are fixed for a trial, such as the prize POI."""
    rng = make_rng(setup.seed, trial_index, TASK_PARAMETER_STREAM)
    return np.array(get_tabular_domain(setup).sample_task_parameters(rng), float)
