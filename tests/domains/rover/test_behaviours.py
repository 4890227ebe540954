import cmath
import math
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from domains.rover import reference
from examples.own_rover_parts import to_the_nearest_poi
from tests.support import build_setup, read_csv_files, run_rollout

FOLLOWER = "domain.agents.follower"


def move_by_actions(agents, actions):
    return agents.position + actions


def compute_flocking_step(positions, headings, index, last_length):
    """Return one follower's next position and heading in `herding`, using complex numbers."""
    others = [
        (position - positions[index], heading)
        for i, (position, heading) in enumerate(zip(positions, headings, strict=True))
    ]
    del others[index]
    near = [offset for offset, _ in others if abs(offset) <= 2]
    alignment_vectors = [
        cmath.exp(1j * heading) for offset, heading in others if 2 < abs(offset) <= 3
    ]
    far = [offset for offset, _ in others if 3 < abs(offset) <= 5]
    direction = sum(alignment_vectors) - np.mean(near or 0) / 2 + np.mean(far or 0) / 5
    angle = cmath.phase(direction / cmath.exp(1j * headings[index])) if direction else 0
    heading = headings[index] + np.clip(angle, -math.pi / 10, math.pi / 10)
    step_length = 0.2 * abs(direction) * (abs(angle) < math.pi / 2) if direction else last_length
    step_length = min(np.clip(step_length, last_length - 0.2, last_length + 0.2), 2)
    return positions[index] + step_length * cmath.exp(1j * heading), heading


@pytest.mark.parametrize("seed", range(3))
def test_a_flock_moves_according_to_its_equation(seed):
    cluster = {"spawn": {"box": [[45, 45], [52, 52]]}, "heading": [0, 360]}
    agents = {"leader": cluster | {"count": 2}, "follower": cluster | {"count": 8}}
    setup = build_setup("herding", {"domain": {"steps": 6, "agents": agents}}, "G")
    states = run_rollout(setup, episodes=1, seed=seed).trajectory.states
    last_lengths = np.zeros(10)
    for state, next_state in pairwise(states):
        positions, next_positions = (
            s.agents[:, 0, 3] + 1j * s.agents[:, 1, 3] for s in (state, next_state)
        )
        for index in range(2, 10):
            expected = compute_flocking_step(
                positions, state.headings[:, 3], index, last_lengths[index]
            )
            assert_allclose(
                [next_positions[index], next_state.headings[index, 3]], expected, atol=1e-3
            )
        last_lengths = abs(next_positions - positions)


def test_a_follower_with_inertia_coasts_once_no_agent_is_in_range():
    overrides = {
        "domain.agents.leader.spawn": {"at": [20, 20]},
        f"{FOLLOWER}.spawn": {"at": [20, 21.5]},
        f"{FOLLOWER}.sensor_radius": 1.6,
        "domain.pois.poi.coupling": 1,
    }
    rollout = run_rollout(build_setup("herding", overrides, "G"), frozen=[0])
    assert_allclose(np.diff(rollout.positions[:, 1, 1, 0]), 0.15, atol=1e-4)


def test_a_follower_ignores_a_nearer_agent_outside_the_radius_for_its_kind():
    radii = {"near": 2, "far": 8}
    follower = {"behaviour": "follow", "senses": [*radii], "sensor_radius": radii}
    agents = {
        "follower": follower | {"spawn": {"at": [9, 9]}},
        "near": {"spawn": {"at": [12, 9]}, "behaviour": "still"},
        "far": {"spawn": {"at": [3, 9]}, "behaviour": "still"},
        "rover": {"spawn": {"at": [1, 1]}},
    }
    assert run_rollout(build_setup({"domain": {"agents": agents}})).positions[-1, 0, 0, 0] == 3


@pytest.mark.parametrize("leaders_turn", [True, False])
@pytest.mark.parametrize("radius", [4, {"leader": 6, "follower": 2.2, "poi": 50}])
@pytest.mark.parametrize(
    "args", [{}, {"repulsion": 2.5, "orientation": 1, "gain": 1}, {"acceleration": 0.1}]
)
def test_the_flocking_kernel_matches_the_reference(leaders_turn, radius, args):
    cluster = {"spawn": {"box": [[45, 45], [52, 52]]}, "count": 3}
    flocking = {"behaviour": "flock", "behaviour_args": args, "sensor_radius": radius}
    turning = {"motion": "heading", "heading": [0, 360]}
    agents = {
        "leader": cluster | (turning if leaders_turn else {}),
        "follower": cluster | flocking | turning | {"senses": ["poi", "leader", "follower"]},
    }
    setup = build_setup(
        {"domain": {"size": [99, 99], "steps": 4, "agents": agents, "pois": {"poi": cluster}}}
    )
    rollout = run_rollout(setup)
    layout = setup.domain.layout
    for state, actions in zip(rollout.trajectory.states, rollout.actions, strict=False):
        assert_allclose(
            actions[3:],
            reference.compute_scripted_actions(layout, layout.agent_sets[1], state),
            atol=1e-4,
        )


def test_a_follower_with_no_visible_agent_neither_moves_nor_turns():
    isolated = {f"{FOLLOWER}.spawn": {"at": [[80, 80], [80, 90], [90, 80], [90, 90]]}}
    first, *_, last = run_rollout(
        build_setup("herding", isolated | {"domain.steps": 3}, "G")
    ).trajectory.states
    assert_array_equal(first.agents[2:], last.agents[2:])
    assert_array_equal(first.headings[2:], last.headings[2:])


def test_a_behaviour_sees_every_kind_that_its_agents_sense():
    inputs = []

    def record_input(agents: OnlyForTypeCheckers, seen, push, acceleration):  # noqa: F821
        inputs.append(seen)
        return np.full_like(agents.position, push)

    settings = {
        "behaviour": record_input,
        "behaviour_args": {"push": 7},
        "senses": ["poi", "leader"],
    }
    rollout = run_rollout(build_setup("herding", {FOLLOWER: settings, "domain.steps": 1}, "G"))
    seen = inputs[0]
    assert (list(seen.kind), list(seen.is_agent)) == (["poi"] * 2 + ["leader"] * 2, [0, 0, 1, 1])
    # The first follower faces north, and its leader is behind it and to its left.
    assert_allclose([seen.dx[0, 2, 0], seen.dy[0, 2, 0]], [-1.8, 1.8], atol=1e-4)
    assert_allclose(seen.facing[:, 0, :, 0], [[0, 0, 1, 1], [0, 0, 0, 0]], atol=1e-6)
    assert_array_equal(seen.value[0, :, 0], [0, 0, 1, 0])
    assert_array_equal(rollout.actions[0, 2:], 1)


def test_a_neighbour_without_a_heading_has_a_facing_of_zero():
    inputs = []

    def record_input(agents, seen):
        inputs.append(seen.facing)
        return 0 * agents.position

    beacon = {"spawn": {"at": [20, 20]}, "behaviour": "still"}
    settings = {"behaviour": record_input, "behaviour_args": False, "senses": ["beacon"]}
    run_rollout(build_setup("herding", {"domain.agents.beacon": beacon, FOLLOWER: settings}, "G"))
    assert not np.any(inputs)


def test_a_follower_takes_the_earlier_of_two_equally_near_agents():
    agents = {
        "follower": {"spawn": {"at": [9, 9]}, "behaviour": "follow", "senses": ["target"]},
        "target": {"spawn": {"at": [[12, 9], [6, 9]]}, "behaviour": "still"},
        "rover": {"spawn": {"at": [1, 1]}},
    }
    assert run_rollout(build_setup({"domain": {"agents": agents}})).positions[-1, 0, 0, 0] == 12


def test_a_trained_team_can_run_with_a_different_list_of_poi_positions():
    overrides = {"trials": 1, "learner.generations": 1, "learner.population": 8}
    run = coevo.train("scatter", overrides, only="G", jobs=1)
    for points, pois in ([[5, 5], [30, 30]], 2), ([5, 5], 1):
        champion = run.champion(overrides={"domain.pois.poi.spawn.at": points})
        assert len(champion.replay().landmarks) == pois


def test_a_users_behaviour_works_with_causal_influence_and_any_workers():
    scripted = {"behaviour": to_the_nearest_poi, "senses": ["poi"], "sensor_radius": 50}
    config = {"extends": "pairs", "domain": {"steps": 12, "agents": {"rover": scripted}}}
    overrides = {"trials": 2, "learner.generations": 2, "learner.population": 8}
    for jobs in 1, 2:
        results = coevo.train(config, overrides, only="causal", jobs=jobs, out=str(jobs))
    assert read_csv_files("1") == read_csv_files("2")
    assert results.summary["mean"].item() == pytest.approx(6)


def test_agents_that_sense_nothing_can_have_a_behaviour():
    settings = {"domain.agents.rover": {"behaviour": to_the_nearest_poi, "senses": []}}
    assert not run_rollout(build_setup("pairs", settings, "G")).actions[:, 0].any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"behaviour": "flok"}, "did you mean 'flock'"),
        ({"behaviour_args": {"gian": 1}}, "does not fit `behaviour_args`"),
        ({"behaviour_args": {"repulsion": 0}}, "follower: `behaviour_args.repulsion` must be a"),
        ({"behaviour": "learn", "behaviour_args": {"gain": 1}}, "not a setting of behaviour"),
        (
            {"behaviour": to_the_nearest_poi, "behaviour_args": False, "motion": move_by_actions},
            "needs a motion that turns",
        ),
        ({"behaviour": lambda seen: seen}, r"a behaviour takes \(agents, seen\)"),
        ({"behaviour": "follow"}, 'needs motion = "holonomic"'),
        ({"senses": ["poi"]}, "must sense some agents"),
        ({"count": 3}, "`count` is 3, but `spawn` lists 8 points"),
        ({"spawn": {"at": []}}, "or a list of such points"),
        ({"spawn": {"at": [[1, 1], [1, 101]]}}, "off the map"),
    ],
)
def test_behaviour_and_spawn_settings_that_are_invalid_raise_input_error(settings, message):
    with pytest.raises(coevo.InputError, match=message):
        build_setup("herding", {FOLLOWER: settings}, "G")


def test_a_behaviour_that_returns_the_wrong_shape_is_named_in_the_error():
    settings = {"behaviour": lambda agents, seen: seen.dx, "behaviour_args": False}
    setup = build_setup("herding", {FOLLOWER: settings}, "G")
    with pytest.raises(coevo.ContractError, match=r"follower\.behaviour: <lambda> returned shape"):
        run_rollout(setup)


def test_static_influence_sets_train_herding_pairs_and_D_does_not():
    overrides = {"domain.copies": 3, "domain.pois.poi.value": 1 / 3, "learner.generations": 10}
    results = coevo.train("herding-pairs", overrides | {"trials": 1}, only=["D", "static"], jobs=1)
    finals = results.summary.set_index("condition")["mean"]
    assert finals["D"] < 0.5 < 0.8 < finals["static"]


def test_a_follower_heads_for_the_nearest_sensed_agent_and_a_still_one_stays():
    def make_agent(at, behaviour, **settings):
        return {"spawn": {"at": at}, "behaviour": behaviour, "kind": "target"} | settings

    agents = {
        "near": make_agent([14, 12], "still"),
        "far": make_agent([2, 10], "still"),
        "follower": make_agent([10, 10], "follow", kind="follower", senses=["target"]),
        "isolated": make_agent(
            [30, 30], "follow", kind="follower", senses=["target"], sensor_radius=5
        ),
        "learner": make_agent([40, 40], "learn", kind="learner"),
    }
    path = run_rollout(build_setup({"domain": {"agents": agents, "steps": 6}})).positions[..., 0]
    assert_allclose(path[[1, 4, 6], 2], [[11, 10.5], [14, 12], [14, 12]])
    assert_array_equal(path[-1, [0, 1, 3]], path[0, [0, 1, 3]])
