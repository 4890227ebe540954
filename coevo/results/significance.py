"""Significance tests between the rows of a summary."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations, pairwise, product

import numpy as np
import pandas as pd

from coevo.config.conditions import is_domain_key
from coevo.config.text import format_toml_value
from coevo.results import statistics
from coevo.results.curves import Curve, compute_common_episode_range
from coevo.results.dataframes import build_dataframe, build_key_columns
from coevo.results.grouping import find_sweep_axes, group_by, group_by_condition

MAX_ALL_PAIRS_SIZE = 12  # with up to this many conditions or swept values, every pair is compared
_TEST_COLUMNS = "difference", "sem", "p"
CurvePair = tuple[Curve, Curve]


def list_compared_pairs(curves: list[Curve], columns: list[str]) -> list[CurvePair]:
    """Return the pairs of rows to test against each other.

    Within each world, these are the sweep points of one condition that differ along one axis, and
    different conditions at the same point. Both rows must measure G on the same scale.
    """
    domain_keys = list(filter(is_domain_key, columns))
    finished = (curve for curve in curves if curve.is_done)
    pairs: list[CurvePair] = []
    for world_curves in group_by(finished, lambda curve: curve.record.world_name):
        conditions = group_by_condition(world_curves)
        for index, condition_curves in enumerate(conditions):
            pairs += _iter_pairs_along_axes(condition_curves)
            if index == 0 or len(conditions) <= MAX_ALL_PAIRS_SIZE:
                for other_curves in conditions[index + 1 :]:
                    pairs += _iter_pairs_at_shared_points(
                        condition_curves, other_curves, domain_keys
                    )
    return [
        (curve, other)
        for curve, other in pairs
        if curve.record.measure.label == other.record.measure.label
        and curve.record.upper_bound == other.record.upper_bound
    ]


def _iter_pairs_along_axes(curves: list[Curve]) -> Iterator[CurvePair]:
    """Yield the pairs of one condition's sweep points that differ along one axis only."""
    keys = [axis[0] for axis in find_sweep_axes(curves)]
    for key in keys:
        for line in _group_by_values(curves, [other for other in keys if other != key]).values():
            yield from combinations(line, 2) if len(line) <= MAX_ALL_PAIRS_SIZE else pairwise(line)


def _iter_pairs_at_shared_points(
    curves: list[Curve], other_curves: list[Curve], domain_keys: list[str]
) -> Iterator[CurvePair]:
    """Yield the pairs of rows, one from each condition, that agree on their shared swept keys.

    If either condition sweeps one of `domain_keys`, the rows must agree on that key too.
    """
    keys = set(curves[0].varying_keys)
    other_keys = set(other_curves[0].varying_keys)
    common_domain_keys = {
        key
        for key in domain_keys
        if None not in (curves[0].record.get_setting(key), other_curves[0].record.get_setting(key))
    }
    shared_keys = sorted((keys & other_keys) | (common_domain_keys & (keys | other_keys)))
    others_by_point = _group_by_values(other_curves, shared_keys)
    for point, rows in _group_by_values(curves, shared_keys).items():
        other_rows = others_by_point[point]
        if len(rows) * len(other_rows) <= MAX_ALL_PAIRS_SIZE**2:
            yield from product(rows, other_rows)
        else:
            yield from product(rows[:1], other_rows)
            yield from product(rows[1:], other_rows[:1])


def _group_by_values(curves: Iterable[Curve], keys: list[str]) -> dict[str, list[Curve]]:
    groups = defaultdict(list)
    for curve in curves:
        groups[format_toml_value([curve.record.get_setting(key) for key in keys])].append(curve)
    return groups


def _compute_mean_length(curve: Curve) -> int:
    return round(float(np.mean([trial.steps[-1] for trial in curve.included_trials])))


def compare_rows(
    curve: Curve, other: Curve, episode_range: tuple[float, float]
) -> tuple[statistics.TTestResult, statistics.TTestResult]:
    """Return the t-tests of two rows' final G, and of their areas over `episode_range`."""
    finals = []
    areas = []
    for row in curve, other:
        finals.append(dict(zip(map(row.get_seed, row.included_trials), row.finals, strict=True)))
        seeds = map(row.get_seed, row.trials_from_start)
        areas.append(dict(zip(seeds, row.compute_aucs(*episode_range), strict=True)))
    return statistics.compare_samples(*finals), statistics.compare_samples(*areas)


def build_comparisons_table(pairs: list[CurvePair], columns: list[str]) -> pd.DataFrame:
    """Return the t-tests of each pair.

    The final G is tested with each row at its own length. The area under the curve is tested over
    the range of training episodes that both rows cover.
    """
    rows = []
    for curve, other in pairs:
        episode_range = compute_common_episode_range([curve, other])
        final_test, area_test = compare_rows(curve, other, episode_range)
        row = build_key_columns(curve, columns) | build_key_columns(other, columns, "other_")
        del row["other_world"]
        row |= {"steps": _compute_mean_length(curve), "other_steps": _compute_mean_length(other)}
        row |= final_test._asdict()
        row |= {f"auc_{name}": getattr(area_test, name) for name in _TEST_COLUMNS}
        rows.append(row)
    names = ["world", "condition", *columns]
    names += [f"other_{name}" for name in ("condition", *columns)]
    names += ["trials", "steps", "other_steps", "mean", "other_mean"]
    names += [prefix + name for prefix in ("", "auc_") for name in (*_TEST_COLUMNS, "p_holm")]
    table = build_dataframe(rows, [*names, "test", "other_trials"])
    for prefix in "", "auc_":
        p_values = table[f"{prefix}p"].to_numpy(float)
        table[f"{prefix}p_holm"] = statistics.apply_holm_correction(p_values)
    return table
