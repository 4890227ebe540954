"""Per-step credit, which comes from the same equations as an episode's credit."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from domains.core.prefixes import make_prefix
from fitness.indirect_plus import IndirectPlus
from fitness.influence.causal_measure import CausalMeasure
from fitness.models.dependence import compute_dependence
from fitness.rewards import Difference
from fitness.running import RunningRollout
from fitness.shaping import Shaping
from tests.domains.external.counter_environment import CounterEnv, make_config
from tests.domains.external.fake_environments import LineOptions, make_line_table
from tests.fitness.fake_domains import TerminalWalkers, Walkers
from tests.fitness.support import build_shaping, roll_out_random_teams
from tests.random_configs import make_variant_config
from tests.support import build_setup

RUNNING_FITNESSES = [
    {"type": "G"},
    {"type": "L"},
    {"type": "D"},
    {"type": "D_IND", "influence": "causal"},
    {"type": "D_IND+"},
]
TERMINAL_FITNESSES = [{"type": "Shapley"}, {"type": "D_RESIM"}]
DOMAINS = {
    "rover": make_variant_config(0)["domain"],
    "beach": {"type": "beach", "agents": 9, "steps": 4},
    "gridworld": {"type": "gridworld", "steps": 20},
    "external": make_line_table("pettingzoo", LineOptions(goal_distance=1.9, termination_step=3)),
    "batched": make_line_table("vmas", LineOptions(goal_distance=1.9)),
    "custom": Walkers(steps=21, max_distance=1.5, has_speaker=True),
    "terminal": TerminalWalkers(steps=19, has_varied_lengths=True),
}


def make_rollout_factory(name):
    """Return a function that repeats one rollout in `DOMAINS[name]`."""
    return partial(roll_out_random_teams, roll_out_random_teams(DOMAINS[name]).domain)


@pytest.mark.parametrize("domain", DOMAINS)
def test_step_credit_sums_to_the_episodes_credit(domain):
    make_rollout = make_rollout_factory(domain)
    for fitness in [*RUNNING_FITNESSES, *TERMINAL_FITNESSES, {"type": "D_MODEL"}]:
        shaping = build_shaping(**fitness)
        episode_rollout, step_rollout = make_rollout(), make_rollout()
        trajectory = step_rollout.trajectory
        expected = shaping.credit(episode_rollout)
        if fitness not in TERMINAL_FITNESSES:  # subtract the initial state's credit
            expected -= shaping.type.credit(RunningRollout(make_rollout()))[0]
        credit = shaping.type.compute_step_credit(step_rollout)
        assert_allclose(credit.sum(axis=0), expected, atol=1e-4, err_msg=fitness["type"])
        assert not (credit * ~trajectory.has_state[1:, None]).any()
        assert trajectory.replayed == episode_rollout.trajectory.replayed
        assert_array_equal(step_rollout.set_sizes, episode_rollout.set_sizes)
    assert trajectory.ends_early == (domain in ("external", "batched", "custom", "terminal"))


@pytest.mark.parametrize("domain", ["rover", "beach", "gridworld"])
@pytest.mark.parametrize("fitness", [{"type": "G"}, {"type": "L"}, {"type": "D"}])
def test_a_steps_credit_is_the_change_in_the_credit_so_far(domain, fitness):
    shaping = build_shaping(**fitness)
    rollout = roll_out_random_teams(DOMAINS[domain])
    prefixes = [make_prefix(rollout.trajectory, t) for t in range(len(rollout.actions) + 1)]
    running = [shaping.credit(coevo.Rollout(prefix, *[None] * 5)) for prefix in prefixes]
    credit = shaping.compute_step_rewards(rollout, gamma=0.9)
    assert credit.any()
    assert_allclose(credit, np.diff(running, axis=0), atol=1e-4)


def test_a_guide_gets_D_IND_at_the_step_where_its_rover_reaches_the_poi():
    agents = {
        "rover": {"spawn": {"at": [0, 0]}},
        "drone": {"spawn": {"at": [0, 1]}, "captures": False},
    }
    pois = {"poi": {"spawn": {"at": [5, 0]}, "capture_radius": 2}}
    domain = {"agents": agents, "pois": pois, "steps": 6}
    setup = build_setup({"domain": domain, "fitness": {"type": "D_IND"}})
    path = np.column_stack([[0, 1, 2, 3, 4, 3, 2], np.zeros(7)])
    trajectory = setup.domain.build_trajectory({"rover_0": path, "drone_0": path + 1})
    rollout = coevo.Rollout(trajectory, None, None, 1, 1, np.ones(trajectory.batch, bool))
    credit = setup.fitness.compute_step_rewards(rollout, gamma=1)
    assert_allclose(credit[..., 0].T, [[0, 0, 0.5, 0.5, 0, 0]] * 2)


def test_D_in_an_external_environment_is_the_agents_share_of_each_steps_reward():
    rollout = roll_out_random_teams(make_config(CounterEnv, null_action={"a": 0})["domain"])
    credit = build_shaping(type="D").compute_step_rewards(rollout, gamma=1)
    assert rollout.rewards.all()
    assert_allclose(credit, rollout.rewards / 2, atol=1e-6)


class ShapedWalkers(Walkers):
    @property
    def roster(self):
        leader, *others = super().roster
        return [replace(leader, kind="leader"), *others]

    def shaped_rewards(self, trajectory):
        return trajectory.actions[:, :, 0]


def test_kinds_bonuses_and_shaped_rewards_apply_at_each_step():
    rollout = roll_out_random_teams(ShapedWalkers(max_distance=1.2, has_speaker=True))
    shaping = build_shaping(type="L", shaped_reward=2, kinds={"leader": {"type": "D", "bonus": 3}})
    rewards = shaping.compute_step_rewards(rollout, gamma=0.9)
    assert rollout.trajectory.ends_early
    assert_allclose(rewards.sum(axis=0), shaping.credit(rollout), atol=1e-5)
    extra_rewards = rewards - rollout.rewards
    assert_allclose(extra_rewards[:, 1:], 2 * rollout.actions[:, 1:, 0], atol=1e-9)
    assert (extra_rewards[0, 0] > 1e-6).any()


@pytest.mark.parametrize(("value", "shape"), [(np.nan, (8, 4, 8)), (0, (4, 8))])
def test_invalid_step_credit_raises_contract_error(value, shape):
    class Invalid(Difference):
        def compute_step_credit(self, rollout):
            return np.full(shape, value)

    with pytest.raises(coevo.ContractError, match=r"Invalid\.compute_step_credit returned"):
        Shaping(type=Invalid()).compute_step_rewards(roll_out_random_teams(Walkers()), gamma=1)


class DoubledDifference(Difference):
    def credit(self, rollout):
        return 2 * super().credit(rollout)


class WithoutCoalitionValue(IndirectPlus):
    def compute_terms(self, rollout, influences):
        return super().compute_terms(rollout, influences)._replace(A=1)


class DoubledAtEachStep(DoubledDifference):
    def compute_step_credit(self, rollout):
        return 2 * Difference.compute_step_credit(self, rollout)


class Offset(DoubledAtEachStep):
    def credit(self, rollout):
        return super().credit(rollout) + 1


@pytest.mark.parametrize(
    "fitness", [DoubledDifference(), WithoutCoalitionValue(c=CausalMeasure()), Offset()]
)
def test_an_override_arrives_whole_at_each_episodes_last_step(fitness):
    shaping = Shaping(type=fitness)
    rollout = roll_out_random_teams(DOMAINS["custom"])
    credit = shaping.compute_step_rewards(rollout, gamma=1)
    last_steps = credit[rollout.lengths - 1, :, np.arange(rollout.trajectory.batch)].T
    assert_array_equal(last_steps, shaping.credit(rollout))
    assert np.count_nonzero(credit) == np.count_nonzero(last_steps) > 0


def test_an_override_of_both_methods_may_call_the_inherited_step_credit():
    shaping = Shaping(type=DoubledAtEachStep())
    rollout = roll_out_random_teams(Walkers())
    assert_allclose(shaping.compute_step_rewards(rollout, gamma=1), 2 * rollout.rewards)


@pytest.mark.parametrize("has_speaker", [False, True])
def test_D_MODEL_learns_from_one_team_whose_episodes_share_no_spawn(has_speaker):
    domain = Walkers(agent_count=8, steps=20, has_speaker=has_speaker)
    shaping = build_shaping(type="D_MODEL")
    memory = {}
    for seed in range(8):
        rollout = roll_out_random_teams(domain, 1, 32, seed, generation=1, memory=memory)
        rollout.seed = (seed,)
        credit = shaping.compute_step_rewards(rollout, gamma=1)
        memory = shaping.learn(domain, memory, rollout.collected)
    assert rollout.remembered["fallback.G"][0] == 0
    assert (compute_dependence(domain, memory)[0, 1] == 1) == has_speaker
    own_rewards = rollout.rewards[:, 2:].ravel()
    G = rollout.trajectory.step_rewards[:, None].repeat(6, axis=1)
    assert np.corrcoef(G.ravel(), own_rewards)[0, 1] < 0.65
    assert np.corrcoef(credit[:, 2:].ravel(), own_rewards)[0, 1] > 0.85
