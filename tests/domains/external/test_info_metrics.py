"""`domain.metrics`: `info` keys, averaged over agents and summed over the episode."""

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from domains.external.step_counter import get_simulator_step_count
from tests.domains.external.counter_environment import make_config, make_counter_subclass
from tests.domains.external.fake_environments import (
    TIME_LIMIT,
    GymnasiumLine,
    LineOptions,
    define_jaxmarl_line,
    make_line_table,
)
from tests.support import build_setup, make_random_genomes, run_rollout

OPTIONS = LineOptions(goal_distance=1.9, termination_step=3, keeps_finished_agents=True)


def compute_metrics(domain):
    """Return a rollout of episodes of different lengths, and its metrics."""
    setup = build_setup({"domain": domain})
    genomes = make_random_genomes(setup, 4) * np.float32([3, 1, 0.1, 0.3])[:, None]
    rollout = run_rollout(setup, genomes, keep_actions=False)
    assert np.ptp(rollout.lengths) > 1
    step_count = get_simulator_step_count()
    metrics = setup.domain.compute_metrics(rollout.trajectory)
    assert get_simulator_step_count() == step_count
    return rollout, metrics


@pytest.mark.parametrize("library", ["pettingzoo", "vmas"])
def test_an_agents_metric_stops_at_its_episodes_end(library):
    domain = make_line_table(library, OPTIONS) | {"metrics": ["shaped_reward"]}
    rollout, metrics = compute_metrics(domain)
    assert_allclose(metrics["shaped_reward"], -2 * rollout.G, atol=1e-4)


class MetricGymnasiumLine(GymnasiumLine):
    def get_info(self):
        return {"steps": 1, "vector": [1, 4]}


gymnasium.register("MetricLine-v0", MetricGymnasiumLine, max_episode_steps=TIME_LIMIT)


def define_metric_jaxmarl_line():
    class MetricJaxLine(define_jaxmarl_line()):
        def step_env(self, key, state, actions):
            *results, info = super().step_env(key, state, actions)
            return *results, info | {"steps": 1, "vector": np.array([1, 4])}

    return MetricJaxLine


@pytest.mark.parametrize("library", ["gymnasium", "jaxmarl"])
def test_a_teams_info_has_one_number_or_one_for_each_agent(library):
    env = "MetricLine-v0" if library == "gymnasium" else define_metric_jaxmarl_line()
    options = OPTIONS._replace(is_discrete=True)
    settings = {"env": env, "metrics": ["steps", "vector", "shaped_reward"]}
    rollout, metrics = compute_metrics(make_line_table(library, options) | settings)
    expected = rollout.lengths, 2.5 * rollout.lengths, -2 * rollout.G
    assert_allclose([*metrics.values()], expected, atol=1e-4)


def test_a_step_without_the_key_counts_as_zero():
    env = make_counter_subclass(get_info=lambda self: {"won": True} if self.t == 6 else {})
    setup = build_setup(make_config(env, metrics=["won"]))
    rollout = run_rollout(setup, make_random_genomes(setup, 1))
    assert_array_equal(setup.domain.compute_metrics(rollout.trajectory)["won"], [1, 1])


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"energie": 1}, "no `info` had the key 'energy'.*did you mean 'energie'"),
        ({"energy": "3"}, r"info\['energy'\] must be a finite number.*'3'"),
        ({"energy": None}, "must be a finite number.*None"),
        ({"energy": [1, 2]}, r"must be a finite number.*\[1, 2\]"),
        ({"energy": np.inf}, "NaN or infinity"),
    ],
)
def test_a_missing_or_invalid_metric_is_named_before_training(info, message):
    env = make_counter_subclass(get_info=lambda self: info)
    with pytest.raises(coevo.InputError, match=f"domain.metrics: .*{message}"):
        build_setup(make_config(env, metrics=["energy"]))


def test_metrics_change_neither_a_conditions_identity_nor_its_results():
    config = make_config(make_counter_subclass(get_info=lambda self: {"time": self.t}))

    def train(directory, generation_count, metrics):
        overrides = {"learner.generations": generation_count, "domain.metrics": metrics}
        return coevo.train(config, overrides, out=directory, jobs=1, quiet=True).trials

    expected = train("plain", 2, [])
    train("run", 1, [])
    trials = train("run", 2, ["time"])
    assert_array_equal(trials["final"], expected["final"])
    assert trials["time"].tolist() == [21]


def test_a_metric_in_an_evaluations_overrides_is_checked():
    env = make_counter_subclass(get_info=lambda self: {"time": self.t, "energy": 2})
    results = coevo.train(make_config(env, metrics=["time"]), jobs=1, quiet=True)
    assert results.evaluate(overrides={"domain.metrics": ["energy"]})["energy"].tolist() == [12]
    with pytest.raises(coevo.InputError, match="no `info` had the key 'enrgy'"):
        results.evaluate(overrides={"domain.metrics": ["enrgy"]})


@pytest.mark.parametrize("names", [["G"], ["won", "won"], ["won", "Won"], [" "], ["a\nb"]])
def test_invalid_metric_names_are_rejected_before_training(names):
    env = make_counter_subclass(get_info=lambda self: dict.fromkeys(names, 1))
    with pytest.raises(coevo.InputError, match=r"domain\.metrics = .*must list printable"):
        build_setup(make_config(env, metrics=names))
