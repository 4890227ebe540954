"""Overrides and helpers that the fitness tests share."""

from types import SimpleNamespace

import numpy as np

import coevo
from coevo.config.study import resolve_study
from coevo.policies.mlp import MLP
from tests.support import (
    build_setup,
    make_random_genomes,
    run_rollout,
)

CAUSAL_OVERRIDES = {"fitness.type": "D_IND", "fitness.influence": "causal"}
MODEL_OVERRIDES = CAUSAL_OVERRIDES | {"fitness.counterfactuals": "model"}
NARROWING_OVERRIDES = CAUSAL_OVERRIDES | {
    "fitness.influence": "narrowing",
    "fitness.narrow_after": 3,
}


def run_generations(config, generation_count, overrides=None, only=None):
    """Return a new trial after `generation_count` generations."""
    trial = coevo.start(config, overrides, only=only)
    for _ in range(generation_count):
        trial.step()
    return trial


def compute_credit(config, seed=0, **fitness):
    """Return a rollout in the domain of `config`, and its credit under the `fitness` settings."""
    setup = build_setup(config | {"fitness": fitness})
    rollout = run_rollout(setup, seed=seed)
    return rollout, setup.fitness.credit(rollout)


def build_shaping(**fitness):
    """Return the `Shaping` of a `[fitness]` table, without checking it against any learner."""
    config = {"domain": {"type": "beach"}, "fitness": fitness}
    return resolve_study(config, check=False).conditions[0].setup.fitness


def roll_out_random_teams(domain, teams=4, episodes=2, seed=0, **options):
    """Roll out linear policies in `domain`, which is a `[domain]` table or a Domain.

    The teams' weights differ in scale, so that their episodes can differ in length.
    """
    if isinstance(domain, dict):
        domain = build_setup({"domain": domain}).domain
    setup = SimpleNamespace(domain=domain, policy=MLP(hidden=[]))
    scales = np.resize(np.float32([1, 3, 0.1, 0.3]), (teams, 1))
    return run_rollout(setup, make_random_genomes(setup, teams) * scales, episodes, seed, **options)


def run_next_rollout(trial):
    trial.steps += 1
    genomes = trial.scaling.decode_genomes(trial.genomes)
    return run_rollout(trial.setup, genomes, episodes=8, **trial.get_rollout_context())
