"""Times a whole generation of speed.toml, under `ga` and the default optimiser, against the JAX
baseline, on one core."""

from timing import (
    SPEED_CONFIG,
    make_entity_count_overrides,
    make_generation_benchmark,
    measure_best_times,
    pin_to_one_core,
)

pin_to_one_core()  # before JAX sizes its thread pool

import jax_baseline  # noqa: E402

DEFAULT_OPTIMISER = {"learner.optimiser": "adaptive", "learner.episodes": "auto"}

for pair_count in 1, 4, 16:
    jax_benchmarks = [jax_baseline.make_benchmark(pair_count, unroll) for unroll in (True, False)]
    overrides = make_entity_count_overrides(pair_count)
    generation_count = max(10, 40 // pair_count)
    benchmarks = [
        make_generation_benchmark(SPEED_CONFIG, overrides | learner, None, generation_count)
        for learner in ({}, DEFAULT_OPTIMISER)
    ]
    ga_seconds, default_seconds, *jax_times = measure_best_times(benchmarks + jax_benchmarks, 15)
    jax_seconds = min(jax_times)
    cells = [
        f"{name} {seconds * 1e3:6.2f} ms, {jax_seconds / seconds:.2f}× as fast"
        for name, seconds in {"ga": ga_seconds, "default": default_seconds}.items()
    ]
    print(f"{2 * pair_count:3} agents: JAX {jax_seconds * 1e3:6.2f} ms; {'; '.join(cells)}")
