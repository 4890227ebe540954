import numpy as np
import pytest
from numpy.testing import assert_allclose

import coevo
from domains.tabular.beach import compute_section_reward
from tests.support import build_setup, run_trial

STAY, LEFT, RIGHT = range(3)


@pytest.mark.parametrize("terminal", ["absorbing", "textbook"])
@pytest.mark.parametrize(
    ("preset", "potential", "start_phi"),
    [
        ("beach-extended", "overcrowd-one", [0] * 7 + [10] * 7 + [0] * 72 + [10] * 7 + [0] * 7),
        ("beach-extended", "counterfactual", compute_section_reward(np.array([50, 49]), 7).sum()),
        ("beach-extended", "overcrowd-all", 0),
        ("gridworld", "spread-out", 2),
        ("gridworld-large", "spread-out", 0.2),
    ],
)
def test_discounted_shaping_sums_to_minus_the_start_potential(
    preset, potential, start_phi, terminal
):
    # Exploring at every step, both trials take the same actions.
    settings = {
        "epsilon": 1,
        "epsilon_decay": 1,
        "gamma": 0.9,
        "log_every": 1,
        "episodes": 5,
        "terminal": terminal,
    }
    overrides = {f"learner.{key}": value for key, value in settings.items()}
    unshaped, shaped = (
        run_trial(build_setup(preset, overrides | potential_overrides, "G")).records["log.fitness"]
        for potential_overrides in ({}, {"fitness.potential": potential})
    )
    assert_allclose(shaped - unshaped, -np.broadcast_to(start_phi, unshaped.shape), atol=1e-4)


def start_two_agent_trial(fitness, **learner):
    """Return a trial with two agents on section 1. Agent 0 prefers going right, agent 1 staying."""
    domain = {"type": "beach", "agents": 2, "sections": 5, "capacity": 1, "hotels": [1]}
    learner = {"type": "q-learning", "epsilon": 0, "alpha": 0.5, "alpha_decay": 0.8} | learner
    trial = coevo.start({"domain": domain, "learner": learner, "fitness": fitness})
    trial.Q[0, 1, RIGHT] = 2
    trial.Q[0, 2, LEFT] = 3
    trial.Q[1, 1, STAY] = 1
    return trial


SINGLE_AGENT_REWARD = np.exp(-1)  # f(1)


@pytest.mark.parametrize(
    ("fitness", "reward", "phi", "next_phi"),
    [
        ({"type": "L"}, SINGLE_AGENT_REWARD, 0, 0),
        ({"type": "G"}, 2 * SINGLE_AGENT_REWARD, 0, 0),
        ({"type": "D"}, SINGLE_AGENT_REWARD, 0, 0),
        ({"type": "CaP"}, 2 * SINGLE_AGENT_REWARD, SINGLE_AGENT_REWARD, SINGLE_AGENT_REWARD),
        ({"type": "DRiP", "potential": "middle"}, SINGLE_AGENT_REWARD, 0, 10),
        (
            {"type": "G", "potential": ["counterfactual", "middle"]},
            2 * SINGLE_AGENT_REWARD,
            SINGLE_AGENT_REWARD,
            SINGLE_AGENT_REWARD + 10,
        ),
    ],
)
def test_one_episode_updates_Q_as_the_equations_say(fitness, reward, phi, next_phi):
    trial = start_two_agent_trial(fitness)
    assert trial.step(1) == pytest.approx([2 * SINGLE_AGENT_REWARD])
    assert trial.Q[0, 1, RIGHT] == pytest.approx(
        2 + 0.5 * (reward + 0.9 * next_phi - phi + 0.9 * 3 - 2)
    )
    assert trial.Q[0, 2, LEFT] == pytest.approx(3 + 0.4 * (-next_phi - 3))  # the absorbing step
    assert (trial.Q[0] != -1).sum() == 2
    assert trial.rates[0] == pytest.approx(0.4)


def test_textbook_terminals_do_not_bootstrap_and_have_no_absorbing_step():
    trial = start_two_agent_trial({"type": "CaP"}, terminal="textbook")
    trial.step(1)
    assert trial.Q[0, 1, RIGHT] == pytest.approx(
        2 + 0.5 * (2 * SINGLE_AGENT_REWARD - SINGLE_AGENT_REWARD - 2)
    )
    assert trial.Q[0, 2, LEFT] == 3


@pytest.mark.parametrize(("decay", "decay_count"), [("step", 150), ("episode", 3)])
def test_rates_decay_per_step_or_per_episode(decay, decay_count):
    trial = coevo.start("gridworld", {"learner.decay": decay}, only="G")
    trial.step(3)
    assert trial.rates == pytest.approx(np.array([0.1, 0.2]) * 0.9999**decay_count)


def test_greedy_ties_break_evenly():
    trial = coevo.start(
        "beach", {"domain.agents": 9000, "domain.hotels": [2], "learner.epsilon": 0}, only="G"
    )
    trial.step(1)
    assert np.bincount(trial.scratch.cells)[1:] == pytest.approx([3000] * 3, abs=180)
