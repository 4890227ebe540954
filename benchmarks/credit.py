"""Times each fitness relative to G, by scenario and team size, on one core."""

import sys

from timing import (
    SPEED_CONFIG,
    make_entity_count_overrides,
    make_generation_benchmark,
    measure_best_times,
    pin_to_one_core,
)

FITNESSES = {
    "G": {"type": "G"},
    "D": {"type": "D"},
    "static": {"type": "D_IND", "sets": "static"},
    "dynamic": {"type": "D_IND", "sets": "dynamic"},
    "causal": {"type": "D_IND", "influence": "causal"},
    "D_IND+": {"type": "D_IND+"},
}
# "mingled" is speed.toml, in which all the agents share one area.
PAIR_COUNTS = {"pairs": (1, 6, 128), "crowd": (6, 48, 128), "mingled": (4, 16)}


def make_case(scenario, pair_count, fitness):
    if scenario == "mingled":
        return SPEED_CONFIG, make_entity_count_overrides(pair_count) | {"fitness": fitness}
    influencers = {"influencers": ["drone"]} if "sets" in fitness else {}
    return scenario, {"domain.copies": pair_count, "fitness": fitness | influencers}, "G"


pin_to_one_core()
for scenario in sys.argv[1:] or PAIR_COUNTS:
    for pair_count in PAIR_COUNTS[scenario]:
        # If every agent senses every other, causal influence costs the cube of the team's size.
        names = list(FITNESSES)[: 4 if scenario == "mingled" and pair_count > 4 else None]
        cases = [make_case(scenario, pair_count, FITNESSES[name]) for name in names]
        generation_count = 10 if pair_count <= 16 else 1
        benchmarks = [
            make_generation_benchmark(*case, generation_count=generation_count) for case in cases
        ]
        seconds = dict(zip(names, measure_best_times(benchmarks, rounds=5), strict=True))
        ratios = ", ".join(f"{name} {seconds[name] / seconds['G']:.2f}×" for name in names[1:])
        agent_step_count = 2 * pair_count * 64 * 8 * 50
        print(
            f"{scenario} {2 * pair_count:3} agents: G {seconds['G'] * 1e3:7.2f} ms; {ratios}; "
            f"ns per agent-step: G {seconds['G'] / agent_step_count * 1e9:.1f}, "
            f"dynamic {seconds['dynamic'] / agent_step_count * 1e9:.1f}",
            flush=True,
        )
