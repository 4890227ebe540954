"""Filtering condition results by `only`, `where` and `trial`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from coevo.config.text import format_toml_value, format_value
from coevo.results.condition_results import ConditionResult
from domains.core.errors import InputError, check_choices, suggest_choice


def select_results(
    results: list[ConditionResult],
    only: Sequence[str] | None,
    where: Mapping[str, Any] | None,
    trial: int | None,
) -> list[ConditionResult]:
    """Filter results by condition (`only`), setting (`where`) and trial index.

    A result that lacks a setting in `where` is kept, and is marked as a baseline.
    """
    check_choices("`only`", only or [], (result.record.name for result in results), "condition")
    results = [result for result in results if not only or result.record.name in only]
    for key, requested in (where or {}).items():
        results = _select_by_setting(results, key, requested)
    return results if trial is None else _select_trial(results, trial)


def _select_by_setting(
    results: list[ConditionResult], key: str, requested: Any
) -> list[ConditionResult]:
    values = [result.record.get_setting(key) for result in results]
    if all(value is None for value in values):
        swept_keys = sorted({swept for result in results for swept in result.record.swept})
        raise InputError(f"`where` {key}: no such setting; {suggest_choice(key, swept_keys)}")
    if key == "world":
        requested = format_value(requested)  # a world's name may have been parsed as a number
    # TOML text distinguishes true from "true", and equates 1 with 1.0.
    requested_text = format_toml_value(requested)
    texts = [None if value is None else format_toml_value(value) for value in values]
    if requested_text not in texts:
        choices = ", ".join(dict.fromkeys(filter(None, texts)))
        raise InputError(
            f"`where` {key}: no row has the value {requested_text}; choices: {choices}"
        )
    return [
        replace(result, is_baseline=True) if text is None else result
        for result, text in zip(results, texts, strict=True)
        if text in (None, requested_text)
    ]


def _select_trial(results: list[ConditionResult], trial_index: int) -> list[ConditionResult]:
    tested_indices = {trial.number for result in results for trial in result.trials if len(trial.G)}
    check_choices("`trial`", [str(trial_index)], map(str, sorted(tested_indices)), "trial")
    rows = (
        replace(result, trials=[trial for trial in result.trials if trial.number == trial_index])
        for result in results
    )
    # An imported row has no source apart from its trials, so it is dropped with them.
    return [row for row in rows if row.run_directory or row.trials]
