"""The fully connected layer, and the packing of weights, that the policies' kernels share."""

from typing import Any, NamedTuple

import numpy as np

from domains.kernels.compiled import HAS_WIDE_VECTORS, inline_kernel, kernel
from domains.kernels.lanes import (
    LANES,
    allocate_aligned,
    fma,
    load,
    maximum,
    minimum,
    round_up_to_lanes,
    store,
)

_UNROLLED_UNIT_COUNT = 2 if HAS_WIDE_VECTORS else 1  # units that share each load of an input
# One unit's values in up to four episodes, which share each load of a weight.
UNIT_STRIDE = 4 * LANES


class Network(NamedTuple):
    """One agent's network in one group of teams, and where its inputs and outputs are."""

    genes: np.ndarray  # [gene × LANES]
    shape: np.ndarray  # see `pack_networks`
    agent: int
    episode_stride: int  # the distance along the batch from one of the group's episodes to the next


def pack_networks(
    genomes: np.ndarray, shapes: np.ndarray, scratch_row_count: int
) -> tuple[np.ndarray, ...]:
    """Return the first argument of a kernel's `forward`, given `genomes` [agent, team, gene].

    A genome lists each unit in turn: the weights, then the bias. `shapes` has a row for each agent:
    one number that its kernel defines, and then the widths from the observations to the outputs.
    Each scratch row holds as many units as the largest number in `shapes`.

    The result ends with `source_groups` [agent, group]: the group whose weights each one reads.
    """
    agent_count, team_count, gene_count = genomes.shape
    group_count = round_up_to_lanes(team_count) // LANES
    weights = allocate_aligned(agent_count, group_count, gene_count * LANES)
    source_groups = np.empty((agent_count, group_count), np.intp)
    _interleave_genomes(np.ascontiguousarray(genomes, np.float32), weights, source_groups)
    scratch = allocate_aligned(scratch_row_count, int(shapes.max()) * UNIT_STRIDE)
    return weights, shapes, scratch, source_groups


@inline_kernel
def _repeats_previous_group(genomes: np.ndarray, agent: int, group: int) -> bool:
    """Return whether the agent's genomes in `group` equal those in the group before it."""
    for column in range(group * LANES, (group + 1) * LANES):
        genome = genomes[agent, column % genomes.shape[1]]
        previous_genome = genomes[agent, column - LANES]
        is_equal = True
        for gene in range(len(genome)):  # an early exit would prevent vectorisation
            is_equal &= genome[gene] == previous_genome[gene]
        if not is_equal:
            return False
    return True


@kernel
def _interleave_genomes(
    genomes: np.ndarray, weights: np.ndarray, source_groups: np.ndarray
) -> None:
    """Copy `genomes` to `weights`, with the same gene of LANES teams side by side.

    Teams are repeated to fill any spare lanes. Consecutive equal groups, such as most under a hall
    of fame, share the weights of the first, which then stay in the CPU's cache.
    """
    for agent in range(len(weights)):
        # LLVM would unroll a loop over the lanes of one group, and take a second to compile it.
        for column in range(weights.shape[1] * LANES):
            group = column // LANES
            lane = column % LANES
            team = column % genomes.shape[1]
            if lane == 0:
                source_groups[agent, group] = group
                if group and _repeats_previous_group(genomes, agent, group):
                    source_groups[agent, group] = source_groups[agent, group - 1]
            if source_groups[agent, group] == group:
                for gene in range(genomes.shape[2]):
                    weights[agent, group, gene * LANES + lane] = genomes[agent, team, gene]


@inline_kernel
def tanh(x: Any) -> Any:
    """Approximate tanh by a minimax rational fit on [-7, 7]. The error is under 2e-6 everywhere."""
    x = minimum(maximum(x, -7), 7)
    square = x * x
    numerator = fma(
        fma(fma(square, 3.9299634965e-06, 2.27697846980e-03), square, 0.123021711470),
        square,
        0.999995686766,
    )
    denominator = fma(
        fma(fma(square, 1.42349711657e-04, 2.1072130961e-02), square, 0.456340194536), square, 1
    )
    return x * numerator / denominator


@inline_kernel
def _store_unit(
    sums: Any, episode_count: int, is_linear: bool, values: np.ndarray, unit: int
) -> None:
    """Store one unit's `sums` in `values`, after applying tanh unless `is_linear`.

    The indices into `sums` are constants. With a loop, LLVM would compute the unused sums too.
    """
    offset = unit * UNIT_STRIDE
    store(values, sums[0] if is_linear else tanh(sums[0]), offset)
    if episode_count > 1:
        store(values, sums[1] if is_linear else tanh(sums[1]), offset + LANES)
    if episode_count > 2:
        store(values, sums[2] if is_linear else tanh(sums[2]), offset + 2 * LANES)
        store(values, sums[3] if is_linear else tanh(sums[3]), offset + 3 * LANES)


@inline_kernel
def _accumulate_products(weight: Any, values: np.ndarray, offset: int, sums: Any) -> Any:
    return (
        fma(weight, load(values, offset), sums[0]),
        fma(weight, load(values, offset + LANES), sums[1]),
        fma(weight, load(values, offset + 2 * LANES), sums[2]),
        fma(weight, load(values, offset + 3 * LANES), sums[3]),
    )


@inline_kernel
def compute_layer(layer: Any, episode_count: int, inputs: np.ndarray, outputs: np.ndarray) -> None:
    """Compute one layer's `outputs` from its `inputs`.

    It works on as many units × episodes at a time as fit in registers, to keep the CPU's
    multiply-add units busy.
    """
    genes, input_count, unit_count, is_linear = layer
    for unit in range(0, unit_count, _UNROLLED_UNIT_COUNT):
        second_unit = min(unit + _UNROLLED_UNIT_COUNT - 1, unit_count - 1)
        offset = unit * (input_count + 1) * LANES
        second_offset = second_unit * (input_count + 1) * LANES
        bias = load(genes, offset + input_count * LANES)
        second_bias = load(genes, second_offset + input_count * LANES)
        sums = (bias, bias, bias, bias)
        second_sums = (second_bias, second_bias, second_bias, second_bias)
        for i in range(input_count):
            sums = _accumulate_products(
                load(genes, offset + i * LANES), inputs, i * UNIT_STRIDE, sums
            )
            if _UNROLLED_UNIT_COUNT > 1:
                second_sums = _accumulate_products(
                    load(genes, second_offset + i * LANES), inputs, i * UNIT_STRIDE, second_sums
                )
        _store_unit(sums, episode_count, is_linear, outputs, unit)
        if _UNROLLED_UNIT_COUNT > 1 and second_unit > unit:
            _store_unit(second_sums, episode_count, is_linear, outputs, second_unit)


@inline_kernel
def load_units(
    array: np.ndarray,
    network: Network,
    lane: int,
    episode_count: int,
    unit_count: int,
    values: np.ndarray,
) -> None:
    """Copy the network's entries of `array` [agent, unit, batch] to the scratch row `values`."""
    for unit in range(unit_count):
        for episode in range(episode_count):
            value = load(array, network.agent, unit, lane + episode * network.episode_stride)
            store(values, value, unit * UNIT_STRIDE + episode * LANES)


@inline_kernel
def store_units(
    array: np.ndarray,
    network: Network,
    lane: int,
    episode_count: int,
    unit_count: int,
    values: np.ndarray,
) -> None:
    """Copy the scratch row `values` to the network's entries of `array` [agent, unit, batch]."""
    for unit in range(unit_count):
        for episode in range(episode_count):
            value = load(values, unit * UNIT_STRIDE + episode * LANES)
            store(array, value, network.agent, unit, lane + episode * network.episode_stride)


@inline_kernel
def check_arguments(
    networks: Any, agents: np.ndarray, observations: np.ndarray, out: np.ndarray
) -> None:
    """Raise an error unless `observations` and `out` fit the networks of `agents`."""
    weights, shapes, _, _ = networks
    batch = out.shape[2]
    if observations.shape[2] != batch or batch % (weights.shape[1] * LANES):
        raise ValueError("`observations` and `out` must have the actor's batch size")
    for agent in agents:
        if not 0 <= agent < min(len(weights), len(observations), len(out)):
            raise IndexError("an index in `agents` is out of range")
        if observations.shape[1] < shapes[agent, 1] or out.shape[1] < shapes[agent, -1]:
            raise ValueError(
                "`observations` or `out` has fewer rows than the agent's network needs"
            )
