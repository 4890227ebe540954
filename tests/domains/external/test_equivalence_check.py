"""An external environment's episode must equal the library's own, regardless of its batch."""

from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from coevo.config.study import resolve_study
from domains.external.equivalence_check import _is_within_rounding_error
from domains.external.step_counter import get_simulator_step_count
from tests.domains.external.counter_environment import (
    CAUSAL_FITNESS,
    CounterEnv,
    evaluate_teams,
    make_config,
    make_counter_subclass,
)
from tests.domains.external.fake_environments import (
    LineOptions,
    define_jaxmarl_line,
    define_vmas_line,
    make_line_table,
    sample_line_options,
)
from tests.domains.external.reference_loops import compute_reference_G_and_D
from tests.support import build_setup, make_random_genomes, run_rollout

FITNESSES = [
    {"type": "L"},
    {"type": "Shapley"},
    {"type": "D_RESIM"},
    {"type": "D_IND+"},
    {"type": "D_IND+", "probes": 99, "sampling": "adaptive"},
    CAUSAL_FITNESS | {"probes": 2, "sets": "static"},
    CAUSAL_FITNESS | {"sampling": "recorded", "hold": 1},
    {"type": "G", "bonus": 1},
]
SEEDS = {"pettingzoo": range(8), "gymnasium": range(8, 12), "vmas": range(4), "jaxmarl": [1]}
LIBRARIES_AND_SEEDS = [(library, seed) for library, seeds in SEEDS.items() for seed in seeds]


def build_fitness(table):
    return coevo.build("poi-capture", {"fitness": table}, only="G").fitness


@pytest.mark.parametrize(("library", "seed"), LIBRARIES_AND_SEEDS)
def test_an_episode_equals_the_reference_regardless_of_its_batch(library, seed):
    domain = make_line_table(library, sample_line_options(seed))
    setup = build_setup({"domain": domain, "fitness": {"type": "D"}})
    # Teams with larger weights take larger actions, so the episodes end at different steps.
    genomes = make_random_genomes(setup, 6, seed) * np.float32([3, 1, 0.1, 3, 1, 0.3])[:, None]
    rollout = run_rollout(setup, genomes)
    D = setup.fitness.credit(rollout)
    assert D.any()
    shortest_index = int(rollout.lengths.argmin())
    for index in {shortest_index, int(rollout.lengths.argmax()), 7}:
        actions = rollout.actions[: rollout.lengths[index], ..., index]
        spawn = int(rollout.policies.spawns[index])
        expected_G, expected_D = compute_reference_G_and_D(library, setup.domain, spawn, actions)
        assert_allclose([rollout.G[index], *D[:, index]], [expected_G, *expected_D], atol=1e-4)

    team = shortest_index % 6
    single_team_rollout = run_rollout(setup, genomes[:, [team]])
    tables = [*FITNESSES, *[{"type": "D_IND", "sets": "static"}] * setup.domain.has_positions]
    for table in tables[seed % 3 :: 3] if library == "vmas" else tables:
        fitness = build_fitness(table)
        expected = fitness.credit(rollout)[:, team::6]
        assert_allclose(
            fitness.credit(single_team_rollout), expected, atol=1e-4, err_msg=str(table)
        )


def test_rewards_stop_at_an_episodes_end_while_others_continue():
    setup = build_setup({"domain": make_line_table("vmas", LineOptions(goal_distance=1.2))})
    rollout = run_rollout(setup, 3 * make_random_genomes(setup, 6), keep_actions=False)
    cumulative_G = np.array([state.G for state in rollout.trajectory.states])
    assert np.ptp(rollout.lengths) > 1
    assert_array_equal(rollout.G, cumulative_G[rollout.lengths, np.arange(12)])
    assert_array_equal(rollout.actions.any(axis=(1, 2)).sum(axis=0), rollout.lengths)
    final_positions = rollout.positions[rollout.lengths, :, :, np.arange(12)]
    assert_array_equal(rollout.positions[-1], final_positions.transpose(1, 2, 0))


@pytest.mark.parametrize(
    ("options", "is_batched"),
    [
        ({"container": "deque"}, True),
        ({"container": "defaultdict"}, True),
        ({"noise_source": "private"}, True),
        ({"noise_source": "global"}, False),
        ({"container": "closure"}, False),
    ],
)
def test_a_vmas_scenario_is_batched_only_if_batching_is_exact(options, is_batched, caplog):
    domain = make_line_table("vmas", LineOptions(**options))
    assert build_setup({"domain": domain}).domain.is_batched == is_batched
    assert ("one episode at a time" in caplog.text) != is_batched
    assert build_setup({"domain": domain | {"exact": False}}).domain.is_batched


def test_a_random_draw_that_the_check_missed_is_rejected_in_training():
    class RarelyRandom(define_vmas_line()):
        def post_step(self):
            super().post_step()
            if self.world.batch_dim > 3:
                self.rewards += torch.rand(self.world.batch_dim)

    setup = build_setup({"domain": make_line_table("vmas") | {"scenario": RarelyRandom}})
    with pytest.raises(coevo.ContractError, match="exact = false"):
        run_rollout(setup)


def test_episodes_that_share_state_through_their_class_are_rejected():
    class SharedStateCounter(CounterEnv):
        shared_total: ClassVar = [0.0]

        def reset(self, seed=None, options=None):
            self.shared_total[0] = 0.0
            return super().reset()

        def compute_reward(self, action):
            self.shared_total[0] += float(action[0])
            return self.shared_total[0]

    with pytest.raises(coevo.InputError, match=r"share a batch differ.*none in a class"):
        evaluate_teams(SharedStateCounter)


def test_vmas_episodes_that_share_a_generator_are_rejected():
    generator = torch.Generator()

    class SharedGenerator(define_vmas_line()):
        def reset_world_at(self, env_index=None):
            generator.manual_seed(torch.initial_seed())
            super().reset_world_at(env_index)

        def reward(self, agent):
            return torch.rand(self.world.batch_dim, generator=generator)

    with pytest.raises(coevo.InputError, match="share a batch differ"):
        build_setup({"domain": make_line_table("vmas") | {"scenario": SharedGenerator}})


def test_an_impure_jaxmarl_environment_is_rejected():
    class ImpureLine(define_jaxmarl_line()):
        call_count = 0

        def step_env(self, key, state, actions):
            self.call_count += 1
            return super().step_env(
                key, state | {"reward_scale": 0 * state["reward_scale"] + self.call_count}, actions
            )

    with pytest.raises(coevo.InputError, match="what `reset` and `step_env` return"):
        build_setup({"domain": make_line_table("jaxmarl") | {"env": ImpureLine}})


def test_rounding_error_may_grow_gradually_but_not_suddenly():
    zeros = np.zeros((40, 1))
    assert _is_within_rounding_error(zeros, 1e-7 * 2.0 ** np.arange(40)[:, None])
    assert not _is_within_rounding_error(zeros, 1e-7 + 1e-3 * (np.arange(40)[:, None] > 30))


def test_balance_is_batched_though_vmas_lets_one_row_cause_contact_in_another():
    setup = build_setup({"domain": {"type": "vmas", "scenario": "balance"}})
    assert setup.domain.adapter_selection == (0, True, "")


def test_a_study_checks_each_distinct_environment_once():
    def count_check_steps(conditions):
        step_count = get_simulator_step_count()
        resolve_study(make_config(CounterEnv, steps=6) | {"conditions": conditions})
        return get_simulator_step_count() - step_count

    conditions = {name: {"fitness": {"type": name}} for name in ("G", "D", "L")}
    assert count_check_steps(conditions) == 6 * 6  # three episodes, alone and then together
    assert count_check_steps(conditions | {"short": {"domain": {"steps": 2}}}) == 6 * (6 + 2)


def sample_unseeded_noise():
    return np.random.default_rng().uniform(0.95, 1.05)


def test_an_unseeded_environment_runs_one_episode_at_a_time():
    class UnseededCounter(CounterEnv):
        count: ClassVar = [0]

        def reset(self, seed=None, options=None):
            self.count[0] = 0
            return super().reset()

        def compute_reward(self, action):
            self.count[0] += 1
            return 10 * sample_unseeded_noise() * (self.count[0] == 12)

    trial = coevo.start(make_config(UnseededCounter))
    assert_allclose(trial.score(make_random_genomes(trial.setup, 4), np.arange(2)).G, 5, atol=0.3)


def test_an_edit_to_an_unseeded_environment_is_detected():
    config = make_config(
        make_counter_subclass(
            compute_reward=lambda self, _: (
                float(Path("reward.txt").read_text()) * sample_unseeded_noise()
            )
        )
    )
    config["policy"] = {"scaling": "none"}  # calibration would take most of the episodes
    Path("reward.txt").write_text("5")
    config["learner"] = config["learner"] | {"population": 16, "generations": 1}
    for trial_count in 1, 2:
        coevo.train(config, {"trials": trial_count}, out="run", jobs=1, quiet=True)
    Path("reward.txt").write_text("8")
    with pytest.raises(coevo.InputError, match="the code has changed"):
        coevo.train(config, {"trials": 3}, out="run", jobs=1, quiet=True)
