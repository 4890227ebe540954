"""Checks whether a diagnosis predicts which fitness wins, and whether D_IND is aligned with G.

Usage: diagnosis.py predict|aligned. `predict` reads the run of methods.toml, so run that first.
"""

import sys
from itertools import combinations

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import coevo

METHODS = "G", "D", "distance", "D_IND+"  # those that differ only in their fitness
MIN_GAP = 0.03  # a gap below this fraction of the better fitness's G counts as no clear winner


def compute_worst_measures(table):
    """Return each measure for the team's worst kind of agent, ignoring kinds with no swaps."""
    table = table[table["swaps"] > 0].fillna({"alignment": 0})
    worst = {
        "alignment": table["alignment"].min(),
        "1 − silence": 1 - table["silence"].max(),
        "sensitivity": table["sensitivity"].min(),
    }
    signal = (2 * table["alignment"] - 1).clip(lower=0) * (1 - table["silence"])
    return worst | {"all three": (signal * table["sensitivity"]).min()}


def diagnose_method(preset, method):
    run = coevo.load("runs/methods").select(method, {"world": preset})
    tables = {
        "before": coevo.diagnose(run.condition_results[0].record.settings).table,
        "after": run.diagnose().table,
    }
    results = {"final": run.summary["mean"].item(), "early": run.curves["mean"][1:4].mean()}
    return [
        {"preset": preset, "method": method, "when": when} | results | compute_worst_measures(table)
        for when, table in tables.items()
    ]


def format_agreement(rows, measure, result):
    """Return how often `measure` picks the winner, among pairs of fitnesses with a clear winner.

    A tie counts as half, so guessing gives 50%.
    """
    votes = [
        (1 + np.sign(np.nan_to_num(a[measure] - b[measure])) * np.sign(a[result] - b[result])) / 2
        for _, preset_rows in rows.groupby("preset")
        for a, b in combinations(preset_rows.to_dict("records"), 2)
        if abs(a[result] - b[result]) > MIN_GAP * max(a[result], b[result])
    ]
    return f"{np.mean(votes):.0%} of {len(votes)}"


def count_correct_picks(rows, measure):
    """Count the presets where `measure`'s top fitness ends within `MIN_GAP` of the best."""
    presets = [preset_rows for _, preset_rows in rows.groupby("preset")]
    return sum(
        preset_rows["final"][preset_rows[measure].idxmax()]
        >= (1 - MIN_GAP) * preset_rows["final"].max()
        for preset_rows in presets
    )


def print_predictions():
    rows = coevo.load("runs/methods").summary[["world", "condition"]].to_numpy()
    calls = (delayed(diagnose_method)(world, method) for world, method in rows if method in METHODS)
    diagnoses = pd.DataFrame([row for rows in Parallel(-1)(calls) for row in rows])
    print(diagnoses.round(3).to_string(index=False))
    print("| when | measure | first 3 tests | final G | final G, without D | picks |")
    for when, rows in diagnoses.groupby("when", sort=False):
        rows_without_D = rows[rows["method"] != "D"]
        for measure in "alignment", "1 − silence", "sensitivity", "all three":
            cells = [
                format_agreement(rows, measure, "early"),
                format_agreement(rows, measure, "final"),
            ]
            cells += [
                format_agreement(rows_without_D, measure, "final"),
                str(count_correct_picks(rows, measure)),
            ]
            print(f"| {when} | {measure} | {' | '.join(cells)} |")


def print_alignment(preset):
    """Print the drones' alignment. Under `fixed`, each always influences its copy's rover."""
    domain = coevo.build(preset, only="G").domain
    drones = (
        name for name, kind in zip(domain.names, domain.kinds, strict=True) if kind == "drone"
    )
    table = {name: [f"rover_{name.rpartition('_')[2]}"] for name in drones}
    fixed = {"fitness": {"type": "D_IND", "influence": "fixed", "table": table}}
    config = {"extends": preset, "conditions": {"fixed": fixed}, "learner": {"generations": 60}}
    names = ["fixed", "static", "dynamic", "causal"]
    run = coevo.train(config, only=names, out=f"runs/aligned/{preset}", quiet=True)
    diagnoses = {
        "before": coevo.diagnose(config, only=names, samples=2048),
        "after": run.diagnose(2048),
    }
    for when, diagnosis in diagnoses.items():
        rows = diagnosis.table.query("kind == 'drone'").set_index("condition").loc[names]
        cells = [f"{row.alignment:.3f} ({row.silence:.2f})" for row in rows.itertuples()]
        print(f"| `{preset}` | {when} | {' | '.join(cells)} |", rows["swaps"].min(), flush=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["predict"]:
        print_predictions()
    else:
        for preset in "pairs", "relay", "crowd":
            print_alignment(preset)
