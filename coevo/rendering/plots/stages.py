"""Finding the stages of a curriculum, and where each stage begins on their common x axis."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coevo.results.condition_results import ConditionResult
from coevo.results.curves import Curve
from coevo.storage import checkpoints, lineage


class Stage(NamedTuple):
    """A curve, and its x offset: the total length of training in the earlier stages."""

    curve: Curve
    start: float


def build_stage_sequences(
    curves: Sequence[Curve], loaded_rows: Sequence[ConditionResult], axis: str
) -> list[list[Stage]]:
    """Return, for each curve, its earlier stages followed by the curve itself.

    A stage that is in `loaded_rows` but not in `curves` still offsets the later stages.
    """
    curves_by_key = {_get_row_key(curve): curve for curve in curves}
    sequences = []
    for curve in curves:
        rows: list[ConditionResult] = [curve]
        while source := _find_source_row(rows[0], loaded_rows, [row.source for row in rows]):
            rows.insert(0, source)
        lengths = [
            np.mean([getattr(trial, axis)[-1] for trial in row.included_trials])
            for row in rows[:-1]
        ]
        starts = zip(map(_get_row_key, rows), np.cumsum([0, *lengths]).tolist(), strict=True)
        sequences.append(
            [Stage(curves_by_key[key], start) for key, start in starts if key in curves_by_key]
        )
    return sequences


def _get_row_key(result: ConditionResult) -> tuple[Any, ...]:
    return result.source, result.record.key


def _find_source_row(
    target: ConditionResult, loaded_rows: Sequence[ConditionResult], excluded_sources: list[Path]
) -> ConditionResult | None:
    """Return the loaded row that `target` was warm-started from, or None.

    The stored path depends on the run's working directory, so only the directory's name is
    compared. The team's digest then identifies the row, and shows that the run has not changed.
    """
    if not (target.run_directory and target.record.has_warm_start):
        return None
    source_name = lineage.get_source_path(target.record).resolve().name
    candidates = [
        row
        for row in loaded_rows
        if row.source not in excluded_sources and row.source.resolve().name == source_name
    ]
    if not candidates:
        return None
    trial_index = target.included_trials[0].number
    warm_start_path = target.run_directory.get_warm_start_path(target.record, trial_index)
    digest = _compute_champion_digest(warm_start_path)
    # Two rows can end with the same team, so prefer the row with the target's name.
    for row in sorted(candidates, key=lambda row: row.record.name != target.record.name):
        if digest and any(
            trial.number == trial_index and _compute_champion_digest(trial.path) == digest
            for trial in row.included_trials
        ):
            return row
    logging.getLogger("coevo").warning(
        "%s no longer contains the teams that %s started from, so that curve begins at 0",
        candidates[0].source,
        target.label,
    )
    return None


def _compute_champion_digest(path: Path) -> str | None:
    checkpoint = checkpoints.try_load_checkpoint(path, "its stage is ignored", "state/champion")
    if checkpoint and "champion" in checkpoint.state:
        return lineage.compute_team_digest(checkpoint)
    return None
