import numpy as np
import pytest
import torch

import coevo
from tests.coevo.policies.support import build_feed_forward


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (
            {"module": lambda inputs, outputs: torch.nn.Linear(inputs, 7)},
            r"returned shape \[3, 7\]",
        ),
        ({"module": torch.nn.Linear(99, 2)}, r"Linear failed on observations \[batch, 4\]"),
        (
            {"module": build_feed_forward, "args": {"depth": 3}},
            "build_feed_forward.* raised TypeError",
        ),
        ({"module": build_feed_forward, "device": "gpu"}, 'policy.device = "gpu"'),
    ],
)
def test_an_incompatible_module_raises_input_error(policy, message):
    with pytest.raises(coevo.InputError, match=message):
        coevo.build("poi-capture", {"policy": {"type": "torch", **policy}}, only="G")


class UnbatchedGRU(torch.nn.Module):
    """Passes [batch, observation] to nn.GRU, which reads it as [time, observation]."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.gru = torch.nn.GRU(inputs, outputs)

    def forward(self, observations, memory):
        return self.gru(observations, memory)


class BatchMeanMemory(torch.nn.Linear):
    def forward(self, observations, memory):
        outputs = super().forward(observations)
        return outputs if memory is None else outputs + memory, outputs.mean(dim=0)


def make_batch_normalised(inputs, outputs):
    normalisation = torch.nn.BatchNorm1d(inputs, track_running_stats=False)
    return torch.nn.Sequential(normalisation, torch.nn.Linear(inputs, outputs))


class BatchClipped(torch.nn.Linear):
    def forward(self, observations):
        return super().forward(observations / (observations.sum() / 100).clamp(min=1))


@pytest.mark.parametrize(
    "module", [UnbatchedGRU, BatchMeanMemory, make_batch_normalised, BatchClipped]
)
def test_a_module_that_mixes_the_episodes_of_a_batch_raises_input_error(module):
    with pytest.raises(coevo.InputError, match="rows must stay independent"):
        coevo.build("poi-capture", {"policy": {"type": "torch", "module": module}}, only="G")


class TwoFrames(torch.nn.Module):
    """A module whose first memory holds the same tensor twice."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.head = torch.nn.Linear(3 * inputs, outputs)

    def forward(self, observations, memory=None):
        last, second_last = (observations, observations) if memory is None else memory
        return 0.1 * self.head(torch.cat([observations, last, second_last], -1)), (
            observations,
            last,
        )


class WithOptions(torch.nn.Linear):
    def forward(self, observations, temperature=9.0, **options):
        return super().forward(observations) / temperature


def build_with_shared_layer(inputs, outputs):
    shared_layer = torch.nn.Linear(inputs, inputs)
    return torch.nn.Sequential(
        shared_layer, torch.nn.Tanh(), shared_layer, WithOptions(inputs, outputs)
    )


def build_compiled(inputs, outputs):
    return torch.compile(WithOptions(inputs, outputs), backend="eager")


@pytest.mark.parametrize(
    "module", [TwoFrames, WithOptions, build_with_shared_layer, build_compiled]
)
def test_a_module_gives_the_same_outputs_in_coevo_as_by_itself(module):
    setup = coevo.build("poi-capture", {"policy": {"type": "torch", "module": module}}, only="G")
    policy = setup.policy
    agent = setup.domain.roster[0]
    rng = np.random.default_rng(0)
    genome = rng.uniform(-1, 1, policy.genome_size(agent)).astype(np.float32)
    reference = module(agent.observations, agent.actions)
    memory = None
    reference_memory = None
    torch.nn.utils.vector_to_parameters(torch.tensor(genome), reference.parameters())
    for observations in rng.random((4, agent.observations, 1), np.float32):
        outputs, memory = policy.act(agent, genome[:, None], observations, memory)
        if module is TwoFrames:
            expected, reference_memory = reference(torch.tensor(observations.T), reference_memory)
        else:
            expected = getattr(reference, "_orig_mod", reference)(torch.tensor(observations.T))
            assert torch.allclose(
                policy.to_torch(agent, genome)(torch.tensor(observations.T)), expected
            )
        np.testing.assert_allclose(outputs.T, expected.detach(), atol=1e-5)
