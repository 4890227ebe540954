import pytest

from coevo import InputError
from coevo.config.study import resolve_study
from tests.coevo.config.helpers import resolve_records, write_config


def test_an_override_must_be_a_setting_of_a_selected_condition():
    with pytest.raises(InputError, match="not a setting of any selected condition"):
        resolve_study("pairs", {"fitness.distance_threshold": 3}, only=["G", "D"])


@pytest.mark.parametrize(
    ("key", "value", "suggestion"),
    [
        ("conditions.mine.type", "G", "'conditions.mine.fitness.type'"),
        ("conditions.mine.generations", 3, "'conditions.mine.learner.generations'"),
        ("worlds.pairs.conditions.G.type", "gru", "'worlds.pairs.conditions.G.policy.type'"),
        ("type", "mine", "'domain.type' or 'fitness.type' or 'learner.type' or 'policy.type'"),
    ],
)
def test_the_suggestion_for_a_misplaced_key_is_the_full_key_that_takes_its_value(
    key, value, suggestion
):
    with pytest.raises(InputError) as error:
        resolve_study("pairs", {key: value}, worlds="pairs" if key.startswith("worlds") else None)
    assert str(error.value).startswith(f"{key} = ")
    assert f"did you mean {suggestion}?" in str(error.value)


@pytest.mark.parametrize(
    ("inherited", "derived"),
    [
        ("conditions.a.learner.population = 8", "learner.population = 16"),
        ("conditions.a.learner.optimiser = 'ga'", "learner.step_size = 0.1"),
        ("conditions.a.learner.budget = 1000", "learner.generations = 5"),
        ("worlds.pairs.learner.generations = 8", "learner.generations = 5"),
        ("sweep.seed = [1, 2]", "conditions.a.seed = 3"),
        ("conditions.a.sweep.seed = [1, 2]", "sweep.seed = [3, 4]"),
    ],
)
def test_a_key_that_inherited_settings_always_override_is_rejected(inherited, derived):
    removed = [f"conditions.{name} = false" for name in list_condition_names("poi-capture")]
    write_config("base.toml", "extends = 'poi-capture'", *removed, inherited)
    with pytest.raises(InputError, match=r"derived\.toml\) has no effect.*base\.toml"):
        resolve_study(write_config("derived.toml", "extends = 'base.toml'", derived))


def list_condition_names(config):
    return [record.name for record in resolve_records(config)]


def test_a_key_that_reaches_one_condition_is_accepted():
    config = {
        "extends": "poi-capture",
        "fitness": {"distance_threshold": 9},
        "conditions": {"added": {"fitness": {"type": "D_IND"}}},
    }
    records = resolve_records(config, only=["dynamic", "added"])
    assert [record.get_setting("fitness.distance_threshold") for record in records] == [5, 9]


def test_a_list_whose_quotes_the_shell_removed_gets_a_quoting_hint():
    with pytest.raises(InputError, match="valid list; in a shell, quote a list of strings"):
        resolve_study("pairs", {"fitness.influencers": "[drone]"}, only=["dynamic"])
