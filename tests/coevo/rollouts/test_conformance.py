"""`check_domain`, and the subset of its checks that runs before training."""

from pathlib import Path

import numpy as np
import pytest

import coevo
from coevo.config.study import resolve_study
from coevo.rollouts.runner import RolloutRunner
from examples.own_domain import Lookout
from examples.own_fitness import blend
from tests.random_configs import make_random_config
from tests.support import build_setup


@pytest.mark.parametrize(
    "config", ["relay", "beach-extended", "gridworld-large", *map(make_random_config, range(6))]
)
def test_built_in_domains_follow_the_protocol(config):
    coevo.check_domain(build_setup(config).domain)


def make_invalid_domain(**methods):
    return type("InvalidDomain", (Lookout,), {"__module__": __name__, **methods})()


def step_in_place(self, state, actions):
    state[:2] += actions
    return state


SHARED_RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("domain", "message"),
    [
        (
            make_invalid_domain(observe=lambda self, state: state),
            r"observe returned shape \(3, 2, 32\)",
        ),
        (
            make_invalid_domain(observe=lambda self, state: state[:2, :, :5]),
            "5 episodes on its last axis",
        ),
        (
            make_invalid_domain(spawn=lambda self, rng, count: np.zeros((count, 3, 2))),
            "last axis must be the 32 episodes",
        ),
        (
            make_invalid_domain(
                spawn=lambda self, rng, count: Lookout.spawn(self, SHARED_RNG, count)
            ),
            "from its `rng` alone",
        ),
        (
            make_invalid_domain(step=lambda self, state, actions: state + SHARED_RNG.random()),
            "`step` are not deterministic",
        ),
        (
            make_invalid_domain(spawn=lambda self, rng, count: {"xy": np.zeros(count)}),
            "one array .* returned dict",
        ),
        (
            make_invalid_domain(
                spawn=lambda self, rng, count: (np.zeros(count), np.zeros((2, count)))
            ),
            "returned tuple",
        ),
        (make_invalid_domain(step=step_in_place), "must return a new state"),
        (
            make_invalid_domain(
                step=lambda self, state, actions: Lookout.step(
                    self, state, actions - actions.mean()
                )
            ),
            "others in its batch",
        ),
        (
            make_invalid_domain(branch=lambda self, trajectory, t, actions: trajectory.states[t]),
            "from recorded state",
        ),
        (
            make_invalid_domain(
                team_reward=lambda self, trajectory, presence: trajectory.states[-1][1, 0]
            ),
            "ignores `presence`",
        ),
        (
            make_invalid_domain(team_reward=lambda self, trajectory, presence: 1.0),
            r"team_reward returned shape \(\)",
        ),
        (
            make_invalid_domain(scorers=property(lambda self: np.zeros(2, bool))),
            "not among `scorers`",
        ),
        (
            make_invalid_domain(reach=property(lambda self: np.zeros((2, 2), bool))),
            "outside its `reach`",
        ),
        (
            make_invalid_domain(parties=property(lambda self: np.arange(2))),
            "other `parties` observe",
        ),
    ],
)
def test_check_domain_names_each_violated_rule(domain, message):
    with pytest.raises(coevo.ContractError, match=f"InvalidDomain.*{message}"):
        coevo.check_domain(domain)


class PresenceIgnoringDomain(Lookout):
    def team_reward(self, trajectory, presence):
        return super().team_reward(trajectory, np.ones_like(presence))


class PresenceRejectingDomain(Lookout):
    def team_reward(self, trajectory, presence):
        if (presence != 1).any():
            raise NotImplementedError
        return super().team_reward(trajectory, presence)


class SparseRewardDomain(Lookout):
    """G varies with the spawn, and random policies never reach the term that depends on them."""

    def team_reward(self, trajectory, presence):
        return trajectory.states[0][2, 0] + (super().team_reward(trajectory, presence) > 0.9999)


class MeanRewardDomain(Lookout):
    """G is undefined if every agent is removed."""

    def team_reward(self, trajectory, presence):
        return (trajectory.states[-1][:2, 0] * presence[-1]).sum(axis=0) / presence[-1].sum(axis=0)


def compute_solo_reward(rollout):
    presence = rollout.trajectory.make_counterfactuals(1).compute_presence(0)
    presence[:, 0] = 0
    return np.array([rollout.domain.team_reward(rollout.trajectory, presence)] * 2)


def copy_team_reward(rollout):
    return np.array([rollout.G] * 2)


def train_once(domain, fitness):
    learner = {"generations": 1, "population": 8}
    conditions = {"G": {}, "other": {"fitness": {"type": fitness}}}
    config = {"trials": 1, "domain": domain, "learner": learner, "conditions": conditions}
    return coevo.train(config, out="run", jobs=1, quiet=True)


@pytest.mark.parametrize("fitness", ["D", "L", "Shapley", blend, compute_solo_reward])
def test_train_rejects_ignored_presence_if_a_fitness_changes_presence(fitness):
    with pytest.raises(coevo.ContractError, match="ignores `presence`"):
        train_once(PresenceIgnoringDomain, fitness)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("domain", "fitness"),
    [
        (PresenceIgnoringDomain, "D_RESIM"),
        (PresenceIgnoringDomain, copy_team_reward),
        (PresenceRejectingDomain, "G"),
        (SparseRewardDomain, "D"),
        (MeanRewardDomain, "D"),
    ],
)
def test_train_accepts_a_domain_that_supports_the_selected_fitness(domain, fitness):
    assert train_once(domain, fitness).trials["status"].tolist() == ["done", "done"]


def test_train_rejects_a_nondeterministic_domain_under_team_reward():
    domain = make_invalid_domain(step=lambda self, state, actions: state + SHARED_RNG.random())
    with pytest.raises(coevo.ContractError, match="`step` are not deterministic"):
        train_once(domain, "G")


def test_a_subclass_of_a_built_in_domain_is_checked():
    class TravelRewardDomain(coevo.RoverDomain):
        def team_reward(self, trajectory, presence):
            return trajectory.positions[-1, 0, 0]

    with pytest.raises(coevo.ContractError, match="ignores `presence`"):
        coevo.start("poi-capture", {"domain.type": TravelRewardDomain}, only="D")


def test_a_domain_is_checked_once_for_all_its_conditions(monkeypatch):
    batch_sizes = []
    run_episodes = RolloutRunner.run_episodes

    def record_batch_size(self, *args, **kwargs):
        batch_sizes.append(self.batch_size)
        return run_episodes(self, *args, **kwargs)

    monkeypatch.setattr(RolloutRunner, "run_episodes", record_batch_size)
    resolve_study({"domain": Lookout, "sweep": {"fitness.type": ["G", "D", "L"]}})
    assert sum(batch_sizes) == 80


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda batch: {"energy": np.full(batch, np.nan)}, "returned NaN"),
        (lambda batch: {f"energy_{batch}": np.ones(batch)}, "same keys"),
    ],
)
def test_invalid_metrics_are_reported_before_a_trial_starts(compute, message):
    class Measured(Lookout):
        def compute_metrics(self, trajectory):
            return compute(trajectory.batch)

    with pytest.raises(coevo.ContractError, match=f"Measured.compute_metrics.*{message}"):
        coevo.build({"domain": Measured})
