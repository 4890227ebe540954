"""The interface of an adapter, which steps a batch of episodes on another library's arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from domains.core.errors import InputError
from domains.external.info_metrics import MetricReader

SHAPED_REWARD_KEY = "shaped_reward"
# A step's reward rows are the reward, the shaped reward, and then each of `domain.metrics`.
FIRST_METRIC_ROW = 2


class TimeStep(NamedTuple):
    """The state of a batch of episodes between two steps, with the agents' observations of it."""

    env_state: Any  # in the adapter's own format; a step may modify it in place
    observations: list[Any]  # by agent: [batch, observation]
    masks: list[Any]  # by agent: the action mask, as bool [batch, output], or None


# Takes the initial time step of recorded episodes, and yields the `env_state` at each state.
ReplayFunction = Callable[[TimeStep], Iterator[Any]]


class Simulator(ABC):
    """An adapter for an external environment. The defaults suit NumPy code stepped from Python."""

    xp: Any = np  # the environment's array module
    is_batched = True  # whether a step of many episodes costs little more than a step of one
    can_save = True  # whether `save_snapshot` and `load_snapshot` are supported
    # The library's `vmap`, which maps a function over a leading axis. Set it only if `step` does
    # not modify its `env_state`.
    vmap: Callable[..., Any] | None = None

    names: list[str]
    observation_sizes: list[int]
    action_spaces: list[Any]
    null_actions: list[Any]  # by agent, in the environment's format; None where it is unknown
    has_positions: bool  # whether `get_positions` is supported
    declared_time_limit: int | None = None  # such as the environment's `max_steps`
    extra_steps: int | None = None  # steps run beyond that limit; None if it must be measured
    has_shaped_rewards = False  # whether any step has returned `info["shaped_reward"]`
    metric_reader = MetricReader()  # the domain replaces it before the first step

    @property
    def reward_row_count(self) -> int:
        """The number of values that a step returns for each agent."""
        return FIRST_METRIC_ROW + len(self.metric_reader.names)

    @abstractmethod
    def reset(self, seeds: Any) -> TimeStep:
        """Start a new episode for each of `seeds` [batch]."""

    @abstractmethod
    def step(self, env_state: Any, actions: list[Any]) -> tuple[TimeStep, Any, Any]:
        """Take one step, given each agent's actions [batch, ...] in the environment's format.

        Returns the next time step, the rewards as [batch, reward row, agent], and bool [batch]
        for whether each episode has ended.
        """

    @abstractmethod
    def save_snapshot(self, env_state: Any) -> Any:
        """Return a snapshot from which `load_snapshot` can restore `env_state`."""

    @abstractmethod
    def load_snapshot(self, env_state: Any, snapshot: Any) -> None:
        """Restore `env_state` in place from a result of `save_snapshot`."""

    @abstractmethod
    def get_positions(self, env_state: Any) -> Any:
        """Return the agents' positions [batch, agent, xy]. Called only if `has_positions`."""

    @abstractmethod
    def render_frames(self, seeds: np.ndarray, replay: ReplayFunction) -> list[np.ndarray]:
        """Return the first episode's frames [row, column, rgb], from the environment's renderer."""

    def read_shaped_reward(self, info: Any, convert: Callable[[Any], Any], default: Any) -> Any:
        """Return `convert(info["shaped_reward"])`, or `default` if that is missing or invalid.

        An invalid value is not an error, because an environment may store anything under that key,
        and most fitnesses never use it.
        """
        if isinstance(info, Mapping) and SHAPED_REWARD_KEY in info:
            with suppress(TypeError, ValueError, LookupError, RuntimeError, InputError):
                shaped_reward = convert(info[SHAPED_REWARD_KEY])
                self.has_shaped_rewards = True
                return shaped_reward
        return default

    def from_numpy(self, values: np.ndarray) -> Any:
        """Convert a NumPy array to the environment's array type, on its device."""
        return values

    def to_numpy(self, values: Any) -> np.ndarray:
        """Convert one of the environment's arrays to NumPy."""
        return np.asarray(values)

    def copy_env_state(self, env_state: Any) -> Any:
        """Return a copy of `env_state` that can be stepped separately, if that is supported."""
        raise NotImplementedError

    def record_states(self, env_state: Any) -> list[Any] | None:
        """Return each episode's state for the `team_reward` hook, or None if there is no hook."""
        return None

    def get_active_mask(self, env_state: Any) -> np.ndarray | None:
        """Return which agents are still active, as bool [agent, batch], or None if none leave."""
        return None

    def get_end_flags(self, env_state: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the last step's terminations and truncations, each as bool [agent, batch], or
        None if the library does not distinguish them."""
        return None

    def get_final_observations(self, time_step: TimeStep) -> list[Any]:
        """Return `time_step.observations`, including those of agents that have just finished."""
        return time_step.observations

    def compile_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return `function` of the environment's arrays, compiled if the library supports that."""
        return function

    def scan(
        self, step_function: Callable[[Any, Any], Any], carry: Any, inputs: Sequence[Any]
    ) -> Sequence[Any]:
        """Loop over the rows of `inputs`, like `jax.lax.scan`, and return the stacked outputs.

        `step_function(carry, step_inputs)` receives one row of each input. It returns the next
        carry, a list of output arrays, and whether to continue.
        """
        outputs = []
        for step_inputs in zip(*inputs, strict=True):
            carry, step_outputs, should_continue = step_function(carry, step_inputs)
            outputs.append(step_outputs)
            if not should_continue:
                break
        return [self.xp.stack(column) for column in zip(*outputs, strict=True)]
