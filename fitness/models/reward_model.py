"""The team's reward at a step, modelled as a sum of one term for each agent.

    r ≈ b + Σ_j f_j
    f_j = θ · [φ(o'_j), φ(o'_j) − φ(o_j), a_j, |a_j|] + e_j θ_end · [φ(o'_j), a_j, |a_j|, 1]

o and o' are the agent's observations before and after its action a. e is 1 at the agent's last
step, where a domain may give a terminal reward, and 0 at the others. Agents with the same kind and
spaces share the weights θ and θ_end, which are fitted to the trial's recent iterations by ridge
regression. An agent's contribution F_j is the sum of its f_j over an episode.
"""

from collections.abc import Iterator

import numpy as np

from domains.core.protocol import Domain
from fitness.models.transitions import (
    MAX_OBSERVATION_WIDTH,
    STEPS_PER_EPISODE,
    TrainingData,
    Transitions,
    get_transitions,
)
from fitness.rollout import Arrays, Rollout
from fitness.running import RunningRollout

DECAY = 0.9  # the fraction of the accumulated data that is kept from one iteration to the next
RIDGE_PENALTY = 3.0  # the ridge penalty on standardised features, as an equivalent number of steps
_MOMENTS_KEY = "D_MODEL.reward_moments"
_WEIGHTS_KEY = "D_MODEL.reward_weights"


def compute_features(observations: np.ndarray) -> np.ndarray:
    """Return the features φ [..., feature, batch] of `observations` [..., observation, batch].

    Adjacent elements are often the x and y of one offset. A weighted sum of |x|, |y|, |x + y|
    and |x - y| gives the offset's length to within 4%.
    """
    adjacent = np.roll(observations, 1, axis=-2)
    return np.concatenate(
        [
            observations,
            abs(observations),
            abs(observations + adjacent),
            abs(observations - adjacent),
        ],
        axis=-2,
    )


def _compute_inputs(transitions: Transitions, has_terminal: bool = True) -> list[np.ndarray]:
    """Return the inputs of f in blocks, each [step, agent, input, episode]. The blocks of θ_end
    come last, and are left out unless `has_terminal`."""
    before, after, actions, is_terminal = transitions
    after_features = compute_features(after)
    common = [after_features, actions, abs(actions)]
    blocks = [*common, after_features - compute_features(before)]
    if has_terminal:
        blocks += [*(values * is_terminal for values in common), is_terminal]
    return blocks


def _compute_kind_indices(domain: Domain) -> np.ndarray:
    """Return int [agent]: the index of the weights θ that each agent uses."""
    keys = [(agent.kind, agent.spaces) for agent in domain.roster]
    unique_keys = list(dict.fromkeys(keys))
    return np.array([unique_keys.index(key) for key in keys])


def is_fitted(memory: Arrays) -> bool:
    """Return whether `memory` holds the model's weights."""
    return _WEIGHTS_KEY in memory


def predict_contributions(rollout: Rollout) -> np.ndarray:
    """Return each agent's modelled contribution to G, F, as [agent, batch].

    For a `RunningRollout`, return F up to each state, as [state, agent, batch].
    """
    running_contributions = _iter_running_contributions(rollout)
    if isinstance(rollout, RunningRollout):
        return np.array([contributions.copy() for contributions in running_contributions])
    *_, contributions = running_contributions
    return contributions


def _iter_running_contributions(rollout: Rollout) -> Iterator[np.ndarray]:
    """Yield F [agent, batch] up to each state, in one array that is updated in place."""
    weights = rollout.memory[_WEIGHTS_KEY][_compute_kind_indices(rollout.domain)]
    weights = weights[:, None].astype(np.float32)  # the inputs' type, which avoids converting them
    contributions = np.zeros((len(weights), rollout.trajectory.batch))
    yield contributions
    for step in range(len(rollout.actions)):  # one at a time, which bounds the memory
        transitions = get_transitions(rollout, step)
        start = 0
        for block in _compute_inputs(transitions, bool(transitions.is_terminal.any())):
            end = start + block.shape[2]
            contributions += (weights[..., start:end] @ block[0])[:, 0]
            start = end
        yield contributions


def estimate_memory(domain: Domain, episode_count: int) -> int:
    """Estimate the peak bytes of `update_model` on `episode_count` episodes."""
    observation_width = min(domain.observation_width, MAX_OBSERVATION_WIDTH)
    input_count = 12 * observation_width + 4 * domain.action_width + 1
    weight_count = input_count * (int(_compute_kind_indices(domain).max()) + 1)
    # One agent's inputs are float32 with their temporaries, and the regression's rows are float64.
    row_bytes = 12 * input_count + 24 * weight_count
    return STEPS_PER_EPISODE * episode_count * row_bytes + 6 * 8 * weight_count**2


def _sum_inputs_by_kind(domain: Domain, transitions: Transitions) -> list[np.ndarray]:
    """Return the inputs of f [step, input, episode], summed over each kind's agents."""
    sums: dict[int, np.ndarray] = {}
    # One agent at a time, since a whole team's inputs would not fit in the CPU's cache.
    for agent, kind in enumerate(_compute_kind_indices(domain).tolist()):
        arrays = (np.ascontiguousarray(values[:, agent, None]) for values in transitions)
        inputs = np.concatenate(_compute_inputs(Transitions(*arrays)), axis=2)[:, 0]
        if kind in sums:
            sums[kind] += inputs
        else:
            sums[kind] = inputs
    return list(sums.values())


def update_model(domain: Domain, memory: Arrays, data: TrainingData) -> dict[str, np.ndarray]:
    """Return the updated entries of `memory`, given one more iteration's `data`."""
    kind_inputs = _sum_inputs_by_kind(domain, data.transitions)
    rows = np.hstack([*kind_inputs, data.reward[:, None]], dtype=float).swapaxes(0, 1)
    rows = rows.reshape(len(rows), -1)
    rows = rows - rows.mean(axis=1, keepdims=True)  # centring accounts for the intercept b
    moments = rows @ rows.T + DECAY * memory.get(_MOMENTS_KEY, 0)
    sample_count = rows.shape[1] / (1 - DECAY) if _MOMENTS_KEY in memory else rows.shape[1]
    scales = np.sqrt(moments.diagonal()[:-1] + 1e-9 * moments.diagonal()[:-1].max() + 1e-30)
    penalty = RIDGE_PENALTY / sample_count * np.eye(len(scales))
    gram = moments[:-1, :-1] / scales / scales[:, None] + penalty
    weights = np.linalg.solve(gram, moments[:-1, -1] / scales) / scales
    return {_MOMENTS_KEY: moments, _WEIGHTS_KEY: weights.reshape(len(kind_inputs), -1)}
