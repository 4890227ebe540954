from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import coevo
from coevo.policies.mlp import MLP
from tests.support import build_setup, make_random_genomes, run_rollout, run_trial

SHARED_ID = {"learner.shared_genomes": True, "policy.agent_id": True}
SMALL_RUN = {"trials": 1, "learner.generations": 1, "learner.population": 8, "domain.steps": 4}


class HalvedMLP(MLP):
    def act(self, agent, genomes, observations, memory):
        return super().act(agent, genomes, observations / 2, memory)


POLICIES = {
    "mlp": {},
    "no hidden layer": {"hidden": []},
    "subclass": {"type": HalvedMLP},
    "gru": {"type": "gru"},
    "by kind": {"kinds": {"drone": {"type": "gru"}}},
}


@pytest.fixture(params=POLICIES)
def setup(request):
    policy = POLICIES[request.param] | {"agent_id": True}
    return build_setup("pairs", {"domain.copies": 3, "domain.steps": 4, "policy": policy}, "G")


def compute_expected_outputs(setup, genomes, agent_index, observations):
    """Return the wrapped policy's outputs [step, action, batch] for `observations`
    [step, observation, batch], with the ID taken from the number in the agent's name."""
    agent = setup.domain.roster[agent_index]
    ids = np.zeros((3, observations.shape[2]), np.float32)
    ids[int(agent.name[-1])] = 1
    extended_agent = replace(agent, observations=agent.observations + 3)
    genes = genomes[agent_index, :, : setup.policy.genome_size(agent)].T
    outputs = []
    memory = None
    for step_observations in observations:
        inputs = np.vstack([step_observations[: agent.observations], ids])
        step_outputs, memory = setup.policy.policy.act(extended_agent, genes, inputs, memory)
        outputs.append(step_outputs.clip(-1, 1))
    return np.array(outputs)


def test_rollout_gives_each_policy_its_index_within_its_kind(setup):
    genomes = make_random_genomes(setup, 16)
    rollout = run_rollout(setup, genomes, episodes=1)
    states = rollout.trajectory.states
    observations = np.array([setup.domain.observe(states[t]) for t in range(4)])
    for index in range(6):
        expected = compute_expected_outputs(setup, genomes, index, observations[:, index])
        assert_allclose(rollout.actions[:, index], expected, atol=1e-4)


def test_compiled_episodes_equal_stepped_episodes():
    setup = build_setup("scatter", SHARED_ID | {"domain.steps": 4}, "G")
    genomes = make_random_genomes(setup, 16)
    assert setup.policy.get_compiled_actor(setup.domain.roster, genomes) is not None
    compiled = run_rollout(setup, genomes, keep_actions=False)
    stepped = run_rollout(setup, genomes, record_observations=True)
    assert_allclose(compiled.positions, stepped.positions, 1e-5)


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_native_actor_equals_act(library):
    xp = pytest.importorskip(library)
    setup = build_setup("pairs", {"domain.copies": 3, "policy.agent_id": True}, "G")
    agent = setup.domain.roster[4]
    genomes = make_random_genomes(setup, 5)
    observations = np.random.default_rng(0).random((1, agent.observations, 5), np.float32)
    act = setup.policy.make_native_actor(xp, agent, xp.asarray(genomes[4]))
    outputs, _ = act(xp.asarray(observations.swapaxes(1, 2)), None)
    expected = compute_expected_outputs(setup, genomes, 4, observations)
    assert_allclose(np.asarray(outputs).swapaxes(1, 2), expected, atol=1e-5)


@pytest.mark.parametrize("policy_type", ["mlp", "gru"])
def test_exported_module_appends_its_own_index(policy_type):
    overrides = SMALL_RUN | SHARED_ID | {"domain.copies": 3, "policy.type": policy_type}
    champion = coevo.train("pairs", overrides, only="G", jobs=1).champion()
    agent = champion.setup.domain.roster[4]
    champion.export(agent.name, "agent.pt2")
    observations = np.random.default_rng(0).random((2, agent.observations), np.float32)
    memory = [torch.zeros(2, 8)] if policy_type == "gru" else []
    outputs = torch.export.load("agent.pt2").module()(torch.tensor(observations), *memory)
    genomes = np.repeat(champion.genomes[:, None], 2, axis=1)
    expected = compute_expected_outputs(champion.setup, genomes, 4, observations.T[None])
    assert_allclose((outputs[0] if memory else outputs).detach(), expected[0].T, atol=1e-5)


def test_added_agent_takes_the_index_of_its_source_agent():
    results = coevo.train("pairs", SMALL_RUN | SHARED_ID | {"domain.copies": 2}, only="G", jobs=1)
    champion = results.champion(overrides={"domain.copies": 3})
    rovers = [agent for agent in champion.setup.domain.roster if agent.kind == "rover"]
    ids = [champion.setup.policy.encode_id(agent).tolist() for agent in rovers]
    assert ids == [[1, 0], [0, 1], [1, 0]]
    assert np.isfinite(champion.evaluate(episodes=2)).all()


def test_index_leaves_the_scales_of_other_genes_unchanged():
    without_ids = build_setup("scatter", only="G")
    with_ids = build_setup("scatter", {"policy.agent_id": True}, "G")
    agent = with_ids.domain.roster[0]
    layers = [setup.policy.dense_layers(agent) for setup in (without_ids, with_ids)]
    for expected, actual in zip(*layers, strict=True):
        assert actual.weights.shape == expected.weights.shape
        assert actual.reads.tolist() == expected.reads.tolist()


def test_shared_genomes_with_ids_solve_a_task_where_agents_must_differ():
    setup = build_setup("scatter", SHARED_ID | {"learner.generations": 20}, "G")
    assert run_trial(setup).records["curve.G"][-1] > 0.8 * setup.domain.upper_bound


def test_warm_start_reproduces_the_source_team():
    source = coevo.train("pairs", SMALL_RUN | SHARED_ID, only="G", out="source", jobs=1)
    overrides = SMALL_RUN | SHARED_ID | {"learner.start_from": "source"}
    trial = coevo.start("pairs", overrides, only="G")
    assert trial.records["curve.G"][0] == pytest.approx(source.champion().final, rel=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"domain.copies": 3}, "ID 0 of 3.*ID 0 of 6"), ({"policy.agent_id": False}, "has no ID")],
)
def test_warm_start_rejects_other_ids(change, message):
    coevo.train("pairs", SMALL_RUN | SHARED_ID, only="G", out="source", jobs=1)
    with pytest.raises(coevo.InputError, match=message):
        coevo.start("pairs", SHARED_ID | change | {"learner.start_from": "source"}, only="G")
