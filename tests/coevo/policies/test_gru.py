import copy
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import coevo
from coevo.policies.gru import GRU
from coevo.policies.torch_policy import GRUNetwork, TorchPolicy
from domains.core.protocol import Agent
from tests.support import build_setup, make_random_genomes, run_rollout

ROSTER = [Agent("a", "a", 4, 2), Agent("b", "b", 11, 5, discrete=True), Agent("c", "c", 0, 1)]


def sample_inputs(policy, team_count, batch):
    """Return genomes [agent, team, gene] and observations [step, agent, observation, batch]."""
    rng = np.random.default_rng(team_count)
    genomes = rng.normal(size=(3, team_count, max(map(policy.genome_size, ROSTER))))
    return np.float32(genomes), np.float32(rng.normal(size=(3, 3, 11, batch)))


def assert_actor_matches_reference(policy, team_count, episode_count):
    batch = team_count * episode_count
    genomes, observation_history = sample_inputs(policy, team_count, batch)
    actor = policy.make_actor(ROSTER, genomes, batch)
    out = np.zeros((3, 5, batch), np.float32)
    memory = {}
    reference_memories = [None] * 3
    for observations in observation_history:
        memory = actor(observations, np.arange(3), memory, out)
        for index, agent in enumerate(ROSTER):
            genes = genomes[index, np.arange(batch) % team_count].T
            expected, reference_memories[index] = policy.act(
                agent, genes, observations[index, : agent.observations], reference_memories[index]
            )
            assert_allclose(out[index, : agent.actions], expected, atol=1e-4)


@pytest.mark.parametrize("memory_size", [1, 3, 8])
@pytest.mark.parametrize(
    ("team_count", "episode_count"), [(1, 64), (16, 1), (32, 7), (4, 4), (5, 3), (21, 2)]
)
def test_the_kernel_matches_the_reference(memory_size, team_count, episode_count):
    assert_actor_matches_reference(GRU(memory_size=memory_size), team_count, episode_count)


@pytest.mark.filterwarnings("ignore:Initializing zero-element")  # the agent without observations
def test_another_device_runs_the_network_in_torch(monkeypatch):
    monkeypatch.delattr("coevo.policies.kernels.gru.forward")
    policy = GRU(device="cpu:0")
    assert_actor_matches_reference(policy, 2, 3)
    assert policy.get_compiled_actor(ROSTER, sample_inputs(policy, 2, 6)[0]) is None


def test_a_step_of_some_agents_changes_no_other_agent_and_no_recorded_memory():
    policy = GRU()
    genomes, observations = sample_inputs(policy, 16, 16)
    actor = policy.make_actor(ROSTER, genomes, 16)
    expected, out = np.zeros((2, 3, 5, 16), np.float32)
    memory = actor(observations[0], np.arange(3), {}, expected)
    recorded_memory = copy.deepcopy(memory)
    expected_memory = actor(observations[1], np.arange(3), memory, expected)

    next_memory = actor(observations[1], np.array([1]), memory, out)

    assert_array_equal(out[1], expected[1])
    assert not out[[0, 2]].any()
    assert_equal(memory, recorded_memory)
    assert_equal(next_memory, recorded_memory | {1: expected_memory[1]})


@pytest.mark.parametrize("convert", [np.float64, np.asfortranarray])
def test_the_actor_accepts_any_float_dtype_and_memory_layout(convert):
    genomes, observations = sample_inputs(GRU(), 16, 16)
    actor = GRU().make_actor(ROSTER, genomes, 16)
    expected = np.zeros((3, 5, 16), np.float32)
    out = convert(expected)
    actor(observations[0], np.arange(2), {}, expected)
    actor(convert(observations[0]), np.arange(2), {}, out)
    assert_array_equal(out, expected)


def test_folded_inputs_act_as_appended_observations():
    policy = GRU()
    agent = ROSTER[0]
    extended_agent = agent.add_observations(3)
    rng = np.random.default_rng(0)
    genomes = rng.normal(size=(1, policy.genome_size(extended_agent)))
    observations = rng.normal(size=(extended_agent.observations, 1))
    folded = policy.fold_inputs(agent, genomes, observations[-3:, 0])
    expected, _ = policy.act(extended_agent, genomes.T, observations, None)
    assert_allclose(policy.act(agent, folded.T, observations[:-3], None)[0], expected)


def test_an_overridden_make_actor_disables_the_compiled_actor():
    class WrappedGRU(GRU):
        def make_actor(self, *arguments):
            return super().make_actor(*arguments)

    assert WrappedGRU().get_compiled_actor(ROSTER, sample_inputs(GRU(), 16, 16)[0]) is None


def test_a_subclass_that_defines_build_module_is_rejected():
    with pytest.raises(coevo.ContractError, match="LinearGRU defines `build_module`"):

        class LinearGRU(GRU):
            def build_module(self, input_count, output_count):
                return torch.nn.Linear(input_count, output_count)


@pytest.mark.parametrize("memory_shape", [(2, 8, 16), (3, 7, 16), (3, 8, 0)])
def test_the_kernel_rejects_memory_of_another_shape(memory_shape):
    genomes, observations = sample_inputs(GRU(), 16, 16)
    kernel, networks, _ = GRU().get_compiled_actor(ROSTER, genomes)
    memory = np.zeros(memory_shape, np.float32)
    with pytest.raises(ValueError, match="`memory` must have"):
        kernel(networks, np.arange(3), observations[0], memory, np.zeros((3, 5, 16), np.float32))


def test_the_dense_layers_are_those_of_the_torch_module():
    policy = TorchPolicy(module=GRUNetwork, args={"memory_size": 3})
    assert_equal(GRU(memory_size=3).dense_layers(ROSTER[0]), policy.dense_layers(ROSTER[0]))


def test_the_reference_matches_the_native_actor():
    policy = GRU()
    genomes, observation_history = sample_inputs(policy, 4, 4)
    act = policy.make_native_actor(torch, ROSTER[1], torch.tensor(genomes[1]))
    memory = native_memory = None
    for observations in observation_history[:, 1]:
        expected, memory = policy.act(ROSTER[1], genomes[1].T, observations, memory)
        outputs, native_memory = act(torch.tensor(observations.T[None]), native_memory)
        assert_allclose(outputs[0].T, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("preset", "overrides"), [("coupled", {}), ("scatter", {"policy.agent_id": True})]
)
def test_compiled_episodes_equal_stepped_episodes(preset, overrides):
    setup = build_setup(preset, {"policy.type": "gru", "domain.steps": 5} | overrides, "G")
    genomes = make_random_genomes(setup, 16)
    compiled, stepped = (run_rollout(setup, genomes, keep_actions=keep) for keep in (False, True))
    assert not compiled.policies.states  # the runner has not stepped these episodes
    assert_array_equal(compiled.positions, stepped.positions)


def test_training_needs_no_torch(monkeypatch):
    monkeypatch.delitem(sys.modules, "coevo.policies.torch_policy")
    monkeypatch.setitem(sys.modules, "torch", None)
    overrides = {"policy.type": "gru", "policy.device": "cpu"}
    assert coevo.start("coupled", overrides, only="G").step().fitness.any()
    with pytest.raises(coevo.InputError, match="torch cannot use it"):
        coevo.start("coupled", overrides | {"policy.device": "cuda"}, only="G")
