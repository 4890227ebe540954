"""`Results`, the report that `train` and `load` return, and the error that carries one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import pandas as pd

from coevo.core.files import check_not_run_files
from coevo.experiments.driver import Failure
from coevo.rendering.report import Report
from coevo.rendering.tables import export
from coevo.rendering.tables.metrics import format_metric_tables
from coevo.rendering.tables.significance import format_comparison_tables
from coevo.rendering.tables.summary import format_terminal_tables
from coevo.rendering.tables.text_table import TextTable
from coevo.reports.output_files import write_files
from coevo.reports.result_champions import ResultChampions
from coevo.reports.result_figures import ResultFigures
from coevo.results import significance
from coevo.results.summary import build_summary_table
from coevo.storage.run_directory import RunDirectory
from domains.core.errors import InputError, check_choices

if TYPE_CHECKING:  # these are slow to import, so each method imports only what it needs
    from matplotlib.figure import Figure

    from coevo.rendering.plots.canvas import FigureOptions
    from coevo.reports.comparison import Comparison


class Results(ResultChampions, ResultFigures, Report):
    """The tables, figures and champions of one or several runs. `train` and `load` return it.

    A row of its tables is one condition, in one world, at one point of a sweep. Tables and figures
    only read data. Evaluating a champion loads the run's plug-ins, and raises InputError unless you
    trust them.
    """

    # Tables

    @cached_property
    def points(self) -> pd.DataFrame:
        """A DataFrame with a row per test: its `trial`, `step`, `episodes`, `G`, `share` and a
        column for each metric."""
        return self._G_tables.points

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A DataFrame with a row per trial: its `final` G, `episodes_to_target`, `status` and a
        column for each metric's final value."""
        return self._result_tables.trials

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A DataFrame with a row per condition: the `mean` final G over its trials, and its `sem`.

        Each metric's final mean is in the column `NAME`, and its SEM in `NAME_sem`.
        docs/statistics.md defines the other columns.
        """
        return build_summary_table(self._result_tables)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A DataFrame with a row per condition and tested `step`: `mean` G, `sem` and `trials`."""
        return self._result_tables.curves

    @cached_property
    def compared_pairs(self) -> list[significance.CurvePair]:
        """The two curves that each row of `comparisons` compares."""
        return significance.list_compared_pairs(self._result_tables.curve_list, self.swept_keys)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """A DataFrame with a row per compared pair of conditions.

        It holds t-tests of their final G (`p`) and of their areas under the curve (`auc_p`). The
        column `test` is "paired" if their trials share seeds, and "welch" otherwise.
        """
        return significance.build_comparisons_table(self.compared_pairs, self.swept_keys)

    def compare(self, baseline: str | None = None, metric: str | None = None) -> Comparison:
        """Compare the methods over all the worlds, and return a `Comparison`.

        Args:
            baseline: The method that the others are tested against; by default the first.
            metric: A recorded metric to compare in place of G.

        Raises:
            InputError: No trial has finished, `baseline` or `metric` is unknown, or the methods in
                one world measure different things.
        """
        from coevo.reports.comparison import Comparison  # scipy.stats is slow to import

        tables = self._select_metric(metric)._result_tables
        return Comparison(tables, baseline or "", self.imported_files)

    def table(
        self,
        format: str = "markdown",
        share: bool = False,
        labels: Mapping[str, str] | None = None,
        metric: str | None = None,
        show: Sequence[str] | None = None,
    ) -> str:
        """Return the summary as text, or every test in marl-eval's format.

        Args:
            format: "markdown", "latex" or "csv" for the summary, or "marl-eval" for JSON.
            share: Whether to divide G by the domain's upper bound.
            labels: Maps the names of conditions, worlds, runs, metrics and swept keys to the text
                to show.
            metric: A recorded metric to summarise in place of G. "marl-eval" always has G and every
                metric.
            show: The statistics that the summary holds, such as ["final", "sem"].
                docs/figures.md lists the names.

        Raises:
            InputError: The format, `metric`, a label's name or a statistic is unknown, `share`
                finds no upper bound, or "marl-eval" is given `show` or finds no finished trial.
        """
        check_choices("labels", labels or {}, self.valid_names, "name in this run like")
        check_choices("`format`", [format], ["markdown", "latex", "csv", "marl-eval"], "format")
        results = self._select_metric(metric)
        if format == "marl-eval":
            if show:
                raise InputError("`show` has no effect on the format marl-eval; omit it")
            return export.format_marl_eval_json(self._G_tables, share, labels or {})
        return export.format_summary(results._result_tables, format, share, labels or {}, show)

    # Output

    def write(self, folder: str | Path | None = None) -> None:
        """Write the summary, trials, curves and comparisons as CSV, and the standard plots as PNG.

        Args:
            folder: The output directory; it must not be a run directory. By default, the run's own
                files are updated.

        Raises:
            InputError: `folder` is a run directory. Or `folder` is omitted, and these results are
                not those of one whole run: they are a selection, several runs, or have another
                target or a metric in place of G.
        """
        if folder is not None:
            check_not_run_files(Path(folder, "summary.csv"))
            write_files(
                Path(folder), self._build_dataframes(), self._standard_plots, is_run_output=False
            )
        elif not self.matches_stored_run:
            raise InputError(
                f"the tables in {self.path} cover that whole run and nothing else; "
                'give these results their own output directory, as in write("selection")'
            )
        else:
            # The run may have progressed since these results were read.
            run_directory = RunDirectory.open_existing(self.path)
            with run_directory.lock_directory():
                self.load_and_write_outputs(run_directory)

    @classmethod
    def load_and_write_outputs(cls, run_directory: RunDirectory) -> Results:
        """Read a run whose lock the caller holds, write its tables and plots, and return it."""
        results = cls.from_directories(run_directory)
        tables = results._build_dataframes()
        write_files(run_directory.path, tables, results._standard_plots, is_run_output=True)
        return results

    def _build_figures(self, **figure_options: Unpack[FigureOptions]) -> dict[str, Figure]:
        return {name: plot(**figure_options) for name, plot in self._standard_plots.items()}

    def _build_dataframes(self) -> dict[str, pd.DataFrame]:
        return {
            name: getattr(self, name) for name in ("summary", "trials", "curves", "comparisons")
        }

    def _build_text_tables(self) -> list[TextTable]:
        paths = ", ".join(dict.fromkeys(str(row.source) for row in self.condition_results))
        tables = self._result_tables
        labels = [row.label for row in self.condition_results]
        title = "Final metrics, mean ± SEM"
        return [
            *format_terminal_tables(tables.condition_results, self.summary),
            *format_metric_tables(title, labels, self.summary, tables.metric_columns),
            *format_comparison_tables(self.compared_pairs, self.comparisons),
            TextTable(f"Results are in {paths}", [], []),
        ]


class TrialsFailed(RuntimeError):
    """Raised by `train` when some trials raised an exception.

    The other trials ran to the end, and are in the attribute `results`. The attribute `failures`
    lists the trials that failed.
    """

    def __init__(self, results: Results, failures: list[Failure]) -> None:
        summary = f"{len(failures)} failed; the tracebacks are in {results.path / 'trials'}"
        super().__init__("\n".join([f"{summary}, as N.error.txt", *map(str, failures)]))
        self.results = results
        self.failures = failures
