"""Measures the memory of `counterfactuals = "model"`, and how well its c agrees with simulation."""

import tracemalloc
from pathlib import Path

import numpy as np

import coevo

MODEL_OVERRIDES = {"fitness.counterfactuals": "model"}
SPEAKER_LISTENER_CONFIG = Path(__file__).with_name("speaker-listener.toml")


def print_accuracy(results):
    """Print the model's accuracy on each champion's held-out episodes, and the fraction of each
    trial's training episodes that were simulated instead."""
    accuracies = [
        champion.influence(episodes=16).model_accuracy for champion in results.champions()
    ]
    (result,) = results.condition_results
    fractions = [trial.fallbacks["simulation"][-1] for trial in result.included_trials]
    print("  accuracy", np.round(accuracies, 2), "simulated", np.round(fractions, 2))


def measure_megabytes(rover_count):
    """Return the checkpoint's size, the peak memory and coevo's estimate of it, all in MB.

    All the rovers sense each other.
    """
    box = {"box": [[0, 0], [50, 50]]}
    agents = {"rover": {"count": rover_count, "spawn": box, "senses": ["rover", "poi"]}}
    config = {
        "domain": {"steps": 10, "agents": agents, "pois": {"poi": {"count": 10, "spawn": box}}},
        "fitness": {"type": "D_IND", "influence": "causal"},
        "learner": {"population": 8, "episodes": 2},
    }
    trial = coevo.start(config, MODEL_OVERRIDES)
    tracemalloc.start()
    trial.step()
    trial.step()
    checkpoint_bytes = sum(array.nbytes for array in trial.save().values())
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    estimated_bytes = trial.setup.learner.estimate_memory(trial.setup)
    return np.array([checkpoint_bytes, peak_bytes, estimated_bytes]) / 1e6


measure_megabytes(3)  # this loads the kernels, whose memory is not the model's
for rover_count in 24, 48, 96:
    megabytes = measure_megabytes(rover_count).round(1)
    print(rover_count, "rovers: checkpoint, peak and estimate in MB", megabytes)

for config, trial_count, generation_count in ("pairs", 5, 60), (SPEAKER_LISTENER_CONFIG, 2, 10):
    output_directory = Path("runs/influence-model", Path(config).stem)
    overrides = MODEL_OVERRIDES | {"learner.generations": generation_count, "trials": trial_count}
    results = coevo.train(config, overrides, only=["causal"], out=output_directory, quiet=True)
    print(config, results.summary[["mean", "sem"]].to_string(index=False))
    print_accuracy(results)
