"""A run directory must stay usable on a machine that lacks the devices that it was trained on."""

from pathlib import Path

import pytest
from pandas.testing import assert_frame_equal

import coevo
from coevo.config.study import resolve_study
from coevo.experiments.stored_devices import get_runnable_settings
from tests.domains.external.fake_environments import make_line_table

LEARNER = {"generations": 1, "population": 4, "episodes": 1, "test_episodes": 2, "optimiser": "ga"}


def test_a_run_from_an_unavailable_device_evaluates_and_accepts_a_new_condition():
    config = {"trials": 1, "domain": make_line_table("vmas") | {"steps": 3}, "learner": LEARNER}
    expected = coevo.train(config, out="run", quiet=True).evaluate()
    manifest = Path("run", "run.json")
    manifest.write_text(manifest.read_text().replace('"cpu"', '"cuda:99"'))

    results = coevo.load("run")
    assert "cuda:99" in manifest.read_text()
    assert_frame_equal(results.evaluate(), expected)
    with pytest.raises(coevo.InputError, match="cuda:98"):  # an explicit device has no fallback
        results.evaluate(overrides={"domain.device": "cuda:98"})

    # Adding a condition runs the regression check of the stored one, from its stored settings.
    config["conditions"] = {"larger": {"learner": {"population": 6}}}
    assert len(coevo.train(config, out="run", quiet=True).summary) == 2


@pytest.mark.parametrize(
    ("config", "section"),
    [
        ({"domain": {"type": "jaxmarl", "env": "MPE_simple_v3", "steps": 2}}, "domain"),
        ({"extends": "poi-capture", "policy": {"type": "gru"}}, "policy"),
    ],
)
def test_an_unavailable_device_is_replaced_by_the_cpu(config, section):
    overrides = {"domain.metrics": ["energy"]} if section == "domain" else {}  # not a device
    study = resolve_study(config, overrides, check=False)
    record = study.conditions[0].record
    gpu_settings = record.settings | {section: record.settings[section] | {"device": "cuda:99"}}

    settings = get_runnable_settings(record.copy_with(settings=gpu_settings), study.loader)

    assert settings == record.settings
    assert gpu_settings[section]["device"] == "cuda:99"
