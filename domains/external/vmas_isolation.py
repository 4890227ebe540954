"""Keeps the rows of a batched VMAS world from affecting each other.

`World.collides(a, b)` is true for the whole batch once the bodies' bounding circles overlap in any
row. Whatever it guards then also applies to the rows in which they do not overlap.
"""

from pathlib import Path
from typing import Any

import torch
import vmas
from vmas.simulator.core import Sphere

# The built-in scenarios whose `reward` penalises a near miss only if `collides`.
_NEAR_MISS_SOURCES = {
    Path(vmas.__file__).with_name("scenarios") / name for name in ("navigation.py", "give_way.py")
}


def isolate_rows(env: Any) -> None:
    """Patch a VMAS `env`, so that each row has the collisions that it would have alone."""
    _isolate_contact_forces(env.world)
    reward_code = getattr(env.scenario.reward, "__code__", None)
    if reward_code and Path(reward_code.co_filename) in _NEAR_MISS_SOURCES:
        _isolate_near_misses(env.scenario)


def _detect_overlaps(a: Any, b: Any) -> Any:
    """Return whether the bounding circles of two bodies overlap, as bool [batch]."""
    distance = torch.linalg.vector_norm(a.state.pos - b.state.pos, dim=-1)
    return distance <= a.shape.circumscribed_radius() + b.shape.circumscribed_radius()


def _isolate_contact_forces(world: Any) -> None:
    """Drop the forces that lines and boxes exert slightly outside their bounding circles."""
    add_forces = world.update_env_forces

    def add_forces_if_in_range(
        a: Any, force_a: Any, torque_a: Any, b: Any, force_b: Any, torque_b: Any
    ) -> None:
        are_spheres = isinstance(a.shape, Sphere) and isinstance(b.shape, Sphere)
        if not are_spheres and all(
            {a, b} != {joint.entity_a, joint.entity_b} for joint in world.joints
        ):
            is_in_range = _detect_overlaps(a, b)[:, None]
            force_a, torque_a, force_b, torque_b = (
                tensor * is_in_range for tensor in (force_a, torque_a, force_b, torque_b)
            )
        add_forces(a, force_a, torque_a, b, force_b, torque_b)

    world.update_env_forces = add_forces_if_in_range


def _isolate_near_misses(scenario: Any) -> None:
    """Hide out-of-range rows from a `reward` that calls `get_distance(a, b)` if `collides(a, b)`.

    That is valid only if the distance is then compared with a margin and not used otherwise.
    """
    world = scenario.world
    compute_reward = scenario.reward
    collides = world.collides
    get_distance = world.get_distance
    colliding_pairs: list[Any] = []  # the latest arguments of `collides`, if it returned True

    def detect_collision(a: Any, b: Any) -> bool:
        colliding_pairs[:] = [(a, b)] if collides(a, b) else []
        return bool(colliding_pairs)

    def get_isolated_distance(a: Any, b: Any) -> Any:
        distance = get_distance(a, b)
        if colliding_pairs and colliding_pairs.pop() == (a, b):
            return distance.where(_detect_overlaps(a, b), torch.inf)
        return distance

    def compute_isolated_reward(agent: Any) -> Any:
        world.collides, world.get_distance = detect_collision, get_isolated_distance
        try:
            return compute_reward(agent)
        finally:
            world.collides, world.get_distance = collides, get_distance

    scenario.reward = compute_isolated_reward
