from pathlib import Path

import numpy as np
import pytest
from matplotlib.colors import same_color
from matplotlib.figure import Figure
from PIL import Image

import coevo
from coevo.config.text import format_key_label
from tests.coevo.rendering.plots.support import get_legend_labels
from tests.support import MINIMAL_OVERRIDES, run_cli


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    options = {"only": ["G", "D", "static"], "out": tmp_path_factory.mktemp("run"), "jobs": 1}
    return coevo.train("pairs", MINIMAL_OVERRIDES, sweep={"domain.copies": [1, 4]}, **options)


@pytest.fixture(scope="module")
def one_pair(results):
    return results.select(where={"domain.copies": 1})


@pytest.mark.parametrize("name", ["curves", "sweep", "agents", "training", "diversity"])
def test_a_figure_one_column_wide_fits_its_contents_and_has_a_small_legend(results, name):
    figure = getattr(results, f"plot_{name}")(size=3.3)
    figure.draw_without_rendering()
    bounds = figure.get_tightbbox()
    (legend,) = figure.legends
    assert figure.get_figwidth() == 3.3
    assert (bounds.min >= -0.01).all()
    assert (bounds.max <= figure.get_size_inches() + 0.01).all()
    assert legend.get_window_extent().height < 0.15 * figure.bbox.height
    assert not any(
        legend.get_window_extent().overlaps(axes.get_tightbbox()) for axes in figure.axes
    )


def test_the_plot_command_takes_figure_options(results):
    options = ["--size", "3.3x2", "--label", "G=$G$", "--colour", "G=black", "--legend", "above"]
    options += ["--columns", 1, "--title", "Pairs"]
    run_cli("plot", results.path, *options, "--out", "f.png")
    assert Image.open("f.png").size == (990, 600)


def test_a_pdf_embeds_no_type_3_font(results):
    results.plot_sweep().savefig("f.pdf")
    assert b"/Type3" not in Path("f.pdf").read_bytes()


def test_a_plot_uses_the_users_labels_colours_and_axes(one_pair):
    figure = Figure()
    left, right = figure.subplots(1, 2)
    figure_options = {"labels": {"static": "$D^{IND}$"}, "colours": {"G": "red"}, "ylabel": "G"}
    assert one_pair.plot_curves(ax=right, legend="lower right", **figure_options) is figure
    assert (len(left.lines), len(right.lines), figure.legends) == (0, 3, [])
    assert right.get_legend().get_texts()[2].get_text().startswith("$D^{IND}$")
    assert same_color(right.lines[0].get_color(), "red")
    assert right.get_ylabel() == "G"
    assert not one_pair.plot_curves(legend="none").legends


@pytest.mark.parametrize(
    ("figure_options", "message"),
    [
        ({"labels": {"statik": "S"}}, "did you mean 'static'"),
        ({"labels": {"G": r"$\nope$"}}, "not valid matplotlib mathtext"),
        ({"colours": {"G": "bleu"}}, "must have a matplotlib colour, but got 'bleu'"),
        ({"colors": {"G": "red"}}, "did you mean 'colours'"),
        ({"legend": "bottom"}, "no location"),
        ({"columns": 0}, "1 or more"),
        ({"columns": 2, "size": 1.2}, "fewer `columns`"),
        ({"size": 330}, "1 to 50 inches"),
        ({"ax": Figure().subplots(1, 3)}, "has 2 panels"),
    ],
)
def test_an_option_that_cannot_apply_is_rejected(results, figure_options, message):
    with pytest.raises(coevo.InputError, match=message):
        results.plot_curves(**figure_options)


def test_a_curve_shows_beneath_an_identical_one(one_pair):
    figure = one_pair.select(["G", "static"]).plot_curves(band="none", legend="none")
    lower_line, upper_line = figure.axes[0].lines
    assert np.array_equal(lower_line.get_ydata(), upper_line.get_ydata())
    for line in lower_line, upper_line:
        line.set_marker("")
    figure.savefig("both.png")
    pixels = np.array(Image.open("both.png").convert("RGB")).reshape(-1, 3)
    blue, green = ((pixels == rgb).all(axis=1).sum() for rgb in ([0, 114, 178], [0, 158, 115]))
    assert 0.3 < blue / green < 3


def test_each_world_has_a_panel_and_a_method_keeps_its_marker(results):
    separate, combined = results.plot_curves(), results.plot_curves(together=True)
    assert [axes.get_title() for axes in separate.axes] == ["copies=1", "copies=4"]
    assert get_legend_labels(separate) == ["G", "D", "static"]
    assert [line.get_marker() for line in combined.axes[0].lines] == [*"oossDD"]


def test_a_large_teams_agents_are_drawn_by_kind(results, one_pair):
    assert get_legend_labels(results.plot_agents()) == ["rover", "drone"]
    assert get_legend_labels(one_pair.plot_agents()) == ["rover_0", "drone_0"]


def test_dotted_keys_are_shown_as_words():
    keys = ["domain.pois.poi.coupling", "fitness.type", "seed", "domain.agents.a.sensor_radius"]
    assert list(map(format_key_label, keys)) == [
        "poi coupling",
        "fitness type",
        "seed",
        "a sensor radius",
    ]
    assert format_key_label("domain.size", ["policy.size"]) == "domain size"


@pytest.mark.parametrize(
    ("text", "names", "sem"),
    [
        ("generation,PPO,G\n10,0.5,1\n0,0.25,1\n20,,1\n", ["PPO", "G"], None),
        ("Results\n\nStep;Method;Mean;SEM\n0;PPO;0.25;0.1\n10;PPO;0.5;0.1\n", ["PPO"], 0.1),
        ("step,seed,G\n0,1,0.2\n0,2,0.3\n10,1,0.45\n10,2,0.55\n", ["external"], 0.05),
    ],
)
def test_another_tools_curves_are_overlaid(one_pair, text, names, sem):
    Path("external.csv").write_text(text)
    figure = one_pair.select("D").plot_curves(overlay="external.csv")
    (axes,) = figure.axes
    assert get_legend_labels(figure)[1:] == names
    assert axes.lines[1].get_xydata() == pytest.approx(np.array([[0, 0.25], [10, 0.5]]))
    band_minima = [band.get_paths()[0].vertices[:, 1].min() for band in axes.collections[1:]]
    assert band_minima == pytest.approx([0.25 - sem] if sem else [])
