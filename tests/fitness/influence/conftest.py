import numpy as np
import pytest

from fitness.influence import causal_measure
from fitness.influence.counterfactual_actions import SAMPLERS


@pytest.fixture
def sampled_actions(monkeypatch):
    """Record the counterfactual actions that are drawn, by measured state and influencer."""
    recorded = {}
    for name, sampler in SAMPLERS.items():

        class RecordingSampler(sampler):
            def get_actions(self, states, agents):
                actions = super().get_actions(states, agents)
                for t, row in np.ndindex(actions.shape[1:3]):
                    recorded[states.start + t, agents[row]] = actions[:, t, row]
                return actions

        monkeypatch.setitem(causal_measure.SAMPLERS, name, RecordingSampler)
    return recorded
