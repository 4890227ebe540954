import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from coevo import InputError, Trajectory
from fitness.influence.causal_measure import CausalMeasure
from tests.domains.rover.scenes import build_scene
from tests.random_configs import make_random_config
from tests.support import QUICK_OVERRIDES, ROOT, build_setup, read_csv_files, run_rollout


def test_team_reward_rejects_a_fractional_presence():
    rollout = run_rollout(build_setup("poi-capture", only="G"))
    with pytest.raises(InputError, match=r"`presence` .* not 0\.5"):
        rollout.domain.team_reward(rollout.trajectory, np.full((51, 2, 32), 0.5))


def test_in_a_branch_pois_vanish_as_they_did_in_the_trajectory():
    poi = {"capture_radius": 1.5, "vanishes": True}
    domain, first = build_scene({"a": ([10, 10], {"senses": ["poi"]})}, {"poi": ([12, 10], poi)})
    east = np.zeros((1, 2, 16), np.float32)
    east[:, 0] = 1
    trajectory = Trajectory(domain, [first, domain.step(first, 0 * east)], 16)
    assert not domain.observe(domain.step(first, east)).any()
    assert domain.observe(domain.branch(trajectory, 0, east[None]))[0, :, 0].tolist() == [
        1,
        0,
        0,
        0,
    ]


NOISY_OVERRIDES = {
    "trials": 2,
    "learner.generations": 12,
    "domain": {"sensor_noise": 0.05, "action_noise": 0.1, "score": "sum", "steps": 12},
    "domain.agents.rover": {"motion": "heading", "heading": [0, 360]},
    "domain.pois.poi": {"drift": 0.4, "value": [1, 3], "capture_radius": 12},
}


def test_a_noisy_domain_resumes_and_rescores_exactly_and_shows_no_false_influence():
    for generations, directory, jobs in (
        (5, "resumed", 1),
        (12, "resumed", 1),
        (12, "uninterrupted", 2),
    ):
        settings = NOISY_OVERRIDES | {"learner.generations": generations}
        results = coevo.train(overrides=settings, only="causal", out=directory, jobs=jobs)
    assert read_csv_files("resumed") == read_csv_files("uninterrupted")
    champion = results.champion()
    champion.replay(3).save("replay.csv")
    champion.replay(3).save("replay.gif")
    (scored,) = coevo.score("poi-capture", "replay.csv", NOISY_OVERRIDES, only=["G"]).values()
    assert scored.G == champion.evaluate()[3] > 0
    zeroed_genomes = champion.genomes.copy()
    zeroed_genomes[0, : 15 * 5].reshape(15, 5)[:, :4] = 0  # the rover's weights on its sensors
    rollout = run_rollout(champion.setup, zeroed_genomes[:, None], episodes=16)
    _, influenced, _, c, _ = CausalMeasure(horizon=2)(rollout, rollout.domain.reach)
    assert not c[influenced == 0].any()
    assert c[influenced == 1].any()


def test_a_users_poi_reward_sensor_and_motion_run_from_a_file_under_every_fitness():
    shutil.copy(ROOT / "examples/own_rover_parts.py", "custom.py")
    settings = {
        "domain.pois.poi": {"worth": "custom.py:gaussian", "worth_args": {"width": 9}},
        "domain.agents.drone.sensor": "custom.py:compass",
        "domain.agents.rover.motion": "custom.py:in_a_current",
    }
    config = {"extends": "poi-capture", "conditions": {"D++": {"fitness": {"type": "D++"}}}}
    coevo.train(config, settings | QUICK_OVERRIDES | {"learner.generations": 2}, out="run", jobs=2)
    Path("custom.py").unlink()
    table = coevo.load("run").evaluate()
    assert table["G"].tolist() == table["final"].tolist()
    domain = coevo.load("run").champion().setup.domain
    assert ([agent.observations for agent in domain.roster], domain.upper_bound) == ([4, 4], None)
    coevo.check_domain(domain)


@pytest.mark.parametrize("is_stepped", [False, True])
def test_stepping_a_recorded_state_does_not_modify_the_trajectory(is_stepped):
    rollout = run_rollout(build_setup("poi-capture", only="G"), record_observations=is_stepped)
    domain = rollout.domain
    states = rollout.trajectory.states
    before = rollout.positions.copy()
    other = domain.step(states[3], -rollout.actions[3])
    assert_array_equal(rollout.positions, before)
    assert_allclose(domain.positions([*states[:4], other])[4], before[3] - rollout.actions[3])


@pytest.mark.parametrize("seed", range(8))
def test_G_never_exceeds_the_upper_bound(seed):
    setup = build_setup(make_random_config(seed))
    assert run_rollout(setup).G.max() <= setup.domain.upper_bound * (1 + 1e-6)


@pytest.mark.parametrize(("coupling", "min_distance"), [(1, 1), (3, 0.5), (2, 4)])
def test_a_team_that_starts_on_the_pois_attains_the_upper_bound(coupling, min_distance):
    spawn = {"at": [5, 5]}
    pois = {"poi": {"spawn": spawn, "count": 2, "value": 7, "coupling": coupling}}
    domain = {"agents": {"r": {"spawn": spawn, "count": 3}}, "pois": pois}
    setup = build_setup({"domain": domain | {"min_distance": min_distance}})
    assert_allclose(run_rollout(setup).G, setup.domain.upper_bound, 1e-6)
