"""Torch modules and policy settings that the tests of policies share."""

import torch

from tests.support import (
    QUICK_OVERRIDES,
)

SHORT_OVERRIDES = QUICK_OVERRIDES | {"learner.generations": 2, "domain.steps": 6, "trials": 1}


def build_feed_forward(inputs, outputs):
    return torch.nn.Sequential(
        torch.nn.Linear(inputs, 5), torch.nn.ReLU(), torch.nn.Linear(5, outputs)
    )


class LSTMNetwork(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.cell = torch.nn.LSTMCell(inputs, 3)
        self.head = torch.nn.Linear(3, outputs)

    def forward(self, observations, memory):
        memory = self.cell(observations, memory)
        return self.head(memory[0]), memory


class InPlaceMemory(torch.nn.Module):
    """A module whose memory starts as ones and is modified in place. It has a random buffer."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.layer = torch.nn.Linear(inputs, outputs)
        self.register_buffer("offset", torch.randn(outputs) / 10)

    def forward(self, observations, memory):
        increment = self.layer(observations) / 4 + self.offset
        memory = torch.ones_like(increment) if memory is None else memory.mul_(0.5)
        return memory + increment, memory + increment


POLICIES = {
    "mlp": {"type": "mlp", "hidden": [6, 3]},
    "gru": {"type": "gru"},
    **{
        module.__name__: {"type": "torch", "module": module}
        for module in (build_feed_forward, LSTMNetwork, InPlaceMemory)
    },
}
