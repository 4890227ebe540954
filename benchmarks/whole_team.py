"""Compares coevo with evosax: the episodes and seconds to 0.9 of the upper bound on `pairs`.

evosax evolves the whole team as one genome under G, on coevo's rollouts. Each of its strategies
gets coevo's scaling, without which none reaches 0.9, and the step size that did best on seeds 100
and 101.

Usage: whole_team.py COPIES GENERATIONS TRIALS. Episodes are counted using all cores, and seconds
are then timed on one core.
"""

import sys

import numpy as np
from joblib import Parallel, delayed
from timing import measure_best_times, pin_to_one_core

import coevo
from coevo.learners.assignment import SubpopulationAssignment
from coevo.learners.scaling import Scaling

STEP_SIZES = 0.05, 0.1, 0.2, 0.4, 0.8
COEVO_METHODS = ["G", "shared", "dynamic", "causal"]
TEAM_COUNT = 64
SPAWN_COUNT = 8
TEST_EVERY = 5


class EvosaxTrial(coevo.Trial):
    """A trial in which the evosax strategy called `name` evolves the team as one genome."""

    def __init__(self, setup, trial_index, name, step_size, rate):
        import jax
        import optax
        from evosax import algorithms

        super().__init__(setup, trial_index)
        self.rng = self.stream(0)
        roster = setup.domain.roster
        assignment = SubpopulationAssignment(setup, [[index] for index in range(len(roster))])
        self.scaling = Scaling(setup, assignment)
        random_genomes = self.rng.uniform(-1, 1, (len(roster), 16, setup.genes)).astype(np.float32)
        self.episodes += self.scaling.calibrate_if_due(1, random_genomes, self.stream)
        initial_team = self.scaling.scale_initial_genomes(random_genomes)[:, 0]
        sizes = np.array([setup.policy.genome_size(agent) for agent in roster])
        self.gene_mask = np.arange(setup.genes) < sizes[:, None]
        options = {"optimizer": optax.adam(rate * step_size), "std_schedule": lambda _: step_size}
        self.strategy = getattr(algorithms, name)(
            TEAM_COUNT, initial_team[self.gene_mask], **options if rate else {}
        )
        parameters = self.strategy.default_params
        self.parameters = parameters if rate else parameters.replace(std_init=step_size)
        self.key = jax.random.key(self.rng.integers(2**31))
        self.state = self.strategy.init(self.key, initial_team[self.gene_mask], self.parameters)
        self.split_key = jax.jit(lambda key: tuple(jax.random.split(key, 3)))

    def decode_teams(self, genomes):
        teams = np.zeros((len(genomes), *self.gene_mask.shape), np.float32)
        teams[:, self.gene_mask] = genomes
        return self.scaling.decode_genomes(np.ascontiguousarray(teams.swapaxes(0, 1)))

    def step(self):
        self.steps += 1
        self.key, ask_key, tell_key = self.split_key(self.key)
        genomes, state = self.strategy.ask(ask_key, self.state, self.parameters)
        G = self.score(self.decode_teams(genomes), self.setup.domain.spawn(self.rng, SPAWN_COUNT)).G
        self.state, _ = self.strategy.tell(tell_key, genomes, -G, state, self.parameters)
        if self.steps % TEST_EVERY == 0:
            self.test(self.decode_teams(self.state.mean[None])[:, 0])

    snapshot = restore = None


def start_trial(method, copy_count, seed=0, trial_index=0):
    overrides = {"domain.copies": copy_count, "seed": seed, "learner.generations": 10**6}
    if method in COEVO_METHODS:
        overrides["learner.test_every"] = TEST_EVERY
        overrides["learner.shared_genomes"] = method == "shared"
        condition = "G" if method == "shared" else method
        return coevo.start("pairs", overrides, only=condition, trial=trial_index)
    return EvosaxTrial(coevo.build("pairs", overrides, only="G"), trial_index, *method)


def train_to_target(method, copy_count, generation_count, seed=0, trial_index=0):
    """Return the generations and episodes to reach 0.9 of the upper bound, and the last share.

    The first two are infinite if the trial never reaches 0.9.
    """
    trial = start_trial(method, copy_count, seed, trial_index)
    for _ in range(generation_count // TEST_EVERY):
        for _ in range(TEST_EVERY):
            trial.step()
        if (share := trial.records["curve.G"][-1] / copy_count) >= 0.9:
            return trial.steps, trial.episodes, share
    return np.inf, np.inf, share


def tune_strategy(name, copy_count, generation_count):
    """Return the (name, step size, rate) that reaches 0.9 soonest, or else ends highest."""
    rates = (0.2, 0.6) if name == "Open_ES" else (0,)  # Adam's rate, as a fraction of the step size
    candidates = [(name, step_size, rate) for step_size in STEP_SIZES for rate in rates]
    calls = (
        delayed(train_to_target)(candidate, copy_count, generation_count, seed)
        for candidate in candidates
        for seed in (100, 101)
    )
    generation_counts, _, shares = np.reshape(Parallel(-1)(calls), (len(candidates), 2, 3)).T
    return candidates[
        np.lexsort(
            [-shares.mean(axis=0), generation_counts.clip(max=generation_count).mean(axis=0)]
        )[0]
    ]


def time_generations(methods, copy_count):
    pin_to_one_core()
    trials = [start_trial(method, copy_count) for method in methods]
    benchmarks = [(lambda trial=trial: [trial.step() for _ in range(10)], 10) for trial in trials]
    return measure_best_times(benchmarks)


def main(copy_count, generation_count, trial_count):
    strategies = "SNES", "Sep_CMA_ES", "Open_ES"
    methods = COEVO_METHODS + [
        tune_strategy(name, copy_count, generation_count // 3) for name in strategies
    ]
    median_generations = []
    for method in methods:
        results = Parallel(-1)(
            delayed(train_to_target)(method, copy_count, generation_count, 0, trial_index)
            for trial_index in range(trial_count)
        )
        generations, episodes, share = np.median(results, axis=0)
        median_generations.append(generations)
        success_count = np.isfinite(results)[:, 0].sum()
        print(
            f"{method}: {success_count} of {trial_count} reach 0.9; medians: "
            f"{generations:.0f} generations, {episodes:,.0f} episodes, last share {share:.2f}",
            flush=True,
        )
    times = time_generations(methods, copy_count)
    for method, generations, seconds in zip(methods, median_generations, times, strict=True):
        total_seconds = generations * seconds
        print(f"{method}: {seconds * 1e3:.1f} ms a generation, {total_seconds:.2f} s to 0.9")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
