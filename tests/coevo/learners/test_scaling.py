import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from coevo.learners.scaling import estimate_offset_and_scale
from examples.own_domain import Lookout
from examples.own_policy import Momentum
from tests.support import QUICK_OVERRIDES, ROOT, build_setup, run_rollout, run_trial


class RescaledLookout(Lookout):
    unit: float = 1.0
    offset: float = 0.0

    def observe(self, state):
        return self.offset + self.unit * super().observe(state)


def build_network(inputs, outputs):
    layers = torch.nn.Linear(inputs, 6), torch.nn.LayerNorm(6), torch.nn.Linear(6, outputs)
    return torch.nn.Sequential(*layers)


def compute_first_fitness(policy, **units):
    trial = coevo.start({"domain": RescaledLookout(**units), "policy": policy})
    return trial.step().fitness


@pytest.mark.parametrize(
    "policy", [{}, {"type": "gru"}, {"type": "torch", "module": build_network}]
)
def test_scaling_makes_fitness_independent_of_the_units_and_offset_of_observations(policy):
    assert_allclose(
        compute_first_fitness(policy, unit=2**-10),
        compute_first_fitness(policy, unit=2**12),
        atol=1e-4,
    )
    assert_allclose(
        compute_first_fitness(policy, offset=20),
        compute_first_fitness(policy, offset=-50),
        atol=0.01,
    )
    unscaled = [
        compute_first_fitness(policy | {"scaling": "none"}, unit=unit) for unit in (1e-3, 1)
    ]
    assert not np.allclose(*unscaled, atol=0.01)


def test_offset_and_scale_handle_noisy_shifted_sparse_and_constant_inputs():
    rng = np.random.default_rng(0)
    sparse = np.arange(10_000) == 7
    noise = rng.normal(size=10_000)
    offset, scale = estimate_offset_and_scale(
        np.array([noise, 5 + noise, 3 * sparse - 1, 0 * noise + 2])
    )
    assert offset == pytest.approx([0, 5, -1, 2], abs=0.05)
    assert scale == pytest.approx([1, 1, 3 * 0.05**0.5, 0], abs=0.05)


@pytest.mark.parametrize("hidden", [[4], [256], [128, 128]])
def test_wide_layers_do_not_saturate_a_new_network(hidden):
    trial = coevo.start("pairs", {"policy.hidden": hidden, "domain.copies": 1}, only="G")
    trial.step()
    actions = run_rollout(trial.setup, trial.scaling.decode_genomes(trial.genomes)).actions
    assert 0.05 < abs(actions).mean() < 0.6


def test_an_input_that_is_constant_at_first_is_measured_once_it_varies():
    class DelayedInputLookout(Lookout):
        is_active: list[bool] = [False]  # noqa: RUF012

        def observe(self, state):
            return super().observe(state) * np.array([1, 1000 * self.is_active[0]])[:, None]

    trial = coevo.start({"domain": DelayedInputLookout})
    trial.step(), trial.step()
    initial_scales = trial.scaling.input_statistics[1].copy()
    trial.setup.domain.is_active[0] = True
    trial.step(), trial.step()
    final_scales = trial.scaling.input_statistics[1]
    assert not initial_scales[:, 1].any()
    assert (final_scales[:, 1] > 100).all()
    assert_array_equal(final_scales[:, 0], initial_scales[:, 0])
    assert np.isfinite(trial.scaling.scales).all()


def test_a_task_in_other_units_is_learnt_with_no_setting_changed():
    setup = build_setup(ROOT / "benchmarks/ten-times.toml", {"learner.generations": 80}, "dynamic")
    assert run_trial(setup).records["curve.G"][-1] > 0.9 * setup.domain.upper_bound


def test_a_stored_champion_has_unscaled_weights():
    config = {"domain": RescaledLookout(unit=50, offset=300)}
    champion = coevo.train(config, QUICK_OVERRIDES, jobs=1).champion()
    unscaled = coevo.build(config, {"policy.scaling": "none"})
    trial = unscaled.learner.start(unscaled, 0)
    assert trial.test(champion.genomes) == champion.final > 0.5


def test_a_policy_without_layers_is_not_scaled_and_has_no_scaling_setting():
    trial = coevo.start(overrides={"policy": Momentum}, only="G")
    assert trial.scaling.decode_genomes(trial.genomes) is trial.genomes
    assert abs(trial.genomes).max() > 0.99
    with pytest.raises(coevo.InputError, match="not a setting"):
        coevo.build(overrides={"policy": Momentum, "policy.scaling": "auto"}, only="G")


class SlowLookout(Lookout):
    batch_limit = 16


@pytest.mark.parametrize("population", [4, 16, 64])
def test_a_slow_domain_gets_similar_scales_from_32_episodes(population):
    def calibrate_scaling(domain):
        trial = coevo.start({"domain": domain, "learner": {"population": population}})
        trial.members()
        return trial.episodes, trial.scaling.input_statistics[1]

    episode_count, scales = calibrate_scaling(SlowLookout)
    full_episode_count, full_scales = calibrate_scaling(Lookout)
    assert (episode_count, full_episode_count) == (32, 16 * min(population, 16))
    assert_allclose(np.log2(scales), np.log2(full_scales), atol=1)
