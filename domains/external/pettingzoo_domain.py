"""Any PettingZoo ParallelEnv as a domain."""

from collections.abc import Callable
from typing import Any

from pettingzoo import AECEnv, ParallelEnv

from domains.core.errors import InputError
from domains.external.factories import call_factory
from domains.external.sequential_domain import SequentialDomain


class PettingZoo(SequentialDomain):
    """A PettingZoo environment. Calling `env(**args)` must return a new ParallelEnv."""

    env: Callable[..., Any]

    def make_env(self, **extra_args: Any) -> Any:
        env = call_factory("env", self.env, **self.copy_args() | extra_args)
        if isinstance(env, AECEnv):
            raise InputError(
                "domain.env returned an AEC environment, whose agents take turns; coevo needs a "
                "ParallelEnv, such as its parallel_env"
            )
        if not isinstance(env, ParallelEnv):
            raise InputError(f"domain.env returned a {type(env).__name__}, not a ParallelEnv")
        if not getattr(env, "possible_agents", None):
            raise InputError("domain.env has no possible_agents, and coevo needs a fixed team")
        return env
