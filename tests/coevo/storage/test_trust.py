import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

import pytest

import coevo
from coevo.storage import trust
from tests.support import run_cli

PLUGIN_SOURCE = """
from pathlib import Path

Path("ran").touch()

def credit(rollout, weight: float = 1.0):
    return weight * rollout.G[None].repeat(2, axis=0)
"""
SMALL_CONFIG = """
extends = "poi-capture"
trials = 2
domain = { steps = 4, speed = 20 }
learner = { population = 4, episodes = 1, generations = 1 }
"""
PLUGIN_CONFIG = SMALL_CONFIG + 'conditions.custom.fitness.type = "plugin.py:credit"'
UNTRUSTED_MESSAGE = "names code that you have not run or trusted"


def train(config="study.toml", overrides=None, **options):
    return coevo.train(config, overrides, **{"only": "custom", "jobs": 1, "quiet": True} | options)


def write_study():
    Path("plugin.py").write_text(PLUGIN_SOURCE)
    Path("study.toml").write_text(PLUGIN_CONFIG)


def edit_first_record(directory, update_record):
    path = Path(directory, "run.json")
    manifest = json.loads(path.read_text())
    update_record(manifest["entries"][0])
    path.write_text(json.dumps(manifest))


@pytest.fixture(scope="module")
def author_run(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("author")):
        write_study()
        return train(out="run").path.resolve()


@pytest.fixture
def untrusted(author_run, tmp_path, monkeypatch):
    """A copy of the author's run directory, for a user with another home directory."""
    monkeypatch.delenv("XDG_DATA_HOME")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Path("small.toml").write_text(SMALL_CONFIG)
    return shutil.copytree(author_run, Path("untrusted"))


@pytest.mark.parametrize(
    "command",
    [
        "evaluate untrusted",
        "replay untrusted --out r.csv",
        "diagnose untrusted --samples 16 --out d.txt",
        "crossplay untrusted --out c.txt",
        "influence untrusted --episodes 1",
        "run small.toml --only G --out untrusted --dry-run",
        "run small.toml --only G --out untrusted --jobs 1",
        "run small.toml --only G --set learner.start_from=untrusted --dry-run",
        "diagnose small.toml --only G --set learner.start_from=untrusted --samples 16 --out d.txt",
        "run untrusted/config.toml --dry-run",
        "run derived.toml --dry-run",
    ],
)
def test_no_stored_code_runs_until_it_is_trusted_once(untrusted, command):
    (untrusted / "plugin.py").write_text(PLUGIN_SOURCE)
    Path("derived.toml").write_text('extends = "untrusted/config.toml"')
    with pytest.raises(
        coevo.InputError, match=rf'(?s){UNTRUSTED_MESSAGE}.*"plugin.py:credit".*code/.*--trust-code'
    ):
        run_cli(*command.split())
    assert not Path("ran").exists()
    run_cli(*command.split(), "--trust-code")
    assert Path("ran").exists()
    assert run_cli("evaluate", untrusted)
    assert any(Path("home").rglob("trusted/*"))


@pytest.mark.parametrize(
    "read_config",
    [
        lambda: coevo.build({"extends": "untrusted/config.toml"}),
        lambda: coevo.build("symlink.toml"),
        lambda: coevo.build("small.toml", only="G", world="untrusted/config.toml"),
        lambda: coevo.build("small.toml", {"worlds.other.extends": "untrusted/config.toml"}),
        lambda: coevo.diagnose({"worlds": ["untrusted/config.toml"]}),
        lambda: coevo.parallel_env({"worlds": {"other": {"extends": "untrusted/config.toml"}}}),
        lambda: coevo.score({"extends": "untrusted/config.toml"}, "trajectory.csv"),
        lambda: train("small.toml", only="G", worlds=["untrusted/config.toml"]),
    ],
)
def test_an_indirect_reference_to_a_run_config_requires_trust(untrusted, read_config):
    (untrusted / "plugin.py").write_text(PLUGIN_SOURCE)
    (untrusted / "config.toml").write_text(SMALL_CONFIG + 'policy.type = "plugin.py:credit"')
    Path("symlink.toml").symlink_to(untrusted / "config.toml")
    with pytest.raises(coevo.InputError, match=UNTRUSTED_MESSAGE):
        read_config()
    assert not Path("ran").exists()


def test_tables_plots_and_merges_run_no_code_and_grant_no_trust(untrusted):
    train("small.toml", only="G", out="local")
    assert "custom" in run_cli("table", untrusted)
    run_cli("plot", untrusted)
    merged = coevo.merge([untrusted], "local")
    assert len(merged.select("G").evaluate()) == 2
    train("small.toml", only="G", out="local", allow_changed_code=True)
    with pytest.raises(coevo.InputError, match=UNTRUSTED_MESSAGE):
        coevo.load("local", allow_changed_code=True).evaluate()
    assert not Path("ran").exists()


def test_an_authors_code_stays_trusted_after_shards_are_merged_and_moved():
    overrides = {"fitness": lambda rollout: rollout.G[None].repeat(2, axis=0)}
    write_study()
    for shard in 1, 2:
        train(overrides=overrides, out=f"shard-{shard}", shard=f"{shard}/2")
    coevo.merge(["shard-1", "shard-2"], "merged")
    assert len(coevo.load(Path("merged").rename("moved")).evaluate()) == 2
    next(Path("moved").glob("code/*.pickle")).write_bytes(b"another object")
    with pytest.raises(coevo.InputError, match=UNTRUSTED_MESSAGE):
        coevo.load("moved").evaluate()


def test_stored_code_is_trusted_if_the_users_config_names_the_same_code(untrusted):
    write_study()
    train(only="G", out=untrusted)
    assert len(coevo.load(untrusted).evaluate()) == 4


def test_a_stored_config_needs_trust_only_if_it_names_other_code(author_run):
    config = shutil.copytree(author_run, Path("local")) / "config.toml"
    Path("local/plugin.py").write_text(PLUGIN_SOURCE)
    config.write_text(config.read_text().replace("weight = 1.0", "weight = 3.0"))
    assert coevo.build(config).fitness.type.weight == 3
    config.write_text(config.read_text().replace("plugin.py:credit", "os:mkdir"))
    with pytest.raises(coevo.InputError, match=UNTRUSTED_MESSAGE):
        coevo.build(config)


def test_a_tampered_file_gains_no_trust_from_the_original_or_from_the_users_own_run(untrusted):
    coevo.load(untrusted, trust_code=True)
    tampered = PLUGIN_SOURCE.replace('"ran"', '"tampered"')
    for file in *untrusted.glob("code/*.py"), untrusted / "plugin.py":
        file.write_text(tampered)
    with pytest.raises(coevo.InputError, match=UNTRUSTED_MESSAGE):
        coevo.load(untrusted).evaluate()
    write_study()
    train(out=untrusted).evaluate()
    with pytest.raises(coevo.InputError, match=UNTRUSTED_MESSAGE):
        coevo.build(untrusted / "config.toml")
    assert not Path("tampered").exists()


@pytest.mark.parametrize(
    "domain",
    [
        {"type": "pettingzoo", "env": "os:mkdir", "args": {"path": "ran"}},
        {"type": "gymnasium", "env": "marker:World-v0"},
    ],
)
def test_installed_code_needs_trust_again_when_its_arguments_change(untrusted, domain, monkeypatch):
    Path("marker.py").write_text(PLUGIN_SOURCE)
    monkeypatch.syspath_prepend(Path.cwd())

    def store_domain(domain):
        changes = {"domain": domain, "fitness": {"type": "G"}}
        edit_first_record(
            untrusted, lambda record: record.update(code={}, settings=record["settings"] | changes)
        )

    store_domain(domain | {"args": {"path": "harmless"}})
    coevo.load(untrusted, trust_code=True)
    store_domain(domain)
    with pytest.raises(coevo.InputError, match=f"(?s){UNTRUSTED_MESSAGE}.*{domain['env']}"):
        coevo.load(untrusted).evaluate()
    assert not Path("ran").exists()


def test_stored_settings_cannot_load_another_config(untrusted):
    write_study()
    changes = {"fitness": {"type": "G"}, "extends": "study.toml"}
    edit_first_record(
        untrusted, lambda record: record.update(code={}, settings=record["settings"] | changes)
    )
    with pytest.raises(coevo.InputError, match="is corrupt"):
        coevo.load(untrusted).evaluate()
    assert not Path("ran").exists()


def test_without_a_writable_home_a_run_warns_and_evaluates_its_champions(untrusted, caplog):
    Path("home").write_text("a file, in which no directory can be created")
    write_study()
    assert len(train(out="local").evaluate()) == 2
    assert caplog.text.count("cannot write to the trust store") == 1


def test_concurrent_writers_lose_nothing_from_the_trust_store(untrusted):
    digest_lists = [["shared", *(f"{writer}-{n}" for n in range(20))] for writer in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(trust.add_trusted_digests, digest_lists))
    assert len(list(trust.get_trust_directory().iterdir())) == 161


def test_trust_in_a_call_covers_the_numbers_in_its_arguments_and_no_others():
    def list_settings(descriptor, steps):
        return trust.list_call_settings(
            {"domain": {"env": "os:close", "args": {"fd": descriptor}, "steps": steps}}
        )

    assert list_settings(9, 10) == list_settings(9, 20) != list_settings(1, 10)
