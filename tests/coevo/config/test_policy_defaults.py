"""The default of `policy.hidden`."""

import pytest

from tests.coevo.config.helpers import resolve_records

BEACH = {"type": "beach", "agents": 2}
EVOLUTION_HIDDEN = [15]
PPO_HIDDEN = [32, 32]


def resolve_policy(learner, source_records=(), **tables):
    """Return the resolved `[policy]` table, if the run "source" has `source_records`."""
    (record,) = resolve_records(
        {"domain": BEACH, "learner": learner, **tables},
        check=False,
        read_records=lambda path: list(source_records) if path == "source" else [],
    )
    return record.settings["policy"]


def resolve_source_records(**hidden_by_condition):
    conditions = {
        name: {"policy": {"hidden": hidden}} for name, hidden in hidden_by_condition.items()
    }
    return resolve_records({"domain": BEACH, "conditions": conditions}, check=False)


def test_only_ppo_has_the_larger_default():
    assert resolve_policy({"type": "ppo"})["hidden"] == PPO_HIDDEN
    assert resolve_policy({"type": "ccea"})["hidden"] == EVOLUTION_HIDDEN
    assert "hidden" not in resolve_policy({"type": "ppo"}, policy={"type": "gru"})


@pytest.mark.parametrize("hidden", [[], [3]])
def test_an_explicit_value_overrides_both_defaults(hidden):
    learner = {"type": "ppo", "start_from": "source"}
    for records in [], resolve_source_records(A=[4]):
        assert resolve_policy(learner, records, policy={"hidden": hidden})["hidden"] == hidden


def test_each_kinds_table_has_its_own_default():
    policy = {"hidden": [3], "kinds": {"agent": {"scaling": "none"}}}
    resolved = resolve_policy({"type": "ppo"}, policy=policy)
    assert (resolved["hidden"], resolved["kinds"]["agent"]["hidden"]) == ([3], PPO_HIDDEN)

    source_policy = {"hidden": [4], "kinds": {"agent": {"hidden": [5]}}}
    records = resolve_records({"domain": BEACH, "policy": source_policy}, check=False)
    learner = {"type": "ppo", "start_from": "source"}
    resolved = resolve_policy(learner, records, policy={"kinds": policy["kinds"]})
    assert (resolved["hidden"], resolved["kinds"]["agent"]["hidden"]) == ([4], [5])


@pytest.mark.parametrize("learner_type", ["ppo", "ccea"])
@pytest.mark.parametrize("hidden", [[], [4, 3]])
def test_a_warm_start_takes_the_layers_on_which_the_sources_conditions_agree(learner_type, hidden):
    records = resolve_source_records(A=hidden, B=hidden)
    learner = {"type": learner_type, "start_from": "source"}
    assert resolve_policy(learner, records)["hidden"] == hidden


@pytest.mark.parametrize(
    ("condition_name", "filters", "expected"),
    [
        ("B", {}, [5]),
        ("C", {"only": "B"}, [5]),
        ("B", {"only": ["A"]}, [4]),
        ("C", {}, PPO_HIDDEN),
    ],
)
def test_the_source_condition_is_selected_by_only_or_else_by_name(
    condition_name, filters, expected
):
    records = resolve_source_records(A=[4], B=[5])
    learner = {"type": "ppo", "start_from": {"run": "source"} | filters}
    assert resolve_policy(learner, records, conditions={condition_name: {}})["hidden"] == expected


def test_the_source_condition_is_selected_by_world():
    worlds = {name: {"domain": BEACH} for name in ("first", "second")}
    source_worlds = {
        name: world | {"policy": {"hidden": [width]}}
        for (name, world), width in zip(worlds.items(), [4, 5], strict=True)
    }
    source_records = resolve_records({"worlds": source_worlds}, check=False)
    records = resolve_records(
        {"worlds": worlds, "learner": {"type": "ppo", "start_from": "source"}},
        check=False,
        read_records=lambda path: source_records,
    )
    assert [record.settings["policy"]["hidden"] for record in records] == [[4], [5]]


@pytest.mark.parametrize(
    ("learner_type", "expected"), [("ppo", PPO_HIDDEN), ("ccea", EVOLUTION_HIDDEN)]
)
def test_a_missing_source_leaves_the_learners_default(learner_type, expected):
    learner = {"type": learner_type, "start_from": "missing"}
    assert resolve_policy(learner, resolve_source_records(A=[4]))["hidden"] == expected


def test_the_source_condition_is_selected_by_where():
    records = resolve_source_records(A=[4], B=[5])
    start_from = {"run": "source", "where": {"policy": {"hidden": [4]}}}
    assert resolve_policy({"type": "ppo", "start_from": start_from}, records)["hidden"] == [4]
