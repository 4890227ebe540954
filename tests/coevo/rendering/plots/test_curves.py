from pathlib import Path

import numpy as np
import pytest

import coevo
from coevo.formats import marl_eval
from tests.coevo.rendering.plots.support import get_legend_labels
from tests.support import MINIMAL_OVERRIDES, run_cli

WORLDS = {"small": 1, "large": 3}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    worlds = {
        name: {"extends": "pairs", "domain": {"copies": count}} for name, count in WORLDS.items()
    }
    options = {"only": ["G", "dynamic"], "out": tmp_path_factory.mktemp("run"), "jobs": 1}
    sweep = {"fitness.distance_threshold": [2, 5]}
    return coevo.train(
        {"extends": "pairs", "worlds": worlds}, MINIMAL_OVERRIDES, sweep=sweep, **options
    )


def get_titles(figure):
    return [axes.get_title() for axes in figure.axes]


def write_marl_eval_file(worlds, methods):
    steps = np.array([0, 600, 1200])
    trials = [
        marl_eval.TrialRecord("coevo", world, method, "seed_0", steps, np.arange(3) / (index + 2))
        for world in worlds
        for index, method in enumerate(methods)
    ]
    Path("external.json").write_text(marl_eval.format_trials(trials).replace('"return"', '"wins"'))


def test_each_world_has_a_panel_and_each_method_has_one_legend_entry_and_style(results):
    figure = results.plot_curves(columns=1, labels={"large": "L"})
    assert get_titles(figure) == ["small", "L"]
    assert get_legend_labels(figure) == [
        "G",
        *(f"dynamic (distance threshold={value})" for value in (2, 5)),
    ]
    upper, lower = (
        [(line.get_color(), line.get_marker()) for line in axes.lines] for axes in figure.axes
    )
    assert upper == lower
    assert figure.axes[0].get_subplotspec().get_geometry()[:2] == (2, 1)


def test_worlds_in_one_panel_differ_by_dashes(results):
    figure = results.select("G").plot_curves(together=True)
    assert get_legend_labels(figure) == ["G", *WORLDS]
    assert [line.get_linestyle() for line in figure.axes[0].lines] == ["-", "--"]


def test_a_sweep_has_each_worlds_baseline_in_its_panel(results):
    figure = results.plot_sweep()
    summary = results.summary
    assert (get_titles(figure), get_legend_labels(figure)) == ([*WORLDS], ["dynamic", "G"])
    baselines = [axes.lines[-1].get_ydata()[0] for axes in figure.axes]
    assert baselines == summary["mean"][summary["condition"] == "G"].tolist()


def test_logs_diagnoses_and_crossplay_name_the_world(results):
    selected = results.select("G")
    names = [f"{world}: G" for world in WORLDS]
    assert get_titles(selected.plot_agents()) == names
    assert [
        label.get_text() for label in selected.diagnose(8).plot().axes[0].get_yticklabels()
    ] == names
    assert set(names) <= set(get_titles(selected.crossplay(episodes=1).plot()))


def test_the_95_percent_band_stays_within_the_possible_range_of_G(results):
    axes = results.plot_curves(band="ci", share=True).axes[1]
    band_values = np.concatenate([band.get_paths()[0].vertices[:, 1] for band in axes.collections])
    assert 0 <= band_values.min() < band_values.max() <= 1


@pytest.mark.parametrize("table", ["curves", "points"])
def test_overlaying_a_runs_exported_tables_reproduces_its_curves(results, table):
    getattr(results, table).to_csv("exported.csv", index=False, sep=";", decimal=",")
    figure = results.plot_curves(overlay="exported.csv", axis="episodes")
    assert len(get_legend_labels(figure)) == 6
    for axes in figure.axes:
        points = np.array([line.get_xydata() for line in axes.lines])
        assert points[3:] == pytest.approx(points[:3])
    assert (
        len(results.select(where={"world": "small"}).plot_curves(overlay="exported.csv").axes) == 1
    )


def test_marl_eval_files_are_drawn_against_episodes_or_world_steps(results):
    write_marl_eval_file(["small", "other"], ["ppo"])
    figure = results.plot_curves(overlay="external.json", metric="wins")
    assert get_titles(figure) == [*WORLDS, "other"]
    episode_length = results.condition_results[0].record.settings["domain"]["steps"]
    last_x = [figure.axes[index].lines[-1].get_xdata()[-1] for index in (0, 2)]
    assert last_x == [round(1200 / episode_length), 1200]
    assert figure.axes[2].get_xlabel() == "training world steps"
    for options, message in ({"axis": "steps"}, "no generations"), ({"together": True}, "share a"):
        with pytest.raises(coevo.InputError, match=message):
            results.plot_curves(overlay="external.json", metric="wins", **options)
    assert run_cli("plot", "external.json", "--metric", "wins").startswith("plots/curves-")


def test_eight_methods_are_distinguishable_without_colour():
    write_marl_eval_file(["world"], "abcdefgh")
    lines = coevo.load("external.json", metric="wins").plot_curves().axes[0].lines
    assert len({line.get_marker() for line in lines}) == 8
    assert len({line.get_linestyle() for line in lines}) == 4
