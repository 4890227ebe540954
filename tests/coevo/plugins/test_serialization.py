import pickletools
import re
from typing import ClassVar

import pytest
from pydantic import ConfigDict, PrivateAttr, ValidationError

import coevo
from coevo.plugins.object_graph import ObjectGraph
from coevo.plugins.serialization import dump_pickle, load_pickle
from fitness.d_plus_plus import DPlusPlus
from tests.coevo.plugins.helpers import define_public_plugins

PLUGINS = define_public_plugins()


def copy_by_pickling(plugin):
    return load_pickle("plugin", dump_pickle(ObjectGraph(plugin)), in_worker=False)


def list_pickled_strings(plugin):
    operations = pickletools.genops(dump_pickle(ObjectGraph(plugin))[4:])
    return [argument for _, argument, _ in operations if isinstance(argument, str)]


# A domain instance holds its groups of agents and POIs, whose classes have no public name.
@pytest.mark.parametrize("name", sorted(PLUGINS.keys() - {"domain_instance"}))
def test_a_pickle_names_no_internal_module(name):
    strings = list_pickled_strings(PLUGINS[name])
    assert [text for text in strings if re.match(r"(coevo|domains|fitness)\.", text)] == []
    assert "__pydantic_core_schema__" not in strings


def test_a_pickled_instance_omits_the_caches_of_its_base_class():
    strings = list_pickled_strings(PLUGINS["domain_instance"])
    modules = {text for text in strings if re.match(r"(coevo|domains|fitness)\.", text)}
    assert modules == {"domains.rover.settings"}


@pytest.mark.parametrize("name", PLUGINS)
def test_a_loaded_plugin_has_the_digest_of_the_original(name):
    copy = copy_by_pickling(copy_by_pickling(PLUGINS[name]))
    assert ObjectGraph(copy).digest == ObjectGraph(PLUGINS[name]).digest


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scale": 0}, "greater than 0"),
        ({"scale": 11}, "at most 10"),
        ({"offset": 3}, "must not exceed"),
        ({"scale": True}, "true or false"),
    ],
)
def test_a_loaded_class_runs_its_own_and_inherited_validators(settings, message):
    with pytest.raises(ValidationError, match=message):
        copy_by_pickling(PLUGINS["OffsetFitness"])(**settings)


def test_a_loaded_class_disables_the_fast_paths_that_its_overrides_invalidate():
    assert copy_by_pickling(PLUGINS["DoubledRewardDomain"]).rescore is coevo.Domain.rescore


def test_a_loaded_class_keeps_the_fast_paths_that_it_sets_explicitly():
    class CustomFitness(DPlusPlus):
        uses_policies: ClassVar[bool] = False

        def credit(self, rollout): ...

    class CustomDomain(coevo.RoverDomain):
        upper_bound = coevo.Domain.upper_bound

    assert copy_by_pickling(CustomFitness).uses_policies is False
    assert copy_by_pickling(CustomDomain).upper_bound is coevo.Domain.upper_bound


@pytest.mark.parametrize("defer_build", [False, True])
@pytest.mark.parametrize("load_base_first", [False, True])
def test_a_base_class_may_refer_to_its_subclass(defer_build, load_base_first):
    class Base(coevo.Fitness):
        model_config = ConfigDict(defer_build=defer_build)
        scale: float = 2.0
        _history: list = PrivateAttr(default_factory=list)

        def credit(self, rollout):
            return Derived

    class Derived(Base):
        offset: float = 1.0

    classes = copy_by_pickling((Base, Derived) if load_base_first else (Derived,))
    fitness = classes[-1](offset="3")
    assert fitness.model_dump() == {"scale": 2.0, "offset": 3.0}
    assert fitness._history == []
    assert fitness.credit(None) is type(fitness)


def test_a_loaded_class_keeps_the_defaults_of_a_plain_mixin():
    class ShortEpisodes:
        steps: int = 2

    class CustomDomain(ShortEpisodes, coevo.RoverDomain): ...

    assert copy_by_pickling(CustomDomain).model_fields["steps"].default == 2
