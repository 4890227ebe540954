"""The kernel for `MLP.act`. A row of `shapes` begins with whether the agent is discrete."""

from typing import Any

import numpy as np

from coevo.policies.kernels.layers import (
    Network,
    check_arguments,
    compute_layer,
    load_units,
    store_units,
)
from domains.kernels.compiled import callback_kernel, inline_kernel
from domains.kernels.lanes import LANES

SCRATCH_ROW_COUNT = 2


@inline_kernel
def _run_network(network: Network, lane: int, episode_count: int, arrays: Any) -> int:
    """Run one network in 1, 2 or 4 episodes from `lane` on, and return the next episode's lane.

    `episode_count` must be a constant, so that the compiler can drop the unused episodes' sums.
    The layers alternate between two flat scratch rows. Their strides are constants too, which
    leaves more registers for the sums.
    """
    genes, shape, _, episode_stride = network
    observations, scratch, out = arrays
    inputs = scratch[0]
    outputs = scratch[1]
    layer_count = len(shape) - 2
    load_units(observations, network, lane, episode_count, shape[1], inputs)
    for layer in range(layer_count):
        input_count = shape[layer + 1]
        unit_count = shape[layer + 2]
        is_linear = layer == layer_count - 1 and shape[0] != 0
        compute_layer((genes, input_count, unit_count, is_linear), episode_count, inputs, outputs)
        inputs, outputs, genes = outputs, inputs, genes[(input_count + 1) * unit_count * LANES :]
    store_units(out, network, lane, episode_count, shape[-1], inputs)
    return lane + episode_count * episode_stride


@callback_kernel
def forward(
    networks: Any, agents: np.ndarray, observations: np.ndarray, memory: np.ndarray, out: np.ndarray
) -> None:
    """Run the networks of `agents`, and write their rows of `out` [agent, action, batch].

    `memory` is unused. A compiled domain calls every policy's kernel with the same arguments.
    """
    check_arguments(networks, agents, observations, out)
    weights, shapes, scratch, source_groups = networks
    batch = out.shape[2]
    episode_stride = weights.shape[1] * LANES
    arrays = (observations, scratch, out)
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
