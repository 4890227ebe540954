import copy
import tomllib
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from domains.rover.domain import RoverDomain
from fitness.influence import causal_measure
from fitness.influence.causal_measure import CausalMeasure, compute_softmax_divergence
from fitness.influence.counterfactual_actions import SAMPLERS
from tests.fitness.influence.support import (
    BIAS_ONLY_WEIGHTS,
    FOLLOWER_WEIGHTS,
    LEADER,
    OTHER,
    make_all_pairs,
    measure_dense_c,
    run_leader_rollout,
)
from tests.fitness.support import (
    MODEL_OVERRIDES,
    run_generations,
    run_next_rollout,
)
from tests.random_configs import make_random_config
from tests.support import (
    QUICK_OVERRIDES,
    ROOT,
    build_setup,
    make_random_genomes,
    run_rollout,
    run_trial,
)


@pytest.mark.parametrize("sampling", SAMPLERS)
@pytest.mark.parametrize(
    ("position", "sensor_radius", "weights"),
    [
        ([45, 25], 100, BIAS_ONLY_WEIGHTS),
        ([45, 25], 5, FOLLOWER_WEIGHTS),
        ([5.5, 25], 100, BIAS_ONLY_WEIGHTS),
    ],
    ids=["ignores its sensors", "out of sensor range", "close but ignores its sensors"],
)
def test_c_is_exactly_zero_without_a_response(position, sensor_radius, weights, sampling):
    assert not measure_dense_c(
        run_leader_rollout(position, sensor_radius, weights), sampling=sampling
    ).any()


@pytest.mark.parametrize("position", [[4, 25], [45, 25]], ids=["near", "at 40"])
def test_c_is_high_towards_a_follower_and_zero_in_return(position):
    c = measure_dense_c(run_leader_rollout(position, 100, FOLLOWER_WEIGHTS), samples=8)
    assert 0.25 < c[LEADER, OTHER].mean() <= c.max() <= np.log(9) + 1e-6
    assert not c[OTHER, LEADER].any()


@pytest.mark.parametrize("seed", range(12))
def test_c_equals_its_definition(seed, sampled_actions, monkeypatch):
    monkeypatch.setattr(causal_measure, "_CPU_CACHE_FLOATS", 1000 * seed)  # varies the chunk size
    config = make_random_config(seed)
    config["domain"]["steps"] = 4
    setup = build_setup(config)
    domain = setup.domain
    batch_index = 19
    horizon = 1 + seed % 3
    smoothing = 0.2 + seed / 20
    sampling = list(SAMPLERS)[seed % 4]
    genomes = make_random_genomes(setup, 16, seed)
    rollout = run_rollout(setup, genomes, seed=seed)
    c = measure_dense_c(rollout, samples=3, smoothing=smoothing, horizon=horizon, sampling=sampling)
    states = rollout.trajectory.states

    @cache
    def compute_observations(t, k, action):
        state = copy.copy(states[t])
        if k is not None:
            start = max(t - horizon, 0)
            branched = states[start]
            actions = rollout.actions[start:t].copy()
            actions[:, k] = np.array(action)[:, None]
            for joint_action in actions:
                branched = domain.step(branched, joint_action)
            state.agents = branched.agents
        return domain.observe(state).copy()

    def compute_output(j, t, k=None, action=()):
        agent = domain.roster[j]
        all_observations = compute_observations(t, k, tuple(action))
        observations = all_observations[j, : agent.observations, [batch_index]].T
        return setup.policy.act(agent, genomes[j, [batch_index % 16]].T, observations, None)[0][
            :, 0
        ]

    for k, j, t in np.ndindex(c.shape[:3]):
        if k != j:
            samples = (
                sampled_actions[t, k][..., batch_index] if (t, k) in sampled_actions else [[1, -1]]
            )
            means = [compute_output(j, t + 1)]
            means += [compute_output(j, t + 1, k, action) for action in np.resize(samples, (3, 2))]
            overlaps = [
                np.exp(-((means[0] - mean) ** 2).sum() / (2 * smoothing**2)) for mean in means
            ]
            assert c[k, j, t, batch_index] == pytest.approx(-np.log(np.mean(overlaps)), abs=2e-3)


def test_discrete_c_is_the_exact_KL_divergence():
    logits = np.random.default_rng(0).normal(size=(5, 2, 3, 7)) * 3
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=2, keepdims=True)
    expected = (probabilities[0] * np.log(probabilities[0] / probabilities.mean(axis=0))).sum(
        axis=1
    )
    assert_allclose(compute_softmax_divergence(logits[0], logits[1:], 4)[0], expected)
    assert not compute_softmax_divergence(logits[0], logits[[0] * 4], 4)[0].any()


@pytest.mark.parametrize("sampling", SAMPLERS)
def test_measuring_does_not_change_the_rollout(sampling):
    setup = build_setup(make_random_config(4))
    measured = run_rollout(setup)
    unmeasured = run_rollout(setup)
    measure_dense_c(measured, sampling=sampling, horizon=2, probes=3)
    assert_array_equal(measured.positions, unmeasured.positions)
    assert_array_equal(measured.actions, unmeasured.actions)
    assert measured.rng.random() == unmeasured.rng.random()


@pytest.mark.parametrize("sampling", SAMPLERS)
def test_measuring_does_not_advance_the_trials_random_streams(sampling):
    negligible_bonus = {"fitness.bonus": 1e-300, "fitness.sampling": sampling}
    overrides = QUICK_OVERRIDES | {"learner.generations": 4}
    unmeasured = run_trial(build_setup("relay", overrides, "G"))
    measured = run_trial(build_setup("relay", overrides | negligible_bonus, "G"))
    assert unmeasured.snapshot()["streams"] == measured.snapshot()["streams"]


def test_probes_limits_how_many_states_are_measured():
    rollout = run_leader_rollout([4, 25], 100, FOLLOWER_WEIGHTS)
    pairs = make_all_pairs(rollout)
    complete = CausalMeasure(sampling="freeze")(rollout, pairs)
    probed = CausalMeasure(sampling="freeze", probes=3)(rollout, pairs)
    assert len(set(probed.states)) == 3
    assert_array_equal(probed.c, complete.c[:, probed.states - 1])


def test_the_bonus_adds_an_agents_mean_outgoing_influence():
    setup = build_setup("poi-capture", {"fitness.bonus": 0.5, "fitness.samples": 2}, "G")
    rollout = run_rollout(setup)
    expected = rollout.G + 0.5 * measure_dense_c(rollout, samples=2).sum(axis=1).mean(axis=1)
    assert_allclose(setup.fitness.credit(rollout), expected, atol=1e-6)


def test_the_model_agrees_with_simulation_without_stepping_the_domain(monkeypatch):
    monkeypatch.setattr(causal_measure, "MIN_ACCURACY", -np.inf)  # always use the model
    # The model is this accurate only for some teams, such as the ones that `ga` gives on seed 0.
    overrides = MODEL_OVERRIDES | {"learner.optimiser": "ga"}
    rollout = run_next_rollout(run_generations("poi-capture", 4, overrides, "G"))
    pairs = np.ones((2, 2), bool)
    simulated = CausalMeasure()(rollout, pairs).c
    for method in "step", "branch", "reset":
        monkeypatch.setattr(RoverDomain, method, None)
    modelled = CausalMeasure(counterfactuals="model")(rollout, pairs).c
    is_out_of_range = ~rollout.observations[:-2, 0].any(axis=1)
    assert np.mean(modelled[1][is_out_of_range] > 0.001) < 0.05 < is_out_of_range.mean()
    assert np.mean((modelled[1] > 0.001) == (simulated[1] > 0.001)) > 0.8


def test_the_model_finds_that_the_speaker_influences_the_listener():
    config = tomllib.loads((ROOT / "benchmarks/speaker-listener.toml").read_text())
    settings = {"fitness.counterfactuals": "model", "learner.generations": 2, "trials": 1}
    settings |= {"domain.steps": 4, "learner.test_episodes": 2}
    champion = coevo.train(config, settings, only=["causal"], jobs=1, quiet=True).champion()
    modelled, simulated = (
        champion.influence(4, counterfactuals=method).matrix for method in ("model", "simulate")
    )
    assert modelled.loc["listener_0", "speaker_0"] == 0 < simulated.loc["speaker_0", "listener_0"]
    assert_allclose(modelled, simulated, rtol=0.2)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"fitness.horizon": 2}, "horizon must be 1"),
        ({"domain.agents.rover.behaviour": "follow"}, "rover_0 follows a script"),
    ],
)
def test_settings_that_the_model_does_not_support_raise_input_error(overrides, message):
    with pytest.raises(coevo.InputError, match=message):
        build_setup("poi-capture", MODEL_OVERRIDES | overrides, "G")
