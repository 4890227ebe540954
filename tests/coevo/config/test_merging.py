import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coevo import InputError
from coevo.config.study import resolve_study
from tests.coevo.config.helpers import resolve_records, write_config

STEP_SIZE_CONFIG = {"extends": "poi-capture", "learner": {"step_size": 0.01}}


@pytest.mark.parametrize(
    "options",
    [
        {"overrides": {"learner.elites": 2}},
        {"overrides": {"conditions.G.learner.mutation_width": 0.1}},
        {"sweep": {"learner.elites": [1, 2]}},
    ],
)
def test_an_implicit_optimiser_change_cannot_drop_a_setting(options):
    with pytest.raises(InputError, match=r"step_size = 0\.01 .* set learner\.optimiser"):
        resolve_study(STEP_SIZE_CONFIG, only="G", **options)


def test_dropping_the_only_ga_setting_cannot_change_the_optimiser():
    config = {"extends": "poi-capture", "learner": {"elite_teams": 2}}
    with pytest.raises(InputError, match='from "ga" to "adaptive"'):
        resolve_study(config, {"learner.hall_of_fame": True}, only="G")


@pytest.mark.parametrize(("optimiser", "expected_step_size"), [("ga", None), ("es", 0.01)])
def test_an_explicit_optimiser_keeps_the_settings_that_it_has(optimiser, expected_step_size):
    (record,) = resolve_records(STEP_SIZE_CONFIG, {"learner.optimiser": optimiser}, only="G")
    assert record.get_setting("learner.step_size") == expected_step_size


@settings(max_examples=10)
@given(st.lists(st.sampled_from(["generations", "budget"]), min_size=4, max_size=4))
def test_the_highest_layer_sets_the_trial_length(length_keys):
    world_key, shared_key, condition_key, override_key = length_keys
    write_config("world.toml", "extends = 'poi-capture'", f"learner.{world_key} = 1")
    write_config("base.toml", "worlds = ['world.toml']", f"learner.{shared_key} = 2")
    conditions = {"a": {}, "b": {"learner": {condition_key: 3}}, "c": {"learner": {shared_key: 9}}}
    config = {"extends": "base.toml", "conditions": conditions}
    records = resolve_records(config, {f"conditions.c.learner.{override_key}": 4})
    expected = [(shared_key, 2), (condition_key, 3), (override_key, 4)]
    assert [(record.length_key, record.length) for record in records] == expected


def test_a_budget_replaces_the_generations_of_inherited_worlds():
    config = {"extends": "source-learner", "learner": {"budget": 3000}}
    assert [record.length for record in resolve_records(config, only="G")] == [3000, 3000]


def test_generations_and_budget_in_one_layer_are_rejected():
    with pytest.raises(InputError, match=r"learner\.budget also sets"):
        resolve_study("poi-capture", {"learner.generations": 3, "learner.budget": 1000})


def test_a_generations_override_replaces_a_budget_sweep():
    config = {"extends": "poi-capture", "sweep": {"learner.budget": [1000, 2000]}}
    (record,) = resolve_records(config, {"learner.generations": 3}, only="G")
    assert (record.length, record.swept) == (3, {})


def get_first_weight(value, distances, weights):
    return value * next(iter(weights.values())) / distances.max(axis=0)


def resolve_weights(base_weights, swept_weights):
    poi = {"worth": get_first_weight, "worth_args": {"weights": base_weights}}
    config = {"extends": "poi-capture", "domain": {"pois": {"poi": poi}}}
    key = "domain.pois.poi.worth_args.weights"
    study = resolve_study(config, sweep={key: swept_weights}, only="G", check=False)
    return [
        repr(condition.setup.domain.pois["poi"].worth_args["weights"])
        for condition in study.conditions
    ]


@pytest.mark.parametrize("base_weights", [{}, {"a": 5, "b": 6}])
def test_a_sweep_keeps_arguments_that_differ_only_in_key_order(base_weights):
    swept_weights = [{"a": 1, "b": 2}, {"b": 2, "a": 1}]
    assert resolve_weights(base_weights, swept_weights) == list(map(repr, swept_weights))


def test_a_partial_table_of_arguments_merges_with_the_lower_layer():
    assert resolve_weights({"a": 5, "b": 6}, [{"b": 2}]) == [repr({"a": 5, "b": 2})]
