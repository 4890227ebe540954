import copy

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import coevo
from coevo.config.study import resolve_study
from coevo.config.text import format_key, iter_leaves
from tests.random_configs import make_random_config
from tests.support import run_trial


def make_table_strategy(required=None, **optional):
    choices = {key: st.sampled_from(values) for key, values in optional.items()}
    return st.fixed_dictionaries(
        {key: st.just(value) for key, value in (required or {}).items()}, optional=choices
    )


KINDS = [["drone"], ["rover", "drone"], []]
SETS = {"sets": ["static", "dynamic"], "influencers": KINDS, "influenced": KINDS}
FITNESS = (
    make_table_strategy(
        type=["G", "L", "D", "D++"], bonus=[0.1], kinds=[{"drone": {"type": "D_IND"}}]
    )
    | make_table_strategy({"type": "D_IND"}, distance_threshold=[0.01, 3, 500], **SETS)
    | make_table_strategy(
        {"type": "D_IND", "influence": "causal"},
        sampling=["recorded", "freeze", "adaptive"],
        horizon=[2, 99],
        probes=[1, 99],
        hold=[0, 99],
        samples=[1, 3],
        **SETS,
    )
)
SIZES = {
    "episodes": [1, 5],
    "test_episodes": [1, 20],
    "test_every": [1, 7],
    "shared_genomes": [True],
    "pooled": [True],
}
LEARNER = make_table_strategy(
    {"generations": 3, "elites": 1, "population": 19},
    elite_teams=[2],
    teams_per_individual=[2],
    crossover=["cxOnePoint"],
    **SIZES,
) | make_table_strategy(
    {"generations": 2, "elites": 0, "population": 2}, hall_of_fame=[True], **SIZES
)


@settings(max_examples=120)
@given(st.integers(0, 999), FITNESS, LEARNER, st.sampled_from(["learn", "still"]))
def test_any_valid_config_trains(seed, fitness, learner, drone_behaviour):
    if learner.get("pooled"):
        learner = learner | {"shared_genomes": False}
    config = make_random_config(seed) | {"fitness": fitness, "learner": learner}
    setup = coevo.build(config, {"domain.agents.drone.behaviour": drone_behaviour})
    records = run_trial(setup).records
    assert all(np.isfinite(values).all() for values in records.values())
    assert records["curve.step"][-1] == learner["generations"]
    assert 0 <= records["curve.G"][-1] <= setup.domain.upper_bound * (1 + 1e-6)


RESOLVED_CONFIGS = [
    condition.record.settings
    for preset in ("relay", "beach", "gridworld-large")
    for condition in resolve_study(preset).conditions
]
INVALID_VALUES = [
    float("nan"),
    float("inf"),
    "no such thing",
    [float("nan")],
    {"no": {"such": float("nan")}},
]
EDGE_CASE_VALUES = [
    0,
    -1,
    0.5,
    1e300,
    10**30,
    True,
    False,
    "",
    [],
    [[]],
    [1],
    {},
    {"at": 1},
    "a:b",
    "x.py:y",
]


def draw_mutated_config(data, values):
    config = copy.deepcopy(data.draw(st.sampled_from(RESOLVED_CONFIGS)))
    keys = {key[:end] for key, _ in iter_leaves(config) for end in range(1, len(key) + 1)}
    key = data.draw(st.sampled_from(sorted(keys)))
    value = data.draw(st.sampled_from(values))
    table = config
    for segment in key[:-1]:
        table = table[segment]
    table[key[-1]] = value
    return config, key, value


@settings(max_examples=400)
@given(st.data())
def test_an_invalid_value_is_rejected_with_its_key(data):
    config, key, value = draw_mutated_config(data, INVALID_VALUES)
    if key[-1] == "kind" and isinstance(value, str):  # a kind can have any name
        return
    try:
        resolve_study(config)
    except coevo.InputError as error:
        message = str(error)
    else:
        raise AssertionError(f"{format_key(key)} = {value} was accepted")
    assert key[0] in message
    assert key[-1] in message
    assert "\n" not in message


@settings(max_examples=600)
@given(st.data())
def test_an_edge_case_value_is_rejected_in_one_line_or_works(data):
    config, _, _ = draw_mutated_config(data, EDGE_CASE_VALUES)
    try:
        trial = coevo.start(config)
    except coevo.InputError as error:
        is_handled = "\n" not in str(error)
    else:
        trial.step(*[1] * (config["learner"].get("type") == "q-learning"))
        is_handled = all(np.isfinite(values).all() for values in trial.records.values())
    assert is_handled
