import numpy as np
import pytest
from numpy.testing import assert_allclose

import coevo
from tests.domains.rover.scenes import build_scene
from tests.random_configs import make_variant_config
from tests.support import QUICK_OVERRIDES, build_setup, run_rollout, run_trial

AGENTS = {"rover": ([0, 0], {"captures": True}), "drone": ([0, 0], {"captures": True})}
PATHS = {"rover": [[1, 1], [4, 5], [4, 9]], "drone": [[8, 9], [8, 9], [5, 9]]}


@pytest.mark.parametrize(
    ("score", "coupling", "expected_fraction"),
    [("best", 1, 3 / 4), ("final", 1, 1 / 4), ("best", 2, 1 / 4), ("sum", {"drone": 1}, 2 / 4)],
)
def test_metrics_match_a_worked_example(score, coupling, expected_fraction):
    points = {"early": [4, 5.5], "start": [8, 9], "shared": [4.5, 9], "missed": [15, 15]}
    settings = {"capture_radius": 1, "coupling": coupling}
    pois = {name: (point, settings) for name, point in points.items()}
    domain, _ = build_scene(AGENTS, pois, score=score, steps=2)
    paths = {
        name: np.array(PATHS[agent.kind])
        for name, agent in zip(domain.names, domain.roster, strict=True)
    }
    metrics = domain.compute_metrics(domain.build_trajectory(paths))
    assert_allclose(metrics["distance_travelled"], ((5 + 4) + (0 + 3)) / 2)
    assert_allclose(metrics["captured_fraction"], expected_fraction)


@pytest.mark.parametrize("seed", range(25))
def test_the_kernels_match_the_positions_and_the_landmarks(seed):
    config = make_variant_config(seed)
    for poi in config["domain"]["pois"].values():
        poi["worth"] = "binary"  # so that a POI scores whenever it is captured
    rollout = run_rollout(build_setup(config), seed=seed)
    metrics = rollout.domain.compute_metrics(rollout.trajectory)
    step_lengths = np.linalg.norm(np.diff(rollout.positions, axis=0), axis=2)
    assert_allclose(metrics["distance_travelled"], step_lengths.sum(axis=0).mean(axis=0), 1e-5)
    captured = [landmark.captured for landmark in rollout.domain.landmarks(rollout.trajectory)]
    assert_allclose(metrics["captured_fraction"], np.mean(captured, axis=0))


def test_a_subclass_gets_the_actions_and_trains_as_its_base_does():
    class Measured(coevo.RoverDomain):
        def compute_metrics(self, trajectory):
            effort = abs(trajectory.actions).mean(axis=(0, 1, 2))
            return super().compute_metrics(trajectory) | {"effort": effort}

    overrides = QUICK_OVERRIDES | {"learner.generations": 2}
    base = run_trial(build_setup("poi-capture", overrides, "G")).records
    records = run_trial(
        build_setup("poi-capture", overrides | {"domain.type": Measured}, "G")
    ).records
    assert 0 < records.pop("curve.metric.effort")[0] < 1
    np.testing.assert_equal(records, base)
