"""A Gymnasium environment with a Tuple of per-agent spaces as a domain, such as rware."""

import importlib
import sys
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from pydantic import AfterValidator, ValidationInfo

from domains.core.component import get_signature, resolve_function, validate_function_setting
from domains.core.errors import InputError
from domains.external.factories import call_factory
from domains.external.sequential_domain import SequentialDomain
from domains.external.simulator import SHAPED_REWARD_KEY


def _is_env_id(env: Any) -> bool:
    """Return whether `env` is an id, as in "module:Name-v0", and not a class or factory."""
    return isinstance(env, str) and ".py:" not in env


def _validate_env(env: Any, info: ValidationInfo) -> Any:
    return env if _is_env_id(env) else validate_function_setting([], env, info)


class Gymnasium(SequentialDomain):
    """A Gymnasium environment. `env` is an id for `gymnasium.make`, or a class or factory."""

    env: Annotated[Any, AfterValidator(_validate_env)]

    @classmethod
    def resolve_indirect_code(cls, table: dict[str, Any]) -> Any:
        if not _is_env_id(table.get("env")):
            return None
        with suppress(Exception):  # `make_env` reports an invalid id
            module, _, name = _prepare_env_import(table["env"]).rpartition(":")
            importlib.import_module(module or "gymnasium")
            entry_point = gymnasium.spec(name).entry_point
            return resolve_name(entry_point) if isinstance(entry_point, str) else entry_point
        return None

    def make_env(self, **extra_args: Any) -> Any:
        # Gymnasium's checker expects one agent, and warns about every list of rewards.
        args = {"disable_env_checker": True} | self.copy_args() | extra_args
        spec = (
            _prepare_env_import(self.env)
            if _is_env_id(self.env)
            else EnvSpec("Custom", resolve_function(self.env, {}))
        )
        env = call_factory("env", gymnasium.make, spec, **args)
        env_spaces = env.observation_space, env.action_space
        if not all(isinstance(space, gymnasium.spaces.Tuple) for space in env_spaces):
            raise InputError(
                f"domain.env = {self.env!r} needs Tuple spaces, with one space per agent, but its "
                f"observation space is a {type(env.observation_space).__name__} and its action "
                f"space is a {type(env.action_space).__name__}"
            )
        return _ParallelEnvWrapper(env)


def _prepare_env_import(env_id: str) -> str:
    """Return `env_id`. If it names a module, first add the working directory to `sys.path`."""
    if ":" in env_id and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return env_id


class _ParallelEnvWrapper:
    """Wraps a Gymnasium environment in the subset of PettingZoo's parallel API that coevo uses.

    The agents are named agent_0, agent_1 and so on.
    """

    def __init__(self, env: Any) -> None:
        self.env = env
        self.unwrapped = env.unwrapped
        self.metadata = env.metadata
        self.possible_agents = [f"agent_{index}" for index in range(len(env.action_space))]
        self.agents: list[str] = []
        self.max_cycles = env.spec.max_episode_steps
        self.action_space = self._to_agent_dict(env.action_space).get
        self.observation_space = self._to_agent_dict(env.observation_space).get

    def _to_agent_dict(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, values, strict=True))

    def _build_infos(self, info: dict[str, Any]) -> dict[str, Any]:
        values_by_key = {}
        if "action_mask" in info:
            values_by_key["action_mask"] = self._to_agent_dict(info["action_mask"])
        with suppress(KeyError, TypeError, ValueError):  # ignore it unless it has a value per agent
            values_by_key[SHAPED_REWARD_KEY] = self._to_agent_dict(info[SHAPED_REWARD_KEY])
        return dict(info) | {  # `domain.metrics` reads the team's keys
            agent: {key: values[agent] for key, values in values_by_key.items()}
            for agent in self.possible_agents
        }

    def reset(self, seed: int) -> tuple[Any, Any]:
        observations, info = self.env.reset(seed=seed)
        self.agents = self.possible_agents
        return self._to_agent_dict(observations), self._build_infos(info)

    def step(self, actions: dict[str, Any]) -> tuple[Any, ...]:
        observations, rewards, terminated, truncated, info = self.env.step(tuple(actions.values()))
        if np.size(rewards) == 1:
            # A team reward counts in full until the episode ends, so no agent leaves before then.
            rewards = [rewards] * len(actions)
            if not np.all(np.logical_or(terminated, truncated)):
                terminated = truncated = False
        elif len(rewards) != len(actions):
            raise InputError(
                f"domain.env returned {len(rewards)} rewards for {len(actions)} agents; expected "
                "one reward per agent, or one team reward"
            )
        return (
            self._to_agent_dict(observations),
            self._to_agent_dict(rewards),
            self._to_agent_dict(np.full(len(actions), terminated)),
            self._to_agent_dict(np.full(len(actions), truncated)),
            self._build_infos(info),
        )

    def close(self) -> None:
        self.env.close()

    def render(self) -> Any:
        # lbforaging and rware still take the mode here, as Gym did.
        has_mode_parameter = "mode" in get_signature(self.unwrapped.render).parameters
        return self.unwrapped.render(mode="rgb_array") if has_mode_parameter else self.env.render()
