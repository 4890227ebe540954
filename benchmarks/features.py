"""Times a generation under each feature against one under the defaults, on one core.

The world is features.toml, with 5 and with 60 agents. Arguments select features by name.
"""

import sys
from pathlib import Path

from threadpoolctl import threadpool_limits
from timing import measure_best_times, pin_to_one_core

import coevo

CONFIG = Path(__file__).with_name("features.toml")
TORCH_MODULE = f"{Path(__file__).parents[1] / 'examples' / 'torch_policy.py'}:network"
FITNESSES = "L", "D", "D++", "Shapley", "D_IND", "D_IND+", "D_RESIM", "D_MODEL"
OVERRIDES_BY_FEATURE = {
    **{name: {"fitness.type": name} for name in FITNESSES},
    "causal": {"fitness.type": "D_IND", "fitness.influence": "causal"},
    **{name: {"learner.optimiser": name} for name in ("ga", "es", "cma")},
    "shared": {"learner.shared_genomes": True},
    "shared-id": {"learner.shared_genomes": True, "policy.agent_id": True},
    "pooled": {"learner.pooled": True},
    "partial": {"learner.pooled": "partial"},
    "hall_of_fame": {"learner.hall_of_fame": True},
    "gru": {"policy.type": "gru"},
    "torch": {"policy.type": "torch", "policy.module": TORCH_MODULE},
    "ppo": {"learner.type": "ppo"},
}

pin_to_one_core()
for feature in sys.argv[1:] or OVERRIDES_BY_FEATURE:
    cells = []
    for copy_count in 1, 12:
        trials = [
            coevo.start(CONFIG, {"domain.copies": copy_count} | overrides)
            for overrides in ({}, OVERRIDES_BY_FEATURE[feature])
        ]
        with threadpool_limits(1):  # as in training; it must follow the import of torch
            default_seconds, seconds = measure_best_times([(trial.step, 1) for trial in trials], 6)
        cells.append(
            f"{5 * copy_count} agents {1e3 * seconds:7.1f} ms, {seconds / default_seconds:6.2f}×"
        )
    print(f"{feature:12}", " | ".join(cells), flush=True)
