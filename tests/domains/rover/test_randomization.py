import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from coevo import Trajectory
from coevo.learners.setup import make_rng
from tests.domains.rover.scenes import build_scene
from tests.support import build_setup


def test_random_samples_match_their_settings_and_do_not_depend_on_the_batch():
    poi = {"value": (2, 4), "drift": 0.5}
    agent = {"senses": ["poi"], "sensor_radius": 1, "sensor_noise": 0.2, "action_noise": 0.1}
    domain, _ = build_scene({"a": ([5, 5], agent)}, {"poi": ([25, 25], poi)})
    spawns = domain.spawn(make_rng(1), 1024)

    def collect_samples(batch_indices):
        first = domain.reset(spawns[..., batch_indices])
        second = domain.step(first, np.zeros((1, 2, len(batch_indices))))
        drift = np.hypot(*(second.pois - first.pois)[0, :2])
        return np.array(
            [
                domain.observe(first)[0, 0],
                domain.observe(second)[0, 0],
                second.agents[0, 0] - 5,
                drift,
                first.pois[0, 2],
            ]
        )

    all_samples = first_noise, second_noise, action_noise, drift, value = collect_samples(
        np.arange(1024)
    )
    assert [first_noise.std(), action_noise.std()] == pytest.approx([0.2, 0.1], rel=0.1)
    assert abs(np.corrcoef(first_noise, second_noise)[0, 1]) < 0.1
    assert_allclose(drift, 0.5, 1e-4)
    assert [value.min(), value.mean(), value.max()] == pytest.approx([2, 3, 4], abs=0.06)
    for batch_indices in np.repeat([7, 3], 24), np.arange(32) % 5:
        assert_array_equal(collect_samples(batch_indices), all_samples[:, batch_indices])


def test_action_noise_is_drawn_anew_at_each_step():
    domain, _ = build_scene({"a": ([25, 25], {"action_noise": 0.1})})
    states = [domain.reset(domain.spawn(make_rng(1), 1024))]
    for _ in range(2):
        states.append(domain.step(states[-1], np.zeros((1, 2, 1024))))
    action_noise = np.diff(domain.positions(states)[:, 0, 0], axis=0)
    assert action_noise.std(axis=1) == pytest.approx([0.1, 0.1], rel=0.1)
    assert abs(np.corrcoef(action_noise)[0, 1]) < 0.1


def test_a_drifting_poi_stays_on_the_map():
    domain, state = build_scene({"a": ([1, 1], {})}, {"poi": ([2, 2], {"drift": 3})}, size=(4, 4))
    states = [state]
    for _ in range(5):
        states.append(domain.step(states[-1], np.zeros((1, 2, 16))))
    (poi,) = domain.landmarks(Trajectory(domain, states, 16))
    assert (poi.path.min(), poi.path.max()) == (0, 4)


def test_spawns_follow_their_shapes_and_copies():
    domain = build_setup("pairs", {"domain.agents.drone.spawn": {"box": [[1, 2], [3, 8]]}}).domain
    spawns = domain.spawn(make_rng(0), 500)
    assert domain.names[:4] == ["rover_0", "drone_0", "rover_1", "drone_1"]
    assert_array_equal(spawns[2, :, 0], [75, 15])
    assert_allclose([spawns[3].min(1), spawns[3].max(1)], [[51, 2], [53, 8]], atol=0.1)
    offsets = spawns[13] - [[75], [15]]
    assert_allclose(np.hypot(*offsets), 10, 1e-5)
    assert np.histogram(np.arctan2(*offsets), 4, (-np.pi, np.pi))[0].min() > 90
