"""Times speed.toml with 8 agents under one change at a time, to find slow cases, on one core."""

from timing import (
    SPEED_CONFIG,
    make_entity_count_overrides,
    make_generation_benchmark,
    measure_best_times,
    pin_to_one_core,
)

CHANGES = [
    {},
    *({"learner.population": size} for size in (10, 50, 1000)),
    *({"learner.episodes": count} for count in (1, 2, 64)),
    {"policy.hidden": [32, 32]},
    {"domain.sectors": 8},
    {"domain.aggregate": "mean"},
    {"domain.pois.poi.count": 200},
    {"domain.pois.poi.count": 200, "fitness.type": "D_IND"},
    {"domain.pois.poi.vanishes": True},
    *({"domain.pois.poi.coupling": 3, "fitness.type": name} for name in ("G", "D", "D_IND", "D++")),
    {"fitness.type": "L"},
    *({"fitness.type": "D_IND", "fitness.credit": rule} for rule in ("sole", "strongest")),
]

pin_to_one_core()
for change in CHANGES:
    benchmark = make_generation_benchmark(SPEED_CONFIG, make_entity_count_overrides(4) | change)
    (seconds,) = measure_best_times([benchmark], rounds=2)
    step_count = 8 * 50 * change.get("learner.population", 64) * change.get("learner.episodes", 8)
    rate = step_count / seconds / 1e6
    print(f"{seconds * 1e3:7.2f} ms {rate:6.1f} million agent-steps/s  {change}")
