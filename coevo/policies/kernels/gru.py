"""The kernel for `GRU.act`.

A row of `shapes` has the numbers of gate units, observations, memory units and outputs.
"""

from typing import Any

import numpy as np

from coevo.policies.kernels.layers import (
    UNIT_STRIDE,
    Network,
    check_arguments,
    compute_layer,
    load_units,
    store_units,
    tanh,
)
from domains.kernels.compiled import callback_kernel, inline_kernel
from domains.kernels.lanes import LANES, fma, load, store

SCRATCH_ROW_COUNT = 4


@inline_kernel
def _sigmoid(x: Any) -> Any:
    return fma(tanh(0.5 * x), 0.5, 0.5)


@inline_kernel
def _update_state(
    input_sums: np.ndarray,
    memory_sums: np.ndarray,
    memory_size: int,
    episode_count: int,
    state: np.ndarray,
) -> None:
    """Update the scratch row `state`, given the sums of the reset, update and candidate units."""
    gate_stride = memory_size * UNIT_STRIDE
    for unit in range(memory_size):
        for episode in range(episode_count):
            offset = unit * UNIT_STRIDE + episode * LANES
            update_offset = offset + gate_stride
            candidate_offset = update_offset + gate_stride
            reset = _sigmoid(load(input_sums, offset) + load(memory_sums, offset))
            update = _sigmoid(load(input_sums, update_offset) + load(memory_sums, update_offset))
            candidate = tanh(
                fma(reset, load(memory_sums, candidate_offset), load(input_sums, candidate_offset))
            )
            store(state, fma(update, load(state, offset) - candidate, candidate), offset)


@inline_kernel
def _run_network(network: Network, lane: int, episode_count: int, arrays: Any) -> int:
    """Run one network in 1, 2 or 4 episodes from `lane` on, and return the next episode's lane.

    `episode_count` must be a constant, so that the compiler can drop the unused episodes' sums.
    """
    input_genes, shape, _, episode_stride = network
    observations, memory, scratch, out = arrays
    gate_count = shape[0]
    input_count = shape[1]
    memory_size = shape[2]
    output_count = shape[3]
    memory_genes = input_genes[gate_count * (input_count + 1) * LANES :]
    output_genes = memory_genes[gate_count * (memory_size + 1) * LANES :]
    values = scratch[0]  # the observations, and later the outputs
    state = scratch[1]
    input_sums = scratch[2]
    memory_sums = scratch[3]
    load_units(observations, network, lane, episode_count, input_count, values)
    load_units(memory, network, lane, episode_count, memory_size, state)
    # With `np.bool_`, numba compiles `compute_layer` once, and not once for each literal.
    is_linear = np.bool_(True)
    compute_layer(
        (input_genes, input_count, gate_count, is_linear), episode_count, values, input_sums
    )
    compute_layer(
        (memory_genes, memory_size, gate_count, is_linear), episode_count, state, memory_sums
    )
    _update_state(input_sums, memory_sums, memory_size, episode_count, state)
    compute_layer(
        (output_genes, memory_size, output_count, not is_linear), episode_count, state, values
    )
    store_units(memory, network, lane, episode_count, memory_size, state)
    store_units(out, network, lane, episode_count, output_count, values)
    return lane + episode_count * episode_stride


@callback_kernel
def forward(
    networks: Any, agents: np.ndarray, observations: np.ndarray, memory: np.ndarray, out: np.ndarray
) -> None:
    """Run the networks of `agents`, and write their rows of `out` [agent, action, batch].

    Their rows of `memory` [agent, unit, batch] are updated in place.
    """
    check_arguments(networks, agents, observations, out)
    weights, shapes, scratch, source_groups = networks
    batch = out.shape[2]
    episode_stride = weights.shape[1] * LANES
    arrays = (observations, memory, scratch, out)
    if memory.shape != (len(weights), shapes[0, 2], batch):
        raise ValueError("`memory` must have the actor's shape [agent, memory_size, batch]")
    for agent in agents:
        for group in range(weights.shape[1]):
            genes = weights[agent, source_groups[agent, group]]
            network = Network(genes, shapes[agent], agent, episode_stride)
            lane = group * LANES
            # Without `np.intp`, numba would compile `_run_network` separately for each count.
            while lane + 3 * episode_stride < batch:
                lane = _run_network(network, lane, np.intp(4), arrays)
            if lane + episode_stride < batch:
                lane = _run_network(network, lane, np.intp(2), arrays)
            if lane < batch:
                _run_network(network, lane, np.intp(1), arrays)
