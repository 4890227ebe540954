"""The rows that a `Results` holds: loading, importing and selecting them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from coevo.formats import marl_eval
from coevo.results import metrics, sources, tidy
from coevo.results.condition_results import ConditionResult
from coevo.results.imported_rows import check_tasks
from coevo.results.selection import select_results
from coevo.storage.run_directory import RunDirectory
from domains.core.errors import InputError, suggest_choice


@dataclass(repr=False, eq=False)
class ResultSet:
    """The rows of some runs and imported files, with the options that their tables depend on."""

    run_directories: list[RunDirectory]
    condition_results: list[ConditionResult]
    swept_keys: list[str]  # the settings that have a column in the tables
    allow_changed_code: bool = False
    target: float | str | None = None
    matches_stored_run: bool = True  # whether the tables are exactly those of one whole run
    unfiltered_rows: list[ConditionResult] = field(default_factory=list)  # before any `select`
    tasks: dict[str, str] = field(default_factory=dict)  # maps imported tasks to worlds
    imported_files: tuple[Path, ...] = ()
    metric: str = ""  # the metric that tables and figures use in place of G

    @classmethod
    def from_directories(cls, *directories: RunDirectory, allow_changed_code: bool = False) -> Self:
        """Read run directories, and return the rows of all of them together."""
        rows, swept_keys = sources.load_run_rows(directories)
        is_single_run = len(directories) == 1
        return cls(
            list(directories),
            rows,
            swept_keys,
            allow_changed_code,
            matches_stored_run=is_single_run,
        )

    def beside(
        self, *files: str | Path, metric: str | None = None, tasks: Mapping[str, str] | None = None
    ) -> Self:
        """Return these results together with another tool's.

        Args:
            *files: Files in marl-eval's format, or directories of such files.
            metric: A metric that these results or a file exported by coevo have, to use in place of
                G in all rows. Any other name selects the key of the files that is taken as G, which
                by default is `return` or `mean_episode_return`.
            tasks: Maps a task, or "environment/task", to the name of a run's world. Any other task
                matches a world only if their names and their simulators agree.

        Raises:
            InputError: A file cannot be read, two files disagree about one trial, `tasks` names an
                unknown task or world, or a return exceeds the upper bound of its world.
        """
        metric = metric or self.metric
        records, replaces_G = self._read_records(list(map(Path, files)), metric)
        check_tasks(tasks or {}, [(record.environment, record.task) for record in records])
        if not records:
            return self.select(metric=metric or None)
        tasks = self.tasks | dict(tasks or {})
        rows = sources.add_imported_rows(self.condition_results, self._loaded_rows, records, tasks)
        results = replace(
            self,
            condition_results=rows,
            matches_stored_run=False,
            tasks=tasks,
            imported_files=(*self.imported_files, *{record.files[0] for record in records}),
        )
        return results._select_metric(metric) if replaces_G else results

    def _read_records(
        self, files: list[Path], metric: str
    ) -> tuple[list[marl_eval.TrialRecord], bool]:
        """Return the trials in `files`, and whether `metric` is recorded beside G, as opposed to
        being another tool's name for G."""
        if metric:
            records = [
                record
                for file in files
                for record in marl_eval.read_trials(file, None, requires_G=False)
            ]
            exported_names = {
                name for record in records if record.is_export for name in record.metrics
            }
            if self.has_metric(metric) or metric.casefold() in map(str.casefold, exported_names):
                return records, True
            if exported_names and metric.casefold() != "return":
                hint = suggest_choice(metric, sorted({*exported_names, *self.metric_names}))
                raise InputError(f"`metric`: the exported trials have no metric {metric!r}; {hint}")
        return [record for file in files for record in marl_eval.read_trials(file, metric)], False

    @property
    def path(self) -> Path:
        """The run directory. If several runs were loaded, it is the directory of the first."""
        if self.run_directories:
            return self.run_directories[0].path
        return self.condition_results[0].source

    def select(
        self,
        only: Sequence[str] | None = None,
        where: Mapping[str, Any] | None = None,
        trial: int | None = None,
        metric: str | None = None,
    ) -> Self:
        """Return new results that hold only the matching rows and trials.

        Args:
            only: The names of the conditions to keep.
            where: Maps dotted keys, or "world", to the value that a row must have. A row that has
                no such setting is kept, as a baseline.
            trial: The index of the one trial to keep.
            metric: A recorded metric that tables and figures are to use in place of G, or "G".

        Raises:
            InputError: The results have no such condition, setting, value, trial or metric.
        """
        names = [only] if isinstance(only, str) else only
        is_unfiltered = not (names or where) and trial is None
        results = replace(
            self,
            condition_results=select_results(self.condition_results, names, where, trial),
            matches_stored_run=self.matches_stored_run and is_unfiltered,
            unfiltered_rows=self._loaded_rows,
        )
        return results._select_metric(metric)

    def _select_metric(self, metric: str | None) -> Self:
        """Return results that use `metric` in place of G. None keeps the current choice."""
        if metric is None or metric == (self.metric or "G"):
            return self
        if metric == "G":
            return replace(self, metric="")
        metric = metrics.resolve_metric("metric", metric, self.condition_results)
        return replace(self, metric=metric, matches_stored_run=False)

    @property
    def metric_names(self) -> list[str]:
        """The names of the metrics that any trial has recorded."""
        return metrics.list_metric_names(self.condition_results)

    def has_metric(self, name: str | None) -> bool:
        """Return whether any trial has recorded the metric `name`."""
        return bool(name and metrics.find_metric(name, self.condition_results))

    @property
    def _loaded_rows(self) -> list[ConditionResult]:
        """The rows as they were loaded, before any `select`."""
        return self.unfiltered_rows or self.condition_results

    @property
    def valid_names(self) -> list[str]:
        """The conditions, worlds, runs, keys, metrics, kinds and agents that can take a label or
        colour."""
        names = dict.fromkeys([*self.swept_keys, *self.metric_names])
        for row in [*self.condition_results, *self.unfiltered_rows]:
            record = row.record
            row_names = (
                record.name,
                record.world_name,
                row.run,
                row.label,
                row.method,
                row.task_name,
            )
            names |= dict.fromkeys([*row_names, *record.kinds, *record.agents])
        return [name for name in names if name]

    @cached_property
    def _G_tables(self) -> tidy.ResultTables:
        """The tables of G, whatever `metric` is."""
        return tidy.ResultTables(self.condition_results, self.swept_keys, self.target)

    @cached_property
    def _result_tables(self) -> tidy.ResultTables:
        """The tables of `metric`, or of G if that is empty."""
        if not self.metric:
            return self._G_tables
        rows = metrics.substitute_metric(self.condition_results, self.metric)
        return tidy.ResultTables(rows, self.swept_keys, self.target)
