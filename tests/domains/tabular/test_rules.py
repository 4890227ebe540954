import itertools
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import coevo
from domains.tabular.beach import Beach
from domains.tabular.gridworld import Gridworld
from domains.tabular.rules import G_WITHOUT_AGENT, LOCAL_REWARD
from tests.support import QUICK_OVERRIDES, build_setup, run_cli, run_rollout, run_trial

LARGE = {"size": 30, "cells_per_unit": 3, "pois": [(2, 2), (9, 20), (28, 28)], "agents": 5}
DOMAIN_SETTINGS = {
    "beach": {"agents": 12, "capacity": 2, "steps": 3},
    "gridworld": LARGE | {"steps": 8, "failure": 0.3},
}


def compute_paper_G(domain, task_parameters, cells):
    if isinstance(domain, Beach):
        return sum(x * np.exp(-x / domain.capacity) for x in np.bincount(cells))

    def compute_poi_reward(cell, poi, value):
        d = abs(np.subtract(divmod(cell, domain.size), poi)).sum() / domain.cells_per_unit
        return value if d <= 2 else value / d**2 if d <= 10 else 0

    pois = zip(domain.pois, task_parameters, strict=True)
    return sum(max((compute_poi_reward(cell, *poi) for cell in cells), default=0) for poi in pois)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    "domain", [Beach(agents=20, capacity=3), Gridworld(), Gridworld(**LARGE)], ids=range(3)
)
def test_D_is_equation_2_by_brute_force(domain, seed):
    rng = np.random.default_rng(seed)
    rules = domain.rules
    agent_count = len(domain.roster)
    task_parameters = domain.sample_task_parameters(rng)
    cells = rng.integers(len(rules.transitions), size=agent_count, dtype=np.int32)
    terms = np.empty((2, agent_count))
    G = rules.reward_kernel(
        rules.reward_constants, task_parameters.copy(), cells, np.ones(agent_count, np.int16), terms
    )
    assert pytest.approx(compute_paper_G(domain, task_parameters, cells)) == G
    for i in range(agent_count):
        assert terms[G_WITHOUT_AGENT, i] == pytest.approx(
            compute_paper_G(domain, task_parameters, np.delete(cells, i))
        )
        local_cells = cells[cells == cells[i]] if isinstance(domain, Beach) else cells[[i]]
        assert terms[LOCAL_REWARD, i] == pytest.approx(
            compute_paper_G(domain, task_parameters, local_cells)
        )


@pytest.mark.parametrize("name", DOMAIN_SETTINGS)
def test_a_rollout_is_scored_by_the_papers_equations(name):
    setup = build_setup(
        {"domain": {"type": name, **DOMAIN_SETTINGS[name]}, "fitness": {"type": "D"}}
    )
    domain = setup.domain
    rollout = run_rollout(setup)
    D = setup.fitness.credit(rollout)
    states = rollout.trajectory.states
    scored = states[-1:] if name == "beach" else states[1:]
    task_parameters = states[0].spawns[:3, 9]

    def compute_G_without(removed_agents):
        return sum(
            compute_paper_G(domain, task_parameters, np.delete(state.cells[:, 9], removed_agents))
            for state in scored
        )

    assert rollout.G[9] == pytest.approx(compute_G_without([]))
    assert_allclose(
        D[:, 9], [compute_G_without([]) - compute_G_without([i]) for i in range(len(D))], atol=1e-12
    )
    assert rollout.G_without(0, 2)[9] == pytest.approx(compute_G_without([0, 2]))


@pytest.mark.parametrize("name", DOMAIN_SETTINGS)
@pytest.mark.parametrize("fitness", ["G", "L", "D"])
def test_coevolution_runs_on_the_beach_and_the_gridworld(name, fitness):
    setup = build_setup(
        {"domain": {"type": name, **DOMAIN_SETTINGS[name]}, "fitness": {"type": fitness}},
        QUICK_OVERRIDES,
    )
    assert 0 < run_trial(setup).records["curve.G"][-1] <= setup.domain.upper_bound + 1e-9


def test_a_q_learning_preset_can_switch_to_coevolution():
    setup = build_setup("beach", {"learner.type": "ccea", "learner.generations": 10}, "D")
    assert setup.learner.episodes == "auto"
    # G is 0.08 if the agents stay at their hotels.
    assert run_trial(setup).records["curve.G"][-1] > 4


def test_the_beachs_optimum_matches_brute_force():
    assert Beach().optimum == pytest.approx(10.30308, abs=1e-5)
    small = Beach(agents=14, capacity=2, sections=4, steps=3)
    best = max(
        compute_paper_G(small, [], np.array(cells))
        for cells in itertools.combinations_with_replacement(range(4), 14)
    )
    assert small.optimum == pytest.approx(best)
    assert Beach(sections=9).optimum is None  # too far to move in one step


def test_the_beachs_heuristics_follow_equations_12_to_16():
    tables = {name: build() for name, build in Beach().heuristics.items()}
    goals = {
        name: table.by_cell.argmax(axis=1)
        for name, table in tables.items()
        if table.by_cell is not None
    }
    assert goals["overcrowd-one"].tolist() == [0] * 7 + [1] * 7 + [2] * 72 + [3] * 7 + [4] * 7
    assert goals["spread"].tolist() == np.repeat(range(5), 20).tolist()
    assert tables["middle"].by_cell.tolist() == [[0, 0, 10, 0, 0]]
    assert np.flatnonzero(tables["overcrowd-all"].by_crowd).tolist() == list(range(8, 14))


def test_replays_show_occupancy_and_paths():
    overrides = {"trials": 1, "learner.episodes": 400}
    for preset, steps in ("beach-extended", 5), ("gridworld-large", 20):
        coevo.train(preset, overrides | {"domain.steps": steps}, only="DRiP", out=preset, jobs=1)
        run_cli("replay", preset)
    assert Image.open("beach-extended/replay.gif").n_frames == 6
    occupancy = np.loadtxt("beach-extended/replay.csv", delimiter=",", skiprows=1)[:, 1:]
    assert occupancy[0].tolist() == [0, 50, 0, 50, 0]
    assert occupancy[-1].argmax() == 2
    scored = run_cli(
        "score", "gridworld-large", "gridworld-large/replay.csv", "--only", "D", "--json"
    )
    assert list(coevo.score("gridworld-large", "gridworld-large/replay.csv")) == ["L", "G", "D"]
    assert json.loads(scored)["G"] == pytest.approx(
        coevo.load("gridworld-large").champion().replay().G
    )
