"""Times a generation under `gru` and under `mlp`, each with its default settings."""

from timing import make_generation_benchmark, measure_best_times, pin_to_one_core


def make_benchmark(preset, fitness, policy):
    overrides = {"fitness.type": fitness, "policy.type": policy, "learner.generations": 1000}
    return make_generation_benchmark(preset, overrides | {"learner.optimiser": "adaptive"}, "G")


if __name__ == "__main__":
    pin_to_one_core()
    print("| world | fitness | mlp, ms | gru, ms | ratio |\n| --- | --- | --- | --- | --- |")
    for preset in "pairs", "coupled", "compass":
        for fitness in "G", "D_IND+":
            mlp_seconds, gru_seconds = measure_best_times(
                [make_benchmark(preset, fitness, policy) for policy in ("mlp", "gru")], rounds=3
            )
            print(
                f"| `{preset}` | {fitness} | {1000 * mlp_seconds:.1f} | {1000 * gru_seconds:.1f} "
                f"| {gru_seconds / mlp_seconds:.1f} |"
            )
