import re
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.colors import rgb_to_hsv, to_rgb

from coevo.rendering.plots.canvas import Canvas
from coevo.rendering.plots.series import Palette
from coevo.rendering.plots.style import PALETTE, get_dash_pattern, save_figure
from tests.coevo.rendering.plots.support import get_legend_handles, run_study
from tests.support import run_cli


def test_unusual_condition_names_are_shown_literally_and_the_legend_covers_no_data():
    names = [
        "$a_b$ $",
        "_hidden",
        "=1+1",
        "../up",
        "[bold]x",
        "a,b",
        *(f"c{index}" for index in range(9)),
    ]
    conditions = {name: {"seed": seed} for seed, name in enumerate(names)}
    config = {"domain": {"agents": {"a": {"spawn": {"at": [1, 1]}}}}, "conditions": conditions}
    results = run_study(config, {"learner.generations": 1}, out="deep/run")
    assert [path.name for path in Path("deep").iterdir()] == ["run"]
    assert len(list(Path("deep/run/trials").glob("*/0.npz"))) == 15
    assert pd.read_csv("deep/run/summary.csv")["condition"].tolist() == [
        name.replace("=", "'=") for name in names
    ]
    figure = results.plot_curves()
    save_figure(figure, Path("curves.svg"))
    assert [label.replace("\\$", "$") for label in get_legend_handles(figure)] == names
    assert not figure.legends[0].get_window_extent().overlaps(figure.axes[0].get_window_extent())
    assert "[bold]x" in run_cli("merge", "deep/run", "--out", "copy")
    assert run_cli("plot", "deep/run", "--only", '"a,b"')


def test_dollars_in_names_are_literal_but_log_ticks_are_still_drawn_as_math():
    agents = {"$a_{$": {"spawn": {"at": [1, 1]}, "count": 2, "senses": ["$a_{$"]}}
    config = {"domain": {"agents": agents}, "conditions": {"$\\x$ y": {}}}
    results = run_study(config, out="run")
    assert run_cli("influence", "run", "--freeze", "$a_{$_0", "--episodes", 2)
    assert run_cli("replay", "run", "--out", "replay.png")
    assert run_cli("plot", "run", "--agents")
    figure = run_study(only="G").plot_curves()
    figure.axes[0].set(yscale="log", ylim=(0.01, 1))
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        save_figure(figure, Path("log.svg"))
    assert "mathdefault" not in re.sub("<!--.*?-->", "", Path("log.svg").read_text())
    assert results.summary["condition"][0] == "$\\x$ y"


def test_no_palette_entry_resembles_another():
    hsv = rgb_to_hsv([to_rgb(colour) for colour in PALETTE])
    assert (abs(hsv[1:, 0] - hsv[0, 0]) > 0.1).all()  # the baseline's hue is unique
    assert len({get_dash_pattern(index) for index in range(20)}) == 20
    with Canvas() as canvas:
        palette = Palette(canvas, {colour: index for index, colour in enumerate(PALETTE)})
    assert len({palette.get_line_style(name)["linestyle"] for name in PALETTE}) == len(PALETTE)
