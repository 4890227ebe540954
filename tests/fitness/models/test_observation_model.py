import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from pettingzoo import ParallelEnv

import coevo
from coevo.rollouts.runner import BatchLayout, roll_out
from fitness.models.observation_model import (
    ObservationModel,
    collect_steps,
    predict_observation_change,
    update_models,
)
from tests.support import build_setup, make_random_genomes


class LineEnv(ParallelEnv):
    """Both agents observe both positions. An action adds to its agent's position, so its true
    effect is 1.

    The seed determines an episode's length. `leaving_agent` terminates after `leaving_step` steps.
    """

    possible_agents = ("a_0", "b_0")

    def __init__(self, leaving_agent=None, leaving_step=3):
        self.leaving_agent = leaving_agent
        self.leaving_step = leaving_step
        self.metadata = {}

    def observation_space(self, agent):
        return spaces.Box(-99, 99, (2,))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.t = 0
        self.last_steps = dict.fromkeys(self.agents, 5 + seed % 8)
        self.last_steps[self.leaving_agent] = self.leaving_step
        self.x = np.random.default_rng(seed).uniform(3, 5, 2)
        return dict.fromkeys(self.agents, np.float32(self.x)), {agent: {} for agent in self.agents}

    def step(self, actions):
        active = self.agents
        self.t += 1
        self.x = self.x + [
            actions[agent][0] if agent in active else 0 for agent in self.possible_agents
        ]
        terminations = {agent: self.t >= self.last_steps[agent] for agent in active}
        self.agents = [agent for agent in active if not terminations[agent]]
        observations = dict.fromkeys(active, np.float32(self.x))
        rewards = dict.fromkeys(active, 0)
        truncations = dict.fromkeys(active, False)
        return observations, rewards, terminations, truncations, {agent: {} for agent in active}


def build_line_setup(**args):
    domain = {"type": "pettingzoo", "env": LineEnv, "args": args, "steps": 12}
    return build_setup({"domain": domain})


def collect_rollout(setup, seeds, team_count=16):
    """Return a rollout from the spawns `seeds`, in which the model's steps have been collected."""
    genomes = make_random_genomes(setup, team_count) / 3
    layout = BatchLayout(team_count, len(seeds), 1)
    rollout = roll_out(setup.domain, setup.policy, genomes, np.array(seeds), layout, generation=1)
    collect_steps(rollout, np.random.default_rng(0))
    return rollout


@pytest.mark.parametrize("leaving_agent", [None, "a_0", "b_0"])
def test_the_model_is_fitted_only_to_steps_of_active_agents(leaving_agent):
    setup = build_line_setup(leaving_agent=leaving_agent)
    rollout = collect_rollout(setup, range(16))
    memory = update_models(setup.domain, {}, rollout.collected)
    effects = ObservationModel.from_memory(memory, 1).effects
    assert_allclose(effects[0, :, 0].T, [[1, 0]] * 24, atol=0.02)

    rollout.memory = memory
    states = np.arange(1, 12)
    actions = rollout.actions[None, states - 1, 0] + 1
    changes = predict_observation_change(rollout, 0, 1, states, actions)[0, :, 0]
    # If a leaves, its last action is at state 2 and is observed at state 3. If b leaves, it is
    # inactive at state 3.
    last_state = {None: rollout.trajectory.lengths - 1, "a_0": 3, "b_0": 2}[leaving_agent]
    assert_allclose(
        changes, np.broadcast_to(states[:, None] <= last_state, changes.shape), atol=0.02
    )


def test_an_episodes_samples_do_not_depend_on_the_others_in_its_batch():
    alone = collect_rollout(build_line_setup(), [0], 2).collected
    with_longer_episode = collect_rollout(build_line_setup(), [0, 7], 2).collected
    assert alone["model.is_observed"].all()
    for name, values in alone.items():
        assert_array_equal(values, with_longer_episode[name][..., :2])


def test_the_model_predicts_no_influence_on_an_agent_that_it_has_no_data_for():
    setup = build_line_setup(leaving_agent="b_0", leaving_step=1)
    rollout = collect_rollout(setup, [0])
    rollout.memory = update_models(setup.domain, {}, rollout.collected)
    rollout.generation = 2
    actions = np.ones((1, 1, 1, 16), np.float32)
    assert not predict_observation_change(rollout, 0, 1, np.array([1]), actions).any()


def sample_noisy_steps(rng):
    """Return steps in which a's action moves b's first reading by 0.15, with noise of standard
    deviation 1."""
    before = np.zeros((1, 2, 2, 200))
    actions = rng.uniform(-1, 1, (1, 2, 1, 200))
    after = rng.normal(size=before.shape)
    after[:, 1, 0] += 0.15 * actions[:, 0, 0]
    steps = {"before": before, "actions": actions, "after": after}
    steps |= dict.fromkeys(["is_active", "is_observed"], np.ones((1, 2, 200), bool))
    return {f"model.{name}": values for name, values in steps.items()}


def test_the_model_finds_a_weak_effect_as_data_accumulates_over_generations():
    domain = build_line_setup().domain
    rng = np.random.default_rng(0)
    memory = {}
    effects = []
    for _ in range(60):
        memory = update_models(domain, memory, sample_noisy_steps(rng))
        effects.append(ObservationModel.from_memory(memory, 1).effects.ravel())
    assert not effects[0].any()
    assert effects[-1].tolist() == [pytest.approx(0.15, abs=0.04), 0]


def test_a_model_from_an_old_checkpoint_is_refitted_and_drops_its_sums():
    setup = build_line_setup()
    rollout = collect_rollout(setup, range(8))
    fitted = update_models(setup.domain, {}, rollout.collected)
    old_fields = ("rest", "spread", "centres", "effects")
    old_memory = {name: array for name, array in fitted.items() if name.endswith(old_fields)}
    old_memory["model.1.products"] = np.ones((24, 7, 7))
    assert_array_equal(
        ObservationModel.from_memory(old_memory, 1).effects, fitted["model.1.effects"]
    )
    new_memory = old_memory | update_models(setup.domain, old_memory, rollout.collected)
    assert_array_equal(new_memory["model.1.effects"], fitted["model.1.effects"])
    assert new_memory["model.1.products"].size == 1


def start_crowd_trial(agent_count):
    box = {"box": [[0, 0], [50, 50]]}
    rovers = {"count": agent_count, "spawn": box, "senses": ["rover", "poi"]}
    domain = {"steps": 4, "agents": {"rover": rovers}, "pois": {"poi": {"spawn": box}}}
    learner = {"population": 8, "episodes": 1, "generations": 2}
    fitness = {"type": "D_IND", "influence": "causal", "counterfactuals": "model"}
    return coevo.start({"domain": domain, "fitness": fitness, "learner": learner})


def test_the_models_memory_grows_with_the_pairs_and_fits_the_estimate():
    small_trial = start_crowd_trial(15)
    large_trial = start_crowd_trial(30)
    small_trial.step()  # this also loads the kernels, whose memory is not the model's
    tracemalloc.start()
    large_trial.step()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    small_bytes, large_bytes = (
        sum(array.nbytes for array in trial.memory.values()) for trial in (small_trial, large_trial)
    )
    assert large_bytes < 4 * small_bytes
    assert (
        peak_bytes < large_trial.setup.learner.estimate_memory(large_trial.setup) < 5 * peak_bytes
    )
