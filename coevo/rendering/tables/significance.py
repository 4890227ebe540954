"""Formatting the significance tests between the rows of a summary."""

import numpy as np
import pandas as pd

from coevo.rendering.tables.text_table import (
    TextTable,
    format_mean_and_sem,
    format_number,
    select_number_format,
)
from coevo.results.significance import CurvePair

MAX_PRINTED_TESTS = 10


def format_comparison_tables(pairs: list[CurvePair], table: pd.DataFrame) -> list[TextTable]:
    """Return the t-tests as a text table, or a reference to comparisons.csv if there are many."""
    rows = []
    for (curve, other), test in zip(pairs, table.to_dict("records"), strict=True):
        if np.isnan(test["p"]):
            continue
        means = test["mean"], test["other_mean"]
        number_format = select_number_format(means, [test["sem"]])
        other_count = "" if test["test"] == "paired" else f" and {test['other_trials']}"
        row = [
            f"{curve.label} − {other.short_label}",
            str(test["trials"]) + other_count,
            " − ".join(format_number(mean, number_format) for mean in means),
            format_mean_and_sem(test["difference"], test["sem"], number_format),
            format_number(test["p_holm"], ".2g"),
            format_mean_and_sem(test["auc_difference"], test["auc_sem"], number_format),
            format_number(test["auc_p_holm"], ".2g"),
        ]
        rows.append(row)
    if len(rows) > MAX_PRINTED_TESTS:
        return [TextTable("The t-tests are in comparisons.csv.", [], [])]
    header = ["pair", "trials", "means", "difference", "p", "in AUC", "p"]
    title = f"{describe_tests(table)}, with Holm's correction"
    return [TextTable(title[0].upper() + title[1:], header, rows)] if rows else []


def describe_tests(table: pd.DataFrame) -> str:
    """Return the name of the tests in a table with the columns `test` and `p`."""
    tests = set(table["test"][table["p"].notna()])
    if "welch" not in tests:
        return "paired t-tests"
    if "paired" not in tests:
        return "Welch's t-tests"
    return "paired t-tests where seeds are shared and Welch's elsewhere"
