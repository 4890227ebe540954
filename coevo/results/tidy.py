"""The tidy table with a row per test, from which the trials, curves and summary are computed."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from coevo.core.records import METRIC_PREFIX
from coevo.results import statistics
from coevo.results.condition_results import ConditionResult
from coevo.results.curves import Curve, build_curve
from coevo.results.dataframes import build_dataframe, build_key_columns
from coevo.results.grouping import group_by
from coevo.results.metrics import assign_metric_columns, list_metric_names
from coevo.results.targets import DEFAULT_TARGET_FRACTION, compute_relative_target, parse_target


@dataclass
class ResultTables:
    """The tables of some results. In the internal tables, `row` indexes `condition_results`.

    `swept_keys` lists the settings that have a column. `target` is a G, or text such as "80%" for a
    fraction of the upper bound.
    """

    condition_results: list[ConditionResult]
    swept_keys: list[str]
    target: float | str | None = None

    @property
    def metric(self) -> str:
        """The metric that the results hold in place of G, or "" if they hold G."""
        return self.condition_results[0].metric if self.condition_results else ""

    @cached_property
    def metric_columns(self) -> dict[str, str]:
        """Each metric's column in the users' tables. Internal tables add `METRIC_PREFIX` to its
        name instead."""
        return assign_metric_columns(list_metric_names(self.condition_results), self.swept_keys)

    def _append_metric_columns(self, table: pd.DataFrame, source: pd.DataFrame) -> pd.DataFrame:
        """Return `table` with the metrics of the internal table `source`, which has equal rows."""
        columns = {METRIC_PREFIX + name: column for name, column in self.metric_columns.items()}
        metrics = source[list(columns)].rename(columns=columns).reset_index(drop=True)
        return pd.concat([table, metrics], axis=1)

    def make_row_series(self, values: Iterable[Any]) -> pd.Series:
        """Return one value per result as a Series, which is indexed by `row`."""
        return pd.Series(list(values))

    def add_key_columns(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return `table` with its column `row` replaced by columns that identify the result."""
        keys = self._key_columns.take(table["row"]).reset_index(drop=True)
        return pd.concat([keys, table.drop(columns="row").reset_index(drop=True)], axis=1)

    @cached_property
    def _key_columns(self) -> pd.DataFrame:
        rows = (build_key_columns(result, self.swept_keys) for result in self.condition_results)
        return build_dataframe(rows, ["world", "condition", *self.swept_keys])

    @cached_property
    def _trial_index(self) -> pd.DataFrame:
        """A table with a row per trial, whose index is the trial's `id` in other tables."""
        rows = (
            (row, trial.number, trial.status, trial.status == result.included_status)
            for row, result in enumerate(self.condition_results)
            for trial in result.trials
        )
        table = pd.DataFrame(rows, columns=["row", "trial", "status", "is_included"])
        return table.astype({"row": int, "trial": int, "is_included": bool})

    @cached_property
    def tests(self) -> pd.DataFrame:
        """A table with a row per test: its trial's `id`, `row`, `step`, `episodes`, `G`
        and metrics."""
        trials = [trial for result in self.condition_results for trial in result.trials]
        ids = np.arange(len(trials)).repeat([len(trial.G) for trial in trials])
        columns = {"id": ids, "row": self._trial_index["row"].to_numpy()[ids]}
        for name, attribute in {"step": "steps", "episodes": "episodes", "G": "G"}.items():
            empty = np.empty(
                0, float if name == "G" else int
            )  # sets the dtype, even without trials
            columns[name] = np.concatenate(
                [empty, *(getattr(trial, attribute) for trial in trials)]
            )
        for name in self.metric_columns:
            columns[METRIC_PREFIX + name] = np.concatenate(
                [trial.get_metric(name) for trial in trials]
            )
        return pd.DataFrame(columns, copy=False)

    @cached_property
    def included_tests(self) -> pd.DataFrame:
        """The tests of the trials that are averaged."""
        return self.tests[self._trial_index["is_included"].to_numpy()[self.tests["id"]]]

    @cached_property
    def _shared_tests(self) -> pd.DataFrame:
        """The included tests, at only the steps where all the row's included trials were tested."""
        tests = self.included_tests
        trial_counts = np.array([len(result.included_trials) for result in self.condition_results])
        test_counts = tests.groupby(["row", "step"])["G"].transform("size")
        return tests[test_counts == trial_counts[tests["row"]]]

    def _compute_final_values(self, tests: pd.DataFrame) -> pd.DataFrame:
        """Return each trial's last `steps` and `episodes`, its `final` G and its final metrics,
        indexed by `id`. A metric is NaN unless all the final tests have it."""
        windows = np.array([row.record.measure.final_points for row in self.condition_results])
        ids, rows, steps = (tests[name].to_numpy() for name in ("id", "row", "step"))
        index_from_end = np.searchsorted(ids, ids, "right") - 1 - np.arange(len(ids))  # ids ascend
        is_final = (index_from_end < windows[rows]) & ((steps > 0) | (index_from_end == 0))
        by_trial = tests[is_final].groupby("id")
        columns = {
            "steps": by_trial["step"].max(),
            "episodes": by_trial["episodes"].max(),
            "final": by_trial["G"].mean(),
        }
        for name in self.metric_columns:
            columns[METRIC_PREFIX + name] = by_trial[METRIC_PREFIX + name].mean(skipna=False)
        return pd.DataFrame(columns)

    @cached_property
    def _trials(self) -> pd.DataFrame:
        table = self._trial_index.join(self._compute_final_values(self.tests))
        for name in "steps", "episodes":
            table[name] = table[name].fillna(0).astype(int)
        if (is_failed := table["status"] == "failed").any():
            final_columns = ["final", *(METRIC_PREFIX + name for name in self.metric_columns)]
            table.loc[is_failed, final_columns] = np.nan
        return table

    @cached_property
    def upper_bounds(self) -> np.ndarray:
        """Each row's upper bound on G, or NaN if the row has no positive bound."""
        bounds = np.array([result.record.upper_bound for result in self.condition_results], float)
        return np.where(bounds > 0, bounds, np.nan)

    def compute_episodes_to_target(self, targets: np.ndarray, trials: pd.DataFrame) -> pd.Series:
        """Return, by `id`, the episodes at each trial's first test that reaches its row's target.

        The value is infinite for a trial that never reaches the target.
        """
        ids, rows, episodes = (self.tests[name].to_numpy() for name in ("id", "row", "episodes"))
        signs = self._get_target_directions(targets)[rows]
        is_reached = signs * self._G_for_target >= signs * targets[rows]
        reached_ids, first_indices = np.unique(ids[is_reached], return_index=True)
        episodes_by_id = np.full(len(self._trial_index), np.inf)
        episodes_by_id[reached_ids] = episodes[is_reached][first_indices]
        return pd.Series(episodes_by_id[trials.index], trials.index)

    def _get_target_directions(self, targets: np.ndarray) -> np.ndarray:
        """Return 1 for each row that must rise to its target, and -1 for each that must fall.

        G must rise. A metric may be a cost, so it must fall if its world starts above the target.
        """
        directions = np.ones(len(targets))
        if self.metric:
            curves = {
                row: curve for row, curve in self.curves_by_row.items() if not curve.is_truncated
            }
            for rows in group_by(curves, lambda row: curves[row].task):
                start = np.mean(
                    [trial.G[0] for row in rows for trial in curves[row].trials_from_start]
                )
                directions[rows] = np.where(targets[rows] < start, -1, 1)
        return directions

    @cached_property
    def _G_for_target(self) -> np.ndarray:
        """For each test, the G that is compared with the target.

        Noisy scores are averaged, so that one outlier does not reach the target.
        """
        by_trial = [np.empty(0)]
        for result in self.condition_results:
            window = result.record.measure.final_points
            for trial in result.trials:
                if not len(trial.G):
                    continue
                G = result.compute_running_final(trial).astype(float)
                if window > 1:
                    G[trial.steps < min(window, trial.steps[-1])] = np.nan
                # A trial that never trains has one true G, which the mean of its tests estimates.
                by_trial.append(G if trial.episodes[-1] else np.full(len(G), G.mean()))
        return np.concatenate(by_trial)

    @cached_property
    def targets(self) -> np.ndarray:
        """Each row's target G.

        By default it is 90% of the upper bound. If no row of a world reaches that in most of its
        trials, it is the result of `compute_relative_target`. A metric has no default target.
        """
        if self.target is not None:
            value, is_fraction = parse_target(self.target)
            scales = [result.upper_bound if is_fraction else 1 for result in self.condition_results]
            is_truncated = [result.is_truncated for result in self.condition_results]
            return np.where(is_truncated, np.nan, value * np.array(scales))
        if self.metric:
            return np.full(len(self.condition_results), np.nan)
        targets = DEFAULT_TARGET_FRACTION * self.upper_bounds
        episodes = self.compute_episodes_to_target(targets, self.included_trials)
        medians = episodes.groupby(self.included_trials["row"]).median()
        keys = [(result.task, result.record.measure.label) for result in self.condition_results]
        for rows in group_by(range(len(keys)), keys.__getitem__):
            if not np.isfinite(medians.reindex(rows)).any():
                curves = [self.curves_by_row[row] for row in rows if row in self.curves_by_row]
                targets[rows] = compute_relative_target(curves)
        return targets

    def _add_run_names(self, table: pd.DataFrame, ids: Any) -> pd.DataFrame:
        """Return `table` with a column `run_name` for the trials `ids`, if any is imported."""
        trials = (trial for result in self.condition_results for trial in result.trials)
        names = [trial.record.run if trial.record else None for trial in trials]
        return table.assign(run_name=np.array(names, object)[ids]) if any(names) else table

    @property
    def points(self) -> pd.DataFrame:
        """The table of tests with the columns that users see, as in `Results.points`."""
        tests = self.tests
        table = tests[["id", "row", "step", "episodes", "G"]]
        table = table.assign(share=tests["G"] / self.upper_bounds[tests["row"]])
        table = self._add_run_names(table, tests["id"])
        table["id"] = self._trial_index["trial"].to_numpy()[tests["id"]]
        table = self.add_key_columns(table.rename(columns={"id": "trial"}))
        return self._append_metric_columns(table, tests)

    @cached_property
    def included_trials(self) -> pd.DataFrame:
        """The trials that are averaged. A row's unfinished trials end at their last shared test."""
        table = self._trials.loc[self.included_tests["id"].unique()]
        unfinished_ids = table.index[table["status"] != "done"]
        if len(unfinished_ids):
            shared_tests = self._shared_tests[self._shared_tests["id"].isin(unfinished_ids)]
            final_values = self._compute_final_values(shared_tests)
            table = table.drop(unfinished_ids.difference(final_values.index))
            table.loc[final_values.index, final_values.columns] = final_values
        return table

    @cached_property
    def trials_by_row(self) -> Any:
        """`included_trials`, grouped by `row`."""
        return self.included_trials.groupby("row")

    @property
    def trials(self) -> pd.DataFrame:
        """The table of trials.csv."""
        table = self._trials[["row", "trial", "steps", "final", "status", "episodes"]]
        episodes = self.compute_episodes_to_target(self.targets, table)
        table = table.assign(
            share=table["final"] / self.upper_bounds[table["row"]],
            episodes_to_target=episodes.replace(np.inf, np.nan).astype("Int64"),
        )
        table = self.add_key_columns(self._add_run_names(table, table.index))
        return self._append_metric_columns(table, self._trials)

    @property
    def curves(self) -> pd.DataFrame:
        """The table of curves.csv."""
        curves = self.curve_list
        integer_columns = ["row", "step", "episodes", "trials"]
        arrays = {
            "row": [np.full(len(curve.steps), row) for row, curve in self.curves_by_row.items()],
            "step": [curve.steps for curve in curves],
            "mean": [statistics.compute_mean(curve.G) for curve in curves],
            "sem": [statistics.compute_sem(curve.G) for curve in curves],
            "episodes": [curve.episodes for curve in curves],
            "trials": [statistics.count_trials(curve.G) for curve in curves],
        }
        table = pd.DataFrame(
            {name: np.concatenate([np.empty(0, int), *arrays[name]]) for name in arrays}
        )
        return self.add_key_columns(table.astype(dict.fromkeys(integer_columns, int)))

    @cached_property
    def curves_by_row(self) -> dict[int, Curve]:
        """The `Curve` of each row that has been tested, by the row's index."""
        trials = self.included_trials
        finals = trials["final"].to_numpy()
        metric_finals = {
            name: trials[METRIC_PREFIX + name].to_numpy() for name in self.metric_columns
        }
        indices_by_row = self.trials_by_row.indices
        return {
            row: build_curve(
                result,
                finals[indices_by_row[row]],
                {name: values[indices_by_row[row]] for name, values in metric_finals.items()},
            )
            for row, result in enumerate(self.condition_results)
            if row in indices_by_row
        }

    @property
    def curve_list(self) -> list[Curve]:
        """The values of `curves_by_row`, as a list."""
        return list(self.curves_by_row.values())
