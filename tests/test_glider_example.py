"""The example of a user's own simulator: examples/gliders.toml."""

import re
import runpy
import tomllib

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support import ROOT, build_setup, make_random_genomes, run_rollout

CONFIG = ROOT / "examples/gliders.toml"
WRAPPER = (ROOT / "examples/gliders/wrapper.py").read_text()
SIMULATOR = runpy.run_path(str(ROOT / "examples/gliders/soaring.py"))


def compute_reference_credit(seed, actions, influence_distance):
    """Return G, and each aircraft's credit if it is removed with all others within the distance."""
    simulator = SIMULATOR["Soaring"]()
    simulator.reset(seed)
    G = 0
    credit = np.zeros(len(simulator.names))
    for velocities in actions:
        lift, _ = simulator.step(velocities)
        G += lift
        for agent, position in enumerate(simulator.positions):
            is_included = (
                np.linalg.norm(simulator.positions - position, axis=1) > influence_distance
            )
            is_included[agent] = False
            remaining = SIMULATOR["compute_lift"](
                simulator.positions, simulator.thermals, is_included
            )
            credit[agent] += lift - remaining
    return G, credit


@pytest.mark.parametrize(("condition", "influence_distance"), [("D", -1), ("D_IND", 5)])
def test_the_credit_equals_a_plain_loop_over_the_simulator(condition, influence_distance):
    setup = build_setup(CONFIG, only=condition)
    rollout = run_rollout(setup, make_random_genomes(setup, 4))
    credit = setup.fitness.credit(rollout)
    for index, seed in enumerate(rollout.policies.spawns):
        G, expected = compute_reference_credit(
            seed, rollout.actions[..., index], influence_distance
        )
        assert_allclose([rollout.G[index], *credit[:, index]], [G, *expected], atol=1e-4)
    assert credit[4:].max() > 1
    assert (credit[:4].max() > 1) == (condition == "D_IND")


def test_the_wrapper_is_short_and_the_simulator_needs_only_numpy():
    assert len(WRAPPER.splitlines()) < 40
    source = (ROOT / "examples/gliders/soaring.py").read_text()
    assert re.findall(r"^(?:import|from) (\w+)", source, re.MULTILINE) == ["numpy"]


def test_the_manual_quotes_the_example_exactly():
    page = (ROOT / "docs/own-simulator.md").read_text()
    assert WRAPPER in page
    assert tomllib.loads(re.findall("```toml\n(.*?)```", page, re.DOTALL)[0]) == tomllib.loads(
        CONFIG.read_text()
    )
