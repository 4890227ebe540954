from pathlib import Path

import pytest

import coevo
from coevo import InputError
from tests.coevo.config.helpers import resolve_records, write_config
from tests.support import run_cli

SMALL_STUDY = (
    "trials = 2",
    "domain.pois.poi.spawn.at = [1, 1]",
    "domain.agents.rover.spawn.at = [0, 0]",
    "domain.steps = 3",
    "learner = { generations = 1, population = 4 }",
    "[conditions]",
    'G.fitness.type = "G"',
    'slow = { optional = true, fitness.type = "D_IND" }',
    'D.fitness.type = "D"',
)
RANDOM_LEARNER = """
from coevo.learners.random_teams import RandomTeams

class Brief(RandomTeams):
    test_episodes: int = 3
"""


@pytest.fixture
def config():
    return write_config("study.toml", *SMALL_STUDY)


def list_names(*args, **options):
    return [record.name for record in resolve_records(*args, **options)]


def read_colours(directory):
    return {row.record.name: row.record.colour for row in coevo.load(directory).condition_results}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["G", "D"]),
        ({"only": ["slow", "D"]}, ["slow", "D"]),
        ({"overrides": {"conditions.slow.optional": False}}, ["G", "slow", "D"]),
        ({"overrides": {"conditions.G": {"optional": True}}}, ["D"]),
        ({"sweep": {"domain.steps": [2, 3]}}, ["G", "G", "D", "D"]),
        ({"only": "slow", "sweep": {"fitness.distance_threshold": [2, 3]}}, ["slow", "slow"]),
    ],
)
def test_an_optional_condition_is_selected_only_on_request(config, options, expected):
    assert list_names(config, **options) == expected


@pytest.mark.parametrize(
    ("table", "expected"),
    [({"trials": 1}, ["G", "D"]), ({"optional": False}, ["G", "slow", "D"]), (False, ["G", "D"])],
)
def test_extends_inherits_optional(config, table, expected):
    assert list_names({"extends": config, "conditions": {"slow": table}}) == expected


def test_optional_follows_the_precedence_of_layers(config):
    worlds = {"a": {}, "b": {"conditions": {"slow": {"optional": False}, "G": {"optional": True}}}}
    document = {"extends": config, "worlds": worlds}
    assert list_names(document) == ["G", "D", "slow", "D"]
    assert list_names(document, {"conditions.G.optional": False}, worlds="b") == ["G", "slow", "D"]


def test_optional_does_not_change_the_record(config):
    _, expected, _ = resolve_records(config, {"conditions.slow.optional": False})
    assert resolve_records(config, only="slow") == [expected]


def test_an_unselected_optional_condition_is_not_imported(config):
    Path("heavy.py").write_text("open('imported', 'w').close()\nimport missing_library")
    document = {"extends": config, "conditions": {"slow": {"learner": {"type": "heavy.py:Heavy"}}}}
    assert list_names(document) == ["G", "D"]
    assert coevo.build(document, {"conditions.D": False}).recipe.settings["fitness"]["type"] == "G"
    assert not Path("imported").exists()
    with pytest.raises(InputError, match=r"trails = 1 .* did you mean 'trials'"):
        list_names(document | {"trails": 1})
    with pytest.raises(InputError, match="missing_library"):
        coevo.start(document, only="slow")


def test_a_shared_key_may_apply_only_to_an_optional_condition(config):
    document = {"extends": config, "fitness": {"distance_threshold": 7}}
    assert list_names(document) == ["G", "D"]
    assert resolve_records(document, only="slow")[0].get_setting("fitness.distance_threshold") == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": "slwo"}, r"did you mean 'slow'\? \(choices: G, slow, D\)"),
        ({"overrides": {"conditions.slow.trials": 1}}, "'slow' is optional .* name it in `only`"),
        ({"overrides": {"conditions.slwo.optional": False}}, "no condition 'slwo'"),
        ({"overrides": {"conditions.slow.optional": "no"}}, 'optional = "no" .* true or false'),
        ({"overrides": {"conditions": {"G": False, "D": False}}}, "every condition is optional"),
        ({"overrides": {"optional": True}}, "belongs in a condition's table"),
        ({"sweep": {"optional": [True, False]}}, "cannot be swept"),
        ({"overrides": {"sweep": {"domain.steps": [3]}}}, "pass it as `sweep`"),
    ],
)
def test_an_invalid_request_names_its_cause(config, options, message):
    with pytest.raises(InputError, match=message):
        list_names(config, **options)


def test_an_optional_condition_joins_the_run_directory(config):
    assert "which need --only: slow" in run_cli("run", config, "--dry-run")
    assert "slow" not in run_cli("run", config)
    run_cli("run", config, "--only", "slow")
    output = run_cli("run", config)
    assert "slow" in output
    assert "unfinished" not in output
    assert [path.name for path in Path("runs").iterdir()] == ["study"]
    assert read_colours("runs/study") == {"G": 0, "slow": 1, "D": 2}
    plan = run_cli("run", "runs/study/config.toml", "--out", "runs/study", "--dry-run")
    assert [line.split()[-1] for line in plan.splitlines() if "slow" in line] == ["none"]


def test_shards_of_an_optional_condition_merge_with_the_others(config):
    coevo.train(config, out="others", quiet=True)
    for shard in "12":
        coevo.train(config, only="slow", shard=f"{shard}/2", out=shard, quiet=True)
    summary = coevo.merge(["others", "1", "2"], "merged").summary.set_index("condition")
    assert summary["trials"].to_dict() == {"G": 2, "D": 2, "slow": 2}


def test_a_learner_with_other_defaults_joins_the_run_directory(config):
    Path("brief.py").write_text(RANDOM_LEARNER)
    document = {"extends": config, "conditions": {"slow": {"learner": {"type": "brief.py:Brief"}}}}
    first = coevo.train(document, quiet=True)
    second = coevo.train(document, only="slow", quiet=True)
    assert second.path == first.path
    assert [row.label for row in second.condition_results] == ["G", "D", "slow"]
    assert coevo.train(document, {"seed": 1}, only="slow", quiet=True).path != first.path


def test_a_config_implies_trust_in_the_code_of_its_optional_conditions(config, monkeypatch):
    Path("plugin.py").write_text("def credit(rollout): return [rollout.G]")
    document = {
        "extends": config,
        "conditions": {"slow": {"fitness": {"type": "plugin.py:credit"}}},
    }
    coevo.train(document, only="slow", out="run", quiet=True)
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("other-user").absolute()))
    results = coevo.train(document, out="run", quiet=True)
    assert list(results.summary["condition"]) == ["slow", "G", "D"]
