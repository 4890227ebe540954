"""A VMAS scenario as a domain."""

import logging
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Annotated, Any, ClassVar

# First, so that if torch is missing too, the error names the extra that installs both.
import vmas  # isort: split

import numpy as np
import torch
from gymnasium import spaces
from torch.utils._pytree import tree_map_only

from domains.core.component import Count, make_function_validator, resolve_function
from domains.core.errors import InputError
from domains.core.torch_device import TorchDevice
from domains.external.domain import ExternalDomain
from domains.external.equivalence_check import AdapterSelection
from domains.external.factories import call_factory
from domains.external.sequential import Episode, SequentialAdapter
from domains.external.simulator import Simulator
from domains.external.vmas_batch import VmasSimulator, flatten_observations, get_null_actions
from domains.external.vmas_rng_state import VmasRngState

_SCENARIOS = sorted([*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios])
_RESERVED_ARGS = {
    "device": "set domain.device instead",
    "num_envs": "coevo sets the batch size, so remove this argument",
    "seed": "coevo seeds each episode from the config's `seed`, so remove this argument",
    "wrapper": "coevo steps the VMAS environment itself, so remove this argument",
}
# These change only the format in which VMAS returns a step.
_STEP_FORMAT_ARGS = {"dict_spaces": False, "terminated_truncated": False}

# A study's conditions share one equivalence check.
_adapter_selection_cache: dict[tuple[Any, ...], AdapterSelection] = {}


class VMAS(ExternalDomain):
    """A VMAS environment. `scenario` is a built-in scenario's name or a BaseScenario subclass."""

    has_slow_spawns: ClassVar[bool] = True

    scenario: Annotated[Any, make_function_validator(_SCENARIOS)]
    steps: Count = 100
    exact: bool = True
    device: TorchDevice = "cpu"

    @property
    def _scenario_class(self) -> Any:
        if self.scenario in _SCENARIOS:
            return _load_builtin_scenario(self.scenario, self.device)
        return resolve_function(self.scenario, {})

    def make_env(self, episode_count: int) -> Any:
        """Return a new VMAS environment with a batch of `episode_count` episodes."""

        def create_env(**args: Any) -> Any:
            scenario = self._scenario_class()
            return vmas.make_env(scenario, episode_count, self.device, **args | _STEP_FORMAT_ARGS)

        with VmasRngState(0, self.device).activate_rng_state():
            return call_factory("scenario", create_env, **self.copy_args())

    def make_reference(self) -> Simulator:
        for name in self.args.keys() & _RESERVED_ARGS.keys():
            raise InputError(f"domain.args.{name}: {_RESERVED_ARGS[name]}")
        return _ReferenceAdapter(lambda **_: _SingleEpisodeEnv(self.make_env(1)), None, None)

    @cached_property
    def time_limit(self) -> int | None:
        # VMAS enforces `max_steps` exactly, and its built-in scenarios have no other time limit.
        if self.reference.declared_time_limit or self.scenario in _SCENARIOS:
            return self.reference.declared_time_limit
        return super().time_limit

    @property
    def has_exact_replays(self) -> bool:
        # A replay's actions have another memory layout, on which the rounding of a norm depends.
        # In these scenarios, only a `process_action` can pass such a norm to the physics.
        is_builtin = self.scenario in (*vmas.scenarios, *vmas.mpe_scenarios)
        return is_builtin and "process_action" not in vars(self._scenario_class)

    def list_simulator_factories(self) -> list[Callable[[], Simulator]]:
        make_batched = partial(VmasSimulator, self.make_env)
        if not self.exact:
            return [partial(make_batched, rng_mode="shared")]
        return [
            partial(make_batched, "none"),
            partial(make_batched, "per_seed"),
            lambda: self.reference,
        ]

    def select_adapter(self) -> AdapterSelection:
        if not self.exact:
            return AdapterSelection(0, is_repeatable=True, rejection_reason="")
        key = type(self), self._scenario_class, repr(self.args), self.steps, self.device
        if key not in _adapter_selection_cache:
            _adapter_selection_cache[key] = super().select_adapter()
        return _adapter_selection_cache[key]

    def check_trainable(self) -> None:
        if not self.is_batched:
            _warn_unbatched_scenario(self._scenario_class, self.adapter_selection.rejection_reason)


@lru_cache  # once for each scenario, however many conditions use it
def _warn_unbatched_scenario(scenario: Any, reason: str) -> None:
    logging.getLogger("coevo").warning(
        "this VMAS scenario runs one episode at a time, which is far slower, because %s",
        reason,
    )


@lru_cache
def _load_builtin_scenario(name: str, device: str) -> Any:
    """Return the class of scenario `name`, from a separate copy of its module for each `device`.

    A module may cache tensors on the first device that uses it, as `football` does.
    """
    from vmas.scenarios import load

    return load(f"{name}.py").Scenario


def _to_numpy(values: Any) -> Any:
    return values.detach().cpu().numpy()


class _ReferenceAdapter(SequentialAdapter):
    """The reference adapter, which runs each episode in a new environment, as a user would."""

    isolates_rng = False  # each `_SingleEpisodeEnv` keeps its own random state

    def get_end_flags(self, episodes: list[Episode]) -> None:
        """Return None, since a VMAS step does not distinguish termination from truncation."""

    def load_env_metadata(self, env: Any) -> None:
        self.null_actions = get_null_actions(env.env)
        self.has_positions = True
        self.position_function = lambda wrapper: [
            agent.state.pos[0].tolist() for agent in wrapper.env.agents
        ]


class _SingleEpisodeEnv:
    """Wraps a one-episode VMAS environment in the subset of PettingZoo's API that coevo uses."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.rng_state = VmasRngState(0, env.device)
        self.possible_agents = self.agents = [agent.name for agent in env.agents]
        self.action_space = self._to_agent_dict(env.action_space).get

    @property
    def unwrapped(self) -> _SingleEpisodeEnv:
        return self

    def _to_agent_dict(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, values, strict=True))

    def observation_space(self, agent: str) -> Any:
        return spaces.Box(-np.inf, np.inf, self.reset(0)[0][agent].shape)

    def _convert_observations(self, observations: list[Any]) -> dict[str, np.ndarray]:
        return self._to_agent_dict(
            _to_numpy(agent_observations[0])
            for agent_observations in flatten_observations(observations)
        )

    def reset(self, seed: int) -> tuple[Any, Any]:
        self.rng_state = VmasRngState(seed, self.env.device)
        with self.rng_state.activate_rng_state():
            return self._convert_observations(self.env.reset()), {}

    def step(self, actions: dict[str, Any]) -> tuple[Any, ...]:
        device = self.env.device
        tensors = [torch.tensor(np.array([action]), device=device) for action in actions.values()]
        with self.rng_state.activate_rng_state():
            observations, rewards, is_over, infos = self.env.step(tensors)
        return (
            self._convert_observations(observations),
            self._to_agent_dict(map(float, rewards)),
            dict.fromkeys(self.agents, bool(is_over)),
            {},
            self._to_agent_dict(tree_map_only(torch.Tensor, _to_numpy, info) for info in infos),
        )

    def render(self) -> Any:
        with VmasRngState(0, self.env.device).activate_rng_state():
            return self.env.render(mode="rgb_array")

    def close(self) -> None:
        if self.env.viewer:
            self.env.viewer.close()
