import pytest

import coevo

SMALL_OVERRIDES = {
    "learner.population": 4,
    "learner.generations": 1,
    "domain.steps": 5,
    "trials": 2,
}
CONDITIONS = {
    "fine": {"domain": {"agents": {"rover": {"sectors": 8}}}},
    "helped": {"domain": {"agents": {"helper": {"spawn": {"at": [1, 1]}}}}},
    "doubled": {"domain": {"copies": 2}},
}


def train_conditions(only, **options):
    config = {"extends": "poi-capture", "conditions": CONDITIONS}
    return coevo.train(config, SMALL_OVERRIDES, only=only, jobs=1, quiet=True, **options)


def list_methods(results):
    return results.compare().worlds.groupby("world")["method"].agg(list).to_dict()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train_conditions(["G", *CONDITIONS], out=tmp_path_factory.mktemp("run"))


def test_a_domain_override_is_a_method_unless_it_changes_the_upper_bound(run):
    assert list_methods(run) == {
        "poi-capture (copies=1)": ["G", "fine", "helped"],
        "poi-capture (copies=2)": ["doubled"],
    }


def test_a_domain_override_is_drawn_in_the_panel_of_its_world(run):
    figure = run.plot_curves()
    line_counts = {axes.get_title(): len(axes.lines) for axes in figure.axes}
    assert line_counts == {"copies=1": 3, "copies=2": 1}


def test_a_domain_sweep_makes_worlds_with_every_method():
    results = train_conditions(["G", "fine"], sweep={"domain.speed": [1, 2]})
    assert list_methods(results) == {
        f"poi-capture (speed={speed})": ["G", "fine"] for speed in (1, 2)
    }


def test_a_domain_override_in_another_run_directory_joins_the_world():
    train_conditions("fine", out="fine")
    train_conditions("G", out="base")
    assert list_methods(coevo.load("fine", "base")) == {"poi-capture": ["fine", "G"]}


def test_a_swept_setting_that_only_an_override_declares_still_makes_worlds():
    results = train_conditions(["G", "fine"], sweep={"domain.agents.rover.sectors": [2, 3]})
    assert len(list_methods(results)) == 2
