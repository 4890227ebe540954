"""Algorithms 1 and 2 of Devlin, Yliniemi, Kudenko and Tumer (2014), as one compiled loop."""

from typing import Any, NamedTuple

import numpy as np

from domains.kernels.compiled import higher_order_kernel, inline_kernel
from domains.tabular.rules import G_WITHOUT_AGENT, LOCAL_REWARD, REWARD_SIGNATURE, STAY

ALPHA, EPSILON = range(2)
CELL, ACTION = range(2)
PHI, NEXT_PHI, START_PHI, CALLBACK_PHI = range(4)
_SPLITMIX_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_PROBABILITY_SCALE = 2**24  # a probability of 1; probabilities are compared as integers


class TrainingParameters(NamedTuple):
    """The settings that the loop reads."""

    steps: int
    gamma: float
    alpha_decay: float
    epsilon_decay: float
    decays_each_step: bool
    absorbing: bool  # True for the paper's extra final step, False for the textbook's update
    scores_last_step: bool
    log_every: int


class TransitionTables(NamedTuple):
    """A tabular domain's `Rules`, with the task parameters that were sampled for this trial."""

    start_cells: np.ndarray
    transitions: np.ndarray
    failure_probability: float
    tiles: np.ndarray
    reward_constants: np.ndarray
    task_parameters: np.ndarray


class ScratchBuffers(NamedTuple):
    """The loop's scratch arrays. Each is [agent], unless its comment gives another shape."""

    cells: np.ndarray
    state_offsets: np.ndarray  # the index in Q of the current state's first action value
    action_offsets: np.ndarray  # the index in Q of the last action's value
    random_bits: np.ndarray
    shaped_rewards: np.ndarray  # the last shaped reward
    presence: np.ndarray
    terms: np.ndarray  # [LOCAL_REWARD or G_WITHOUT_AGENT, agent]
    potentials: np.ndarray  # [one of the PHI rows, agent]
    cell_counts: np.ndarray  # [cell]

    @classmethod
    def allocate(cls, agent_count: int, cell_count: int) -> ScratchBuffers:
        """Allocate the arrays for the given numbers of agents and cells."""
        return cls(
            cells=np.zeros(agent_count, np.int32),
            state_offsets=np.zeros(agent_count, np.int64),
            action_offsets=np.zeros(agent_count, np.int64),
            random_bits=np.zeros(agent_count, np.int64),
            shaped_rewards=np.zeros(agent_count),
            presence=np.ones(agent_count, np.int16),
            terms=np.zeros((2, agent_count)),
            potentials=np.zeros((4, agent_count)),
            cell_counts=np.zeros(cell_count, np.int32),
        )


@inline_kernel
def _fill_random_bits(counter: Any, random_bits: np.ndarray) -> Any:
    """Fill `random_bits` with SplitMix64 random numbers, and return the next counter.

    Each number depends only on the counter, so the loop can be vectorised.
    """
    for index in range(len(random_bits)):
        z = counter + np.uint64(index + 1) * _SPLITMIX_INCREMENT
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        random_bits[index] = z ^ (z >> np.uint64(31))
    return counter + np.uint64(len(random_bits)) * _SPLITMIX_INCREMENT


@inline_kernel
def _split_random_bits(bits: int) -> tuple[int, int, int]:
    """Split 64 random `bits` into two numbers below _PROBABILITY_SCALE, and one below 65536."""
    return (
        bits & (_PROBABILITY_SCALE - 1),
        (bits >> 24) & (_PROBABILITY_SCALE - 1),
        (bits >> 48) & 0xFFFF,
    )


@inline_kernel
def _get_max_q_value(Q: np.ndarray, state_offset: int, action_count: int) -> float:
    max_value = Q[np.uint64(state_offset)]
    for action in range(1, action_count):
        value = Q[np.uint64(state_offset + action)]
        max_value = value if value > max_value else max_value
    return float(max_value)


@inline_kernel
def _select_action(
    Q: np.ndarray, state_offset: int, action_count: int, explores: bool, tie_breaker: int
) -> int:
    """Return an ε-greedy action, breaking ties with `tie_breaker`, which is uniform below 65536.

    The choice is made by counting, which avoids branch mispredictions.
    """
    threshold = -np.inf if explores else _get_max_q_value(Q, state_offset, action_count)
    candidate_count = 0
    for action in range(action_count):
        candidate_count += Q[np.uint64(state_offset + action)] >= threshold
    skip_count = tie_breaker * candidate_count >> 16
    selected_action = 0
    for action in range(action_count - 1):
        skip_count -= Q[np.uint64(state_offset + action)] >= threshold
        selected_action += skip_count >= 0
    return selected_action


@inline_kernel
def _evaluate_state(
    reward_kernel: Any,
    potential_callback: Any,
    tables: TransitionTables,
    signal: Any,
    scratch: ScratchBuffers,
    phi: np.ndarray,
) -> float:
    """Return G of the current state. Also write each agent's L and G without it into
    `scratch.terms`, and its potential Φ into `phi`."""
    cells = scratch.cells
    G = reward_kernel(
        tables.reward_constants, tables.task_parameters, cells, scratch.presence, scratch.terms
    )
    is_shared = len(signal.by_cell) == 1
    for agent in range(len(cells)):
        phi[agent] = (
            signal.by_cell[0 if is_shared else agent, np.uint32(cells[agent])]
            + signal.G_without * scratch.terms[G_WITHOUT_AGENT, agent]
        )
    if len(signal.by_crowd):
        for cell in cells:
            scratch.cell_counts[cell] += 1
        for agent in range(len(cells)):
            phi[agent] += signal.by_crowd[scratch.cell_counts[cells[agent]]]
        for cell in cells:
            scratch.cell_counts[cell] = 0
    if potential_callback is not None:
        potential_callback()
        for agent in range(len(cells)):
            phi[agent] += scratch.potentials[CALLBACK_PHI, agent]
    return float(G)


@higher_order_kernel(REWARD_SIGNATURE)
def train_episodes(
    reward_kernel: Any,
    potential_callback: Any,
    action_slots: tuple[int, ...],
    tables: TransitionTables,
    signal: Any,
    parameters: TrainingParameters,
    Q: np.ndarray,
    rates: np.ndarray,
    rng_counter: np.ndarray,
    scratch: ScratchBuffers,
    unlogged_count: int,
    performance: np.ndarray,
    returns: np.ndarray,
    history: np.ndarray,
) -> None:
    """Run `len(performance)` episodes, and write each one's performance there.

    `Q` is [agent, tile, action], flattened. It is updated in place, as are `rates` (α and ε) and
    `rng_counter`. `potential_callback` is None, or fills `scratch.potentials[CALLBACK_PHI]` for the
    current cells. `action_slots` has one entry per action: a tuple's length is known at compile
    time, so the loops over actions are unrolled.

    Each agent's discounted shaped reward is added to `returns`, which has a row for every
    `log_every` episodes. Its first row already holds `unlogged_count` episodes.

    `history` is [episode, step, CELL or ACTION, agent], and receives each step's chosen actions and
    the cells that they led to. If it has no episodes, nothing is recorded.
    """
    agent_count = len(scratch.cells)
    action_count = len(action_slots)
    gamma = parameters.gamma
    cells = scratch.cells
    state_offsets = scratch.state_offsets
    action_offsets = scratch.action_offsets
    reward = signal.reward
    terms = scratch.terms
    phi = scratch.potentials[PHI]
    next_phi = scratch.potentials[NEXT_PHI]
    shaped_rewards = scratch.shaped_rewards
    alpha = rates[ALPHA]
    epsilon = rates[EPSILON]
    counter = rng_counter[0]
    table_size = len(Q) // agent_count
    failure_threshold = round(tables.failure_probability * _PROBABILITY_SCALE)
    for episode in range(len(performance)):
        agent_returns = returns[(unlogged_count + episode) // parameters.log_every]
        for agent in range(agent_count):
            cells[agent] = tables.start_cells[agent]
            state_offsets[agent] = (
                agent * table_size + tables.tiles[np.uint32(cells[agent])] * action_count
            )
        if episode == 0 or potential_callback is not None:
            start_phi = scratch.potentials[START_PHI]
            _evaluate_state(reward_kernel, potential_callback, tables, signal, scratch, start_phi)
        for agent in range(agent_count):
            phi[agent] = scratch.potentials[START_PHI, agent]
        episode_G = 0.0
        discount = 1.0
        for t in range(parameters.steps):
            epsilon_threshold = int(epsilon * _PROBABILITY_SCALE + 0.5)
            counter = _fill_random_bits(counter, scratch.random_bits)
            for agent in range(agent_count):
                epsilon_draw, failure_draw, tie_breaker = _split_random_bits(
                    scratch.random_bits[agent]
                )
                action = _select_action(
                    Q,
                    state_offsets[agent],
                    action_count,
                    epsilon_draw < epsilon_threshold,
                    tie_breaker,
                )
                action_offsets[agent] = state_offsets[agent] + action
                executed_action = STAY if failure_draw < failure_threshold else action
                cell = tables.transitions[np.uint32(cells[agent]), np.uint64(executed_action)]
                cells[agent] = cell
                state_offsets[agent] = (
                    agent * table_size + tables.tiles[np.uint32(cell)] * action_count
                )
            for agent in range(agent_count if len(history) else 0):
                history[episode, t, CELL, agent] = cells[agent]
                history[episode, t, ACTION, agent] = action_offsets[agent] % action_count
            G = _evaluate_state(
                reward_kernel, potential_callback, tables, signal, scratch, next_phi
            )
            episode_G = G if parameters.scores_last_step else episode_G + G
            bootstrap = gamma if parameters.absorbing or t < parameters.steps - 1 else 0.0
            for agent in range(agent_count):  # Equation 4
                r = (
                    reward.G * G
                    + reward.G_without * terms[G_WITHOUT_AGENT, agent]
                    + reward.L * terms[LOCAL_REWARD, agent]
                )
                shaped_rewards[agent] = r + bootstrap * next_phi[agent] - phi[agent]
                agent_returns[agent] += discount * shaped_rewards[agent]
            for agent in range(agent_count):  # Equation 1
                q_index = np.uint64(action_offsets[agent])
                max_next_q = _get_max_q_value(Q, state_offsets[agent], action_count)
                Q[q_index] += alpha * (shaped_rewards[agent] + bootstrap * max_next_q - Q[q_index])
            discount *= gamma
            phi, next_phi = next_phi, phi
            if parameters.decays_each_step:
                alpha, epsilon = _decay_rates(alpha, epsilon, parameters)
        epsilon_threshold = int(epsilon * _PROBABILITY_SCALE + 0.5)
        counter = (
            _fill_random_bits(counter, scratch.random_bits) if parameters.absorbing else counter
        )
        for agent in range(agent_count if parameters.absorbing else 0):
            epsilon_draw, _, tie_breaker = _split_random_bits(scratch.random_bits[agent])
            action = _select_action(
                Q, state_offsets[agent], action_count, epsilon_draw < epsilon_threshold, tie_breaker
            )
            q_index = np.uint64(state_offsets[agent] + action)
            value = Q[q_index] + alpha * (-phi[agent] - Q[q_index])
            Q[q_index] = _flush_to_zero(value)
            agent_returns[agent] -= discount * phi[agent]
        if not parameters.decays_each_step:
            alpha, epsilon = _decay_rates(alpha, epsilon, parameters)
        performance[episode] = episode_G
    rates[ALPHA] = alpha
    rates[EPSILON] = epsilon
    rng_counter[0] = counter


@inline_kernel
def _decay_rates(
    alpha: float, epsilon: float, parameters: TrainingParameters
) -> tuple[float, float]:
    alpha = _flush_to_zero(alpha * parameters.alpha_decay)
    epsilon = _flush_to_zero(epsilon * parameters.epsilon_decay)
    return alpha, epsilon


@inline_kernel
def _flush_to_zero(value: float) -> float:
    """Return 0 for a tiny value, so that decay never reaches denormal floats, which are slow."""
    return value if abs(value) > 1e-200 else 0.0
