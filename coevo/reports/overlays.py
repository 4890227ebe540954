"""Matching other tools' curves to a run's worlds, for the `overlay` of `Results.plot_curves`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from coevo.formats.curve_files import ExternalCurve, drop_duplicate_curves, is_csv_source
from coevo.formats.marl_eval import normalise_name
from coevo.results.condition_results import ConditionResult
from coevo.results.imported_rows import check_tasks, list_world_rows, match_task


def split_sources(overlay: str | Path | Sequence[str | Path]) -> tuple[list[Path], list[Path]]:
    """Return the CSV files in `overlay`, and its marl-eval files and directories."""
    paths = list(map(Path, [overlay] if isinstance(overlay, str | Path) else overlay))
    csv_files = list(filter(is_csv_source, paths))
    return csv_files, [path for path in paths if path not in csv_files]


def check_task_names(
    tasks: Mapping[str, str], rows: list[ConditionResult], curves: list[ExternalCurve]
) -> None:
    """Raise InputError unless each key of `tasks` names a task of an imported row or a curve."""
    records = [trial.record for row in rows for trial in row.trials if trial.record]
    imported_tasks = [(record.environment, record.task) for record in records]
    imported_tasks += [(curve.environment, curve.world) for curve in curves]
    check_tasks(tasks, imported_tasks)


def match_curves(
    curves: list[ExternalCurve], rows: list[ConditionResult], tasks: Mapping[str, str]
) -> list[ExternalCurve]:
    """Return the distinct CSV curves, each with the name of the run's world that it matches."""
    world_rows = list_world_rows([row for row in rows if row.run_directory])
    return drop_duplicate_curves(_match_curve(curve, world_rows, tasks) for curve in curves)


def _match_curve(
    curve: ExternalCurve, world_rows: list[ConditionResult], tasks: Mapping[str, str]
) -> ExternalCurve:
    """Return a CSV curve with the name of the run's world that its task matches, if any."""
    is_mapped = normalise_name(curve.world) in map(normalise_name, tasks)
    if not (curve.world and (curve.environment or is_mapped)):
        return curve
    if world_row := match_task(curve.environment, curve.world, world_rows, tasks):
        return curve._replace(world=world_row.task_name)
    return curve._replace(world=f"{curve.environment}/{curve.world}")
