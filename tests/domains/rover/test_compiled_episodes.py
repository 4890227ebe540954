"""Checks the compiled episode and branch loops against stepping from Python."""

import numpy as np
import pytest

import coevo
from coevo.policies.mlp import MLP
from fitness.influence.causal_measure import CausalMeasure
from tests.support import build_setup, run_rollout

SPAWN = {"spawn": {"at": [5, 5]}}
AGENTS = {
    "drone": SPAWN | {"count": 2, "senses": ["rover", "beacon", "drone"], "action_noise": 0.3},
    "scout": SPAWN | {"heading": 90, "senses": ["drone", "poi"]},
    "rover": SPAWN | {"count": 3, "behaviour": "follow", "senses": ["drone"], "speed": 0.5},
    "trailer": SPAWN | {"behaviour": "follow", "senses": ["rover"], "action_noise": 0.1},
    "beacon": {"spawn": {"at": [8, 8]}, "behaviour": "still", "senses": ["drone"]},
}
SCRIPTED_WORLD = {"domain": {"steps": 5, "agents": AGENTS, "pois": {"poi": SPAWN}}}


class HalfActionDomain(coevo.RoverDomain):
    def step(self, state, actions):
        return super().step(state, actions / 2)


class StationaryScriptDomain(coevo.RoverDomain):
    def script(self, state, agents, actions):
        actions[agents] = 0


class OutputNoiseDomain(coevo.RoverDomain):
    def get_output_noise(self, state):
        return np.full_like(state.agents, 0.5)


class HalfOutputMLP(MLP):
    def act(self, agent, genomes, observations, memory):
        return super().act(agent, genomes, observations, memory)[0] / 2, memory


class BranchOverrideDomain(coevo.RoverDomain):
    def branch(self, trajectory, start, actions):
        return super().branch(trajectory, start, actions)


OVERRIDES = [
    {"domain.type": HalfActionDomain},
    {"domain.type": StationaryScriptDomain},
    {"domain.type": OutputNoiseDomain},
    {"policy.type": HalfOutputMLP},
]


def run_stepped_rollout(setup):
    rollout = run_rollout(setup, record_observations=True)
    assert rollout.trajectory.states[-1].is_last  # only `Engine.step` sets this
    return rollout


def measure_influence(rollout, **settings):
    pairs = ~np.eye(len(rollout.domain.roster), dtype=bool)
    return CausalMeasure(**settings)(rollout, pairs).c


@pytest.mark.parametrize("overrides", [{}, *OVERRIDES])
def test_the_episode_loop_is_compiled_unless_a_step_is_overridden(overrides):
    setup = build_setup(SCRIPTED_WORLD, overrides)
    rollout = run_rollout(setup, keep_actions=False)
    assert np.array_equal(rollout.positions, run_stepped_rollout(setup).positions)
    assert bool(rollout.policies.outputs.size) == bool(overrides)


@pytest.mark.parametrize(
    "overrides", [*OVERRIDES, {"domain.type": BranchOverrideDomain}, {"policy.type": "gru"}]
)
def test_branches_are_not_compiled_with_an_override_or_a_recurrent_policy(overrides):
    assert run_rollout(build_setup(SCRIPTED_WORLD, overrides)).policies.branch_responder is None


@pytest.mark.parametrize(
    "settings", [{}, {"samples": 3, "sampling": "recorded", "probes": 2}, {"horizon": 2}]
)
@pytest.mark.parametrize("config", [SCRIPTED_WORLD, {"worlds": ["relay"]}])
def test_compiled_branches_give_the_same_influence_as_stepped_ones(config, settings):
    setup = build_setup(config)
    compiled = run_rollout(setup)
    stepped = run_stepped_rollout(setup)
    assert compiled.policies.branch_responder
    assert np.array_equal(compiled.actions, stepped.actions)
    assert np.array_equal(compiled.observations, stepped.observations)
    c = measure_influence(compiled, **settings)
    assert c.any()
    assert np.array_equal(c, measure_influence(stepped, **settings))


def test_a_branch_with_the_recorded_actions_writes_the_next_recorded_actions():
    rollout = run_rollout(build_setup(SCRIPTED_WORLD))
    steps = np.array([3, 1])
    out = np.full_like(rollout.actions[steps], np.nan)
    rollout.policies.branch_responder(steps, rollout.actions[steps], np.arange(out.shape[1]), out)
    assert np.array_equal(out, rollout.actions[steps + 1])


def test_the_policies_of_a_compiled_rollout_respond_at_the_final_state():
    setup = build_setup(SCRIPTED_WORLD)
    rollouts = run_rollout(setup), run_stepped_rollout(setup)
    outputs = np.zeros_like(rollouts[0].actions[:2])
    for rollout, out in zip(rollouts, outputs, strict=True):
        state = rollout.trajectory.states[-1]
        rollout.policies.respond(state, state.t, np.arange(len(out)), out)
    assert np.array_equal(*outputs)


def test_a_rollout_that_records_actions_applies_exploration_noise():
    setup = build_setup(SCRIPTED_WORLD)
    noise = np.full((5, len(setup.domain.roster), 2, 2), 1000, np.float32)
    actions = run_rollout(setup, exploration_noise=noise).actions
    assert (actions[:, setup.domain.learners] == 1).all()


def test_a_compiled_rollout_with_actions_has_a_list_of_states():
    rollout = run_rollout(build_setup(SCRIPTED_WORLD))
    states = rollout.trajectory.states
    assert rollout.policies.branch_responder
    assert (states + states).index(states[2]) == 2


@pytest.mark.parametrize(
    ("steps", "error"), [([5], IndexError), ([-1], IndexError), ([0, 1], ValueError)]
)
def test_a_branch_rejects_steps_that_the_kernel_would_read_out_of_bounds(steps, error):
    rollout = run_rollout(build_setup(SCRIPTED_WORLD))
    actions = rollout.actions[:1].copy()
    with pytest.raises(error, match="step"):
        rollout.policies.branch_responder(np.array(steps), actions, np.arange(2), actions.copy())
