"""The `landmarks` hook."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import coevo
from domains.external.step_counter import get_simulator_step_count
from tests.domains.external.counter_environment import CounterEnv, evaluate_teams, make_config
from tests.support import build_setup


def get_positions(env):
    return [(env.t, 0), (env.t, 1)]


def get_landmarks(env):
    landmarks = {"base": (1, 2), "target": {"position": (env.t, 5), "captured": env.t == 3}}
    if 2 <= env.t < 5:
        landmarks["cloud"] = {"position": (env.t, 3), "radius": 0.5}
    return landmarks


HOOKS = {"positions": get_positions, "landmarks": get_landmarks}


def test_landmarks_may_move_appear_and_be_captured():
    rollout, _ = evaluate_teams(CounterEnv, **HOOKS)
    base, target, cloud = rollout.domain.landmarks(rollout.trajectory)
    assert (base.path, base.is_poi, base.position[:, 0].tolist()) == (None, False, [1, 2])
    assert target.is_poi
    assert target.captured.all()
    assert_array_equal(target.path[:, 0, 0], range(7))
    assert cloud.radius == 0.5
    assert_array_equal(cloud.path[:, 0, 0], [2, 2, 2, 3, 4, 4, 4])


def test_capture_rates_simulate_nothing_without_the_hook():
    champion = coevo.train(make_config(CounterEnv), jobs=1, quiet=True).champion()
    champion.evaluate()
    step_count = get_simulator_step_count()
    assert champion.capture_rates().empty
    assert get_simulator_step_count() == step_count


def test_landmarks_can_be_added_to_a_finished_run():
    config = make_config(CounterEnv, positions=get_positions)
    coevo.train(config, out="run", jobs=1, quiet=True)
    results = coevo.train(
        config, {"domain.landmarks": get_landmarks}, out="run", jobs=1, quiet=True
    )
    champion = results.champion()
    assert champion.capture_rates().to_dict() == {"target": 1}
    replay = champion.replay()
    replay.save("replay.csv")
    assert_array_equal(pd.read_csv("replay.csv")["target_x"], range(7))
    # `CounterEnv` declares no render mode, so the frames are maps and not its 8 × 8 images.
    assert replay.frames()[0].width > 100


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"landmarks": lambda env: 1 / 0}, "landmarks raised ZeroDivisionError"),
        ({"landmarks": lambda env: np.zeros((3, 2))}, "landmarks must return a dict"),
        ({"landmarks": lambda env: {"a": (1, 2, 3)}}, r"\(x, y\) as the 'position' of 'a'"),
        ({"landmarks": lambda env: {"a": (1, np.nan)}}, "landmarks must return a finite"),
        ({"landmarks": lambda env: {"a": {"radus": 1}}}, "did you mean 'radius'"),
        ({"landmarks": lambda env: {"a_1": (1, 2)}}, "'a_1', which is the name of an agent"),
        (
            {"landmarks": lambda env: {"a": {"position": (1, 2), "radius": -1}}},
            "negative 'radius' -1 for 'a'",
        ),
        (
            {"landmarks": lambda env: vars(env).update(compute_reward=lambda action: 9.0) or {}},
            "domain.landmarks .* must not modify the environment",
        ),
        ({"positions": None}, "landmarks needs domain.positions"),
    ],
)
def test_an_invalid_landmarks_hook_is_named_before_training(hooks, message):
    with pytest.raises(coevo.InputError, match=message):
        build_setup(make_config(CounterEnv, **HOOKS | hooks))


class UnseededEnv(CounterEnv):
    def compute_reward(self, action):
        return np.random.default_rng().random()


def test_landmarks_in_an_unrepeatable_environment_are_rejected_before_training():
    with pytest.raises(coevo.InputError, match=r"domain\.landmarks is called in a replay"):
        build_setup(make_config(UnseededEnv, **HOOKS))


def test_an_unrepeatable_environment_is_animated_without_influence_links():
    config = make_config(UnseededEnv, positions=get_positions, steps=2)
    replay = coevo.train(config, jobs=1, quiet=True).champion().replay()
    assert len(replay.frames()) == 3
    assert len(replay.links) == 0
