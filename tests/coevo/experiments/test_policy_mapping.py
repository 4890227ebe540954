from pathlib import Path

import pytest

import coevo
from coevo.config.study import resolve_study
from coevo.experiments.policy_mapping import AgentInterfaces, map_source_agents


def build_interfaces(config, overrides=None):
    condition = resolve_study(config, overrides, check=False).conditions[0]
    return AgentInterfaces.from_domain(condition.setup.domain, condition.record)


def build_rover_interfaces(copies=1, **tables):
    defaults = {"kind": "rover", "spawn": {"at": [25, 25]}, "senses": ["poi", "rover"]}
    agents = {name: defaults | table for name, table in tables.items()}
    pois = {"poi": {"spawn": {"at": [20, 20]}}}
    return build_interfaces({"domain": {"copies": copies, "agents": agents, "pois": pois}})


def test_added_agents_take_the_policies_of_trained_agents_from_the_same_table():
    tables = {"east": {}, "west": {}, "parked": {"behaviour": "still"}}
    source = build_rover_interfaces(**tables)
    assert map_source_agents(source, build_rover_interfaces(2, **tables)) == [0, 1, 0, 0, 1, 0]
    larger = build_rover_interfaces(east={"count": 3}, west={"count": 2})
    assert map_source_agents(source, larger) == [0, 0, 0, 1, 1]
    assert map_source_agents(source, build_rover_interfaces(north={"count": 3})) == [0, 1, 0]


def test_an_agent_does_not_take_the_policy_of_another_role_with_a_matching_interface():
    swapped = {"senses": ["rover", "poi"]}
    with pytest.raises(coevo.InputError, match="the interface of east_0"):
        map_source_agents(
            build_rover_interfaces(east={}, west=swapped),
            build_rover_interfaces(east=swapped, west=swapped),
        )


def test_an_external_environment_of_another_name_is_rejected_although_its_shapes_match():
    def build_external_interfaces(path, name):
        path.write_text(f"from mpe2 import simple_spread_v4 as v4\n{name} = v4.parallel_env")
        return build_interfaces({"domain": {"type": "pettingzoo", "env": f"{path}:{name}"}})

    source = build_external_interfaces(Path("a.py"), "spread")
    assert map_source_agents(
        source, build_external_interfaces(Path("moved-here.py"), "spread")
    ) == [0, 1, 2]
    with pytest.raises(coevo.InputError, match=r"in other\).*in spread\)"):
        map_source_agents(source, build_external_interfaces(Path("b.py"), "other"))
