"""Measures the share of a suite's generation that the rover domain's metrics take, in CPU time."""

import time

import coevo
from coevo.learners import evaluation

WORLDS = "pairs", "crowd", "relay", "mirror", "coupled", "compass", "scatter", "depots"
GENERATION_COUNT = 60
compute_metrics = evaluation.compute_checked_metrics
metric_seconds = []


def compute_timed_metrics(trajectory):
    start_time = time.process_time()
    metrics = compute_metrics(trajectory)
    metric_seconds.append(time.process_time() - start_time)
    return metrics


evaluation.compute_checked_metrics = compute_timed_metrics
for world in WORLDS:
    trial = coevo.start("suite", only="G", world=world)
    trial.step()  # loads the kernels
    metric_seconds.clear()
    start_time = time.process_time()
    for _ in range(GENERATION_COUNT):
        trial.step()
    generation_ms = 1e3 * (time.process_time() - start_time) / GENERATION_COUNT
    metric_ms = 1e3 * sum(metric_seconds) / GENERATION_COUNT
    print(
        f"{world:8} generation {generation_ms:6.2f} ms, metrics {metric_ms:5.3f} ms, "
        f"{metric_ms / generation_ms:.1%}"
    )
