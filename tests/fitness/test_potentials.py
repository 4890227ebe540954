"""Potentials on rollouts, as PPO uses them."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import coevo
from coevo.learners.q_learning.kernels import PHI, ScratchBuffers, _evaluate_state
from domains.tabular.beach import Beach
from domains.tabular.gridworld import Gridworld
from examples.own_potential import elbow_room
from fitness.potentials import Counterfactual, build_reward_signal, compute_shaping_rewards
from tests.domains.external.fake_environments import LineOptions, make_line_table
from tests.fitness.fake_domains import Walkers
from tests.fitness.support import build_shaping, roll_out_random_teams
from tests.random_configs import make_variant_config
from tests.support import compute_reference_G

BEACH = Beach(agents=30, capacity=4, steps=5)
GRIDWORLD = Gridworld(steps=6)


def observation_sum(rollout, weight: float = 1.0):
    return weight * (1 + rollout.observations.sum(axis=2))


def compute_q_learning_potentials(shaping, trajectory):
    """Return Φ [state, agent] of episode 0, from the source of Q-learning's kernel."""
    domain = trajectory.domain
    signal, callbacks = build_reward_signal(shaping.type, shaping.potential, domain)
    scratch = ScratchBuffers.allocate(len(domain.roster), len(domain.rules.transitions))
    task_parameters = trajectory.states[0].spawns[: domain.task_parameter_count, 0].copy()
    tables = SimpleNamespace(
        reward_constants=domain.rules.reward_constants, task_parameters=task_parameters
    )
    potentials = []
    for state in trajectory.states:
        scratch.cells[:] = state.cells[:, 0]
        phi = scratch.potentials[PHI]
        _evaluate_state.py_func(domain.rules.reward_kernel, None, tables, signal, scratch, phi)
        potentials.append(phi + sum(item.values(domain, scratch.cells) for item in callbacks))
    return np.array(potentials)


@pytest.mark.parametrize(
    ("domain", "fitness"),
    [
        (BEACH, {"type": "CaP"}),
        (BEACH, {"type": "DRiP"}),
        (BEACH, {"type": "DRiP", "potential": "counterfactual"}),
        (BEACH, {"type": "L", "potential": ["overcrowd-all", "middle"]}),
        (BEACH, {"type": "G", "potential": elbow_room}),
        (GRIDWORLD, {"type": "CaP"}),
        (GRIDWORLD, {"type": "DRiP"}),
    ],
)
def test_potentials_equal_those_of_q_learning(domain, fitness):
    shaping = build_shaping(**fitness)
    shaping.check_step_rewards(domain)
    rollout = roll_out_random_teams(domain)
    phi = compute_q_learning_potentials(shaping, rollout.trajectory)
    assert np.ptp(phi, axis=0).any()
    phi[-1] = 0
    rewards = shaping.compute_step_rewards(rollout, 0.9) - shaping.type.compute_step_credit(rollout)
    assert_allclose(rewards[..., 0], 0.9 * phi[1:] - phi[:-1], atol=1e-9)


@pytest.mark.parametrize(
    "domain",
    [
        make_variant_config(0)["domain"],
        GRIDWORLD,
        make_line_table("pettingzoo", LineOptions(goal_distance=1.9, termination_step=3)),
        Walkers(steps=21, max_distance=1.5),
    ],
)
def test_shaping_sums_to_minus_the_first_potential(domain):
    rollout = roll_out_random_teams(domain)
    shaping = build_shaping(type="CaP", potential=observation_sum, weight=2)
    shaping.check_step_rewards(rollout.domain)
    for potential, _ in shaping.list_agent_potentials(rollout.domain):
        first_potential = potential.compute_potentials(rollout)[0]
        for gamma in 1, 0.9:
            rewards = compute_shaping_rewards(potential, rollout, gamma)
            returns = np.tensordot(gamma ** np.arange(len(rewards)), rewards, 1)
            assert_allclose(returns, -first_potential, atol=1e-4)
            assert rewards.any()
            assert not (rewards * ~rollout.trajectory.plays[:-1]).any()


def test_a_rovers_counterfactual_potential_scores_each_state_alone():
    rollout = roll_out_random_teams(make_variant_config(0)["domain"] | {"score": "sum"})
    potentials = Counterfactual().compute_potentials(rollout)
    assert potentials.any()
    for t, agent in np.ndindex(potentials.shape[:2]):
        presence = np.zeros(potentials.shape[:2])
        presence[t] = np.arange(potentials.shape[1]) != agent
        assert_allclose(potentials[t, agent], compute_reference_G(rollout, presence), 1e-4, 1e-4)


def test_only_the_kinds_under_CaP_get_its_potential():
    rollout = roll_out_random_teams(make_variant_config(0)["domain"])
    mixed, CaP, G = (
        build_shaping(**fitness).compute_step_rewards(rollout, 0.9)
        for fitness in ({"kinds": {"drone": {"type": "CaP"}}}, {"type": "CaP"}, {"type": "G"})
    )
    is_drone = np.array(rollout.domain.kinds)[:, None] == "drone"
    assert (CaP != G).any(axis=(0, 2)).all()
    assert_allclose(mixed, np.where(is_drone, CaP, G))


def test_an_override_of_the_counterfactual_potentials_values_is_not_hidden():
    class CellIndex(Counterfactual):
        def values(self, domain, cells):
            return cells

    rollout = roll_out_random_teams(BEACH)
    cells = [state.cells for state in rollout.trajectory.states[:-1]]
    assert_allclose(CellIndex().compute_potentials(rollout)[:-1], cells)


@pytest.mark.parametrize(
    ("domain", "fitness", "message"),
    [
        (Walkers(), {"type": "DRiP"}, "Walkers has no built-in heuristic"),
        (Walkers(), {"potential": elbow_room}, "elbow_room reads the cells of a tabular domain"),
        (Walkers(), {"potential": "middle"}, "middle reads the cells of a tabular domain"),
        (GRIDWORLD, {"potential": "middle"}, "spread-out"),
        (Walkers(), {"kinds": {"walker": {"shaped_reward": 1}}}, "gives no shaped reward"),
    ],
)
def test_an_unsupported_setting_raises_input_error(domain, fitness, message):
    with pytest.raises(coevo.InputError, match=message):
        build_shaping(**fitness).check_step_rewards(domain)


def test_q_learning_rejects_a_potential_that_reads_a_rollout():
    with pytest.raises(coevo.InputError, match="observation_sum reads a rollout"):
        coevo.build("beach", {"fitness.potential": observation_sum}, only="G")
