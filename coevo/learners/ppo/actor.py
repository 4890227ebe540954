"""The stochastic policy of a group of agents, on top of the `[policy]` table's network.

With the network's unbounded outputs y and a learnt noise scale σ, an agent samples

    a continuous action   y + σ × (standard normal noise), which the policy then bounds to [-1, 1]
    a discrete action     the highest of y + σ × (Gumbel noise), with probability softmax(y / σ)

Tests and stored teams use y without noise.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from coevo.learners.ppo.normaliser import Normaliser
from coevo.learners.setup import Setup
from coevo.policies.protocol import Dense, NetworkPolicy
from domains.core.protocol import MASKED_ACTION_SCORE

HIDDEN_GAIN = 2**0.5
OUTPUT_GAIN = 0.01  # so that the first policy depends little on its observations


class Parameterisation(NamedTuple):
    """The initial σ, and factors on some parameters, which also scale their learning rates."""

    initial_noise_scale: float
    log_noise_scale_gain: float
    output_weight_gain: float
    bias_gain: float


DISCRETE = Parameterisation(1.0, 1.0, 1.0, 0.5)
# Under a sparse reward, a policy first learns to drift one way, and then stays there. Strong noise
# that adapts slowly, and slow biases, make it respond to its observations instead.
CONTINUOUS = Parameterisation(2.5, 0.1, 5.0, 0.1)


def sample_orthogonal(shape: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """Return a random matrix of `shape`, with orthonormal rows or columns."""
    left, _, right = np.linalg.svd(rng.standard_normal(shape), full_matrices=False)
    return np.asarray(left @ right)


def _select_observation_weights(layer: Dense) -> tuple[Tensor, Tensor | None, Tensor]:
    """Return the fields of `layer` as tensors, without the inputs that are not observations."""
    is_observation = layer.reads >= 0
    return (
        torch.tensor(layer.weights[:, is_observation]).contiguous(),
        None if layer.biases is None else torch.tensor(layer.biases),
        torch.tensor(layer.reads[is_observation]),
    )


class Actor(torch.nn.Module):
    """The policies of `agents`, which have one kind and equal spaces.

    Attributes:
        genes: [genome, gene]: the network's weights for standardised observations, divided by
            their gains. There is one genome, or one for each agent.
        noise_genes: [genome, action or 1]: log σ, divided by its gain.
    """

    def __init__(
        self, setup: Setup, agents: list[int], is_shared: bool, rng: np.random.Generator
    ) -> None:
        super().__init__()
        roster = [setup.domain.roster[index] for index in agents]
        self.agent = agent = roster[0]
        policy, _ = setup.policy.unwrap(agent)
        assert isinstance(policy, NetworkPolicy)  # `PPOSettings.check` rejects any other
        self.policy = policy
        # [agent, input]: the inputs that follow the observations, such as an ID.
        self._constants = torch.tensor(np.array([setup.policy.unwrap(each)[1] for each in roster]))
        self._network_agent = agent.add_observations(self._constants.shape[1]).remove_bounds()
        self.is_recurrent = policy.is_recurrent(self._network_agent)
        self.normaliser = Normaliser(agent.observations)
        self._input_layers = [
            _select_observation_weights(layer)
            for layer in setup.policy.dense_layers(agent)
            if (layer.reads >= 0).any()
        ]
        self._parameterisation = DISCRETE if agent.discrete else CONTINUOUS
        genome_count = 1 if is_shared else len(agents)
        self._initialise_genes(genome_count, rng)
        noise_shape = genome_count, 1 if agent.discrete else agent.actions
        self.noise_genes = torch.nn.Parameter(torch.empty(noise_shape))
        self.set_noise_scale(self._parameterisation.initial_noise_scale)

    def _initialise_genes(self, genome_count: int, rng: np.random.Generator) -> None:
        genes = np.tile(self.policy.get_default_genome(self._network_agent), (genome_count, 1))
        self._gains = torch.ones(genes.shape[1])
        layers = self.policy.list_dense_layers(self._network_agent)
        for layer in layers:
            is_output = layer is layers[-1]
            for genome in genes:
                weights = sample_orthogonal(layer.weights.shape, rng)
                genome[layer.weights] = (OUTPUT_GAIN if is_output else HIDDEN_GAIN) * weights
            if is_output:
                self._gains[layer.weights] = self._parameterisation.output_weight_gain
            if layer.biases is not None:
                genes[:, layer.biases] = 0
                self._gains[layer.biases] = self._parameterisation.bias_gain
        self.genes = torch.nn.Parameter(torch.tensor(genes))

    def _fold_standardisation(self, genomes: Tensor, offset: Tensor, scale: Tensor) -> Tensor:
        """Return genomes that act on x as `genomes` [genome, gene] do on (x − offset) / scale."""
        for weight_indices, bias_indices, reads in self._input_layers:
            factors = torch.ones(genomes.shape[1]).index_put_((weight_indices,), 1 / scale[reads])
            genomes = genomes * factors
            if bias_indices is not None:
                weights = genomes.index_select(1, weight_indices.flatten())
                corrections = weights.view(len(genomes), *weight_indices.shape) @ offset[reads]
                genomes = genomes.index_add(1, bias_indices, corrections, alpha=-1)
        return genomes

    def decode_genomes(self) -> Tensor:
        """Return the genomes [genome, gene] that act on raw observations."""
        offset, scale = self.normaliser.offset, self.normaliser.scale
        return self._fold_standardisation(self.genes * self._gains, offset, scale)

    def load_genomes(self, genomes: np.ndarray) -> None:
        """Make `decode_genomes` return `genomes` [agent, gene], or the first if they are shared."""
        genome_count, gene_count = self.genes.shape
        weights = torch.tensor(genomes[:genome_count, :gene_count])
        offset, scale = self.normaliser.offset, self.normaliser.scale
        self.genes.data[:] = self._fold_standardisation(weights, -offset / scale, 1 / scale)
        self.genes.data /= self._gains

    @property
    def log_noise_scale(self) -> Tensor:
        """log σ, as [genome, action or 1]."""
        return self._parameterisation.log_noise_scale_gain * self.noise_genes

    def set_noise_scale(self, scale: float) -> None:
        """Set every σ to `scale`."""
        self.noise_genes.data[:] = math.log(scale) / self._parameterisation.log_noise_scale_gain

    def sample_noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Return exploration noise [*shape, agent, action] for the network's outputs."""
        sample = rng.gumbel if self.agent.discrete else rng.normal
        noise = sample(size=(*shape, len(self._constants), self.agent.actions))
        return np.asarray(noise * self.log_noise_scale.detach().exp().numpy(), np.float32)

    def forward(self, observations: Tensor) -> Tensor:
        """Return y [..., agent, action], given raw `observations` [..., agent, observation].

        A recurrent policy needs the leading axes to be [episode, step].
        """
        if self._constants.numel():
            constants = self._constants.expand(*observations.shape[:-1], -1)
            observations = torch.cat([observations, constants], -1)
        act = self.policy.make_native_actor(torch, self._network_agent, self.decode_genomes())
        outputs = []
        memory = None
        for inputs in observations.unbind(1) if self.is_recurrent else [observations]:
            by_genome = inputs.flatten(0, -2).unflatten(0, (-1, len(self.genes)))
            step_outputs, memory = act(by_genome, memory)
            outputs.append(step_outputs.reshape(*inputs.shape[:-1], -1))
        return torch.stack(outputs, 1) if self.is_recurrent else outputs[0]

    def evaluate_actions(
        self, outputs: Tensor, actions: Tensor, is_allowed: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the log probability of `actions` and the entropy, each as [..., agent].

        `outputs` and `is_allowed` are [..., agent, action], and so are continuous `actions`. Their
        results omit a constant, and their entropy is the mean over the action's elements. Discrete
        `actions` are indices [..., agent].
        """
        log_scale = self.log_noise_scale
        if not self.agent.discrete:
            deviations = (actions - outputs) / log_scale.exp()
            log_probability = -0.5 * deviations.square().sum(-1) - log_scale.sum(-1)
            return log_probability, log_scale.mean(-1).expand_as(log_probability)
        logits = (outputs / log_scale.exp()).where(is_allowed, MASKED_ACTION_SCORE)
        log_probabilities = logits.movedim(-1, 0).log_softmax(0)  # a short last axis is slow
        entropy = -(log_probabilities.exp() * log_probabilities).sum(0)
        return log_probabilities.gather(0, actions[None])[0], entropy
