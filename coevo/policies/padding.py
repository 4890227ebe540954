"""Padding a batch to the lane groups that a policy's kernel needs."""

import numpy as np

from coevo.policies.protocol import Actor, Memory
from domains.kernels.lanes import LANES, round_up_to_lanes


def pad_actor(act: Actor, team_count: int, batch: int) -> Actor:
    """Return `act`, wrapped if necessary to pad `team_count` to a multiple of LANES.

    The wrapped actor's memory stays padded.
    """
    if batch % LANES == 0 and (team_count % LANES == 0 or LANES % team_count == 0):
        return act
    padded_team_count = round_up_to_lanes(team_count)

    def pad_batch(array: np.ndarray) -> np.ndarray:
        episode_count = array.shape[2] // team_count
        padded = np.zeros((*array.shape[:2], episode_count, padded_team_count), np.float32)
        padded[..., :team_count] = array.reshape(*array.shape[:2], episode_count, team_count)
        return padded.reshape(*array.shape[:2], episode_count * padded_team_count)

    def act_padded(
        observations: np.ndarray, agents: np.ndarray, memory: Memory, out: np.ndarray
    ) -> Memory:
        padded = pad_batch(out)
        memory = act(pad_batch(observations), agents, memory, padded)
        by_episode = padded.reshape(*out.shape[:2], -1, padded_team_count)
        out[:] = by_episode[..., :team_count].reshape(out.shape)
        return memory

    return act_padded
