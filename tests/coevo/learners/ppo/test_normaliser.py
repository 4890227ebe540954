"""The running statistics of PPO's inputs and returns."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from coevo.learners.ppo.normaliser import MAX_STANDARDISED_RANGE, Normaliser
from domains.core.errors import InputError
from tests.coevo.learners.ppo.support import WALKERS, start_trial
from tests.fitness.fake_domains import Walkers


class ScaledWalkers(Walkers):
    reward_scale: float = 1
    observation_scale: float = 1

    def observe(self, state):
        return self.observation_scale * super().observe(state)

    def rewards(self, trajectory):
        return self.reward_scale * super().rewards(trajectory)


def test_the_statistics_are_those_of_all_the_batches():
    rng = np.random.default_rng(0)
    batches = rng.uniform(0, 1, (5, 40, 3)) * [1, 10, 100] + rng.normal(0, 9, (5, 1, 3))
    normaliser = Normaliser(3)
    for batch in batches:
        normaliser.update(torch.tensor(batch).float())
    assert_allclose(normaliser.mean, batches.mean(axis=(0, 1)), rtol=1e-4)
    assert_allclose(normaliser.variance, batches.var(axis=(0, 1)), rtol=1e-4)


def test_only_a_feature_that_is_far_from_0_is_centred():
    noise = torch.tensor([-1.0, 1.0])[:, None]
    normaliser = Normaliser(3)
    normaliser.update(noise + torch.tensor([0, 0.75, 1000]))
    assert_allclose(normaliser.offset, [0, 0, 1000], atol=0.01)
    assert_allclose(normaliser.scale, [1, 1.25, 1], rtol=1e-4)


def test_constant_and_rare_features_are_not_amplified_without_limit():
    values = torch.tensor([0.0, 7.1, 0.0]).repeat(10_000, 1)
    values[0, 2] = 3
    normaliser = Normaliser(3)
    normaliser.update(values)
    normaliser.update(values[:0])
    assert_allclose(normaliser.scale, [1, 1, 3 / MAX_STANDARDISED_RANGE])


@pytest.mark.parametrize(
    ("key", "quantity"), [("reward_scale", "returns"), ("observation_scale", "observations")]
)
def test_values_whose_variance_overflows_are_rejected(key, quantity):
    trial = start_trial(WALKERS | {"type": ScaledWalkers, key: 1e20})
    with pytest.raises(InputError, match=rf"{quantity} of magnitude [\d.]+e\+(19|20)"):
        trial.run_update(16)


def test_values_of_the_suggested_magnitude_are_learnt_from():
    scales = {"reward_scale": 1e15, "observation_scale": 1e15}
    trial = start_trial(WALKERS | {"type": ScaledWalkers} | scales)
    for _ in range(8):
        trial.run_update(128)
    assert trial.test(trial.champion) > 0.8e15
