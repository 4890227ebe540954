import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from coevo.policies.torch_policy import GRUNetwork
from fitness.influence.causal_measure import CausalMeasure
from tests.coevo.policies.support import POLICIES, SHORT_OVERRIDES
from tests.support import (
    build_setup,
    make_random_genomes,
    read_csv_files,
    run_rollout,
)


def build_policy_setup(name, **options):
    return build_setup(
        "poi-capture", SHORT_OVERRIDES | {"policy": POLICIES[name]} | options, "causal"
    )


def test_every_module_that_vmap_supports_is_batched():
    setups = {name: build_policy_setup(name) for name in list(POLICIES)[2:]}
    gru_policy = {"type": "torch", "module": GRUNetwork, "args": {"memory_size": 2}}
    setups["gru"] = build_policy_setup("gru", policy=gru_policy)
    supports_vmap = {
        name: setup.policy.get_network(setup.domain.roster[0]).supports_vmap
        for name, setup in setups.items()
    }
    assert supports_vmap == {
        "gru": True,
        "build_feed_forward": True,
        "LSTMNetwork": False,
        "InPlaceMemory": True,
    }


@pytest.mark.parametrize("name", POLICIES)
def test_each_team_acts_like_the_module_made_from_its_genome(name):
    setup = build_policy_setup(name)
    genomes = make_random_genomes(setup, 5)
    rollout = run_rollout(setup, genomes, episodes=3)
    for team, lane in (1, 1), (4, 12):
        module = setup.policy.to_torch(setup.domain.roster[1], genomes[1, team])
        memory = None
        for state, action in zip(rollout.trajectory.states, rollout.actions, strict=False):
            observations = torch.tensor(setup.domain.observe(state)[None, 1, :, lane])
            outputs, memory = (
                (module(observations), None)
                if name in ("mlp", "build_feed_forward")
                else module(observations, memory)
            )
            assert_allclose(outputs.detach()[0], action[1, :, lane], atol=1e-4)


@pytest.mark.parametrize("episode_count", [2, 500])  # with 500, a call takes two agents at most
def test_agents_that_share_a_call_get_their_own_outputs(episode_count):
    policy = build_policy_setup("build_feed_forward").policy
    roster = [coevo.Agent(name, name, 3 if name == "b" else 4, 2) for name in "abcde"]
    rng = np.random.default_rng(0)
    genomes = np.float32(rng.normal(size=(5, 3, policy.genome_size(roster[0]))))
    batch = 3 * episode_count
    observations = np.float32(rng.normal(size=(5, 4, batch)))
    actor = policy.make_actor(roster, genomes, batch)
    for agents in [0, 1, 2, 3, 4], [4, 1, 4, 0], []:
        out, expected = np.zeros((2, 5, 2, batch), np.float32)
        actor(observations, np.array(agents, int), {}, out)
        for index in agents:
            agent = roster[index]
            inputs = observations[index, : agent.observations]
            outputs, _ = policy.act(agent, np.tile(genomes[index].T, episode_count), inputs, None)
            expected[index] = outputs.clip(-1, 1)
        assert_allclose(out, expected, atol=1e-5)


def test_a_subset_of_recurrent_agents_resumes_from_its_own_memory():
    policy = build_policy_setup("LSTMNetwork").policy
    roster = [coevo.Agent(name, "a", 4, 2) for name in "ab"]
    rng = np.random.default_rng(0)
    genomes = np.float32(rng.normal(size=(2, 3, policy.genome_size(roster[0]))))
    observations = np.float32(rng.normal(size=(2, 4, 3)))
    actor = policy.make_actor(roster, genomes, 3)
    out, expected = np.zeros((2, 2, 2, 3), np.float32)
    memory = actor(observations, np.arange(2), {}, out)
    actor(observations, np.arange(2), memory, expected)
    actor(observations, np.array([1]), memory, out)
    assert_allclose(out[1], expected[1], atol=1e-5)


@pytest.mark.parametrize("name", ["gru", "LSTMNetwork", "InPlaceMemory"])
def test_causal_influence_uses_the_recorded_memory_without_changing_it(name):
    rollout = run_rollout(build_policy_setup(name))
    first, repeated = (CausalMeasure()(rollout, rollout.domain.reach).c for _ in range(2))
    assert first.any()
    assert_array_equal(first, repeated)
    out = np.zeros_like(rollout.actions[3])
    rollout.policies.respond(rollout.trajectory.states[3], 3, np.arange(2), out)
    assert_array_equal(out, rollout.actions[3])


def test_the_built_in_gru_matches_torchs_gru_cell():
    network = GRUNetwork(4, 2, 3)
    cell = torch.nn.GRUCell(4, 3)
    cell.weight_ih = network.from_input.weight
    cell.bias_ih = network.from_input.bias
    cell.weight_hh = network.from_memory.weight
    cell.bias_hh = network.from_memory.bias
    observations = torch.rand(5, 4)
    memory = torch.rand(5, 3)
    assert torch.allclose(network(observations, memory)[1], cell(observations, memory), atol=1e-6)


def test_results_do_not_depend_on_workers_or_torchs_global_generator():
    overrides = SHORT_OVERRIDES | {"policy": POLICIES["InPlaceMemory"], "trials": 2}
    for jobs in 1, 2:
        torch.manual_seed(jobs)
        second_last = torch.get_rng_state()
        coevo.train("poi-capture", overrides, only="dynamic", out=f"{jobs}", jobs=jobs)
        assert torch.equal(second_last, torch.get_rng_state())
    assert read_csv_files("1") == read_csv_files("2")
