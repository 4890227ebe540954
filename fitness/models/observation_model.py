"""A learnt model of how actions change an agent's observations, which replaces re-simulation.

It follows section 3.1 of the influence paper. An agent's observations are clustered by k-means. In
each cluster, the change in the observation over a step is linear in the observation, the agent's
action, and the actions of the agents that can reach it. Clusters let an effect depend on the state:
a drone has no effect on a rover that does not observe it.

Exact least squares over many generations would store a sum for every pair of inputs, which grows
with the cube of the number of agents if all can reach each other. So a fit stores only its weights
and the precision of each, and the next fit uses them as its prior.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy

from domains.core.protocol import Agent, Domain
from fitness.rollout import Arrays, Rollout

_CLUSTER_COUNT = 24
_STEPS_PER_EPISODE = 8  # the number of training steps sampled from each episode
_MIN_Z_SCORE = 4  # an effect counts only if it exceeds this many standard errors
_MIN_EFFECT_SIZE = 0.02  # the smallest effect that counts, in the observation's standard deviations
_SCALAR_ZERO = np.zeros((), np.float32)
# The fields of `ObservationModel` that checkpoints store under another name.
_STORED_NAMES = {
    "mean": "rest",
    "std": "spread",
    "squared_error": "unexplained",
    "degrees_of_freedom": "freedom",
}


class ObservationModel(NamedTuple):
    """One agent's model, with the statistics that later generations need to update it."""

    mean: np.ndarray  # [observation]
    std: np.ndarray  # [observation]; 1 for a constant
    centres: np.ndarray  # [cluster, observation], standardised
    effects: np.ndarray = _SCALAR_ZERO  # [agent in reach, observation, action, cluster]
    weights: np.ndarray = _SCALAR_ZERO  # [cluster, input, observation], even if insignificant
    precision: np.ndarray = _SCALAR_ZERO  # [cluster, input]: each weight's effective sample count
    squared_error: np.ndarray = _SCALAR_ZERO  # [cluster, observation]: a sum over the samples
    degrees_of_freedom: np.ndarray = _SCALAR_ZERO  # [cluster, 1]: of `squared_error`

    @classmethod
    def from_memory(cls, memory: Arrays, j: int) -> ObservationModel | None:
        """Return agent j's model from `memory`, or None if it has not been fitted yet."""
        keys = {field: _format_memory_key(j, field) for field in cls._fields}
        arrays = {field: memory[key] for field, key in keys.items() if key in memory}
        return cls(**arrays) if arrays else None

    def to_memory(self, j: int) -> dict[str, np.ndarray]:
        """Return the entries of `memory` that store this model as agent j's."""
        return {_format_memory_key(j, field): array for field, array in self._asdict().items()}

    def assign_clusters(self, observations: np.ndarray) -> np.ndarray:
        """Return the cluster index of each of `observations` [..., observation]."""
        rows = ((observations - self.mean) / self.std).reshape(-1, len(self.mean))
        clusters, _ = scipy.cluster.vq.vq(rows, self.centres, check_finite=False)
        return np.asarray(clusters).reshape(observations.shape[:-1])


def _format_memory_key(j: int, field: str) -> str:
    return f"model.{j}.{_STORED_NAMES.get(field, field)}"


def has_model(memory: Arrays) -> bool:
    """Return whether `memory` holds a model of any agent's observations."""
    return any(key.startswith("model.") for key in memory)


def is_fit_due(generation: int) -> bool:
    """Return whether the model is fitted in `generation`: in 1, 2, 4, 8 and so on, since the
    domain's dynamics do not change."""
    return generation.bit_count() == 1


def collect_steps(rollout: Rollout, rng: np.random.Generator) -> None:
    """Collect `_STEPS_PER_EPISODE` steps of each episode to fit the model to."""
    # Exclude an episode's last step, since a domain may give no observation after it.
    step_counts = np.maximum(rollout.trajectory.lengths - 1, 0)
    # Always include the first step: a signal that lasts for the episode changes only there.
    fractions = np.append(0, rng.random(_STEPS_PER_EPISODE - 1))
    steps = (fractions[:, None] * step_counts).astype(int)  # [step, batch]
    indices = steps[:, None, None]
    rollout.collect("model.before", np.take_along_axis(rollout.observations, indices, axis=0))
    rollout.collect("model.actions", np.take_along_axis(rollout.actions, indices, axis=0))
    rollout.collect("model.after", np.take_along_axis(rollout.observations, indices + 1, axis=0))
    is_active = rollout.trajectory.plays
    is_observed = is_active[:-1] & is_active[1:]  # both before and after the step
    rollout.collect("model.is_active", np.take_along_axis(is_active, indices[:, 0], axis=0))
    rollout.collect("model.is_observed", np.take_along_axis(is_observed, indices[:, 0], axis=0))


def update_models(domain: Domain, memory: Arrays, collected: Arrays) -> dict[str, np.ndarray]:
    """Update the model of every agent that another can reach, with the steps from `collect_steps`.

    Returns the new entries of `memory`.
    """
    if "model.before" not in collected:
        return {}
    before, actions, after, is_active, is_observed = (
        np.concatenate(collected[f"model.{name}"], axis=-1)
        for name in ("before", "actions", "after", "is_active", "is_observed")
    )
    # A policy still outputs actions after its agent has left, but the domain ignores them.
    encoded_actions = [
        _encode_actions(agent, actions[k]) * is_active[k] for k, agent in enumerate(domain.roster)
    ]
    updates: dict[str, np.ndarray] = {}
    for j in np.flatnonzero(domain.reach.any(axis=0)).tolist():
        width = domain.roster[j].observations
        if not width:
            continue
        observations = before[j, :width].T[is_observed[j]]
        next_observations = after[j, :width].T[is_observed[j]]
        model = ObservationModel.from_memory(memory, j)
        if len(observations):
            if model is None or not len(model.centres):
                model = _initialise_model(observations)
            agents = j, *np.flatnonzero(domain.reach[:, j])
            action_inputs = np.vstack([encoded_actions[k] for k in agents]).T[is_observed[j]]
            model = _update_model(
                model, observations, action_inputs, next_observations, domain.action_width
            )
        elif model is None:  # an empty model records that there has been no data for this agent
            model = ObservationModel(np.zeros(width), np.ones(width), np.zeros((0, width)))
        updates |= model.to_memory(j)
        if f"model.{j}.products" in memory:  # a checkpoint of format 3 or 4 holds large unused sums
            updates[f"model.{j}.products"] = _SCALAR_ZERO
    return updates


def estimate_model_bytes(domain: Domain, episode_count: int, batch_size: int) -> int:
    """Estimate the peak memory that the model needs, in bytes.

    A generation runs `episode_count` episodes, and at most `batch_size` of them in one rollout.
    """
    agent_count = len(domain.roster)
    width = domain.observation_width
    input_counts = 1 + width + domain.action_width * (1 + domain.reach.sum(axis=0))  # [agent]
    max_input_count = int(input_counts.max())
    row_count = _STEPS_PER_EPISODE * episode_count
    # The old models, the new ones and a checkpoint's copy can all be in memory at once.
    model_bytes = 3 * 4 * _CLUSTER_COUNT * (2 * width + 1) * int(input_counts.sum())
    observation_bytes = 4 * batch_size * (domain.steps + 1) * agent_count * width
    collected_bytes = 3 * 4 * row_count * agent_count * (2 * width + domain.action_width)
    fit_bytes = (
        3 * 8 * max_input_count * (_CLUSTER_COUNT * (max_input_count + 2 * width) + row_count)
    )
    return model_bytes + observation_bytes + collected_bytes + fit_bytes


def _encode_actions(agent: Agent, actions: np.ndarray) -> np.ndarray:
    """Return actions [..., action, batch] as regression inputs.

    A discrete choice is one-hot encoded. Choice 0 is all zeros, since the intercept covers it.
    """
    if not agent.discrete:
        return actions
    slots = np.arange(actions.shape[-2])[:, None]
    return ((actions[..., :1, :] == slots) & (slots > 0)).astype(np.float32)


def _initialise_model(observations: np.ndarray) -> ObservationModel:
    """Return a model with clusters fitted to `observations` [row, observation], and no weights."""
    mean = observations.mean(axis=0)
    std = np.where(np.ptp(observations, axis=0) > 0, observations.std(axis=0), 1)
    rows = (observations - mean) / std
    unique_rows = np.unique(rows, axis=0)
    initial_centres = unique_rows[:: math.ceil(len(unique_rows) / _CLUSTER_COUNT)]
    centres, _ = scipy.cluster.vq.kmeans(rows, initial_centres, thresh=1e-3)
    return ObservationModel(mean, std, centres)


def _update_model(
    model: ObservationModel,
    observations: np.ndarray,
    actions: np.ndarray,
    next_observations: np.ndarray,
    action_width: int,
) -> ObservationModel:
    """Return `model` updated by least squares. Each row of the arrays is one new step.

    The columns of `actions` hold the modelled agent's action, and then the action of each agent
    that can reach it.
    """
    intercept = np.ones((len(observations), 1))
    inputs = np.hstack([intercept, (observations - model.mean) / model.std, actions])
    targets = ((next_observations - observations) / model.std).astype(float)
    clusters = model.assign_clusters(observations)
    cluster_data = [
        (inputs[clusters == index], targets[clusters == index])
        for index in range(len(model.centres))
    ]

    # The previous fit is a prior with an independent precision for each weight.
    input_count = inputs.shape[1]
    diagonal = np.arange(input_count)
    xx = np.array([x.T @ x for x, _ in cluster_data])
    xx[:, diagonal, diagonal] += model.precision
    xy = np.array([x.T @ y for x, y in cluster_data]) + model.precision[..., None] * model.weights
    # Shrink each cluster towards the pooled fit, which matters where a cluster has few rows.
    pooled_weights = np.linalg.solve(xx.sum(axis=0) + 0.01 * np.eye(input_count), xy.sum(axis=0))
    xx[:, diagonal, diagonal] += 1
    inverse = np.linalg.inv(xx)
    weights = inverse @ (xy + pooled_weights)
    variance = inverse[:, diagonal, diagonal]

    residuals = [y - x @ w for (x, y), w in zip(cluster_data, weights, strict=True)]
    prior_error = (model.precision[..., None] * (weights - model.weights) ** 2).sum(axis=1)
    data_error = np.array([(residual**2).sum(axis=0) for residual in residuals])
    squared_error = model.squared_error + prior_error + data_error
    # Only the first fit loses a degree of freedom per input, since later fits add to its count.
    degrees_of_freedom = model.degrees_of_freedom if model.degrees_of_freedom.ndim else -input_count
    degrees_of_freedom = degrees_of_freedom + np.array([[len(x)] for x, _ in cluster_data])
    noise_variance = squared_error / np.maximum(degrees_of_freedom, 1)

    standard_errors = np.sqrt(variance[:, :, None] * noise_variance[:, None])
    is_significant = abs(weights) > np.maximum(_MIN_Z_SCORE * standard_errors, _MIN_EFFECT_SIZE)
    width = len(model.mean)
    teammate_weights = (weights * is_significant * model.std)[:, 1 + width + action_width :]
    effects = teammate_weights.reshape(len(weights), -1, action_width, width).transpose(1, 3, 2, 0)
    return model._replace(
        effects=effects.astype(np.float32),
        weights=weights.astype(np.float32),
        precision=np.maximum(1 / variance - 1, 0).astype(np.float32),
        squared_error=squared_error,
        degrees_of_freedom=degrees_of_freedom,
    )


def predict_observation_change(
    rollout: Rollout, k: int, j: int, states: np.ndarray, actions: np.ndarray
) -> np.ndarray:
    """Predict how j's observation at `states` would change if k had taken the counterfactual
    `actions` one step earlier.

    `actions` is [sample, state, action, batch], and the result is
    [sample, state, observation, batch]. The result is 0 while nothing has been learnt about j,
    and after k or j has left the episode.
    """
    domain = rollout.domain
    model = ObservationModel.from_memory(rollout.memory, j)
    width = domain.roster[j].observations
    if model is None or not len(model.centres):
        return np.zeros((*actions.shape[:2], width, actions.shape[3]), np.float32)
    influencer = domain.roster[k]
    actual_actions = _encode_actions(influencer, rollout.actions[states - 1, k])
    action_change = _encode_actions(influencer, actions) - actual_actions
    is_active = rollout.trajectory.plays
    action_change *= (is_active[states - 1, k] & is_active[states, j])[:, None]
    clusters = model.assign_clusters(rollout.observations[states - 1, j, :width].swapaxes(1, 2))
    effects = model.effects[np.count_nonzero(domain.reach[:k, j])].take(clusters, axis=-1)
    return np.asarray(np.einsum("oasb,msab->msob", effects, action_change))
