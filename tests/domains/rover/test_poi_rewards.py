import numpy as np
import pytest
from numpy.testing import assert_allclose

from coevo import Trajectory
from tests.domains.rover.scenes import build_scene

TEAM = {"rover": ([10, 12], {}), "other": ([10, 6], {"kind": "rover"}), "drone": ([13, 10], {})}


@pytest.mark.parametrize(
    ("poi", "presence", "expected"),
    [
        ({}, [1, 1, 1], 6 / 2),
        ({}, [0, 1, 1], 6 / 3),
        ({"coupling": 2}, [1, 1, 1], 6 * 2 / (2 * 3)),
        ({"coupling": 2, "worth": "mean-distance"}, [1, 1, 1], 6 / 2.5),
        ({"coupling": 2, "worth": "inverse-square"}, [1, 1, 1], 6 / 6.5),
        ({"coupling": 3, "worth": "binary"}, [1, 1, 1], 6),
        ({"coupling": 3, "capture_radius": 3.5}, [1, 1, 1], 0),
        ({"coupling": {"rover": 2}, "worth": "mean-distance"}, [1, 1, 1], 6 / 3),
        ({"coupling": {"rover": 2}, "worth": "mean-distance"}, [2, 1, 1], 6 / 2),
        ({"coupling": {"rover": 2}}, [1, 0, 3], 0),
        ({"coupling": {"rover": 1, "drone": 1}}, [1, 1, 0], 0),
        # D++'s copies fill the roles of the kinds that are missing.
        ({"coupling": {"rover": 1, "drone": 1}, "worth": "mean-distance"}, [1, 2, 0], 6 / 3),
        ({"coupling": {"rover": 2, "drone": 1}, "worth": "mean-distance"}, [0, 0, 3], 6 / 3),
        ({"coupling": {"rover": 2, "drone": 1}}, [0, 0, 2], 0),
    ],
)
@pytest.mark.parametrize(("score", "state_count"), [("best", 1), ("sum", 2)])
def test_poi_scores_match_the_equations(poi, presence, expected, score, state_count):
    domain, state = build_scene(TEAM, {"poi": ([10, 10], {"value": 6} | poi)}, score=score)
    trajectory = Trajectory(domain, [state, domain.step(state, np.zeros((3, 2, 16)))], 16)
    variant = trajectory.make_counterfactuals(1)
    for agent, count in enumerate(presence):
        variant.set_presence(agent, [0], count)
    assert_allclose(
        domain.team_reward(trajectory, variant.compute_presence(0)), state_count * expected, 1e-6
    )
    assert_allclose(domain.rescore(trajectory, variant)[1], state_count * expected, 1e-5, 1e-6)
