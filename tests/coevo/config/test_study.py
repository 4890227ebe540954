import re
from pathlib import Path

import pytest

from coevo import InputError
from coevo.config.study import resolve_study
from coevo.config.text import PRESETS_DIRECTORY, list_preset_names
from coevo.learners.ccea import settings as ccea
from domains.external.equivalence_check import AdapterSelection
from tests.coevo.config.helpers import resolve_records, write_config

THRESHOLD_KEY = "fitness.distance_threshold"


def list_values(study, key):
    return [
        (condition.record.name, condition.record.get_setting(key)) for condition in study.conditions
    ]


@pytest.mark.parametrize("preset", list_preset_names())
def test_every_preset_resolves_and_starts_with_a_comment(preset, monkeypatch):
    if preset == "outside-suite":  # the equivalence checks of its VMAS scenarios would take 20 s
        batched = AdapterSelection(0, True, "")
        monkeypatch.setattr(
            "domains.external.vmas_domain.VMAS.select_adapter", lambda self: batched
        )
    text = (PRESETS_DIRECTORY / f"{preset}.toml").read_text()
    assert text.startswith("# ")
    assert resolve_study(preset).conditions


def test_each_layer_overrides_the_layers_below_it():
    key = "learner.episodes"
    only = ["G"]
    write_config("base.toml", "extends = 'pairs'", "learner.episodes = 1")
    text = "extends = 'base.toml'\n"
    for expected, line in enumerate(
        [
            "",
            "learner.episodes = 2",
            "conditions.G.learner.episodes = 3",
            "sweep.learner.episodes = [4]",
            "conditions.G.sweep.'learner.episodes' = [5]",
        ],
        start=1,
    ):
        text += line + "\n"
        assert list_values(resolve_study(write_config("my.toml", text), only=only), key) == [
            ("G", expected)
        ]
    assert list_values(resolve_study("my.toml", {key: 6}, only=only), key) == [("G", 6)]
    assert list_values(resolve_study("my.toml", {key: 6}, {key: [7]}, only), key) == [("G", 7)]


def test_an_override_replaces_a_whole_spawn_table():
    study = resolve_study("poi-capture", {"domain.pois.poi.spawn": {"at": [1, 2]}}, only="G")
    assert list_values(study, "domain.pois.poi.spawn") == [("G", {"at": [1, 2]})]


def test_changing_a_choice_drops_the_settings_of_the_old_choice():
    (fixed,) = resolve_records("pairs", {"fitness.influence": "fixed"}, only="dynamic")
    assert fixed.get_setting(THRESHOLD_KEY) is None
    assert fixed.get_setting("fitness.influencers") == ["drone"]
    (difference,) = resolve_records("pairs", {"fitness.type": "D"}, only="dynamic")
    assert difference.id == resolve_records("pairs", only="D")[0].id


def test_a_value_given_before_any_type_applies_to_the_type_chosen_later():
    condition = {"learner": {"type": "q-learning"}, "domain": {"type": "beach"}}
    study = resolve_study(
        {"learner": {"episodes": 7}, "domain": {"agents": 9}, "conditions": {"q": condition}}
    )
    assert list_values(study, "learner.episodes") + list_values(study, "domain.agents") == [
        ("q", 7),
        ("q", 9),
    ]


def test_a_sweep_skips_the_conditions_that_lack_its_key():
    study = resolve_study("pairs", sweep={THRESHOLD_KEY: [1, 2]}, only=["G", "dynamic"])
    assert list_values(study, THRESHOLD_KEY) == [("G", None), ("dynamic", 1), ("dynamic", 2)]


def test_false_drops_a_condition_or_one_conditions_group_of_agents():
    text = "extends = 'relay'\nconditions.D = false\nconditions.static = false"
    study = resolve_study(
        write_config("my.toml", text), {"conditions.G.domain.agents.second_drone": False}
    )
    assert [condition.record.name for condition in study.conditions][:2] == ["G", "dynamic"]
    assert [len(condition.record.agents) for condition in study.conditions][:2] == [6, 9]


def test_sweeps_form_a_grid_and_keys_joined_by_commas_vary_together():
    sweep = {
        "domain.agents.rover.count,domain.agents.drone.count": [1, [2, 3]],
        "policy.hidden": [[], [4, 4]],
    }
    study = resolve_study("poi-capture", sweep=sweep, only="G")
    assert [tuple(condition.record.swept.values()) for condition in study.conditions] == [
        (1, 1, []), (1, 1, [4, 4]), (2, 3, []), (2, 3, [4, 4]),
    ]  # fmt: skip


def test_tables_can_be_swept():
    study = resolve_study(
        "poi-capture", sweep={"fitness": [{"type": "L"}, {"type": "D_IND"}]}, only="G"
    )
    assert list_values(study, "fitness") == [("G", {"type": "L"}), ("G", {"type": "D_IND"})]


def test_a_config_saved_on_windows_or_with_other_number_forms_is_the_same_study():
    text = (PRESETS_DIRECTORY / "relay.toml").read_text()
    text = text.replace("steps = 60", "steps = 60.0").replace("radius = 5", "radius = 50e-1")
    Path("relay.toml").write_bytes(text.replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    ids = [
        [condition.record.id for condition in resolve_study(source).conditions]
        for source in ("relay", "relay.toml")
    ]
    assert ids[0] == ids[1]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("learner.populaton", 3, "learner.populaton = 3 .* did you mean 'population'"),
        ("Learner.population", 30, "did you mean 'learner'"),
        ("generations", 30, "did you mean 'learner.generations'"),
        ("fitness.type", "d_ind", "fitness.type = \"d_ind\" .* did you mean 'D_IND'"),
        ("fitness.credit", "shard", "did you mean 'shared'"),
        ("fitness", "D", "must be a table"),
        ("fitness.influencers", ["dron"], "did you mean 'drone'"),
        ("fitness.influencers", "drone", "list"),
        ("fitness.kinds.dron.type", "G", "did you mean 'drone'"),
        ("fitness.kinds.drone.typ", "G", "did you mean 'type'"),
        ("domain.agents.rover.sense", [], "did you mean 'senses'"),
        ("domain.agents.rovr.count", 2, "did you mean 'rover'"),
        ("domain.agents.rover.senses", ["uav"], "no kind 'uav'"),
        ("domain.agents.rover.spawn", {"at": [60, 1]}, "off the map"),
        ("domain.agents.rover.spawn", {"ring": [9, 9]}, "`ring` and `radius`"),
        ("domain.agents.rover.bounds", [[0, 0], [5, 5]], "off the bounds"),
        ("domain.size", [50], "domain.size"),
        ("domain.steps", 0, "domain.steps = 0: it should be greater than 0"),
        ("domain.steps", 2.5, "domain.steps = 2.5"),
        ("domain.steps", True, "domain.steps = true"),
        ("domain.copies", 10**6, "the limit is 2,048"),
        (THRESHOLD_KEY, float("nan"), "distance_threshold = nan"),
        (THRESHOLD_KEY, float("inf"), "distance_threshold = inf"),
        (THRESHOLD_KEY, -1, "distance_threshold = -1"),
        ("learner.elites", 65, "learner.elites = 65 .* learner.population = 64"),
        ("learner.population", 10**9, "needs about .* GB; lower the population"),
        ("trials", 0, "trials = 0"),
        ("seed", -1, "seed = -1"),
    ],
)
def test_a_bad_setting_is_rejected_with_its_key_or_a_suggestion(key, value, message):
    with pytest.raises(InputError, match=message):
        resolve_study("poi-capture", {key: value})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends = 'my.toml'", "cycle: my.toml -> my.toml"),
        ("extends = 'pair'", "did you mean 'pairs'"),
        ("trials = 1\ntrials = 2\n", "Duplicate key .*line 2.*trials = 2"),
        ("extends = 'pairs'\n[fitness]\nthreshold = 2", "fitness.threshold = 2 (my.toml)"),
        (
            "extends = 'pairs'\nconditions.G.fitness.sets = 'static'",
            "not a setting of that condition",
        ),
        ("extends = 'pairs'\nconditions.g = false", "did you mean 'G'"),
        ("extends = 'pairs'\n[sweeps]\nseed = [1]", "did you mean 'sweep'"),
        ("extends = 'pairs'\nsweep.seed = 3", "must be a list"),
        ("extends = 'pairs'\nsweep.'learner.size' = [3]", "learner.size"),
        ("extends = 'pairs'\n[learnr]", "did you mean 'learner'"),
        ("", "domain.agents is missing"),
        pytest.param("x = " + "[" * 5000 + "]" * 5000, "nested too deeply", id="deep list"),
        pytest.param(
            "x." * 900 + "y = " + "{z = " * 200 + "1" + "}" * 200, "too deeply", id="deep table"
        ),
    ],
)
def test_a_bad_config_file_is_rejected_with_the_cause(text, message):
    with pytest.raises(InputError) as error:
        resolve_study(write_config("my.toml", text))
    assert message in str(error.value) or re.search(message, str(error.value))


def test_default_episodes_count_as_implied_whatever_the_learners_default_is(monkeypatch):
    monkeypatch.setattr(ccea, "DEFAULT_EPISODES_PER_TEAM", 5)
    for overrides, is_implied in ({}, True), ({"learner.episodes": 8}, False):
        study = resolve_study("poi-capture", {"learner.optimiser": "ga"} | overrides, only="G")
        assert study.conditions[0].record.is_implied_default(("learner", "episodes")) == is_implied


def test_an_oversized_sweep_is_rejected():
    with pytest.raises(InputError, match="over 2,000 conditions"):
        resolve_study("pairs", sweep={"seed": range(100), "learner.episodes": range(1, 100)})
