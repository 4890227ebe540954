"""What PPO's critics read."""

import numpy as np
import pytest
import torch

from coevo.learners.ppo.critic import Critic
from tests.coevo.learners.ppo.support import WALKERS, start_trial
from tests.fitness.fake_domains import Walkers


class MirroredWalkers(Walkers):
    second_goal_sign: float = 1  # multiplies the offset to the second agent's goal

    def spawn(self, rng, episodes):
        state = super().spawn(rng, episodes)
        state[1, 0] *= self.second_goal_sign
        return state


@pytest.mark.parametrize(("critic", "reads_teammates"), [("central", True), ("local", False)])
def test_only_a_central_critic_reads_a_teammates_observations(critic, reads_teammates, monkeypatch):
    values = []
    forward = Critic.forward

    def record_values(*arguments):
        values.append(forward(*arguments))
        return values[-1]

    monkeypatch.setattr(Critic, "forward", record_values)
    initial_values = []
    for sign in 1, -1:
        # A one-step episode has no past reward, and a sign does not change a feature's scale.
        domain = WALKERS | {"type": MirroredWalkers, "steps": 1, "second_goal_sign": sign}
        values.clear()
        start_trial(domain, {"critic": critic, "epochs": 1}).run_update(16)
        initial_values.append(values[0])
    is_changed = ~torch.isclose(*initial_values, atol=1e-5)
    assert np.array_equal(is_changed.flatten(0, 1).any(0), [reads_teammates, True])
