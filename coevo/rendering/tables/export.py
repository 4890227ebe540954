"""Results as text for other programs: the summary for a paper, and the tests for marl-eval."""

from collections.abc import Sequence

from coevo.core.files import encode_csv
from coevo.formats import marl_eval
from coevo.rendering.tables.statistic_selection import resolve_statistics
from coevo.rendering.tables.summary import (
    Labels,
    format_publication_table,
    format_row_name,
    get_columns_by_statistic,
)
from coevo.rendering.tables.text_table import apply_user_label, to_plain_text
from coevo.results.grouping import resolve_method_names
from coevo.results.summary import build_summary_table
from coevo.results.tidy import ResultTables
from domains.core.errors import InputError


def format_summary(
    tables: ResultTables, format: str, share: bool, labels: Labels, show: Sequence[str] | None
) -> str:
    """Return the statistics in `show`, or the default ones, as "csv", "latex" or "markdown"."""
    columns = get_columns_by_statistic()
    selected = [columns[name] for name in resolve_statistics(show, columns)]
    summary = build_summary_table(tables, share)
    if format == "csv":
        if selected:
            summary = summary[["world", "condition", *tables.swept_keys, *selected]]
        names = [to_plain_text(format_row_name(row, labels)) for row in tables.condition_results]
        worlds = [to_plain_text(apply_user_label(name, labels)) for name in summary["world"]]
        summary = summary.assign(world=worlds, condition=names)
        return encode_csv(summary.rename(columns=labels)).decode()
    table = format_publication_table(
        tables.condition_results, summary, tables.swept_keys, share, labels, selected
    )
    return table.to_latex() if format == "latex" else table.to_markdown()


def format_marl_eval_json(tables: ResultTables, share: bool, labels: Labels) -> str:
    """Return every test of every finished trial as JSON in marl-eval's format.

    An imported trial keeps its identity, and a run's trials join a task that matches their world.
    """
    finished = [curve for curve in tables.curve_list if curve.is_done]
    imported = {
        row.task: trial.record for row in finished for trial in row.included_trials if trial.record
    }
    records: dict[tuple[str, ...], marl_eval.TrialRecord] = {}
    for curve, method in zip(finished, resolve_method_names(finished), strict=True):
        divisor = curve.upper_bound if share else 1
        for trial in curve.included_trials:
            record = curve.export_trial(trial)
            task_record = trial.record or imported.get(curve.task, record)
            record = record._replace(
                environment=task_record.environment,
                task=labels.get(curve.task_name, task_record.task),
                algorithm=labels.get(method, method),
                G=record.G / divisor,
            )
            if records.setdefault(record.key, record) is not record:
                raise InputError(
                    f"two rows would both be {record.algorithm} in {record.task}; give them "
                    "different `labels`, or leave one out"
                )
    if not records:
        raise InputError("no trial has finished, so there is nothing to write")
    return marl_eval.format_trials(list(records.values()))
