"""The sequential adapter, with the irregularities that real PettingZoo environments have."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import coevo
from domains.external.pettingzoo_domain import PettingZoo
from domains.external.sequential_domain import SequentialDomain
from tests.domains.external.counter_environment import (
    CAUSAL_FITNESS,
    CounterEnv,
    evaluate_teams,
    make_config,
    make_counter_subclass,
)
from tests.support import build_setup, make_random_genomes, run_rollout


def test_no_environment_state_carries_over_between_episodes():
    class UnresetCounter(CounterEnv):
        call_count = 0

        def compute_reward(self, action):
            self.call_count += 1
            return float(self.call_count)

    assert_array_equal(evaluate_teams(UnresetCounter, {"type": "D"})[0].G, sum(range(13)) / 2)


@pytest.mark.parametrize("mask_location", ["observation", "info"])
@pytest.mark.parametrize("fitness", [{"type": "D"}, {"type": "D_IND+"}, {"type": "D_RESIM"}])
def test_masks_apply_to_chosen_counterfactual_and_null_actions(mask_location, fitness):
    class MaskedCounter(CounterEnv):
        agent_action_space = spaces.Discrete(3)
        if mask_location == "observation":
            agent_observation_space = spaces.Dict(
                observation=CounterEnv.agent_observation_space, action_mask=spaces.MultiBinary(3)
            )

        def get_info(self):
            return (
                {"action_mask": np.int8(np.arange(3) != self.t % 3)}
                if mask_location == "info"
                else {}
            )

        def get_observation(self):
            observation = super().get_observation()
            if mask_location == "info":
                return observation
            return {"observation": observation, "action_mask": np.int8(np.arange(3) != self.t % 3)}

        def compute_reward(self, action):
            assert action != self.t % 3
            return float(action)

    rollout, _ = evaluate_teams(MaskedCounter, fitness, null_action={"a": 0})
    # A policy takes its best allowed choice, and not merely some allowed one.
    for t, (observations, actions) in enumerate(
        zip(rollout.observations, rollout.actions, strict=False)
    ):
        scores = np.zeros_like(actions)
        rollout.policies.actor(observations, np.arange(2), {}, scores)
        scores[:, t % 3] = -np.inf
        assert_array_equal(actions[:, 0], scores.argmax(axis=1))
    assert_allclose(rollout.G, rollout.actions[:, :, 0].sum(axis=(0, 1)) / 2)


def test_masks_apply_to_multidiscrete_actions():
    masks = {"action_mask": (np.int8([1, 1]), np.int8([1, 1, 0]))}
    env = make_counter_subclass(
        agent_action_space=spaces.MultiDiscrete([2, 3], start=[0, 10]), get_info=lambda self: masks
    )
    rollout, D = evaluate_teams(env, {"type": "D"}, null_action={"a": [1, 10]})
    action_sums = (
        rollout.actions[:, :, :2].argmax(axis=2) + 10 + rollout.actions[:, :, 2:4].argmax(axis=2)
    )
    assert_allclose(D, (action_sums - 11).sum(axis=0) / 2)


@pytest.mark.parametrize(
    ("low", "high", "expected_range"), [(-5, np.inf, (-5, 5)), (-np.inf, 0, (-2, 0))]
)
def test_a_box_with_one_infinite_bound_gets_a_finite_range(low, high, expected_range):
    rollout, D = evaluate_teams(
        make_counter_subclass(agent_action_space=spaces.Box(low, high, (1,))),
        {"type": "D"},
        null_action={"a": 0},
    )
    assert_allclose(
        D, np.interp(rollout.actions[:, :, 0], (-1, 1), expected_range).sum(axis=0) / 2, atol=1e-5
    )


@pytest.mark.parametrize("reward", [np.int8(100), np.float32([100]), torch.tensor(100)])
def test_a_reward_may_be_any_type_that_holds_one_number(reward):
    assert_array_equal(
        evaluate_teams(make_counter_subclass(compute_reward=lambda self, action: reward))[0].G, 600
    )


def test_the_episode_length_is_found_on_an_inner_environment():
    inner_env = type("Inner", (), {"max_cycles": 1500})()
    assert build_setup(make_config(make_counter_subclass(env=inner_env))).domain.steps == 1500


def test_every_environment_is_closed():
    events = []
    env = make_counter_subclass(
        __init__=lambda self: events.append(1), close=lambda self: events.append(-1)
    )
    trial = coevo.start(make_config(env, CAUSAL_FITNESS))
    trial.step()
    assert len(events) > 50
    assert sum(events) == 0


SINGLETON_ENV = CounterEnv()
LATE_NOISE_ENV = make_counter_subclass(
    episode_length=80,
    compute_reward=lambda self, _: np.random.default_rng().random() * (self.t > 70),
)
DYNAMIC_AGENTS_ENV = "pettingzoo.test.example_envs.generated_agents_parallel_v0:parallel_env"


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: SINGLETON_ENV, "a new environment each time"),
        (LATE_NOISE_ENV, "does not repeat an episode"),
        (
            make_counter_subclass(agent_action_space=spaces.Discrete(3)),
            "null action of a_0 is unknown",
        ),
        (
            make_counter_subclass(agent_action_space=spaces.Box(1, 2, (1,))),
            "null action of a_0 is unknown",
        ),
        (
            make_counter_subclass(agent_action_space=spaces.Box(0, 1, (1,))),
            "null action of a_0 is unknown",
        ),
        (
            make_counter_subclass(agent_action_space=spaces.MultiBinary(2)),
            "only Box, Discrete and MultiDiscrete",
        ),
        (make_counter_subclass(compute_reward=lambda self, _: np.ones(2)), "a vector of 2 rewards"),
        (make_counter_subclass(compute_reward=lambda self, _: np.nan), "NaN"),
        (
            make_counter_subclass(
                get_observation=lambda self: np.float32([0, np.nan if self.t else 0])
            ),
            "a_0 an observation with NaN",
        ),
        (DYNAMIC_AGENTS_ENV, "no possible_agents"),
        ("mpe2.simple_spread_v4:env", "AEC environment"),
    ],
)
def test_an_unsupported_environment_is_rejected_with_the_cause(env, message):
    with pytest.raises((coevo.InputError, coevo.ContractError), match=message):
        evaluate_teams(env, {"type": "D"})


def test_observations_too_large_for_memory_are_rejected():
    with pytest.raises(coevo.InputError, match="observations of 12,000,000 numbers"):
        build_setup(
            make_config(
                make_counter_subclass(
                    agent_observation_space=spaces.Box(0, 255, (2000, 2000, 3), np.uint8)
                )
            ),
            {"learner.population": 640},
        )


def save_counter(env):
    return env.t, env.total


def load_counter(env, snapshot):
    env.t, env.total = snapshot


def count_agent_steps(fitness, **domain_settings):
    """Return how many agent steps a rollout and its credit take, and the rollout."""
    calls = []
    env = make_counter_subclass(
        episode_length=40, compute_reward=lambda self, action: calls.append(1) or float(action[0])
    )
    setup = build_setup(make_config(env, fitness, **domain_settings))
    calls.clear()
    rollout = run_rollout(setup, make_random_genomes(setup, 4))
    setup.fitness.credit(rollout)
    return len(calls), rollout


def test_causal_influence_covers_the_episode_within_three_times_the_steps_of_D():
    step_count, rollout = count_agent_steps(CAUSAL_FITNESS | {"causal_threshold": 0})
    assert step_count <= 3 * count_agent_steps({"type": "D"})[0]
    assert rollout.set_sizes.min() > 1.4  # three states alone would give 1.3


def test_snapshots_give_the_same_influence_in_fewer_steps(monkeypatch):
    monkeypatch.setattr(SequentialDomain, "can_copy", False)
    snapshot_settings = {"save_state": save_counter, "load_state": load_counter}
    exhaustive_fitness = CAUSAL_FITNESS | {"probes": 999}
    _, credit = evaluate_teams(CounterEnv, CAUSAL_FITNESS, **snapshot_settings)
    _, expected_credit = evaluate_teams(CounterEnv, exhaustive_fitness)
    assert_array_equal(credit, expected_credit)
    step_count, _ = count_agent_steps(CAUSAL_FITNESS, **snapshot_settings)
    assert step_count < count_agent_steps(exhaustive_fitness)[0] / 5


def test_an_incomplete_load_state_is_rejected():
    def load_step_only(env, snapshot):
        env.t = snapshot[0]

    with pytest.raises(coevo.InputError, match="does not restore all the state"):
        evaluate_teams(
            CounterEnv, CAUSAL_FITNESS, save_state=save_counter, load_state=load_step_only
        )


@pytest.mark.parametrize("policy", ["mlp", "gru"])
def test_an_exported_champion_acts_in_the_environments_range(policy):
    config = make_config(make_counter_subclass(agent_action_space=spaces.Box(10, 14, (1,)))) | {
        "policy": {"type": policy}
    }
    champion = coevo.train(config, jobs=1, quiet=True).champion()
    rollout = champion.play()
    champion.export("a_0", "a.pt2")
    inputs = torch.tensor(rollout.observations[0, 0].T), *[torch.zeros(2, 8)] * (policy == "gru")
    actions = torch.export.load("a.pt2").module()(*inputs)
    actions = actions[0] if policy == "gru" else actions
    assert_allclose(actions.detach()[:, 0], 12 + 2 * rollout.actions[0, 0, 0], atol=1e-4)


def test_a_replay_uses_the_environments_renderer():
    replay = coevo.train(make_config(CounterEnv), jobs=1, quiet=True).champion().replay()
    for name in "a.gif", "a.png", "a.csv":
        replay.save(name)
    with Image.open("a.gif") as gif:
        gif.seek(6)
        assert gif.convert("RGB").getpixel((0, 0)) == (240, 240, 240)
    assert np.loadtxt("a.csv", delimiter=",", skiprows=1).shape == (6, 3)


@pytest.mark.parametrize("fitness", [{"type": "D"}, CAUSAL_FITNESS | {"probes": 99}])
def test_counterfactuals_call_an_overridden_step(fitness):
    class NegatingDomain(PettingZoo):
        def step(self, state, actions):
            return super().step(state, -actions)

    class NegatingEnv(CounterEnv):
        def step(self, actions):
            return super().step({agent: -action for agent, action in actions.items()})

    expected = evaluate_teams(NegatingEnv, fitness)[1]
    assert_allclose(
        evaluate_teams(CounterEnv, fitness, type=NegatingDomain)[1], expected, atol=1e-5
    )
