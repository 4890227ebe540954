import numpy as np
import pytest

import coevo
from tests.coevo.rendering.plots.support import get_legend_handles, run_study


def test_normalising_divides_error_bars_and_bands_too():
    results = run_study("pairs", only="G", sweep={"domain.copies": [2, 5]})
    mean, sem = (results.summary[column].to_numpy(float) / [2, 5] for column in ("mean", "sem"))
    assert sem.min() > 0
    (bars,) = results.plot_sweep(share=True).axes[0].collections
    bar_limits = np.array(bars.get_segments())[..., 1]
    assert bar_limits == pytest.approx(np.column_stack([mean - sem, mean + sem]))
    raw_axes, normalised_axes = (
        results.plot_curves(share=share).axes[1] for share in (False, True)
    )
    G, normalised_G = (
        axes.collections[0].get_paths()[0].vertices[:, 1] for axes in (raw_axes, normalised_axes)
    )
    assert normalised_G == pytest.approx(G / 5)


def test_a_condition_keeps_its_colour_in_every_figure_and_run():
    overrides = {"learner.generations": 1}
    full = run_study(overrides=overrides, out="full")
    subset = run_study(overrides=overrides, only="dynamic", out="subset")
    figures = full.plot_curves(), full.select("dynamic").plot_curves(), subset.plot_curves()
    colours = [get_legend_handles(figure)["dynamic"].get_color() for figure in figures]
    overlay = get_legend_handles(coevo.load("full", "subset").plot_curves())
    assert {*colours, overlay["subset: dynamic"].get_color()} == {colours[0]}
    assert overlay["subset: dynamic"].get_linestyle() != overlay["full: dynamic"].get_linestyle()


def test_one_trial_has_no_error_bar():
    results = run_study(overrides={"trials": 1})
    assert results.summary[["sem", "ci_low", "ci_high"]].isna().all(axis=None)
    assert results.comparisons["p"].isna().all()
    assert not results.plot_curves().axes[0].collections
