"""Checks for a rover domain whose settings are valid, but in which training cannot work."""

import numpy as np

from domains.core.errors import InputError
from domains.rover.layout import Layout
from domains.rover.motions import MOTIONS

_MAX_RELATIVE_ROUNDING_ERROR = 0.01  # the largest rounding error allowed, as a fraction of one move


def _compute_spawn_boxes(layout: Layout) -> np.ndarray:
    """Return the box in which each entity can spawn: [low or high, entity, xy]."""
    radius = layout.spawn_radius[:, None]
    return np.array(
        [layout.spawn_corner - radius, layout.spawn_corner + layout.spawn_size + radius]
    )


def _compute_reachable_boxes(layout: Layout) -> np.ndarray:
    """Return the box that each agent can reach in an episode: [low or high, agent, xy]."""
    low, high, speed = layout.limits.transpose(2, 0, 1)
    is_mobile = np.array([agent.group.behaviour != "still" for agent in layout.agents])[:, None]
    max_displacement = np.multiply.outer(
        [-1, 1], layout.settings.steps * speed.astype(float) * is_mobile
    )
    return np.clip(_compute_spawn_boxes(layout)[:, : len(speed)] + max_displacement, low, high)


def check_position_precision(layout: Layout) -> None:
    """Raise InputError if an agent can get so far from the origin that float32 rounding would
    distort its moves."""
    extent = abs(_compute_reachable_boxes(layout)).max(axis=(0, 2))
    speed = layout.limits[:, 0, 2]
    rounding_error = np.spacing(extent.astype(np.float32))
    is_imprecise = rounding_error > _MAX_RELATIVE_ROUNDING_ERROR * speed
    if is_imprecise.any():
        agent = int(is_imprecise.argmax())
        raise InputError(
            f"domain: {layout.agents[agent].name} can be {extent[agent]:,.0f} from the origin, "
            f"where float32 rounds off much of a move of {speed[agent]:g}; lower `copy_offset` or "
            "the coordinates, or raise `speed`"
        )


def check_poi_reachability(layout: Layout) -> None:
    """Raise InputError unless at least one POI can be reached by as many scorers as it needs."""
    motions = (agent_set.group.motion for agent_set in layout.agent_sets)
    if not layout.pois or any(motion not in list(MOTIONS) for motion in motions):
        return  # a user's motion may go at any speed
    reachable_boxes = _compute_reachable_boxes(layout)
    step_count = layout.settings.steps
    for poi_set in layout.poi_sets:
        low, high = reachable_boxes[:, poi_set.scorers]
        poi_boxes = _compute_spawn_boxes(layout)[:, len(layout.agents) + poi_set.poi_indices]
        radius = poi_set.group.capture_radius + step_count * poi_set.group.drift
        for poi_low, poi_high in poi_boxes.swapaxes(0, 1):
            gaps = np.maximum(low - poi_high, poi_low - high).clip(min=0)
            can_reach = np.hypot(*gaps.T) <= radius
            counts = np.bincount(poi_set.roles[can_reach], minlength=len(poi_set.required_counts))
            if (counts >= poi_set.required_counts).all():
                return
    raise InputError(
        f"domain.pois: no POI can ever score, since fewer capturing agents than its `coupling` "
        f"can come within its `capture_radius` in {step_count} steps"
    )
