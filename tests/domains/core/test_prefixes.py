"""The running G of built-in domains, and the general form for any other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from domains.core.prefixes import PREFIX_COUNT, list_prefix_ends, make_prefix, rescore_prefix
from domains.external.pettingzoo_domain import PettingZoo
from tests.domains.external.fake_environments import LineOptions, PettingZooLine
from tests.fitness.fake_domains import Walkers
from tests.fitness.support import roll_out_random_teams
from tests.random_configs import make_variant_config


def make_trajectory(domain):
    return roll_out_random_teams(domain, teams=16).trajectory


def sample_counterfactuals(trajectory, base, max_count):
    """Return three counterfactuals that change each agent's presence at random states."""
    rng = np.random.default_rng(0)
    counterfactuals = trajectory.make_counterfactuals(3, base)
    for agent in range(counterfactuals.agent_count):
        for variant, state_count in enumerate([len(trajectory.states)] * 2 + [1]):
            mask = rng.random((1, state_count, trajectory.batch)) < 0.4
            counterfactuals.set_presence(agent, [variant], rng.integers(max_count + 1), mask)
    return counterfactuals


def score_each_prefix(trajectory, counterfactuals):
    """Return the running G from `team_reward`, which is the reference implementation."""
    base = trajectory.make_counterfactuals(1, counterfactuals.base).compute_presence(0)
    presences = [base, *counterfactuals]
    prefixes = [make_prefix(trajectory, t) for t in range(len(trajectory.states))]
    team_reward = trajectory.domain.team_reward
    return np.array(
        [
            [team_reward(prefix, presence[: len(prefix.states)]) for presence in presences]
            for prefix in prefixes
        ]
    )


@pytest.mark.parametrize("seed", range(14))
def test_a_built_in_running_G_equals_the_reference(seed):
    tabular = [{"type": "beach", "agents": 9, "steps": 18}, {"type": "gridworld", "steps": 18}]
    trajectory = make_trajectory(tabular[seed] if seed < 2 else make_variant_config(seed)["domain"])
    for base in 0, 1:
        counterfactuals = sample_counterfactuals(trajectory, base, max_count=2)
        actual = trajectory.domain.rescore_prefixes(trajectory, counterfactuals)
        assert_allclose(actual, score_each_prefix(trajectory, counterfactuals), 1e-4, 1e-4)


def sum_rewards(states, presence):
    return (np.array(states) * presence).sum() / 2


class RecordingLine(PettingZooLine):
    def reset_state(self, seed):
        super().reset_state(seed)
        self.rewards = np.zeros(2)

    def apply_actions(self, actions):
        self.rewards, is_over = super().apply_actions(actions)
        return self.rewards, is_over

    def get_rewards(self):
        return self.rewards


def test_a_hooks_running_G_equals_the_reference():
    hooks = {"save_state": RecordingLine.get_rewards, "team_reward": sum_rewards}
    options = LineOptions(goal_distance=1.9)
    trajectory = make_trajectory(PettingZoo(env=RecordingLine, args={"options": options}, **hooks))
    assert trajectory.ends_early
    counterfactuals = sample_counterfactuals(trajectory, base=1, max_count=2)
    actual = trajectory.domain.rescore_prefixes(trajectory, counterfactuals)
    assert_allclose(actual, score_each_prefix(trajectory, counterfactuals), atol=1e-6)
    assert trajectory.replayed == 0


def test_the_general_form_scores_few_prefixes_and_is_never_early(monkeypatch):
    trajectory = make_trajectory(Walkers(steps=50))
    counterfactuals = sample_counterfactuals(trajectory, base=1, max_count=1)
    exact = score_each_prefix(trajectory, counterfactuals)
    calls = []
    team_reward = Walkers.team_reward
    monkeypatch.setattr(Walkers, "team_reward", lambda *args: calls.append(1) or team_reward(*args))
    actual = trajectory.domain.rescore_prefixes(trajectory, counterfactuals)
    assert len(calls) == (1 + PREFIX_COUNT) * (1 + counterfactuals.size)
    latest_ends = [max(end for end in list_prefix_ends(50) if end <= t) for t in range(51)]
    assert_array_equal(actual, exact[latest_ends])
    assert (np.arange(51) - latest_ends).max() == 3


class WithStepRewards(Walkers):
    def step_rewards(self, trajectory):
        return trajectory.rewards.sum(axis=1)


def test_a_domains_step_rewards_make_its_running_G_exact():
    trajectory = make_trajectory(WithStepRewards(steps=50))
    counterfactuals = sample_counterfactuals(trajectory, base=1, max_count=1)
    exact = score_each_prefix(trajectory, counterfactuals)
    actual = trajectory.domain.rescore_prefixes(trajectory, counterfactuals)
    assert_allclose(actual[:, 0], exact[:, 0], atol=1e-9)
    assert_allclose(actual[list_prefix_ends(50)], exact[list_prefix_ends(50)], atol=1e-9)


class WholeEpisodesOnly(Walkers):
    def team_reward(self, trajectory, presence):
        return (trajectory.states[self.steps][:, 0, 0] * presence[-1]).sum(axis=0)


def test_a_domain_that_cannot_score_a_prefix_scores_at_the_last_state(caplog):
    trajectory = make_trajectory(WholeEpisodesOnly())
    counterfactuals = trajectory.make_counterfactuals(0)
    scores = trajectory.domain.rescore_prefixes(trajectory, counterfactuals)
    assert not scores[:-1].any()
    assert_array_equal(scores[-1], trajectory.domain.rescore(trajectory, counterfactuals))
    assert caplog.text.count("WholeEpisodesOnly.team_reward raised IndexError") == 1


@pytest.mark.parametrize("name", ["rover", "gridworld"])
def test_an_overridden_team_reward_is_not_hidden(name):
    domain = make_variant_config(0)["domain"] if name == "rover" else {"type": name, "steps": 5}
    trajectory = make_trajectory(domain)
    base = type(trajectory.domain)

    class Doubled(base):
        def team_reward(self, trajectory, presence):
            return 2 * super().team_reward(trajectory, presence)

    settings = {
        name: getattr(trajectory.domain, name) for name in trajectory.domain.model_fields_set
    }
    doubled = make_trajectory(Doubled(**settings))
    counterfactuals = sample_counterfactuals(trajectory, base=1, max_count=1)
    expected = 2 * trajectory.domain.rescore_prefixes(trajectory, counterfactuals)
    assert_allclose(doubled.domain.rescore_prefixes(doubled, counterfactuals), expected, 1e-4, 1e-4)


class WithRunningG(Walkers):
    shift: int = 0

    def rescore_prefixes(self, trajectory, counterfactuals):
        last = len(trajectory.states) - 1
        ends = [min(t + self.shift, last) for t in range(last + 1)]
        return np.array([rescore_prefix(make_prefix(trajectory, t), counterfactuals) for t in ends])


def test_check_domain_compares_a_custom_running_G_with_rescore():
    coevo.check_domain(WithRunningG())
    with pytest.raises(coevo.ContractError, match="`rescore_prefixes` at state 7 must equal"):
        coevo.check_domain(WithRunningG(shift=1))
