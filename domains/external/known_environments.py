"""Metadata of well-known environments that their APIs do not provide, such as null actions."""

from collections.abc import Callable
from typing import Any, NamedTuple


class EnvironmentFamily(NamedTuple):
    """The metadata of one family of environments."""

    discrete_null_action: int | None = None  # the discrete no-op action
    # Maps an environment, and in JaxMARL its state, to positions [agent, xy].
    position_function: Callable[..., Any] | None = None
    box_null_action: Any = None  # the continuous no-op action, for a Box with 0 as a bound
    extra_steps: int = 0  # steps run beyond the declared time limit
    is_reset_batch_invariant: bool = False  # whether a reset rounds alike in batches of any size

    @property
    def is_known(self) -> bool:
        """Whether this describes a listed family, rather than holding only the defaults."""
        return self != EnvironmentFamily()

    def get_null_action(self, space: Any) -> Any:
        """Return the no-op action in `space`, or None if it is unknown."""
        return self.box_null_action if hasattr(space, "low") else self.discrete_null_action


def unwrap_smax_state(state: Any) -> Any:
    """Return SMAX's inner state. An environment with a scripted enemy wraps it in another state."""
    return state.state if hasattr(state, "enemy_policy_state") else state


def _get_smax_positions(env: Any, state: Any) -> Any:
    return unwrap_smax_state(state).unit_positions[: len(env.agents)]


def _get_overcooked_v2_positions(env: Any, state: Any) -> Any:
    return state.agents.pos.to_array()


_MPE = EnvironmentFamily(0, lambda env: [agent.state.p_pos for agent in env.world.agents], 0)

# Each key is a prefix of the name of the module that defines the environment.
_FAMILIES = {
    "mpe2.": _MPE,
    "pettingzoo.mpe.": _MPE,
    "pettingzoo.sisl.pursuit.": EnvironmentFamily(4),
    "pettingzoo.butterfly.knights_archers_zombies.": EnvironmentFamily(5),
    "pettingzoo.butterfly.cooperative_pong.": EnvironmentFamily(0),
    "pettingzoo.butterfly.pistonball.": EnvironmentFamily(1),
    "lbforaging.": EnvironmentFamily(
        0, lambda env: [agent.position[::-1] for agent in env.players]
    ),
    "rware.": EnvironmentFamily(0, lambda env: [(agent.x, agent.y) for agent in env.agents]),
    # MPE and SMAX compare the step counter with `max_steps` before they increment it.
    "jaxmarl.environments.mpe.": EnvironmentFamily(
        0,
        lambda env, state: state.p_pos[: len(env.agents)],
        0,
        extra_steps=1,
        is_reset_batch_invariant=True,
    ),
    "jaxmarl.environments.overcooked.": EnvironmentFamily(
        4, lambda env, state: state.agent_pos, is_reset_batch_invariant=True
    ),
    "jaxmarl.environments.overcooked_v2.": EnvironmentFamily(4, _get_overcooked_v2_positions),
    # A continuous unit that is given all zeros shoots at its last target.
    "jaxmarl.environments.smax.": EnvironmentFamily(
        4, _get_smax_positions, [1, 1, 0, 0], extra_steps=1
    ),
}


def find_environment_family(env: Any) -> EnvironmentFamily:
    """Return the family of `env`'s class, or else of its nearest listed base class."""
    for base in type(env).__mro__:
        for prefix, family in _FAMILIES.items():
            if base.__module__.startswith(prefix):
                return family
    return EnvironmentFamily()
