"""The statistical dependence between two agents, measured across the teams that share a spawn.

Each agent's policy varies from team to team, independently of its teammates' policies. So from one
spawn, two agents' actions and observations can be correlated only if one influences the other, or a
third agent influences both. Let u_i be agent i's action and next observation, minus their mean over
those teams, and whitened. Then

    w_ij = GAIN × ‖ E[u_i u_jᵀ] ‖², clipped to the range 0 to 1

The squared norm is the sum of the two agents' squared canonical correlations. It is 1 or more if
one agent observes anything that the other does or observes, as a listener observes a speaker.
"""

import numpy as np

from domains.core.protocol import Domain
from fitness.models.transitions import (
    MAX_OBSERVATION_WIDTH,
    STEPS_PER_EPISODE,
    TrainingData,
    subtract_spawn_means,
)
from fitness.rollout import Arrays

# Keeping an independent teammate's contribution only adds noise, but subtracting a dependent one's
# removes the signal. So the gain is biased towards dependence.
GAIN = 5.0
# Regularises the whitening: a direction with much less than this fraction of one input's variance
# is suppressed.
WHITENING_EPSILON = 0.25
DECAY = 0.8  # the fraction of the running averages that is kept from one iteration to the next
_CORRELATIONS_KEY = "D_MODEL.correlations"
_SQUARED_CORRELATIONS_KEY = "D_MODEL.dependence"


def compute_dependence(domain: Domain, memory: Arrays) -> np.ndarray:
    """Return the dependence w [agent, agent]. It is all 1 until two iterations have been run."""
    agent_count = len(domain.roster)
    if (squared := memory.get(_SQUARED_CORRELATIONS_KEY)) is None:
        return np.ones((agent_count, agent_count))
    # An agent that has almost no variance, such as a speaker that always sends the same message,
    # gives no evidence of independence.
    variation = squared.diagonal().clip(0, 1)
    w = (GAIN * squared + 1e-6) / (np.minimum.outer(variation, variation) + 1e-6)
    return np.asarray(np.maximum(w, np.eye(agent_count)).clip(max=1))


def estimate_memory(domain: Domain, episode_count: int) -> int:
    """Estimate the peak bytes of `update_statistics` on `episode_count` episodes."""
    agent_count = len(domain.roster)
    observation_width = min(domain.observation_width, MAX_OBSERVATION_WIDTH)
    row_count = agent_count * (observation_width + domain.action_width)
    sample_count = STEPS_PER_EPISODE * episode_count
    # The float32 correlations exist four times: old, new, a temporary and a checkpoint's copy.
    return 16 * row_count**2 + 48 * agent_count**2 + 20 * row_count * sample_count


def update_statistics(memory: Arrays, data: TrainingData) -> dict[str, np.ndarray]:
    """Return the updated entries of `memory`, given one more iteration's `data`."""
    u = _whiten_rows(_compute_deviations(data))
    agent_count, width, _ = u.shape
    rows = u.reshape(agent_count * width, -1)
    current = (rows @ rows.T).reshape(agent_count, width, agent_count, width)
    if (previous := memory.get(_CORRELATIONS_KEY)) is None:
        return {_CORRELATIONS_KEY: current}
    # Squaring one estimate would be biased by its noise. A product of two independent ones is not.
    squared = np.einsum("iajb,iajb->ij", previous, current)
    current *= 1 - DECAY  # in place, since this array grows with the square of the team's size
    current += DECAY * previous
    mean_squared = DECAY * memory.get(_SQUARED_CORRELATIONS_KEY, squared) + (1 - DECAY) * squared
    return {_CORRELATIONS_KEY: current, _SQUARED_CORRELATIONS_KEY: mean_squared}


def _compute_deviations(data: TrainingData) -> np.ndarray:
    """Return each agent's actions and observations, minus the mean for their spawn and step, as
    [agent, feature, sample]."""
    transitions = data.transitions
    features = np.concatenate([transitions.actions, transitions.after], axis=2).transpose(
        1, 2, 0, 3
    )
    return subtract_spawn_means(features, data.spawn).reshape(*features.shape[:2], -1)


def _whiten_rows(u: np.ndarray) -> np.ndarray:
    """Whiten `u` [agent, feature, sample], so that each agent's rows are roughly uncorrelated and
    of norm 1. A constant row stays 0."""
    u = u / np.maximum(np.linalg.norm(u, axis=2, keepdims=True), 1e-12)
    eigenvalues, eigenvectors = np.linalg.eigh(u @ u.swapaxes(1, 2))
    scaled = eigenvectors / np.sqrt(eigenvalues.clip(min=0) + WHITENING_EPSILON)[:, None]
    return np.asarray(scaled @ eigenvectors.swapaxes(1, 2) @ u)
