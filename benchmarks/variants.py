"""Times each rover variant against the default, on speed.toml under D, on one core."""

from pathlib import Path

from timing import (
    SPEED_CONFIG,
    make_entity_count_overrides,
    make_generation_benchmark,
    measure_best_times,
    pin_to_one_core,
)

PLUGIN_FILE = Path(__file__).parents[1] / "examples/own_rover_parts.py"


def make_agent_overrides(**settings):
    return {f"agents.{kind}": settings for kind in ("rover", "drone")}


VARIANTS = {
    "heading": make_agent_overrides(motion="heading"),
    "pick": {"agents.rover": {"motion": "pick", "follows": "drone"}},
    "needs": {"agents.rover.needs": "drone"},
    "ranges": make_agent_overrides(sensor="ranges"),
    "max": {"aggregate": "max"},
    "exponential": {"falloff": "exponential"},
    "empty": {"empty": -1},
    "sensor noise": {"sensor_noise": 0.01},
    "action noise": {"action_noise": 0.1},
    **{name: {"pois.poi.worth": name} for name in ("mean-distance", "inverse-square", "binary")},
    "coupling 3": {"pois.poi.coupling": 3},
    "coupling by kind": {
        "agents.drone.captures": True,
        "pois.poi.coupling": {"rover": 2, "drone": 1},
    },
    "sum": {"score": "sum"},
    "random values": {"pois.poi.value": [1, 5]},
    "drift": {"pois.poi.drift": 0.3},
    "own worth": {"pois.poi.worth": f"{PLUGIN_FILE}:gaussian"},
    "own sensor": make_agent_overrides(sensor=f"{PLUGIN_FILE}:compass"),
    "own motion": make_agent_overrides(motion=f"{PLUGIN_FILE}:in_a_current"),
}

pin_to_one_core()
for name, variant in VARIANTS.items():
    ratios = []
    for pair_count in 4, 16:
        default = make_entity_count_overrides(pair_count) | {"fitness.type": "D"}
        changed = default | {f"domain.{key}": value for key, value in variant.items()}
        benchmarks = [
            make_generation_benchmark(SPEED_CONFIG, overrides, generation_count=16 // pair_count)
            for overrides in (default, changed)
        ]
        default_seconds, variant_seconds = measure_best_times(benchmarks)
        ratios.append(f"{variant_seconds / default_seconds:.2f}× with {2 * pair_count} agents")
    print(f"{name:18}{', '.join(ratios)}", flush=True)
