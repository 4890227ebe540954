"""Tables with a row per champion."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from coevo.results.dataframes import build_dataframe, build_key_columns
from coevo.results.metrics import assign_metric_columns

if TYPE_CHECKING:  # this is slow to import, and other tables do not need it
    from coevo.analysis.champion import Champion


def list_setting_columns(champions: list[Champion], swept_keys: list[str]) -> list[str]:
    """Return the settings that need a column: `swept_keys` and the overridden keys."""
    label_keys = (
        key
        for champion in champions
        for key in champion.stored_condition.overridden_result.label_settings
    )
    return list(dict.fromkeys([*swept_keys, *label_keys]))


def build_evaluation_table(
    champions: list[Champion], columns: list[str], test_seed: int | None, episodes: int | None
) -> pd.DataFrame:
    """Evaluate each champion, and return the table of `Results.evaluate`.

    Its `attrs["metrics"]` maps each metric to its column.
    """
    rows = []
    metric_means = []
    for champion in champions:
        episode_table = champion.evaluate_metrics(test_seed, episodes)
        means = {name: float(episode_table[name].to_numpy().mean()) for name in episode_table}
        rows.append(
            build_key_columns(champion.stored_condition.overridden_result, columns)
            | {"trial": champion.trial, "final": champion.final, "G": means.pop("G")}
            | champion.capture_rates(test_seed, episodes).add_prefix("captured:").to_dict()
        )
        metric_means.append(means)
    table = build_dataframe(rows)
    metrics = pd.DataFrame(metric_means, dtype=float)
    metric_columns = assign_metric_columns(metrics.columns, table.columns)
    table = table.join(metrics.rename(columns=metric_columns))
    table.attrs["metrics"] = metric_columns
    return table
