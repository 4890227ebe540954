"""Samplers of counterfactual actions: the actions that an influencer could have taken instead."""

import numpy as np

from fitness.rollout import Rollout

_BIN_COUNT = 4  # per dimension of a continuous action
_EXPLORATION_RATE = 0.25  # the fraction of adaptive draws that are uniform
_STATISTICS_KEY = "adaptive"


class UniformSampler:
    """Draws actions uniformly from the action space. The other samplers extend this class.

    All teams get the same draws for a spawn, so that the draws add no noise to a comparison of
    their fitness. To keep the draws independent of the episodes' lengths, actions are drawn for
    every row of `candidate_mask` [state, batch], and only the `measured_rows` are kept.
    """

    def __init__(
        self,
        rollout: Rollout,
        candidate_mask: np.ndarray,
        measured_rows: np.ndarray,
        sample_count: int,
        rng: np.random.Generator,
    ) -> None:
        domain = rollout.domain
        self.rollout = rollout
        self.rng = rng
        self.measured_rows = measured_rows
        self.is_measured = candidate_mask[measured_rows]
        joint_action_shape = len(domain.roster), domain.action_width
        # [state, sample, agent, action, spawn]
        self.shape = len(candidate_mask), sample_count, *joint_action_shape, rollout.episodes
        self.is_discrete = np.array([agent.discrete for agent in domain.roster])[:, None, None]
        self.action_sizes = np.array([agent.actions for agent in domain.roster])[:, None, None]
        slot_counts = np.where(self.is_discrete, 1, self.action_sizes)
        self.slot_mask = np.arange(domain.action_width)[:, None] < slot_counts
        self.draws = self._draw_samples()[measured_rows]

    def _draw_samples(self) -> np.ndarray:
        return self._scale_to_actions(self.rng.random(self.shape, np.float32))

    def _scale_to_actions(self, fractions: np.ndarray) -> np.ndarray:
        choices = np.minimum(np.floor(fractions * self.action_sizes), self.action_sizes - 1)
        actions = np.where(self.is_discrete, choices, 2 * fractions - 1)
        return (actions * self.slot_mask).astype(np.float32)

    def get_actions(self, states: slice, agents: np.ndarray) -> np.ndarray:
        """Return the actions of `agents` at a slice of the measured states, as
        [sample, state, agent, action, batch]."""
        return self.draws[states, :, agents].swapaxes(0, 1).take(self.rollout.episode, axis=-1)

    def record_responses(
        self, states: slice, influencers: np.ndarray, responses: np.ndarray
    ) -> None:
        """Record the `responses` [sample, state, pair, batch], which are how far each sample moved
        each influenced agent's output. Only `AdaptiveSampler` uses them."""

    def save_statistics(self) -> None:
        """Save the statistics from `record_responses`, for later generations."""


class FreezeSampler(UniformSampler):
    """Always gives the null action, so a single sample is enough."""

    def _draw_samples(self) -> np.ndarray:
        null_actions = self.rollout.domain.null_actions[..., None].astype(np.float32)
        return np.broadcast_to(null_actions, (self.shape[0], 1, *self.shape[2:]))


class RecordedSampler(UniformSampler):
    """Draws an action that the same individual took at a random step of a random episode.

    This weights the actions as Equation 3 does.
    """

    def _draw_samples(self) -> np.ndarray:
        return self.rng.random((*self.shape[:3], 2, self.shape[4]))

    def get_actions(self, states: slice, agents: np.ndarray) -> np.ndarray:
        recorded = self.rollout.actions
        team_stride = self.rollout.teams
        width, batch_size = recorded.shape[2:]
        step_draws, episode_draws = np.split(super().get_actions(states, agents), 2, axis=3)
        episodes_per_team = np.count_nonzero(self.rollout.real[::team_stride])
        episodes = (episode_draws * episodes_per_team).astype(int)
        batch_indices = episodes * team_stride + np.arange(batch_size) % team_stride
        steps = (step_draws * self.rollout.lengths[batch_indices]).astype(int)
        return recorded[steps, agents[:, None, None], np.arange(width)[:, None], batch_indices]


class AdaptiveSampler(UniformSampler):
    """Favours actions that caused a response in earlier generations (the paper's section 3.2).

    Each discrete choice is a bin, and each dimension of a continuous action is split into bins. A
    bin is drawn in proportion to its mean response.
    """

    def _draw_samples(self) -> np.ndarray:
        bin_counts = np.where(self.is_discrete, self.action_sizes, _BIN_COUNT)
        # The sums of the responses and the numbers of draws, each [agent, action, bin].
        self.response_statistics = np.zeros((2, *self.shape[2:4], bin_counts.max()))
        response_sums, draw_counts = self.rollout.memory.get(
            _STATISTICS_KEY, self.response_statistics
        )
        is_valid = np.arange(bin_counts.max()) < bin_counts
        mean_responses = is_valid * (response_sums / np.maximum(draw_counts, 1) + 1e-9)
        exploration = _EXPLORATION_RATE * is_valid / bin_counts
        exploitation = (
            (1 - _EXPLORATION_RATE) * mean_responses / mean_responses.sum(-1, keepdims=True)
        )
        cdf = (exploration + exploitation).cumsum(-1)[:, :, None]
        quantiles, offsets = self.rng.random((2, *self.shape))
        bin_indices = np.minimum((quantiles[..., None] > cdf).sum(-1), bin_counts - 1)
        self.bin_indices = bin_indices[self.measured_rows]
        return self._scale_to_actions((bin_indices + offsets) / bin_counts)

    def record_responses(
        self, states: slice, influencers: np.ndarray, responses: np.ndarray
    ) -> None:
        has_spawn = self.rollout.episode[:, None] == np.arange(self.shape[4])
        spawn_matrix = (has_spawn & self.rollout.real[:, None]).astype(np.float32)  # [batch, spawn]
        index = (
            influencers[:, None, None],
            np.arange(self.shape[3])[:, None],
            self.bin_indices[states, :, influencers].swapaxes(0, 1),
        )
        is_measured = self.is_measured[states, None]
        response_sums = np.where(is_measured, responses, 0) @ spawn_matrix
        draw_counts = is_measured @ spawn_matrix
        np.add.at(self.response_statistics[0], index, response_sums[..., None, :])
        np.add.at(self.response_statistics[1], index, draw_counts[..., None, :])

    def save_statistics(self) -> None:
        # Later generations weigh more, since policies keep changing.
        self.rollout.remember(
            _STATISTICS_KEY, self.response_statistics * self.rollout.generation**2
        )


SAMPLERS = {
    "uniform": UniformSampler,
    "recorded": RecordedSampler,
    "freeze": FreezeSampler,
    "adaptive": AdaptiveSampler,
}
