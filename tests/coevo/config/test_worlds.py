"""Studies that run one config in several worlds."""

import json
from pathlib import Path

import pytest

import coevo
from coevo.config.study import resolve_study
from coevo.results.condition_results import read_condition_results
from coevo.storage.run_directory import RunDirectory
from tests.support import make_set_options, run_cli

TINY_LEARNER = {"generations": 2, "population": 4, "elites": 1, "episodes": 1, "test_episodes": 2}
G_AND_D = {"G": {"fitness": {"type": "G"}}, "D": {"fitness": {"type": "D"}}}
STUDY = {"trials": 1, "learner": TINY_LEARNER, "conditions": G_AND_D}
TINY_OVERRIDES = {"trials": 1} | {f"learner.{key}": value for key, value in TINY_LEARNER.items()}


def index_records_by_label(study):
    index = study.condition_index
    return {index.format_label(record): record for record in index.entries}


def resolve_records_by_label(config, overrides=None, **options):
    return index_records_by_label(resolve_study(config, overrides, **options))


def read_curves(directory):
    results = read_condition_results(RunDirectory(directory))
    return {result.label: [trial.G.tolist() for trial in result.trials] for result in results}


def get_trial_mtimes(directory):
    return {path: path.stat().st_mtime_ns for path in Path(directory).glob("trials/*/*.npz")}


def test_a_world_contributes_only_its_domain_policy_and_learner():
    Path("mine.toml").write_text(
        'extends = "threshold-sweep"\nseed = 9\nfitness.bonus = 1\npolicy.hidden = [3]'
    )
    records = resolve_records_by_label({"worlds": ["mine.toml", "beach"], "trials": 2})
    assert list(records) == ["mine: default", "beach: default"]
    custom, beach = records.values()
    keys = "domain.copies", "policy.hidden", "seed", "trials", "fitness.bonus"
    assert list(map(custom.get_setting, keys)) == [6, [3], 0, 2, 0]
    assert beach.id == resolve_records_by_label("beach")["G"].id


def test_named_worlds_replace_the_configs_own_world(caplog):
    records = resolve_records_by_label("pairs", worlds=["relay", "pairs"], only=["D"])
    assert [record.id for record in records.values()] == [
        resolve_records_by_label(world)["D"].id for world in ("relay", "pairs")
    ]
    assert not caplog.text
    Path("mine.toml").write_text('extends = "pairs"\ndomain.steps = 7')
    assert (
        resolve_records_by_label("mine.toml", worlds="relay")["D"].id
        == resolve_records_by_label("relay")["D"].id
    )
    assert "replace the domain, policy and learner of mine.toml" in caplog.text
    derived = {"extends": "pairs", "worlds": ["relay"], "domain": {"steps": 7}}
    assert (
        resolve_records_by_label(derived)["D"].id
        == resolve_records_by_label("relay", {"domain.steps": 7})["D"].id
    )


def test_a_worlds_table_overrides_shared_settings_and_can_change_or_drop_a_condition():
    Path("study.toml").write_text("""
        extends = "pairs"
        learner.generations = 7
        [worlds.small]
        domain.copies = 2
        conditions.static = false
        [worlds.relay]
        learner.generations = 9
        conditions.dynamic.fitness.distance_threshold = 3
        [worlds.large]
        extends = "crowd"
    """)
    overrides = {"worlds.large.domain.copies": 8, "worlds.large.conditions.dynamic": False}
    records = resolve_records_by_label("study.toml", overrides, only=["static", "dynamic"])
    keys = (
        "domain.copies",
        "domain.copy_offset",
        "learner.generations",
        "fitness.distance_threshold",
    )
    assert {label: list(map(record.get_setting, keys)) for label, record in records.items()} == {
        "small: dynamic": [2, [50, 0], 7, 5],
        "relay: static": [3, [0, 40], 9, 5],
        "relay: dynamic": [3, [0, 40], 9, 3],
        "large: static": [8, [0, 0], 7, 5],
    }
    assert resolve_records_by_label("study.toml", worlds=["relay"])["G"].length == 9


def test_a_key_skips_the_worlds_that_lack_it_and_only_a_sweep_makes_a_column():
    config = {
        "worlds": ["pairs", "coupled", "beach"],
        "domain": {"agents": {"drone": {"count": 2}}},
    }
    study = resolve_study(config, {"domain.capacity": 3}, {"domain.copies": [1, 2]})
    assert study.condition_index.columns == ["domain.copies"]
    records = index_records_by_label(study)
    assert len(records) == 5
    assert records["beach: default"].get_setting("domain.capacity") == 3
    assert records["pairs: default (copies=1)"].kinds.count("drone") == 2
    assert "drone" not in records["coupled: default (copies=1)"].kinds


def test_an_override_adds_a_condition_and_warns_of_a_likely_misspelling(caplog):
    records = resolve_records_by_label(
        {"worlds": ["pairs", "relay"]}, {"conditions.mine.fitness.type": "D"}
    )
    assert [record.get_setting("fitness.type") for record in records.values()] == [
        "G",
        "D",
        "G",
        "D",
    ]
    assert not caplog.text
    assert "dynamc" in resolve_records_by_label("pairs", {"conditions.dynamc.fitness.type": "D"})
    assert "did you mean 'dynamic'?" in caplog.text


@pytest.mark.parametrize(
    ("config", "overrides", "message"),
    [
        ({"worlds": ["pairs", "rleay"]}, {}, "'rleay'; did you mean 'relay'"),
        ({"worlds": ["pairs", "pairs"]}, {}, "two worlds are called 'pairs'"),
        ({"worlds": "pairs"}, {}, "must be a list"),
        ({"worlds": []}, {}, "must be a list"),
        ({"worlds": {"a": {"extends": "piars"}}}, {}, "'piars'.*world 'a'"),
        ({"worlds": {"a": {}}}, {}, "domain.agents is missing.*world 'a'"),
        ({"worlds": {"pairs": {"domain": {"stesp": 1}}}}, {}, "world 'pairs'.*'steps'"),
        ({"worlds": ["typo.toml"]}, {}, "stesp.*world 'typo'"),
        ({"worlds": ["many.toml"]}, {}, "has worlds of its own.*world 'many'"),
        (STUDY | {"worlds": {"pairs": {"conditions": {"d": {}}}}}, {}, "world 'pairs'.*'D'"),
        ({"worlds": ["pairs", "beach"]}, {"fitness.type": "D_IND"}, "in world 'beach'"),
        ({"worlds": ["pairs"]}, {"worlds.pair.seed": 1}, "world 'pair'; did you mean 'pairs'"),
        ({"worlds": ["pairs", "beach"]}, {"worlds.beach.domain.copies": 2}, "world 'beach'"),
    ],
)
def test_bad_input_is_rejected_with_the_worlds_name(config, overrides, message):
    Path("typo.toml").write_text('extends = "pairs"\ndomain.stesp = 3')
    Path("many.toml").write_text('worlds = ["pairs"]')
    with pytest.raises(coevo.InputError, match=message):
        resolve_study(config, overrides)


def test_a_study_without_worlds_is_named_after_the_config_that_defines_its_domain():
    Path("more.toml").write_text('extends = "pairs"\nconditions.new = {}')
    Path("own.toml").write_text('extends = "more.toml"\ndomain.steps = 3')
    configs = "threshold-sweep", "more.toml", "own.toml", {"extends": "pairs", "domain": {}}
    names = [
        resolve_records_by_label(config, only="G")["G"].get_setting("world") for config in configs
    ]
    assert names == ["pairs", "pairs", "own", "rover"]


def test_build_start_and_diagnose_choose_worlds():
    config = STUDY | {"worlds": ["pairs", "relay"]}
    relay = coevo.build("relay", only="G").domain.names
    assert coevo.build(config, only="G", world="relay").domain.names == relay
    assert coevo.start(config, only="G", world="relay").setup.domain.names == relay
    with pytest.raises(coevo.InputError, match=r"`world`.*pairs: G, relay: G"):
        coevo.build(config, only="G")
    deltas = coevo.diagnose(
        config, only=["G"], worlds=["relay", "coupled"], samples=4
    ).deltas_by_condition
    assert [result.record.world for result, _ in deltas] == ["relay", "coupled"]


def test_worlds_added_to_a_run_directory_give_the_same_results_as_separate_runs():
    arguments = "run", "pairs", "--only", "G,D", "--jobs", 1, *make_set_options(TINY_OVERRIDES)
    run_cli(*arguments)
    single_world_curves = read_curves("runs/pairs")
    mtimes = get_trial_mtimes("runs/pairs")
    assert run_cli(*arguments, "--worlds", "pairs,relay", "--dry-run").count("1 new") == 2
    run_cli(*arguments, "--worlds", "relay,pairs")
    assert mtimes.items() < get_trial_mtimes("runs/pairs").items()
    coevo.train("relay", TINY_OVERRIDES, only=["G", "D"], jobs=1)
    expected = {f"pairs: {name}": curve for name, curve in single_world_curves.items()}
    expected |= {f"relay: {name}": curve for name, curve in read_curves("runs/relay").items()}
    assert list(read_curves("runs/pairs").items()) == list(expected.items())
    assert "new" not in run_cli(*arguments, "--dry-run")
    stored = RunDirectory("runs/pairs").manifest.entries
    assert [record.colour for record in stored] == [0, 1, 0, 1]
    assert [
        record.key for record in resolve_records_by_label("runs/pairs/config.toml").values()
    ] == [record.key for record in stored]
    assert resolve_records_by_label("runs/relay/config.toml")["G"].world_name == "relay"
    with pytest.raises(coevo.InputError, match="'G' in world 'relay' was run with a different"):
        run_cli(*arguments, "--worlds", "relay", "--set", "domain.steps=9", "--out", "runs/pairs")


def test_shards_merge_and_a_warm_start_takes_the_row_of_its_own_world():
    worlds = {"a": {"extends": "poi-capture"}, "b": {"extends": "poi-capture", "seed": 1}}
    domain = {"pois": {"poi": {"capture_radius": 100}}}  # so that every team has its own G
    config = {"trials": 1, "learner": TINY_LEARNER, "domain": domain, "worlds": worlds}
    for shard in "12":
        coevo.train(config, shard=f"{shard}/2", out=shard, jobs=1)
    coevo.merge(["1", "2"], "first")
    # The override makes the two worlds' settings equal, but they must not share a trial.
    overrides = {"learner.start_from": "first", "worlds.b.seed": 0}
    champions = coevo.train(config, overrides, out="second", jobs=1).champions(generation=0)
    source_scores = [
        champion.evaluate(test_seed=0).tolist() for champion in coevo.load("first").champions()
    ]
    assert [champion.evaluate(test_seed=0).tolist() for champion in champions] == source_scores
    assert source_scores[0] != source_scores[1]
    with pytest.raises(coevo.InputError, match="first has no world 'pairs', but a, b"):
        coevo.start(config, {"learner.start_from": "first"}, world="pairs")


def test_a_worlds_plugin_is_beside_its_file_and_a_stored_config_needs_trust(monkeypatch):
    Path("sub").mkdir()
    Path("sub/mine.toml").write_text('extends = "poi-capture"\ndomain.type = "w.py:Mine"')
    source = "from domains.rover.domain import RoverDomain\nclass Mine(RoverDomain): pass\n"
    Path("sub/w.py").write_text(source)
    Path("sub/study.toml").write_text('worlds = ["mine.toml"]')
    agents = {"rover": {"spawn": {"at": [0, 0]}, "senses": ["poi"]}}
    domain = {"domain.agents": agents, "domain.pois": {"poi": {"spawn": {"at": [1, 1]}}}}
    coevo.train("sub/study.toml", TINY_OVERRIDES | domain, out="run", jobs=1)
    assert "w.py" in json.loads(Path("run/run.json").read_text())["entries"][0]["code"]
    with pytest.raises(coevo.InputError, match=r"w\.py"):  # it is not yet beside the config
        coevo.build("run/config.toml")
    Path("run/w.py").write_text(source)
    assert type(coevo.build("run/config.toml").domain).__name__ == "Mine"
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("another-user").absolute()))
    stored = Path("run/config.toml").read_text()
    for text in stored, 'worlds = ["../sub/mine.toml"]', 'worlds.a.extends = "../sub/mine.toml"':
        Path("run/config.toml").write_text(text)
        with pytest.raises(coevo.InputError, match="have not run or trusted"):
            coevo.build("run/config.toml")
