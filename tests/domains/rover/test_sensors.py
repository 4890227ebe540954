import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.domains.rover.scenes import NEIGHBOURS, build_scene
from tests.support import build_setup, run_rollout


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [1 / 5 + 1, 0, 0, 1 / 2]),
        ({"aggregate": "mean", "empty": -1}, [0.6, -1, -1, 1 / 2]),
        ({"aggregate": "max", "falloff": "linear"}, [7 / 8, 0, 0, 6 / 8]),
        ({"falloff": "inverse-square"}, [1 / 25 + 1, 0, 0, 1 / 4]),
        ({"falloff": "exponential"}, [np.exp(-5) + np.exp(-1), 0, 0, np.exp(-2)]),
        ({"sectors": 3}, [1.2, 0, 1 / 2]),
        ({"motion": "heading", "heading": 100}, [0, 1 / 2, 1, 1 / 5]),
        ({"sensor": "ranges", "empty": -1}, [5 / 8, 1 / 8, 2 / 8, -1]),
        ({"sensor_radius": {"k": 4}, "falloff": "linear"}, [3 / 4, 0, 0, 2 / 4]),
        ({"sensor_radius": {}}, [1 / 5 + 1, 0, 162**-0.5, 1 / 2]),
        ({"sensor_gain": {"k": 10}, "empty": -1}, [12, -1, -1, 5]),
    ],
)
def test_sensor_readings_match_the_equations(settings, expected):
    subject = [10, 10], {"senses": ["k"], "sensor_radius": 8} | settings
    domain, state = build_scene({"subject": subject} | NEIGHBOURS)
    assert_allclose(domain.observe(state)[0, :, 0], expected, 1e-5)


def test_each_kind_is_sensed_within_its_own_radius():
    settings = {"senses": ["k", "poi"], "sensor": "ranges", "sensor_radius": {"k": 4, "poi": 20}}
    domain, state = build_scene(
        {"subject": ([10, 10], settings)} | NEIGHBOURS, {"poi": ([10, 20], {})}
    )
    assert_allclose(domain.observe(state)[0, :, 0], [0, 1 / 4, 2 / 4, 0, 10 / 20], 1e-6)


def test_a_holonomic_agents_heading_turns_its_sensor_and_not_its_moves():
    subject = [10, 10], {"senses": ["k"], "sensor_radius": 8, "heading": 100}
    domain, state = build_scene({"subject": subject} | NEIGHBOURS)
    assert_allclose(domain.observe(state)[0, :, 0], [0, 1 / 2, 1, 1 / 5], 1e-5)
    next_state = domain.step(state, np.ones((5, 2, 16), np.float32))
    assert (next_state.agents[0, :, 0].tolist(), next_state.headings[0, 0]) == (
        [11, 11],
        state.headings[0, 0],
    )


def test_rotated_sensors_match_between_native_and_stepped_rollouts():
    setup = build_setup("compass", only="G")
    native = run_rollout(setup, keep_actions=False)
    stepped = run_rollout(setup, record_observations=True)
    assert native.trajectory.actions is None
    assert_array_equal(native.positions, stepped.positions)
    last = (rollout.trajectory.states[3] for rollout in (native, stepped))
    assert_array_equal(*map(setup.domain.observe, last))
