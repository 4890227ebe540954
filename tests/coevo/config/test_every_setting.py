"""Every setting of a built-in component changes what a trial does."""

import numpy as np
import pytest

import coevo
from examples.own_rover_parts import gaussian, in_a_current
from tests.builtin_models import MODELS
from tests.support import run_trial

SPAWN = {"box": [[20, 20], [30, 30]]}
ROVERS = {
    "domain": {
        "steps": 8,
        "copies": 2,
        "agents": {
            "rover": {"spawn": SPAWN, "count": 2, "senses": ["rover", "drone"]},
            "drone": {"spawn": SPAWN, "count": 2, "senses": ["rover", "poi"], "captures": False},
        },
        "pois": {"poi": {"spawn": SPAWN}, "other": {"spawn": SPAWN, "kind": "poi"}},
    },
    "learner": {"generations": 4, "population": 12, "episodes": 2, "test_every": 2},
}
TABULAR = {"learner": {"type": "q-learning", "episodes": 30, "log_every": 5}}
BEACH = TABULAR | {
    "domain": {"type": "beach", "agents": 50, "steps": 2},
    "fitness": {"type": "DRiP"},
}
GRID = TABULAR | {"domain": {"type": "gridworld", "steps": 9}, "fitness": {"type": "DRiP"}}
PPO = {"learner.type": "ppo", "learner.budget": 1, "learner.batch_size": 512, "domain.steps": 2}
INDIRECT = {"fitness.type": "D_IND"}
CAUSAL = INDIRECT | {"fitness.influence": "causal", "fitness.causal_threshold": 0.01}
BLEND = {"learner.crossover": "cxBlend", "learner.crossover_args.alpha": 0.1}
SHUFFLE = {"learner.mutation": "mutShuffleIndexes", "learner.mutation_args.indpb": 0.1}
DOUBLE_TOURNAMENT_ARGS = {"fitness_size": 2, "parsimony_size": 1, "fitness_first": True}
FLOCK = {"domain.agents.rover.behaviour": "flock", "domain.agents.rover.motion": "heading"}
NOISE = {"sensor_noise": 0.1, "action_noise": 0.1}
SENSING = {"speed": 2, "sectors": 3, "falloff": "linear", "aggregate": "mean"}

# Each row has a config, the overrides that it needs first, a table, and new values for some of that
# table's settings.
CHANGES = [
    (ROVERS, {}, "", {"seed": 1}),
    (ROVERS, {}, "policy", {"agent_id": True}),
    (ROVERS, {}, "domain", SENSING | {"steps": 9, "size": [31, 31], "copies": 3}),
    (ROVERS, {}, "domain", {"copy_offset": [9, 0], "score": "final", "min_distance": 2}),
    (ROVERS, {}, "domain.agents.rover", SENSING | {"spawn": {"at": [25, 25]}, "count": 3}),
    (ROVERS, {}, "domain.agents.rover", {"senses": ["poi"], "sensor_radius": 4}),
    (ROVERS, {}, "domain.agents.rover", {"sensor_gain": 3}),
    (ROVERS, {}, "domain.agents.rover", {"bounds": [[20, 20], [30, 30]], "behaviour": "follow"}),
    (ROVERS, {}, "domain.agents.drone", {"captures": True, "heading": 30}),
    (ROVERS, FLOCK, "domain.agents.rover", {"behaviour_args": {"gain": 1}}),
    (ROVERS, {}, "domain.pois.poi", {"spawn": {"at": [25, 25]}, "count": 2, "kind": "hidden"}),
    (ROVERS, {}, "domain.pois.poi", {"value": 2, "capture_radius": 2, "coupling": 2}),
    (ROVERS, {}, "domain.pois.poi", {"vanishes": True}),
    (ROVERS, {}, "domain", NOISE | {"shared_sensing": True, "empty": -1}),
    (
        ROVERS,
        {},
        "domain.agents.rover",
        NOISE | {"empty": -1, "motion": "heading", "sensor": "ranges"},
    ),
    (ROVERS, {"domain.agents.rover.sensor_radius": 3}, "domain.agents.rover", {"needs": "drone"}),
    (
        ROVERS,
        {"domain.agents.rover.motion": "heading"},
        "domain.agents.rover",
        {"max_turn": 9, "heading": 90},
    ),
    (
        ROVERS,
        {"domain.agents.rover": {"motion": "pick", "follows": "drone"}},
        "domain.agents.rover",
        {"follows": "rover"},
    ),
    (
        ROVERS,
        {"domain.agents.rover.motion": in_a_current},
        "domain.agents.rover",
        {"motion_args": {"current": 1}},
    ),
    (
        ROVERS,
        {"domain.agents.rover.sensor": lambda inputs, gain=1: inputs.value**gain * inputs.dx**gain},
        "domain.agents.rover",
        {"sensor_args": {"gain": 2}},
    ),
    (ROVERS, {"domain.pois.poi.worth": gaussian}, "domain.pois.poi", {"worth_args": {"width": 9}}),
    (ROVERS, {}, "domain.pois.poi", {"worth": "binary", "drift": 1}),
    (ROVERS, {}, "policy", {"hidden": [3], "scaling": "none", "kinds": {"rover": {"hidden": [2]}}}),
    (ROVERS, {}, "learner", {"optimiser": "es", "champion": "fittest", "budget": 2000}),
    (ROVERS, {"learner.optimiser": "es"}, "learner", {"step_size": 1}),
    (ROVERS, {"learner.optimiser": "cma", "policy.hidden": []}, "learner", {"step_size": 1}),
    (ROVERS, {"learner.type": "random"}, "learner", {"initial_range": 2}),
    (ROVERS, {"policy.type": "gru"}, "policy", {"memory_size": 3}),
    (ROVERS, {}, "learner", {"generations": 5, "population": 13, "episodes": 3, "elites": 5}),
    (ROVERS, {}, "learner", {"initial_range": 2, "elite_teams": 2, "teams_per_individual": 2}),
    (ROVERS, {}, "learner", {"hall_of_fame": True, "shared_genomes": True, "tournament_size": 2}),
    (ROVERS, {}, "learner", {"selection": "selBest", "crossover": "cxOnePoint"}),
    (ROVERS, {"domain.agents.rover.count": 2}, "learner", {"pooled": True}),
    (ROVERS, {}, "learner", {"mutation": "mutInversion", "mutation_rate": 1, "mutation_width": 2}),
    (ROVERS, {}, "learner", {"test_every": 3, "test_episodes": 9, "test_seed": 1}),
    (ROVERS, {"learner.keep_every": 1}, "learner", {"keep_every": 2, "frozen": ["drone"]}),
    (ROVERS, {"learner.teams_per_individual": 2}, "learner", {"team_fitness": "best"}),
    (ROVERS, BLEND, "learner", {"crossover_rate": 1, "crossover_args": {"alpha": 2}}),
    (ROVERS, SHUFFLE, "learner", {"mutation_args": {"indpb": 0.5}}),
    (
        ROVERS,
        {
            "learner.selection": "selDoubleTournament",
            "learner.selection_args": DOUBLE_TOURNAMENT_ARGS,
        },
        "learner",
        {"selection_args": DOUBLE_TOURNAMENT_ARGS | {"fitness_size": 5}},
    ),
    (ROVERS, {}, "fitness", {"type": "D", "bonus": 1, "kinds": {"rover": {"type": "L"}}}),
    (ROVERS, INDIRECT, "fitness", {"influence": "causal", "sets": "static", "credit": "sole"}),
    (ROVERS, INDIRECT, "fitness", {"influencers": ["drone"], "influenced": ["drone"]}),
    (ROVERS, INDIRECT, "fitness", {"distance_threshold": 2}),
    (
        ROVERS,
        INDIRECT | {"fitness.sets": "adaptive", "fitness.distance_threshold": 2},
        "fitness",
        {"handovers": 1, "extra_steps": 5},
    ),
    (
        ROVERS,
        INDIRECT | {"fitness.influence": "fixed"},
        "fitness",
        {"table": {"drone_0": ["rover_0"]}},
    ),
    (ROVERS, CAUSAL, "fitness", {"causal_threshold": 0.1, "hold": 2, "samples": 2, "smoothing": 1}),
    (ROVERS, CAUSAL, "fitness", {"sampling": "freeze", "horizon": 3, "probes": 2}),
    (ROVERS, CAUSAL, "fitness", {"counterfactuals": "model"}),
    (ROVERS, CAUSAL | {"fitness.influence": "narrowing"}, "fitness", {"narrow_after": 3}),
    (ROVERS, {"fitness.type": "Shapley"}, "fitness", {"permutations": 1}),
    (BEACH, {}, "domain", {"steps": 3, "agents": 41, "sections": 7, "capacity": 3, "hotels": [0]}),
    (BEACH, {}, "domain", {"heuristic_value": 1}),
    (BEACH, {}, "fitness", {"potential": "middle"}),
    (ROVERS, PPO, "learner", {"critic": "local", "critic_hidden": [4], "batch_size": 256}),
    (ROVERS, PPO, "learner", {"epochs": 1, "minibatches": 1, "learning_rate": 0.1, "clip": 1e-4}),
    (ROVERS, PPO, "learner", {"gamma": 0.5, "gae_lambda": 0.5, "entropy": 1}),
    (BEACH, {}, "learner", {"episodes": 31, "alpha": 0.5, "alpha_decay": 0.9, "epsilon": 0.9}),
    (BEACH, {}, "learner", {"epsilon_decay": 0.9, "gamma": 0.5, "initial_q": 3, "log_every": 4}),
    (BEACH, {}, "learner", {"terminal": "textbook", "decay": "episode"}),
    (
        GRID,
        {},
        "domain",
        {"steps": 8, "size": 9, "agents": 3, "starts": [[0, 0]], "pois": [[5, 5]]},
    ),
    (GRID, {}, "domain", {"centre": [0, 0], "poi_value": 2, "prize_value": 2, "near": 3, "far": 4}),
    (GRID, {}, "domain", {"cells_per_unit": 2, "tile": 2, "failure": 0.5}),
]
# These settings are tested elsewhere: with studies, torch and external environments.
TESTED_ELSEWHERE = {
    "exact",
    "trials",
    "agents",
    "pois",
    "device",
    "module",
    "args",
    "env",
    "null_action",
}
TESTED_ELSEWHERE |= {
    "scenario",
    "save_state",
    "load_state",
    "positions",
    "team_reward",
    "landmarks",
    "metrics",
    "start_from",
    "shaped_reward",
    "kind_suffix",
}


def compute_trial_arrays(config, overrides):
    trial = run_trial(coevo.build(config, overrides))
    return trial.records | trial.save()


@pytest.fixture(scope="module")
def baselines():
    """The trial arrays of each row's base config, which are computed once for all its settings."""
    return {}


@pytest.mark.parametrize(
    ("config", "base_overrides", "key", "value"),
    [
        pytest.param(config, base_overrides, key, value, id=key)
        for config, base_overrides, table, values in CHANGES
        for name, value in values.items()
        for key in [f"{table}.{name}".lstrip(".")]
    ],
)
def test_a_setting_takes_effect(config, base_overrides, key, value, baselines):
    if (row := repr((config, base_overrides))) not in baselines:
        baselines[row] = compute_trial_arrays(config, base_overrides)
    baseline = baselines[row]
    changed = compute_trial_arrays(config, base_overrides | {key: value})
    assert not all(np.array_equal(baseline[name], changed.get(name)) for name in baseline)


def test_every_built_in_setting_is_tested():
    settings = {name for model in MODELS.values() for name in model.get_field_names()}
    tested_settings = {name for *_, values in CHANGES for name in values}
    assert settings - tested_settings - TESTED_ELSEWHERE == {
        "c",
        "bonus_measure",
    }  # these only hold other settings
