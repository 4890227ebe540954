"""Gene scaling: normalises a network's weights to the statistics of its agent's observations.

An optimiser treats all genes alike, but a network whose inputs are a tenth of its biases ignores
those inputs. So optimisers work on scaled genes, which `Scaling.decode_genomes` converts to network
weights. A unit with n inputs then computes, for observations x or for hidden activations h,

    BIAS_GAIN × b + Σ_i (INPUT_GAIN / √n) × w_i × (x_i − offset_i) / scale_i
    BIAS_GAIN × b + Σ_i (HIDDEN_GAIN / √n) × w_i × h_i
"""

from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

import numpy as np

from coevo.core.records import Arrays
from coevo.learners.assignment import SubpopulationAssignment
from coevo.learners.observation_samples import sample_observations
from coevo.learners.setup import Setup
from coevo.policies.protocol import Dense
from coevo.rollouts.runner import sample_spawns

INPUT_GAIN = 1.5
HIDDEN_GAIN = 4.0
BIAS_GAIN = 0.1
INITIAL_GENE_SCALE = 0.3  # shrinks the initial genes, so that a few mutations outweigh them
# Lower bound on the fraction of samples in which an input differs from its offset. It limits the
# weights of sparse inputs.
MIN_ACTIVE_FRACTION = 0.05
# The size of the batch from which observations are sampled, in a domain that is not slow.
CALIBRATION_TEAM_COUNT = 16
CALIBRATION_EPISODE_COUNT = 8
CALIBRATION_STATE_COUNT = 16  # the maximum per episode


def estimate_offset_and_scale(observations: np.ndarray) -> np.ndarray:
    """Return each input's offset and scale, given `observations` [observation, sample].

    The result is [offset or scale, observation]. The scale is the root mean square deviation from
    the offset, and is 0 for a constant input.
    """
    observations = observations.astype(float)
    median = np.median(observations, axis=1, keepdims=True)
    # Most inputs are near 0 when inactive. The others use their median as the offset.
    mean_square_deviation = ((observations - median) ** 2).mean(axis=1, keepdims=True)
    offsets = np.where(median**2 > mean_square_deviation, median, 0)
    deviations = observations - offsets
    active_fraction = np.count_nonzero(deviations, axis=1) / deviations.shape[1]
    sparsity_factor = np.maximum(MIN_ACTIVE_FRACTION / active_fraction.clip(min=1e-9), 1)
    scales = np.sqrt((deviations**2).mean(axis=1) * sparsity_factor)
    is_constant = np.ptp(observations, axis=1) <= 1e-6 * abs(median[:, 0])
    return np.array([offsets[:, 0], np.where(is_constant, 0, scales)])


class _BiasCorrection(NamedTuple):
    """A correction to one layer's biases, which subtracts its inputs' offsets."""

    subpopulation_index: int
    weight_indices: np.ndarray  # [unit, input]
    bias_indices: np.ndarray  # [unit]
    offsets: np.ndarray  # [input]


class Scaling:
    """Converts each subpopulation's scaled genes to network weights, and back.

    `pool_agents` lists, for each subpopulation, the agents whose observations set its scales. By
    default these are the subpopulation's own agents. An input counts as constant, and is calibrated
    again, until a calibration observes it to vary.
    """

    def __init__(
        self,
        setup: Setup,
        assignment: SubpopulationAssignment,
        pool_agents: list[list[int]] | None = None,
    ) -> None:
        self.setup = setup
        self.assignment = assignment
        self.pool_agents = pool_agents or assignment.groups
        groups = assignment.groups
        roster = setup.domain.roster
        self.layers = [setup.policy.dense_layers(roster[agents[0]]) for agents in groups]
        # [offset or scale, subpopulation, observation]
        self.input_statistics = np.zeros((2, len(groups), setup.domain.observation_width))
        self.is_input_used = np.zeros(self.input_statistics.shape[1:], bool)
        for is_used, layers in zip(self.is_input_used, self.layers, strict=True):
            for layer in layers:
                is_used[layer.reads[layer.reads >= 0]] = True
        self.scales = np.ones((len(groups), 1, setup.genes), np.float32)
        self.bias_corrections: list[_BiasCorrection] = []
        self.is_enabled = any(self.layers)
        self._update_scales()

    def decode_genomes(self, genomes: np.ndarray) -> np.ndarray:
        """Return the network weights for scaled `genomes`. Both are
        [subpopulation, member, gene]."""
        if not self.is_enabled:
            return genomes
        weights = genomes * self.scales
        for index, weight_indices, bias_indices, offsets in self.bias_corrections:
            members = weights[index]
            members[:, bias_indices] -= members[:, weight_indices] @ offsets
        return weights

    def decode_teams(self, genomes: np.ndarray) -> np.ndarray:
        """Return weights [agent, team, gene] for scaled `genomes` [subpopulation, team, gene]."""
        return self.assignment.build_team_genomes(self.decode_genomes(genomes))

    def encode_weights(self, weights: np.ndarray) -> np.ndarray:
        """Return the scaled genes for network weights. This is the inverse of `decode_genomes`."""
        uncorrected = weights.copy()
        for index, weight_indices, bias_indices, offsets in self.bias_corrections:
            uncorrected[index][:, bias_indices] += weights[index][:, weight_indices] @ offsets
        return uncorrected / self.scales

    def scale_initial_genomes(self, genomes: np.ndarray) -> np.ndarray:
        """Return `genomes` [subpopulation, member, gene], with the genes of all scaled layers
        multiplied by INITIAL_GENE_SCALE."""
        is_scaled = self._build_gene_mask(lambda layer: [layer.weights, layer.biases])
        return np.where(is_scaled, INITIAL_GENE_SCALE * genomes, genomes)

    def list_bias_indices(self) -> list[np.ndarray]:
        """Return, for each subpopulation, the indices of the genes that are scaled biases."""
        return [np.flatnonzero(row) for row in self._build_gene_mask(lambda layer: [layer.biases])]

    def _build_gene_mask(self, select: Callable[[Dense], list[np.ndarray | None]]) -> np.ndarray:
        """Return a mask [subpopulation, 1, gene] of the genes that `select` returns per layer."""
        mask = np.zeros(self.scales.shape, bool)
        for row, layers in zip(mask[:, 0], self.layers, strict=True):
            for gene_indices in chain.from_iterable(map(select, layers)):
                if gene_indices is not None:
                    row[gene_indices] = True
        return mask

    def calibrate_if_due(
        self, generation: int, genomes: np.ndarray, make_rng: Callable[[int], np.random.Generator]
    ) -> int:
        """Calibrate the constant inputs, if `generation` is a power of 2.

        Call this before the generation is evaluated. It returns the number of episodes that it ran.
        """
        is_calibrated = generation == 1 and self.input_statistics.any()
        if generation.bit_count() != 1 or is_calibrated or not self._has_constant_inputs:
            return 0
        rng = make_rng(generation)
        teams = genomes[:, :CALIBRATION_TEAM_COUNT]
        if generation > 1:
            return self.calibrate_inputs(self.decode_genomes(teams), rng)
        # The inputs' scales are not known yet, so first estimate them with teams whose input
        # weights are 0. Then measure again, with teams that are scaled by that estimate.
        teams = rng.uniform(-1, 1, teams.shape).astype(np.float32)
        is_input_weight = self._build_gene_mask(lambda layer: [layer.weights[:, layer.reads >= 0]])
        episode_count = self.calibrate_inputs(teams * ~is_input_weight, rng)
        teams = self.decode_genomes(teams)
        self.input_statistics[:] = 0
        return episode_count + self.calibrate_inputs(teams, rng)

    @property
    def _has_constant_inputs(self) -> bool:
        return bool((self.is_input_used & (self.input_statistics[1] == 0)).any())

    def calibrate_inputs(self, teams: np.ndarray, rng: np.random.Generator) -> int:
        """Calibrate the constant inputs on the unscaled `teams` [subpopulation, team, gene].

        This updates the scales, and returns the number of episodes that it ran.
        """
        if not self.is_enabled:
            return 0
        observations, episode_count = self._sample_calibration_observations(teams, rng)
        estimates: dict[int, np.ndarray] = {}  # keyed by the first agent of a pool
        for statistics, agents in zip(
            self.input_statistics.swapaxes(0, 1), self.pool_agents, strict=True
        ):
            constant_indices = np.flatnonzero(statistics[1] == 0)
            if agents[0] not in estimates:
                samples = np.hstack([observations[agent, constant_indices] for agent in agents])
                estimates[agents[0]] = estimate_offset_and_scale(samples)
            statistics[:, constant_indices] = estimates[agents[0]]
        self._update_scales()
        return episode_count

    def _sample_calibration_observations(
        self, teams: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, int]:
        """Roll out the unscaled `teams` [subpopulation, team, gene]. Return their observations
        [agent, observation, sample], and the number of episodes."""
        max_episodes = self.setup.max_sample_episodes
        genomes = self.assignment.build_team_genomes(teams[:, :max_episodes])
        team_count = genomes.shape[1]
        episodes_per_team = CALIBRATION_EPISODE_COUNT
        state_count = CALIBRATION_STATE_COUNT
        groups = None
        if max_episodes:
            # To compensate for fewer episodes, each has its own spawn and contributes more states.
            episodes_per_team = min(max_episodes // team_count, episodes_per_team)
            state_count *= CALIBRATION_EPISODE_COUNT // episodes_per_team
            groups = np.arange(team_count)
        spawn_count = episodes_per_team * (team_count if max_episodes else 1)
        spawns = sample_spawns(self.setup.domain, rng, spawn_count)
        observations = sample_observations(self.setup, genomes, spawns, state_count, groups)
        return observations, team_count * episodes_per_team

    def _update_scales(self) -> None:
        """Compute `scales` and `bias_corrections` from `input_statistics`."""
        self.bias_corrections = []
        offsets, input_scales = self.input_statistics
        for index, layers in enumerate(self.layers):
            # A constant input gets the median scale of its agent's inputs, or else the team's.
            fallbacks = (row[row > 0] for row in (input_scales[index], input_scales) if row.any())
            known_scales = next(fallbacks, np.ones(1))
            filled_scales = np.where(
                input_scales[index] > 0, input_scales[index], np.median(known_scales)
            )
            for layer in layers:
                self._update_layer_scales(index, layer, offsets[index], filled_scales)

    def _update_layer_scales(
        self, index: int, layer: Dense, offsets: np.ndarray, input_scales: np.ndarray
    ) -> None:
        gene_scales = self.scales[index, 0]
        is_observation = layer.reads >= 0
        # An index of -1 in `layer.reads` selects the appended 0.
        offsets = np.append(offsets, 0)[layer.reads]
        input_scales = np.append(input_scales, 0)[layer.reads]
        if layer.biases is None:  # without a bias, the offset cannot be subtracted
            input_scales = np.hypot(offsets, input_scales)
        gains = np.divide(
            INPUT_GAIN,
            input_scales,
            out=np.full(len(input_scales), float(HIDDEN_GAIN)),
            where=is_observation,
        )
        gene_scales[layer.weights] = gains / np.sqrt(len(gains))
        if layer.biases is not None:
            gene_scales[layer.biases] = BIAS_GAIN
            if len(nonzero := np.flatnonzero(offsets)):
                correction = _BiasCorrection(
                    index,
                    layer.weights[:, nonzero],
                    layer.biases,
                    offsets[nonzero].astype(np.float32),
                )
                self.bias_corrections.append(correction)

    def snapshot(self) -> Arrays:
        """Return the input statistics, for a checkpoint."""
        return {"inputs": self.input_statistics.copy()} if self.is_enabled else {}

    def restore(self, state: Arrays) -> None:
        """Restore the input statistics from a `state` that `snapshot` returned."""
        if self.is_enabled:
            self.input_statistics = state["inputs"].copy()
            self._update_scales()
