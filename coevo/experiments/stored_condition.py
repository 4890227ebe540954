"""Rebuilding a stored condition's components, so that its champions can be evaluated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from coevo.config.study import Condition, resolve_study
from coevo.config.text import parse_key
from coevo.experiments import code_change
from coevo.experiments.policy_mapping import AgentInterfaces, map_source_agents
from coevo.experiments.stored_devices import get_runnable_settings
from coevo.learners.setup import Setup
from coevo.provenance import regression_check
from coevo.results.condition_results import ConditionResult
from coevo.storage import migrations
from coevo.storage.run_directory import RunDirectory
from domains.core.errors import InputError
from domains.external.domain import ExternalDomain


@dataclass
class StoredCondition:
    """A stored condition's setup, as trained and as changed by overrides."""

    run_directory: RunDirectory
    result: ConditionResult
    overrides: Mapping[str, Any]
    allow_changed_code: bool

    def _resolve_condition(self, overrides: Mapping[str, Any]) -> Condition:
        record = self.result.record
        loader = self.run_directory.load_plugins(record)
        settings = get_runnable_settings(record, loader)
        return resolve_study(settings, overrides, check=False, code=loader).conditions[0]

    @cached_property
    def _overridden_condition(self) -> Condition:
        for key in self._overridden_keys:
            if not key.startswith(("domain.", "fitness.")):
                raise InputError(
                    f"`overrides` {key}: only a trained team's domain and fitness can change"
                )
        try:
            return self._apply_time_limit(self._resolve_condition(self.overrides))
        except InputError as error:
            raise InputError(f"for {self.result.label}, {error}") from None

    def _apply_time_limit(self, condition: Condition) -> Condition:
        """Return `condition`, with a new `domain.steps` if the overrides change the time limit.

        The stored settings hold the `steps` that an external environment's old limit resolved to.
        """
        keys = self._overridden_keys
        if "domain.steps" in keys or not any(key.startswith("domain.") for key in keys):
            return condition
        domain = condition.setup.domain
        if not isinstance(domain, ExternalDomain):
            return condition
        trained_domain = self.training_setup.domain
        if not isinstance(trained_domain, ExternalDomain):
            return condition
        if domain.time_limit == trained_domain.time_limit:
            return condition
        length = domain.time_limit or domain.default_steps
        trained_length = (
            trained_domain.reference.declared_time_limit
            or trained_domain.time_limit
            or trained_domain.default_steps
        )
        if trained_domain.steps < min(trained_length, length):  # a deliberate truncation
            raise InputError(
                f"`overrides` change the environment's episode length to {length} steps, but the "
                f"run sets domain.steps = {trained_domain.steps}; override domain.steps too"
            )
        return self._resolve_condition({**self.overrides, "domain.steps": domain.default_steps})

    @cached_property
    def _execution_overrides(self) -> dict[str, Any]:
        """The overrides that cannot change G, such as `device` and `metrics`."""
        keys = self.result.record.placement
        return {key: value for key, value in self.overrides.items() if parse_key(key) in keys}

    @cached_property
    def _overridden_keys(self) -> set[str]:
        """The keys of the other overrides, which can change results."""
        return self.overrides.keys() - self._execution_overrides.keys()

    @cached_property
    def _unchecked_setup(self) -> Setup:
        return self._resolve_condition(self._execution_overrides).setup

    @cached_property
    def code_changes(self) -> list[str]:
        """The results that fail the regression check. Empty under `allow_changed_code`."""
        setup = self._unchecked_setup
        record = self.result.record
        directory = self.run_directory
        if self.allow_changed_code or code_change.can_skip_regression_check(record, directory):
            return []
        trial_index, checkpoint = directory.find_regression_trial(record) or (0, None)
        if not (checkpoint and checkpoint.regression_outputs):
            return []
        outputs = migrations.drop_legacy_start_outputs(checkpoint.regression_outputs)
        checkpoint = checkpoint._replace(regression_outputs=outputs)
        return regression_check.detect_regressions(
            setup, trial_index, checkpoint, checks_learner=False
        )

    @cached_property
    def training_setup(self) -> Setup:
        """The setup used in training. Raises InputError if changed code gives different results."""
        if {"G", "episodes"} & {*self.code_changes}:
            raise InputError(
                f"the code has changed since {self.run_directory.path} was run, and "
                f"{self.result.record.name!r} now gives a different G or different episodes "
                "(`allow_changed_code` skips this check)"
            )
        return self._unchecked_setup

    @cached_property
    def overridden_setup(self) -> Setup:
        """The setup with the overrides applied."""
        keys = self._overridden_keys
        if not self.overrides:
            return self.training_setup
        setup = self._overridden_condition.setup if keys else self.training_setup
        setup.domain.check_trainable()
        if any(key.startswith("fitness.") for key in keys):
            setup.learner.check(setup)
        return setup

    @cached_property
    def overridden_result(self) -> ConditionResult:
        """The result with the overrides in its label, to distinguish it from the stored result."""
        if not self.overrides:
            return self.result
        changes = {}
        for key in self.overrides:  # a swept key keeps the value that was used in training
            column = f"{key}_now" if key in self.result.label_settings else key
            changes[column] = self._overridden_condition.record.get_setting(key)
        record = self.result.record
        return replace(
            self.result,
            record=record.copy_with(swept=record.swept | changes),
            label_settings=self.result.label_settings | changes,
        )

    @cached_property
    def source_agent_indices(self) -> list[int]:
        """For each agent of the overridden domain, the trained agent whose policy it uses."""
        record = self._overridden_condition.record if self.overrides else self.result.record
        return map_source_agents(
            self.training_interfaces,
            AgentInterfaces.from_domain(self.overridden_setup.domain, record),
        )

    @cached_property
    def training_interfaces(self) -> AgentInterfaces:
        """The learning agents of the domain used in training."""
        return AgentInterfaces.from_domain(self.training_setup.domain, self.result.record)
