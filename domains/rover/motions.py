"""How agents move. A motion returns new positions, or new positions and headings.

Continuous actions [agent, action, batch] lie in [-1, 1]. The domain clamps the new positions to the
map and to each agent's bounds.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from domains.core.component import resolve_function
from domains.core.reference_digests import reference_implementation


@dataclass
class MotionInput:
    """A motion's input: the agents of one config table, in a batch of episodes."""

    position: np.ndarray  # [agent, xy, batch]
    heading: np.ndarray  # [agent, batch], in radians anticlockwise from +x
    speed: float
    max_turn: float  # in radians
    everyone: np.ndarray  # [any agent, xy, batch]: the positions of all the domain's agents
    followed: np.ndarray  # [agent, choice]: the agent's own index, then those of kind `follows`
    last_move: np.ndarray  # [agent, xy, batch]: the displacement in the last step; 0 at first

    @reference_implementation("7861a4c670c9")
    def position_of(self, choice: np.ndarray) -> np.ndarray:
        """Return the position [agent, xy, batch] of the agent that each agent has chosen.

        `choice` [agent, batch] indexes the agent's row of `followed`.
        """
        target_indices = np.take_along_axis(self.followed, np.asarray(choice, np.intp), axis=1)
        return np.take_along_axis(self.everyone, target_indices[:, None], axis=0)


def holonomic(agents: MotionInput, actions: np.ndarray) -> np.ndarray:
    """Move by (dx, dy) = `speed` × the actions, as in section 4 of the influence paper."""
    return agents.position + agents.speed * actions


def heading(agents: MotionInput, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn by up to `max_turn` with action 1, and then go forward by 0 to `speed` with action 0."""
    angle = agents.heading + agents.max_turn * actions[:, 1]
    step_length = agents.speed / 2 * (actions[:, :1] + 1)
    return agents.position + step_length * np.stack([np.cos(angle), np.sin(angle)], axis=1), angle


def left_turn(agents: MotionInput, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move as a leader of AADILab/leader-follower does, which can only turn left.

    Action 1 spans a turn of 0 to 10 radians, which is clipped to `max_turn`. The agent then goes
    forward by `speed` × action 0, or brakes if that action is negative. Its step length changes by
    at most 0.2 in a step.
    """
    angle = agents.heading + np.minimum(5 * (actions[:, 1] + 1), agents.max_turn)
    last_length = compute_last_step_length(agents)[:, None]
    requested_length = actions[:, :1] * agents.speed
    step_length = requested_length.clip(last_length - 0.2, last_length + 0.2).clip(min=0)
    displacement = step_length * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return agents.position + displacement, angle


def pick(agents: MotionInput, actions: np.ndarray) -> np.ndarray:
    """Step towards the chosen agent. Choice 0 is the agent itself, which means no move."""
    offset = agents.position_of(actions[:, 0]) - agents.position
    return agents.position + agents.speed * compute_approach_action(offset, agents.speed)


def compute_last_step_length(agents: MotionInput) -> np.ndarray:
    """Return the length of each agent's last move: [agent, batch]."""
    return np.asarray(np.sqrt(agents.last_move[:, 0] ** 2 + agents.last_move[:, 1] ** 2))


def compute_approach_action(offset: np.ndarray, speed: float) -> np.ndarray:
    """Return the (dx, dy) action that goes furthest along `offset` [..., xy, batch] without
    overshooting it."""
    return np.asarray(offset / np.maximum(abs(offset).max(axis=-2, keepdims=True), speed))


MOTIONS: dict[str, Callable[..., Any]] = {
    "holonomic": holonomic,
    "heading": heading,
    "left-turn": left_turn,
    "pick": pick,
}


@reference_implementation("98f3dc64da99")
def resolve_motion(setting: Any) -> Callable[..., Any]:
    """Return the function for a `motion` setting. The digest covers all of `MOTIONS`."""
    return resolve_function(setting, MOTIONS)
