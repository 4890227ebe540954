"""Condition results: a run's rows with their trials' curves, as read from its directory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coevo.config.conditions import (
    ConditionIndex,
    ConditionRecord,
    format_condition_label,
    is_domain_key,
    prefix_label,
    select_domain_settings,
)
from coevo.config.text import format_toml_value
from coevo.core.records import METRIC_PREFIX, Arrays, select_by_prefix
from coevo.formats.marl_eval import EXPORT_ENVIRONMENT, TrialRecord
from coevo.storage import checkpoints
from coevo.storage.run_directory import RunDirectory
from domains.core.errors import InputError
from fitness.fallbacks import FALLBACK_PREFIX


class TrialCurve(NamedTuple):
    """One stored trial's test results. Each array has one value per test."""

    number: int
    status: str  # "done", "unfinished" or "failed"
    steps: np.ndarray
    episodes: np.ndarray  # the cumulative number of training episodes at each of those steps
    G: np.ndarray
    path: Path
    record: TrialRecord | None = None  # set if the trial was imported from a marl-eval file
    # By fallback name: the fraction of the episodes up to each step that used it.
    fallbacks: Mapping[str, np.ndarray] = {}
    metrics: Mapping[str, np.ndarray] = {}  # by name, with NaN where a test has no value
    is_truncated: bool = False  # whether `G` holds a metric that some earlier tests did not record

    def get_metric(self, name: str) -> np.ndarray:
        """Return a metric's values [test], or NaN where there are none. Letter case is ignored."""
        for other_name, values in self.metrics.items():
            if other_name.casefold() == name.casefold():
                return values
        return np.full(len(self.steps), np.nan)

    def compute_final_score(self, test_count: int) -> float:
        """Return the mean G of the last `test_count` tests.

        The test of the untrained team is used only if there is no other.
        """
        trained_G = self.G[self.steps > 0]
        return float((trained_G if len(trained_G) else self.G)[-test_count:].mean())


class WorldIdentity(NamedTuple):
    """The domain of a world, without the overrides of its conditions."""

    domain: str  # as in `ConditionResult.domain`
    settings: dict[str, Any]  # by dotted key, those that distinguish it from worlds of its name


@dataclass
class ConditionResult:
    """One row of the tables: a condition's record with its trials."""

    record: ConditionRecord
    label_settings: dict[str, Any]  # the settings that its label shows
    varying_keys: list[str]  # the keys that differ among the rows of its condition
    trials: list[TrialCurve]
    run_directory: RunDirectory | None = None
    run: str = ""  # the run's name, if another run has a condition of the same name
    shows_world: bool = False  # whether its table also has rows of other worlds
    is_baseline: bool = False  # whether `select` kept it because it lacks a `where` setting
    world_identity: WorldIdentity | None = None  # by default, the row's own domain is its world
    metric: str = ""  # the metric that the trials hold in place of G, if any

    @classmethod
    def from_record(
        cls, index: ConditionIndex, record: ConditionRecord, trials: list[TrialCurve]
    ) -> ConditionResult:
        """Return the result of `record`, labelled to distinguish it from the others in `index`."""
        label_settings = index.get_label_settings(record)
        varying_keys = index.get_varying_keys(record)
        return cls(record, label_settings, varying_keys, trials, shows_world=index.has_many_worlds)

    def _format_label(self, name: str, settings: Mapping[str, Any]) -> str:
        return format_condition_label(name, settings, list(self.label_settings))

    @cached_property
    def condition_name(self) -> str:
        """The condition's name, prefixed with `run` if that is set."""
        return prefix_label(self.run, self.record.name)

    @cached_property
    def short_label(self) -> str:
        """`condition_name`, with the settings that distinguish the row within its world."""
        return self._format_label(self.condition_name, self.label_settings)

    @cached_property
    def label(self) -> str:
        """`short_label`, prefixed with the world's name if there are several worlds."""
        return prefix_label(self.record.world_name if self.shows_world else "", self.short_label)

    @cached_property
    def method(self) -> str:
        """The name under which methods are compared: `short_label` without domain settings."""
        return self._format_label(self.condition_name, self.method_settings)

    @property
    def method_settings(self) -> dict[str, Any]:
        """The settings that `method` shows."""
        return {key: value for key, value in self.label_settings.items() if not is_domain_key(key)}

    @property
    def world_settings(self) -> dict[str, Any]:
        """The domain settings that distinguish the row's world from others of the same name."""
        if self.world_identity:
            return self.world_identity.settings
        return select_domain_settings(self.label_settings)

    @cached_property
    def task_name(self) -> str:
        """The world's name, with its `world_settings`."""
        return self._format_label(self.record.world_name, self.world_settings)

    def format_quantity(self, format_name: Callable[[str], str] = str) -> str:
        """Return what the trials' G measures, such as "held-out G". `format_name` is applied to the
        name of a metric."""
        label = self.record.measure.label
        if not self.metric:
            return label
        return (label.removesuffix("G") if label.endswith(" G") else "") + format_name(self.metric)

    def has_simulator(self, environment: str) -> bool:
        """Return whether another tool's environment name denotes the simulator of this row."""
        domain = self.record.settings["domain"]
        names = {EXPORT_ENVIRONMENT, str(domain["type"]).rpartition(":")[2].casefold()}
        if domain["type"] == "jaxmarl":  # Mava names the environment by its family, such as MPE
            names.add(str(domain["env"]).partition("_")[0].casefold())
        return environment.casefold() in names

    def check_upper_bound(self, G: np.ndarray, source: str) -> None:
        """Raise InputError if the imported values `G` are impossible in this row's world."""
        bound = self.record.upper_bound
        if bound is not None and len(G) and G.max() > bound + 1e-5 * abs(bound):
            raise InputError(
                f"{source} reaches {G.max():g}, above the upper bound {bound:g} of the world "
                f"{self.task_name}; check that the task, its settings and `metric` are the same"
            )

    def get_seed(self, trial: TrialCurve) -> tuple[Any, ...]:
        """Return a value that is equal for the trials of two rows if they have the same seed."""
        if trial.record:
            environment, _, _, run_name = trial.record.key
            return environment, run_name
        return self.record.settings["seed"], trial.number

    @property
    def source(self) -> Path:
        """The run directory or file that the result was read from."""
        return self.run_directory.path if self.run_directory else self.trials[0].path

    @property
    def budget_unit(self) -> str:
        """The unit of the trials' `episodes`.

        It is world steps for another tool's file, which does not give the length of an episode.
        """
        return "episodes" if "steps" in self.record.settings["domain"] else "world steps"

    @property
    def fields(self) -> dict[str, Any]:
        """The dataclass fields by name, from which to construct a subclass."""
        return {name: getattr(self, name) for name in ConditionResult.__dataclass_fields__}

    @cached_property
    def is_done(self) -> bool:
        """Whether any trial has reached the condition's length."""
        return any(trial.status == "done" for trial in self.trials)

    @property
    def included_status(self) -> str:
        """The status of the trials to average: "done", or "unfinished" until any trial is done."""
        return "done" if self.is_done else "unfinished"

    @cached_property
    def included_trials(self) -> list[TrialCurve]:
        """The trials to average: those with `included_status` and at least one test."""
        status = self.included_status
        return [trial for trial in self.trials if trial.status == status and len(trial.steps)]

    @property
    def is_truncated(self) -> bool:
        """Whether an included trial lacks some earlier values of `metric`. Statistics of the whole
        curve are then unknown."""
        return any(trial.is_truncated for trial in self.included_trials)

    def compute_running_final(self, trial: TrialCurve) -> np.ndarray:
        """Return the `final` score [test] that a trial would have if it had stopped at each test.

        Under Q-learning this is a moving average of many episodes, which reduces their noise.
        """
        if (window := self.record.measure.final_points) == 1:
            return trial.G
        G = trial.G.astype(float)
        is_trained = trial.steps > 0
        if test_count := np.count_nonzero(is_trained):
            sums = np.convolve(G[is_trained], np.ones(window))[:test_count]
            G[is_trained] = sums / np.arange(1, test_count + 1).clip(max=window)
        return G

    def export_trial(self, trial: TrialCurve) -> TrialRecord:
        """Convert a trial to a marl-eval record. Its last test has its final G and metrics."""
        if trial.record:
            return trial.record
        seed = self.record.settings["seed"]
        run_name = f"seed_{seed}_trial_{trial.number}" if seed else f"seed_{trial.number}"
        step_counts = trial.episodes * self.record.settings["domain"].get("steps", 1)
        # A trial that never trains has every test at one step count, which readers would average.
        is_last = np.append(np.diff(step_counts) > 0, True)
        G = self.compute_running_final(trial).astype(float)
        names = EXPORT_ENVIRONMENT, self.task_name, self.method, run_name
        metrics = {
            name: self.compute_running_final(trial._replace(G=values))[is_last]
            for name, values in trial.metrics.items()
        }
        return TrialRecord(*names, step_counts[is_last], G[is_last], metrics=metrics)

    @cached_property
    def domain(self) -> str:
        """The domain's settings, as text."""
        settings = self.record.identity_settings.items()
        return format_toml_value(
            sorted((key, value) for key, value in settings if key[0] == "domain")
        )

    @property
    def task(self) -> tuple[str, str]:
        """The world's name and its domain's settings. Only rows of the same task are compared."""
        return self.record.world_name, (self.world_identity or self).domain

    @property
    def upper_bound(self) -> float:
        """The domain's highest possible G. Raises InputError if none is known."""
        if self.metric:
            raise InputError(
                f"the metric {self.metric!r} has no upper bound, which `share` and a `target` in "
                "percent need"
            )
        if not self.record.upper_bound:
            raise InputError(f"the domain of {self.label} has no known upper bound to divide by")
        return float(self.record.upper_bound)


def read_condition_results(run_directory: RunDirectory) -> list[ConditionResult]:
    """Read a run's results, in the manifest's order of worlds and conditions.

    The rows of one condition are sorted by their numeric swept values.
    """
    manifest = run_directory.manifest
    names = list(dict.fromkeys(record.name for record in manifest.entries))
    worlds = list(dict.fromkeys(record.world for record in manifest.entries))

    def get_sort_key(record: ConditionRecord) -> tuple[Any, ...]:
        values = map(record.get_setting, manifest.columns)
        numbers = (value if isinstance(value, int | float) else 0 for value in values)
        return worlds.index(record.world), names.index(record.name), *numbers

    return [
        replace(
            ConditionResult.from_record(manifest, record, _read_trials(run_directory, record)),
            run_directory=run_directory,
        )
        for record in sorted(manifest.entries, key=get_sort_key)
    ]


def _read_trials(run_directory: RunDirectory, record: ConditionRecord) -> list[TrialCurve]:
    trials = []
    shared_axes = np.empty((2, 0), int)  # [steps or episodes, test]
    for trial_index in range(record.trial_count):
        path = run_directory.get_trial_path(record, trial_index)
        checkpoint = checkpoints.try_load_checkpoint(path, "it is left out", "curve.")
        curve = select_by_prefix(checkpoint.records, "curve.") if checkpoint else {}
        steps = curve.get("step", np.empty(0)).astype(np.int64)
        axes = np.array([steps, steps * record.episodes_per_step + curve.get("extra_episodes", 0)])
        if not record.has_budget:
            axes = axes[:, steps <= record.length]
        if not np.array_equal(shared_axes, axes):  # equal axes share one array, to save memory
            shared_axes = axes
        steps, episodes = shared_axes
        progress = (episodes if record.has_budget else steps).max(initial=0)
        status = "done" if progress >= record.length else "unfinished"
        if run_directory.get_error_path(record, trial_index).exists():
            status = "failed"
        G = curve.get("G", np.empty(0))[: len(steps)]
        fallbacks = _select_columns(curve, FALLBACK_PREFIX, len(steps))
        metrics = {
            name: values
            for name, values in _select_columns(curve, METRIC_PREFIX, len(steps)).items()
            if not np.isnan(values).all()
        }
        trials.append(
            TrialCurve(trial_index, status, steps, episodes, G, path, None, fallbacks, metrics)
        )
    return trials


def _select_columns(curve: Arrays, prefix: str, test_count: int) -> Arrays:
    return {name: values[:test_count] for name, values in select_by_prefix(curve, prefix).items()}
