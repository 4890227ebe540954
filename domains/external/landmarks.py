"""Converts the results of the `landmarks` hook to the `Landmark`s that figures draw."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from domains.core.errors import ContractError, suggest_choice
from domains.core.protocol import Landmark
from domains.external.hooks import HookError, call_hook, convert_hook_result
from domains.external.records import ExternalState
from domains.external.replays import check_replay_matches

_KEYS = "position", "radius", "captured"


class _LandmarkState(NamedTuple):
    """One landmark at one state of one episode."""

    position: np.ndarray  # [xy]
    radius: float
    captured: bool | None  # None unless the landmark is a POI


def replay_landmarks(hook: Callable[[Any], Any], final_state: ExternalState) -> list[Landmark]:
    """Replay the episodes up to `final_state`, and return the landmarks that `hook` reports.

    Training does not call the hook, since only figures and capture rates need it.
    """
    replay_log = final_state.replay_log
    agent_names = {agent.name for agent in replay_log.episode_runner.roster}
    state_count = final_state.t + 1
    histories: dict[str, dict[tuple[int, int], _LandmarkState]] = {}
    for t in range(state_count):
        batch = replay_log.replay_to_step(t)
        for index, episode in enumerate(batch.time_step.env_state):
            for name, state in _read_landmarks(hook, episode.unwrapped).items():
                histories.setdefault(name, {})[t, index] = state
    try:
        check_replay_matches(replay_log, batch.G, final_state.G)
    except ContractError:
        raise HookError(
            "a replay that called domain.landmarks gave a different G than the recorded episode; "
            "the hook must not modify the environment"
        ) from None
    for name in sorted(agent_names & histories.keys()):  # both would have the CSV column NAME_x
        raise HookError(f"domain.landmarks returned {name!r}, which is the name of an agent")
    shape = state_count, len(final_state.G)
    return [_build_landmark(name, history, *shape) for name, history in histories.items()]


def _read_landmarks(hook: Callable[[Any], Any], env: Any) -> dict[str, _LandmarkState]:
    result = call_hook("landmarks", hook, env)
    if not isinstance(result, Mapping):
        raise HookError(
            f"domain.landmarks must return a dict by name, but returned {type(result).__name__}"
        )
    return {str(name): _parse_landmark(name, value) for name, value in result.items()}


def _parse_landmark(name: Any, value: Any) -> _LandmarkState:
    fields = value if isinstance(value, Mapping) else {"position": value}
    for key in fields.keys() - _KEYS:
        raise HookError(
            f"domain.landmarks returned the key {key!r} for {name!r}; {suggest_choice(key, _KEYS)}"
        )

    def convert_field(key: str, default: Any, shape: tuple[int, ...], expected: str) -> Any:
        expected = f"{expected} as the {key!r} of {name!r}"
        array = convert_hook_result("landmarks", fields.get(key, default), shape, expected)
        if not np.isfinite(array).all():
            raise HookError(f"domain.landmarks must return {expected}, but returned {array}")
        return array

    is_captured = bool(convert_field("captured", False, (), "a bool"))
    radius = float(convert_field("radius", 0, (), "a finite number"))
    if radius < 0:
        raise HookError(f"domain.landmarks returned the negative 'radius' {radius:g} for {name!r}")
    return _LandmarkState(
        position=convert_field("position", None, (2,), "a finite (x, y)"),
        radius=radius,
        captured=is_captured if "captured" in fields else None,
    )


def _build_landmark(
    name: str, history: dict[tuple[int, int], _LandmarkState], state_count: int, batch_size: int
) -> Landmark:
    """Combine a landmark's `history`, by (state index, episode index) in ascending order.

    Where the hook omits it, it has its previous position, or else its first. Its position is NaN
    in an episode that never has it.
    """
    path = np.full((state_count, 2, batch_size), np.nan)
    captured = np.zeros(batch_size, bool)
    for (t, index), state in history.items():
        start = 0 if np.isnan(path[0, 0, index]) else t
        path[start:, :, index] = state.position
        captured[index] |= bool(state.captured)
    is_stationary = ((path == path[0]) | np.isnan(path)).all()
    return Landmark(
        name,
        position=path[-1],
        radius=max(state.radius for state in history.values()),
        captured=captured,
        is_poi=any(state.captured is not None for state in history.values()),
        path=None if is_stationary else path,
    )
