"""Helpers that write marl-eval files."""

import json
from pathlib import Path

import numpy as np


def build_run(points):
    """Return a run's tests, from a dict that maps each step count to its return."""
    return {
        f"step_{index}": {"step_count": step_count, "return": [G]}
        for index, (step_count, G) in enumerate(points.items())
    }


def write_json(path, document):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(document))
    return path


def write_task(path, curves, environment="lab", task="task"):
    """Write one task. `curves` maps each algorithm to a list of `build_run` arguments by seed."""
    algorithms = {
        algorithm: {f"seed_{seed}": build_run(points) for seed, points in enumerate(runs)}
        for algorithm, runs in curves.items()
    }
    return write_json(path, {environment: {task: algorithms}})


def write_curves(path, curves, step_counts=(0, 100, 200), metric="return"):
    """Write several tasks. `curves` maps each (task, algorithm) to its G [trial, test].

    Each test has two episodes whose mean is G. `absolute_metrics` has a value that readers ignore.
    """
    tasks = {}
    for (task, algorithm), trials in curves.items():
        runs = tasks.setdefault(task, {}).setdefault(algorithm, {})
        for seed, curve in enumerate(np.asarray(trials, float).tolist()):
            runs[f"seed_{seed}"] = {"absolute_metrics": {metric: [1e9]}} | {
                f"step_{index}": {"step_count": step_count, metric: [G - 1, G + 1]}
                for index, (step_count, G) in enumerate(zip(step_counts, curve, strict=False))
            }
    return write_json(path, {"lab": tasks})
