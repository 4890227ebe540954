"""An external environment is compiled and simulated no more often than its results need."""

import os
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import coevo
from coevo.learners.observation_samples import cache_observation_samples, sample_observations
from domains.external import domain as external_domain
from domains.external.jaxmarl_domain import JaxSimulator
from domains.external.step_counter import get_simulator_step_count
from tests.support import build_setup, make_random_genomes, run_rollout

BALANCE = {"type": "vmas", "scenario": "balance", "steps": 3, "args": {"n_agents": 2}}
# No other test uses this `max_steps`, so the compiled functions are not shared with any.
JAX_SIMPLE = {"type": "jaxmarl", "env": "MPE_simple_v3", "steps": 5, "args": {"max_steps": 11}}


def count_steps(function, *arguments, **options):
    initial_count = get_simulator_step_count()
    result = function(*arguments, **options)
    return result, get_simulator_step_count() - initial_count


def test_jax_domains_that_differ_only_in_steps_compile_one_step():
    long, short = (build_setup({"domain": JAX_SIMPLE | {"steps": steps}}) for steps in (5, 2))
    long_rollout, short_rollout = run_rollout(long), run_rollout(short)
    assert (len(long_rollout.actions), len(short_rollout.actions)) == (5, 2)
    assert_array_equal(long_rollout.observations[:3], short_rollout.observations)
    assert short.domain.episode_runner._compiled_step is long.domain.episode_runner._compiled_step
    assert short.domain.episode_runner._compiled_step._cache_size() == 1
    other = build_setup({"domain": JAX_SIMPLE | {"args": {"max_steps": 12}}})
    assert other.domain.time_limit == long.domain.time_limit + 1


def test_a_built_in_jax_reset_compiles_once_for_all_batch_sizes():
    def list_leaves(time_step):
        state, key = time_step.env_state
        return jax.tree.leaves((state, jax.random.key_data(key), time_step.observations))

    simulator = build_setup({"domain": JAX_SIMPLE}).domain.simulator
    seeds = np.random.default_rng(0).integers(200, size=130)  # two chunks, with repeated seeds
    simulator.reset(seeds[:1])
    chunked = simulator.reset(seeds)
    assert simulator._compiled_reset._cache_size() == 1
    unchunked = JaxSimulator.reset(simulator, seeds)
    for actual, expected in zip(list_leaves(chunked), list_leaves(unchunked), strict=True):
        assert_array_equal(actual, expected, strict=True)
    simulator._compiled_reset.clear_cache()


@pytest.mark.parametrize(("max_bytes", "expected_step_count"), [(2**20, 0), (100, 2 * 32)])
def test_stepped_observations_are_replayed_only_if_they_are_large(
    monkeypatch, max_bytes, expected_step_count
):
    monkeypatch.setattr(external_domain, "_MAX_KEPT_OBSERVATION_BYTES", max_bytes)
    rollout = run_rollout(build_setup({"domain": BALANCE}))
    states = rollout.trajectory.states
    _, step_count = count_steps(list, map(rollout.domain.observe, states[:-1]))
    assert step_count == expected_step_count


@pytest.mark.parametrize(("scenario", "expected_step_count"), [("balance", 8), ("give_way", 15)])
def test_sampled_observations_equal_replayed_ones_exactly(
    monkeypatch, scenario, expected_step_count
):
    setup = build_setup(
        {"domain": {"type": "vmas", "scenario": scenario, "steps": 8, "exact": False}}
    )
    arguments = setup, make_random_genomes(setup, 16), np.arange(4), 8
    sample, step_count = count_steps(sample_observations, *arguments)
    assert step_count == 64 * expected_step_count
    monkeypatch.setattr(external_domain, "_MAX_KEPT_OBSERVATION_BYTES", 0)
    assert_array_equal(sample, sample_observations(*arguments))


def test_cached_observation_samples_depend_on_the_genomes():
    setup = build_setup({"domain": BALANCE | {"exact": False}})
    first_genomes, second_genomes = (make_random_genomes(setup, 4, seed) for seed in (0, 1))
    spawns = np.arange(2)
    expected = sample_observations(setup, second_genomes, spawns, 3)
    with cache_observation_samples():
        sample_observations(setup, first_genomes, spawns, 3)
        assert_array_equal(sample_observations(setup, second_genomes, spawns, 3), expected)


def test_a_custom_jax_environment_is_not_shared_between_domains():
    Path("factory.py").write_text(
        "import os\n"
        "import jaxmarl\n"
        "def make_env():\n"
        "    return jaxmarl.make('MPE_simple_v3', max_steps=int(os.environ['MAX_STEPS']))\n"
    )
    time_limits = []
    for max_steps in 3, 4:
        with mock.patch.dict(os.environ, MAX_STEPS=str(max_steps)):
            domain = {"type": "jaxmarl", "env": "factory.py:make_env", "steps": max_steps}
            reference = build_setup({"domain": domain}).domain.reference
            time_limits.append(reference.declared_time_limit)
    assert time_limits == [3, 4]


def test_the_regression_check_shares_the_calibration_of_trial_0(monkeypatch):
    batch_sizes = []
    record_rollout = external_domain.ExternalDomain.record_native_rollout

    def record_batch_size(self, policy, genomes, spawns):
        batch_sizes.append(len(spawns))
        return record_rollout(self, policy, genomes, spawns)

    learner = {"population": 16, "episodes": 1, "generations": 1, "test_episodes": 1}
    config = {"domain": BALANCE, "learner": learner, "trials": 1}
    expected = coevo.start(config).step().G
    monkeypatch.setattr(external_domain.ExternalDomain, "record_native_rollout", record_batch_size)
    results = coevo.train(config, jobs=1, quiet=True)
    assert batch_sizes == [128, 128]
    assert results.points["G"].iloc[-1] == expected
