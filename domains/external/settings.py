"""An external environment's settings, their checks, and the adapter, agents and episode length
that are derived from them."""

import copy
import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from domains.core.component import EXECUTION_ONLY, StandardDeviation
from domains.core.errors import InputError, check_choices
from domains.core.metrics import has_case_duplicates, is_valid_metric_name
from domains.core.protocol import Agent, Domain
from domains.external import replays
from domains.external.episode_runner import EpisodeRunner
from domains.external.equivalence_check import (
    AdapterSelection,
    NoEquivalentAdapterError,
    find_equivalent_adapter,
)
from domains.external.info_metrics import MetricReader
from domains.external.random_episodes import check_metrics, measure_time_limit
from domains.external.simulator import Simulator
from domains.external.spaces import ActionSpace, make_action_space, parse_agent_kind


class ExternalSettings(Domain):
    """The `[domain]` settings that all external libraries share. docs/config.md explains them."""

    args: dict[str, Any] = Field(default_factory=dict)
    null_action: dict[str, float | list[float]] = Field(default_factory=dict)
    action_noise: StandardDeviation | None = None
    kind_suffix: re.Pattern[str] | None = None
    metrics: Annotated[list[str], EXECUTION_ONLY] = Field(default_factory=list)

    @abstractmethod
    def make_reference(self) -> Simulator:
        """Return an adapter that runs one episode at a time, through the library's public API."""

    @abstractmethod
    def list_simulator_factories(self) -> list[Callable[[], Simulator]]:
        """Return factories for the adapters that training could use, with the fastest first."""

    @cached_property
    def reference(self) -> Simulator:
        """The adapter that describes the agents, and that other adapters are compared with."""
        return self.make_reference()

    @cached_property
    def simulator(self) -> Simulator:
        """The fastest adapter that is equivalent to the reference."""
        return self.list_simulator_factories()[self.adapter_selection.adapter_index]()

    @cached_property
    def adapter_selection(self) -> AdapterSelection:
        """The cached result of `select_adapter`."""
        return self._run_check_once("adapter", self.select_adapter)

    def select_adapter(self) -> AdapterSelection:
        """Compare each adapter with the reference, and select the first that is equivalent.

        Raises InputError if none is.
        """
        try:
            return find_equivalent_adapter(
                self.reference, self.list_simulator_factories(), self._make_episode_runner
            )
        except NoEquivalentAdapterError as error:
            hint = self.get_error_hint(str(error))
            raise InputError(f"coevo cannot train in this environment: {error}; {hint}") from None

    def get_error_hint(self, reason: str) -> str:
        """Return advice for the author of an environment that was rejected for `reason`."""
        return (
            "keep all of an episode's state in its own environment, and none in a class or module"
        )

    def copy_args(self) -> dict[str, Any]:
        """Return a deep copy of `args`, since an environment may modify its arguments."""
        return copy.deepcopy(self.args)

    @field_validator("metrics")
    @classmethod
    def _check_metric_names(cls, names: list[str]) -> list[str]:
        if not all(map(is_valid_metric_name, names)) or has_case_duplicates(names):
            raise ValueError(
                'it must list printable `info` keys other than "G", which differ in more than '
                "letter case"
            )
        return names

    @model_validator(mode="wrap")
    @classmethod
    def _check_and_set_steps(cls, values: Any, validate: Callable[[Any], Self]) -> Self:
        """Validate `null_action`, and resolve `steps` if it is unset or "declared"."""
        uses_declared_limit = isinstance(values, dict) and values.get("steps") == "declared"
        if uses_declared_limit:
            values = {key: value for key, value in values.items() if key != "steps"}
        domain = validate(values)
        valid_names = [*domain.names, *domain.kinds]
        check_choices("domain.null_action", domain.null_action, valid_names, "agent or kind")
        if all(agent.kind == parse_agent_kind(agent.name) for agent in domain.roster):
            domain.__dict__["kind_suffix"] = None  # so that equal domains have equal settings
        if "steps" not in domain.model_fields_set:
            declared_limit = domain.reference.declared_time_limit if uses_declared_limit else None
            domain.__dict__["steps"] = declared_limit or domain.default_steps
        return domain

    @cached_property
    def time_limit(self) -> int | None:
        """The step at which the library's own loop ends an episode, or None if none is known.

        It can exceed the limit that the environment declares, so it is measured unless the
        environment's family is listed in `known_environments.py`.
        """
        declared_limit = self.reference.declared_time_limit
        if declared_limit and self.reference.extra_steps is not None:
            return declared_limit + self.reference.extra_steps
        max_steps = 2 * declared_limit if declared_limit else 10 * self._fallback_steps
        measured_limit = None
        with suppress(Exception):  # an environment may fail when stepped past its usual length
            measured_limit = measure_time_limit(
                self._make_episode_runner(self.reference), max_steps
            )
        return max(declared_limit or 0, measured_limit or 0) or None

    @property
    def _fallback_steps(self) -> int:
        return int(type(self).model_fields["steps"].default)

    @property
    def default_steps(self) -> int:
        """The value of `steps` if the config does not set it."""
        # A measured limit may be only the step at which random actions fail, so it never lowers
        # the default.
        minimum_steps = self.reference.declared_time_limit or self._fallback_steps
        return max(minimum_steps, self.time_limit or 0)

    @cached_property
    def spaces(self) -> list[ActionSpace]:
        """Each agent's action space, which includes its null action."""
        reference = self.reference
        spaces = []
        by_agent = zip(
            reference.names, reference.action_spaces, reference.null_actions, strict=True
        )
        for name, space, known_null_action in by_agent:
            kind_null_action = self.null_action.get(self._get_kind(name), known_null_action)
            null_action = self.null_action.get(name, kind_null_action)
            spaces.append(make_action_space(name, space, null_action))
        return spaces

    @cached_property
    def roster(self) -> Sequence[Agent]:
        sizes = self.reference.observation_sizes
        return [
            space.make_agent(self._get_kind(space.name), size)
            for space, size in zip(self.spaces, sizes, strict=True)
        ]

    def _get_kind(self, name: str) -> str:
        return parse_agent_kind(name, self.kind_suffix and self.kind_suffix.pattern)

    def meaning(self, agent: int) -> str:
        return f"{super().meaning(agent)}, with {self.spaces[agent].signature} actions"

    def _make_episode_runner(self, simulator: Simulator) -> EpisodeRunner:
        if simulator.metric_reader.names != self.metrics:
            simulator.metric_reader = MetricReader(self.metrics)
        return EpisodeRunner(simulator, self.spaces, self.roster, self.steps, self.action_noise)

    @cached_property
    def episode_runner(self) -> EpisodeRunner:
        """The runner that steps and replays episodes on the selected adapter."""
        return self._make_episode_runner(self.simulator)

    @property
    def is_batched(self) -> bool:
        """Whether a step of many episodes costs little more than a step of one."""
        return self.simulator.is_batched

    @cached_property
    def batch_limit(self) -> int:  # type: ignore[override]
        try:
            is_repeatable = self.adapter_selection.is_repeatable
        except InputError:
            raise
        except Exception:  # a bug in the environment, which the trials will report with a traceback
            return 1
        if not is_repeatable:  # the check cannot verify that its episodes are independent
            return 1
        return 2048 if self.is_batched else 16

    def check_trainable(self) -> None:
        _ = self.batch_limit  # reading this runs the equivalence check
        try:
            self._run_check_once("settings", self._check_settings)
        except InputError:
            raise
        except Exception:  # a bug in the environment, which the trials will report with a traceback
            return

    def _check_settings(self) -> None:
        """Raise InputError if a setting does not fit the episodes that the environment gives."""
        if self.metrics:
            check_metrics(self._make_episode_runner(self.reference))

    def check_counterfactual_support(self) -> None:
        if not self.adapter_selection.is_repeatable:
            raise InputError(replays.NOT_REPEATABLE_MESSAGE)

    @cached_property
    def null_actions(self) -> np.ndarray:
        null_actions = np.zeros((len(self.roster), self.action_width), np.float32)
        for row, space in zip(null_actions, self.spaces, strict=True):
            if space.null_action is None:
                raise InputError(
                    f"the null action of {space.name} is unknown; set its no-op action, as in "
                    f'domain.null_action = {{ "{self._get_kind(space.name)}" = 0 }}'
                )
            row[: space.slot_count] = space.null_action
        return null_actions
