"""Access to the base environment inside JaxMARL's wrappers, such as `LogWrapper`.

A wrapper holds its inner environment as `_env`, and forwards unknown attributes to it. If it has a
state of its own, that state holds the inner state as `env_state`.
"""

from collections.abc import Callable
from typing import Any

_BASE_MODULE = "jaxmarl.environments.multi_agent_env"


def _is_wrapper(env: Any) -> bool:
    # SMAX's scripted enemies also have an `_env`, but are environments with their own `step_env`.
    return "_env" in vars(env) and not hasattr(type(env), "step_env")


def _has_custom_method(env: Any, name: str) -> bool:
    """Return whether `env` has a method `name` that is not `MultiAgentEnv`'s default.

    A method that a wrapper only forwards does not count.
    """
    if _is_wrapper(env):
        return name in vars(env) or hasattr(type(env), name)
    return hasattr(env, name) and getattr(env, name).__module__ != _BASE_MODULE


def unwrap_env(env: Any) -> Any:
    """Return the environment inside all of `env`'s wrappers."""
    return unwrap_env(env._env) if _is_wrapper(env) else env


def unwrap_state(env: Any, state: Any) -> Any:
    """Return the state of `unwrap_env(env)`, given the `state` of `env`."""
    if not _is_wrapper(env):
        return state
    return unwrap_state(env._env, getattr(state, "env_state", state))


def find_mask_function(env: Any) -> Callable[[Any], Any] | None:
    """Return a function from `env`'s state to each agent's action mask, or None if it has none."""
    for name in "get_avail_actions", "get_legal_moves":
        if _has_custom_method(env, name):
            method: Callable[[Any], Any] = getattr(env, name)
            return method
    if _is_wrapper(env) and (get_masks := find_mask_function(env._env)):
        return lambda state: get_masks(getattr(state, "env_state", state))
    return None


def disable_auto_reset(env: Any) -> Any:
    """Return a shallow copy of `env` in which the inherited `step` is only `step_env`.

    The automatic reset would replace an episode's last observations and positions.
    """
    clone = object.__new__(type(env))  # `copy.copy` recurses in a wrapper's `__getattr__`
    vars(clone).update(vars(env))
    if _is_wrapper(env):
        clone._env = disable_auto_reset(env._env)
    elif not _has_custom_method(env, "step"):
        clone.step = env.step_env
    return clone
