"""Behaviour that the adapters for all four external libraries must share."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from fitness.influence.causal_measure import CausalMeasure
from tests.domains.external.fake_environments import (
    LineOptions,
    PettingZooLine,
    make_line_table,
    sample_line_options,
)
from tests.domains.external.reference_loops import (
    compute_reference_G_and_D,
    compute_reference_returns,
)
from tests.support import build_setup, make_random_genomes, read_csv_files, run_rollout

SPREAD = {"type": "pettingzoo", "env": "mpe2.simple_spread_v4:parallel_env", "steps": 5}
FORAGING = {"type": "gymnasium", "env": "lbforaging:Foraging-5x5-2p-1f-v3", "steps": 30}
BALANCE = {"type": "vmas", "scenario": "balance", "steps": 5}
SMALL_BALANCE = BALANCE | {"args": {"n_agents": 2}}
# The goal landmark is not stored in a tensor, so VMAS shares it across a batch.
SPEAKER_LISTENER = {"type": "vmas", "scenario": "simple_speaker_listener", "steps": 5}
DISCRETE_NAVIGATION = BALANCE | {
    "scenario": "navigation",
    "args": {"continuous_actions": False, "n_agents": 2},
}
JAX_SPREAD = {"type": "jaxmarl", "env": "MPE_simple_spread_v3", "steps": 5}
# JAX compiles this small environment many times faster than any of JaxMARL's own.
JAX_LINE = make_line_table(
    "jaxmarl", LineOptions(goal_distance=1.9, is_discrete=True, has_masks=True)
)


def parametrize_domains(*domains):
    return pytest.mark.parametrize(
        "domain", domains, ids=lambda table: table.get("scenario", table["type"])
    )


@parametrize_domains(SPREAD, FORAGING, BALANCE, SPEAKER_LISTENER, DISCRETE_NAVIGATION, JAX_SPREAD)
def test_G_and_D_equal_a_reference_replay(domain):
    setup = build_setup({"domain": domain, "fitness": {"type": "D"}})
    team_count, episode_count = (16, 8) if domain is FORAGING else (2, 4)  # the reward is sparse
    rollout = run_rollout(
        setup, make_random_genomes(setup, team_count), episode_count, keep_actions=False
    )
    D = setup.fitness.credit(rollout)
    seeds = rollout.policies.spawns.tolist()
    assert D.any()
    for index in {*range(0, 8, 2), abs(D).sum(axis=0).argmax()}:
        expected_G, expected_D = compute_reference_G_and_D(
            domain["type"], setup.domain, seeds[index], rollout.actions[..., index]
        )
        assert rollout.G[index] == pytest.approx(expected_G, rel=1e-4, abs=1e-4)
        assert_allclose(D[:, index], expected_D, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("library", ["pettingzoo", "gymnasium", "vmas", "jaxmarl"])
@pytest.mark.parametrize("keep_actions", [False, True])
def test_L_with_a_shaped_reward_equals_each_agents_return(library, keep_actions):
    domain = make_line_table(
        library, LineOptions(goal_distance=1.9, is_discrete=True, termination_step=3)
    )
    domain = JAX_LINE | {"args": domain["args"]} if library == "jaxmarl" else domain
    setup = build_setup({"domain": domain, "fitness": {"type": "L", "shaped_reward": 0.25}})
    setup.fitness.check(setup.domain)
    rollout = run_rollout(setup, make_random_genomes(setup, 4), keep_actions=keep_actions)
    credit = setup.fitness.credit(rollout)
    seeds = rollout.policies.spawns.tolist()
    assert rollout.trajectory.replayed == 0
    assert len(set(rollout.lengths)) > 1
    for index in range(4):
        actions = rollout.actions[: rollout.lengths[index], ..., index]
        returns = compute_reference_returns(library, setup.domain, seeds[index], actions)
        assert_allclose(rollout.rewards[..., index].sum(axis=0), returns, 1e-4)
        assert_allclose(credit[:, index], returns + 0.25 * -2 * returns, 1e-4)
        assert rollout.G[index] == pytest.approx(returns.mean(), 1e-4)
    assert np.ptp(credit, axis=0).any()
    assert_allclose(setup.domain.step_rewards(rollout.trajectory), rollout.rewards.mean(1), 0, 1e-4)


@pytest.mark.parametrize("shaped_reward", [None, {"a_0": 1}, [1, 2, 3], "text"])
def test_a_non_numeric_shaped_reward_is_ignored_unless_the_fitness_uses_it(shaped_reward):
    class InvalidShapedRewardLine(PettingZooLine):
        def step(self, actions):
            *results, infos = super().step(actions)
            return *results, {
                agent: infos[agent] | {"shaped_reward": shaped_reward} for agent in infos
            }

    domain = make_line_table("pettingzoo", JAX_LINE["args"]["options"]) | {
        "env": InvalidShapedRewardLine
    }
    assert run_rollout(build_setup({"domain": domain})).G.any()
    with pytest.raises(coevo.InputError, match="must return one number per agent"):
        coevo.start({"domain": domain, "fitness": {"shaped_reward": 1}})


@parametrize_domains(SPREAD, BALANCE)
def test_a_shaped_reward_that_the_environment_lacks_is_rejected(domain):
    with pytest.raises(coevo.InputError, match="gives no shaped reward"):
        coevo.start({"domain": domain, "fitness": {"shaped_reward": 1}})


@parametrize_domains(BALANCE, JAX_LINE)
@pytest.mark.parametrize("keep_actions", [False, True])
def test_recorded_observations_equal_replayed_ones(domain, keep_actions, monkeypatch):
    monkeypatch.setattr("domains.external.domain._MAX_KEPT_OBSERVATION_BYTES", 0)
    setup = build_setup({"domain": domain})
    recorded, replayed = (
        run_rollout(
            setup,
            make_random_genomes(setup, 3),
            keep_actions=keep_actions,
            record_observations=record_observations,
        )
        for record_observations in (True, False)
    )
    assert replayed.trajectory.observations is None
    assert_allclose(recorded.trajectory.observations, replayed.observations, atol=1e-5)


@parametrize_domains(BALANCE, DISCRETE_NAVIGATION, JAX_LINE)
@pytest.mark.parametrize("policy", [{}, {"kinds": {"agent": {"type": "gru"}}}], ids=["mlp", "gru"])
def test_a_native_rollout_equals_a_stepped_one(domain, policy):
    setup = build_setup(
        {"domain": domain, "policy": {"type": "gru"} if policy and domain is JAX_LINE else policy}
    )
    native, stepped = (
        run_rollout(setup, make_random_genomes(setup, 3), keep_actions=keep_actions)
        for keep_actions in (False, True)
    )
    is_native = not (policy and domain is JAX_LINE)  # torch cannot run in JAX
    assert native.policies.outputs.size == (0 if is_native else stepped.policies.outputs.size)
    assert_allclose(native.actions, stepped.actions, atol=1e-3)
    assert_allclose(native.observations, stepped.observations, atol=1e-3)
    assert_allclose(native.G, stepped.G, rtol=1e-3, atol=1e-3)


@parametrize_domains(
    FORAGING | {"steps": 4},
    BALANCE,
    JAX_LINE | {"args": {"options": sample_line_options(1)._replace(goal_distance=99)}},
)
def test_a_branch_does_not_modify_the_environment(domain):
    setup = build_setup({"domain": domain})
    rollout = run_rollout(setup, make_random_genomes(setup, 3))
    trajectory = rollout.trajectory
    observations = rollout.observations
    for t in 1, 2, 0:
        changed_state = setup.domain.branch(
            trajectory, t, rollout.actions[t : t + 1, ..., ::-1].copy()
        )
        unchanged_state = setup.domain.branch(trajectory, t, rollout.actions[t : t + 1])
        assert not np.array_equal(setup.domain.observe(changed_state), observations[t + 1])
        assert_array_equal(setup.domain.observe(unchanged_state), observations[t + 1])


@parametrize_domains(FORAGING | {"steps": 4}, SMALL_BALANCE | {"steps": 3})
def test_a_champion_trained_with_each_fitness_can_be_analysed(domain):
    fitnesses = [{"type": name} for name in ("L", "D_IND", "D_IND+", "D_RESIM", "Shapley")]
    learner = {"population": 4, "episodes": 1, "generations": 1, "test_episodes": 2}
    conditions = {fitness["type"]: {"fitness": fitness} for fitness in fitnesses}
    config = {"domain": domain, "learner": learner, "conditions": conditions, "trials": 1}
    config["policy"] = {"scaling": "none"}  # calibration would take most of the episodes
    results = coevo.train(config, jobs=1, quiet=True)
    assert np.isfinite(results.summary["mean"]).all()
    champion = results.champion(only=["D_IND+"])
    assert (champion.influence(2).table["c"] >= 0).all()
    assert len(champion.freeze("agent_0", 2).summary) == 2
    assert pytest.approx(champion.evaluate()[1], rel=1e-3, abs=1e-3) == champion.replay(1).G
    assert champion.replay().plot().axes


@parametrize_domains(FORAGING, SMALL_BALANCE, JAX_LINE)
def test_a_resumed_serial_run_equals_an_uninterrupted_one_with_any_worker_count(domain):
    learner = {"population": 4, "episodes": 2, "test_episodes": 8, "test_every": 1}
    config = {"domain": domain, "learner": learner, "fitness": {"type": "D"}, "trials": 2}
    worker_count = 2 if domain is SMALL_BALANCE else 1  # a worker imports its library slowly
    if domain is JAX_LINE:  # JAX would compile again for the batch on which scaling is measured
        config["policy"] = {"scaling": "none"}
    config["domain"] = domain | {"steps": 4} if domain is FORAGING else domain
    runs = (1, "resumed", 1), (2, "resumed", 1), (2, "uninterrupted", worker_count)
    for generations, directory, jobs in runs:
        coevo.train(
            config, {"learner.generations": generations}, out=directory, jobs=jobs, quiet=True
        )
    expected = read_csv_files("uninterrupted")
    assert {name: read_csv_files("resumed")[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("domain", "message"),
    [
        (BALANCE | {"scenario": "balanse"}, "did you mean 'balance'"),
        (BALANCE | {"args": {"n_agents": 1}}, "domain.scenario with args .* raised"),
        (BALANCE | {"args": {"device": "cpu"}}, "set domain.device instead"),
        (BALANCE | {"args": {"wrapper": "gym"}}, "domain.args.wrapper"),
        (JAX_SPREAD | {"env": "MPE_simple_sprad_v3"}, "did you mean 'MPE_simple_spread_v3'"),
        (SPREAD | {"env": "mpe2.simple_spread_v2:parallel_env"}, "did you mean 'simple_spread_v4'"),
        (BALANCE | {"null_action": {"agent": 7}}, "7.0 is not an action of agent_0"),
        (BALANCE | {"null_action": {"agnet": 0}}, "did you mean 'agent'"),
        (FORAGING | {"env": "CartPole-v1"}, "needs Tuple spaces"),
        (FORAGING | {"env": "Nowhere-v0"}, "NameNotFound"),
    ],
)
def test_invalid_environment_settings_are_rejected_with_the_cause(domain, message):
    with pytest.raises(coevo.InputError, match=message):
        build_setup({"domain": domain})


@parametrize_domains(BALANCE, DISCRETE_NAVIGATION, JAX_LINE)
def test_action_noise_is_equal_in_native_and_stepped_rollouts(domain):
    noiseless, noisy = (build_setup({"domain": domain | {"action_noise": std}}) for std in (0, 0.7))
    genomes = make_random_genomes(noisy, 3)
    native, stepped = (
        run_rollout(noisy, genomes, keep_actions=keep_actions) for keep_actions in (False, True)
    )
    assert_allclose(native.actions, stepped.actions, atol=1e-3)
    assert not np.allclose(native.actions, run_rollout(noiseless, genomes).actions, atol=1e-2)
    single_team = run_rollout(noisy, genomes[:, 1:2], 1, keep_actions=False)
    assert_allclose(single_team.actions[0, ..., 0], native.actions[0, ..., 1], atol=1e-3)


def test_action_noise_is_sampled_once_per_spawn_with_the_configured_std():
    setup = build_setup({"domain": BALANCE | {"action_noise": 0.1, "steps": 20}})
    actions = run_rollout(setup, 0 * make_random_genomes(setup, 2), 8, keep_actions=False).actions
    assert_array_equal(actions[..., ::2], actions[..., 1::2])
    for axis in range(4):
        assert actions[..., ::2].var(axis, ddof=1).mean() ** 0.5 == pytest.approx(0.1, rel=0.12)


def test_noisy_actions_are_clipped_to_their_bounds():
    setup = build_setup({"domain": BALANCE | {"action_noise": 9}})
    for keep_actions in False, True:
        assert abs(run_rollout(setup, keep_actions=keep_actions).actions).max() == 1


@pytest.mark.parametrize("measure", [{}, {"samples": 2, "probes": 2}])
def test_influence_is_the_same_inside_jax_as_step_by_step(measure, monkeypatch):
    domain = JAX_SPREAD | {"env": "MPE_simple_speaker_listener_v4", "action_noise": 0.3}
    setup = build_setup({"domain": domain})
    rollout = run_rollout(setup, make_random_genomes(setup, 3))
    pairs = setup.domain.reach
    with monkeypatch.context() as patched:
        patched.setattr(type(setup.domain), "branch", None)
        native = CausalMeasure(**measure)(rollout, pairs).c
    monkeypatch.setattr("fitness.influence.causal_measure._MAX_FLOATS_PER_CALL", 1)
    assert_allclose(native, CausalMeasure(**measure)(rollout, pairs).c, atol=1e-5)
    monkeypatch.setattr(setup.domain.simulator, "vmap", None)
    assert_allclose(native, CausalMeasure(**measure)(rollout, pairs).c, atol=1e-5)
    to_listener, to_speaker = native
    assert to_listener.max() > 0.01
    assert not to_speaker.any()


def test_influence_inside_jax_stops_at_each_episodes_end(monkeypatch):
    setup = build_setup({"domain": JAX_LINE})
    rollout = run_rollout(setup, make_random_genomes(setup, 4), 4)
    pairs = setup.domain.reach
    native = CausalMeasure()(rollout, pairs).c
    assert len(set(rollout.lengths)) > 1
    assert native.any()
    monkeypatch.setattr(setup.domain.simulator, "vmap", None)
    assert_allclose(native, CausalMeasure()(rollout, pairs).c, atol=1e-4)


def test_a_jax_state_whose_dtypes_change_over_several_steps_keeps_its_fractions():
    setup = build_setup({"domain": make_line_table("jaxmarl")})  # its queue starts as integers
    rollout = run_rollout(setup, make_random_genomes(setup, 2))
    seed = int(rollout.policies.spawns[0])
    returns = compute_reference_returns("jaxmarl", setup.domain, seed, rollout.actions[..., 0])
    assert rollout.G[0] == pytest.approx(returns.mean(), 1e-4)
