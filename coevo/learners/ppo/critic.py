"""The value function of a group of agents."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from coevo.learners.ppo.actor import HIDDEN_GAIN, sample_orthogonal
from coevo.learners.ppo.normaliser import Normaliser


def _make_parameter(values: np.ndarray) -> torch.nn.Parameter:
    return torch.nn.Parameter(torch.tensor(values, dtype=torch.float32))


class Critic(torch.nn.Module):
    """A ReLU network that predicts each agent's standardised return.

    Its first layer reads the agent's own inputs and the team's, and has a bias for each agent. The
    team's part is computed once for all the agents, so the cost is linear in their number.

    Attributes:
        normaliser: The statistics of the returns.
    """

    def __init__(
        self,
        agent_count: int,
        agent_input_count: int,
        team_input_count: int,
        hidden: list[int],
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.normaliser = Normaliser(1, "returns")
        # The two parts are sampled separately, so that a large team's does not outweigh the other.
        self.agent_weights = _make_parameter(sample_orthogonal((agent_input_count, hidden[0]), rng))
        self.team_weights = _make_parameter(sample_orthogonal((team_input_count, hidden[0]), rng))
        self.agent_biases = _make_parameter(np.zeros((agent_count, hidden[0])))
        self.weights = torch.nn.ParameterList()
        self.biases = torch.nn.ParameterList()
        for input_count, unit_count in pairwise([*hidden, 1]):
            gain = HIDDEN_GAIN if unit_count > 1 else 1
            weights = gain * sample_orthogonal((unit_count, input_count), rng)
            self.weights.append(_make_parameter(weights))
            self.biases.append(_make_parameter(np.zeros(unit_count)))

    def forward(self, agent_inputs: Tensor, team_inputs: Tensor) -> Tensor:
        """Return values [..., agent], given inputs [..., agent, input] and [..., input]."""
        team_sums = (team_inputs @ self.team_weights)[..., None, :]
        # In place, since a large team's activations are slow to copy.
        values = (agent_inputs @ self.agent_weights).add_(team_sums).add_(self.agent_biases)
        for weights, biases in zip(self.weights, self.biases, strict=True):
            values = torch.nn.functional.linear(values.relu_(), weights, biases)
        return values[..., 0]
