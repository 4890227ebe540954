import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.domains.rover.scenes import NEIGHBOURS, build_scene


@pytest.mark.parametrize(
    ("settings", "action", "position", "degrees"),
    [
        ({"speed": 2}, [0.5, -3], [11, 8], None),
        ({"bounds": [[0, 9.5], [10.2, 20]]}, [1, -1], [10.2, 9.5], None),
        ({"motion": "heading", "speed": 2}, [1, 1], [10, 12], 90),
        ({"motion": "heading", "heading": 90, "max_turn": 180}, [0, -0.5], [10.5, 10], 0),
        ({"motion": "heading"}, [-1, 0], [10, 10], 0),
        ({"motion": "pick", "follows": "k"}, [0], [10, 10], None),
        ({"motion": "pick", "follows": "k"}, [1], [10.75, 11], None),
        ({"motion": "pick", "follows": "k", "speed": 3}, [3], [10, 8], None),
        ({"needs": "k", "sensor_radius": 1}, [1, 1], [11, 11], None),
        ({"needs": "k", "sensor_radius": 0.9, "motion": "heading"}, [1, 1], [10, 10], 0),
        (
            {"needs": "k", "senses": ["subject"], "sensor_radius": {"k": 0.9}},
            [1, 1],
            [10, 10],
            None,
        ),
        (
            {"needs": "k", "senses": ["subject"], "sensor_radius": {"subject": 0.9}},
            [1, 1],
            [11, 11],
            None,
        ),
        ({"motion": "left-turn"}, [0.1, -1], [10.1, 10], 0),
        ({"motion": "left-turn"}, [1, 0], [10, 10.2], 90),
        ({"motion": "left-turn"}, [-0.5, -0.9], [10, 10], np.degrees(0.5)),
    ],
)
def test_motions_match_the_equations(settings, action, position, degrees):
    domain, state = build_scene({"subject": ([10, 10], settings)} | NEIGHBOURS)
    actions = domain.null_actions[..., None].repeat(16, axis=2).astype(float)
    assert_array_equal(domain.step(state, actions).agents, state.agents)
    actions[0, : len(action)] = np.reshape(action, (-1, 1))
    next_state = domain.step(state, actions)
    assert_allclose(next_state.agents[0, :, 0], position, 1e-6)
    if degrees is not None:
        assert np.degrees(next_state.headings[0, 0]) == pytest.approx(degrees, abs=1e-4)


def test_a_left_turn_agent_changes_its_step_length_gradually():
    domain, state = build_scene({"subject": ([10, 10], {"motion": "left-turn", "speed": 0.5})})
    positions = []
    for forward in 1, 1, 1, 1, -1, -1, -1:
        state = domain.step(state, np.tile([[forward], [-1]], (1, 1, 16)))
        positions.append(state.agents[0, 0, 0])
    assert_allclose(np.diff(positions, prepend=10), [0.2, 0.4, 0.5, 0.5, 0.3, 0.1, 0], atol=1e-5)


def test_the_null_action_does_not_turn_a_left_turn_agent():
    domain, state = build_scene({"subject": ([10, 10], {"motion": "left-turn"})})
    assert not domain.step(state, domain.null_actions[..., None].repeat(16, axis=2)).headings.any()
