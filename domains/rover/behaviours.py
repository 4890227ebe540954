"""The behaviours of scripted agents. A behaviour returns their actions as [agent, 2, batch]."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from domains.core.component import resolve_function
from domains.core.reference_digests import reference_implementation
from domains.rover.motions import MotionInput, compute_approach_action, compute_last_step_length
from domains.rover.sensors import SensorInput


@dataclass
class BehaviourInput(SensorInput):
    """A behaviour's input: the entities of every sensed kind, joined along the entity axis."""

    kind: np.ndarray  # str [entity]
    is_agent: np.ndarray  # bool [entity]; False for a POI
    # [xy, agent, entity, batch]: each entity's heading as a unit vector, on the same axes as dx and
    # dy, or 0 if it has no heading.
    facing: np.ndarray

    @property
    def is_visible_agent(self) -> np.ndarray:
        """bool [agent, entity, batch]: which entities are agents within the sensor's radius."""
        return np.asarray((self.value > 0) & self.is_agent[:, None])


def still(agents: MotionInput, seen: BehaviourInput) -> np.ndarray:
    """Do not move."""
    return np.zeros_like(agents.position)


def follow(agents: MotionInput, seen: BehaviourInput) -> np.ndarray:
    """Move towards the nearest visible agent, and stop on it. Do not move if none is visible."""
    is_visible = seen.is_visible_agent
    nearest = np.where(is_visible, seen.distance, np.inf).argmin(axis=1)[:, None]
    offset = [
        np.take_along_axis(delta * is_visible, nearest, axis=1) for delta in (seen.dx, seen.dy)
    ]
    return compute_approach_action(np.concatenate(offset, axis=1), agents.speed)


def flock(
    agents: MotionInput,
    seen: BehaviourInput,
    repulsion: float = 2.0,
    orientation: float = 3.0,
    gain: float = 0.2,
    acceleration: float | None = None,
) -> np.ndarray:
    """Avoid the nearest agents, align with those further off, and approach the other visible ones.

        direction = − (mean offset of the agents within `repulsion`) / `repulsion`
                    + Σ unit headings of the agents between `repulsion` and `orientation`
                    + (mean offset of the other visible agents) / the largest agent sensor radius

    An agent turns towards `direction`, and moves by `gain` × |direction| unless that points behind
    it. With `acceleration` it has inertia: its step length changes by at most that much in a step,
    and is constant while `direction` is 0, as it is when no agent is visible.
    """
    is_visible = seen.is_visible_agent
    offsets = np.array([seen.dx, seen.dy])
    is_repelling = is_visible & (seen.distance <= repulsion)
    is_attracting = is_visible & ~is_repelling & (seen.distance > orientation)

    def compute_mean_offset(zone: np.ndarray) -> np.ndarray:
        return np.asarray((offsets * zone).sum(axis=2) / zone.sum(1, np.float32).clip(min=1))

    alignment = (seen.facing * (is_visible & ~is_repelling & ~is_attracting)).sum(axis=2)
    separation = compute_mean_offset(is_repelling) / repulsion
    cohesion = compute_mean_offset(is_attracting) / seen.optics.radius
    ahead, left = alignment - separation + cohesion
    return compute_steering_action(agents, ahead, left, gain, acceleration)


def compute_steering_action(
    agents: MotionInput,
    ahead: np.ndarray,
    left: np.ndarray,
    gain: float,
    acceleration: float | None,
) -> np.ndarray:
    """Return the actions [agent, 2, batch] that follow a direction under the `heading` motion.

    `ahead` and `left` are the direction's components, each [agent, batch].
    """
    magnitude = np.sqrt(ahead**2 + left**2)
    step_length = gain * magnitude * (ahead > 0)
    if acceleration is not None:
        last_step_length = compute_last_step_length(agents)
        step_length = np.where(magnitude > 0, step_length, last_step_length)
        step_length = step_length.clip(
            last_step_length - acceleration, last_step_length + acceleration
        )
    turn = np.arctan2(left, ahead + 0.0)  # adding 0 turns −0 into 0, so a zero vector has angle 0
    return np.stack([2 * step_length / agents.speed - 1, turn / agents.max_turn], axis=1)


BEHAVIOURS: dict[str, Callable[..., np.ndarray]] = {
    "still": still,
    "follow": follow,
    "flock": flock,
}


@reference_implementation("fad6879ffd59")
def resolve_behaviour(setting: Any) -> Callable[..., np.ndarray]:
    """Return the function for a `behaviour` setting. The digest covers all of `BEHAVIOURS`."""
    return resolve_function(setting, BEHAVIOURS)
