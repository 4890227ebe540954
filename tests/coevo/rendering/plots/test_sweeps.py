import numpy as np
import pytest

from tests.coevo.rendering.plots.support import THRESHOLD_KEY, get_legend_handles, run_study


@pytest.mark.draws
def test_a_sweep_runs_its_baseline_once_and_draws_it_as_a_band():
    results = run_study(only=["G", "dynamic"], sweep={THRESHOLD_KEY: [10, 1, 2.5, 30]})
    assert (results.path / "sweep.png").exists()
    (axes,) = results.plot_sweep().axes
    assert axes.get_xscale() == "log"
    *_, curve, baseline = axes.lines
    assert curve.get_xdata().tolist() == [1, 2.5, 10, 30]
    assert [*baseline.get_ydata()[:1], *curve.get_ydata()] == results.summary["mean"].tolist()
    assert len(axes.patches) == 1


def test_evenly_spaced_values_get_a_linear_axis_and_G_can_be_normalised():
    results = run_study("pairs", only="G", sweep={"domain.copies": [1, 5, 9]})
    (axes,) = results.plot_sweep(share=True).axes
    assert axes.get_xscale() == "linear"
    assert axes.lines[-1].get_ydata() == pytest.approx(results.summary["mean"] / [1, 5, 9])


def test_crossed_keys_give_a_heat_map_or_lines_along_a_selected_key():
    results = run_study(
        only="dynamic", sweep={THRESHOLD_KEY: [2, 5, 9], "learner.episodes": [1, 2]}
    )
    (image,) = results.plot_sweep().axes[0].images
    assert np.array_equal(image.get_array().T.ravel(), results.summary["mean"])
    assert list(get_legend_handles(results.plot_sweep(x=THRESHOLD_KEY))) == [
        "dynamic (episodes=1)",
        "dynamic (episodes=2)",
    ]
    assert not results.select(where={THRESHOLD_KEY: 5}).plot_sweep().axes[0].images


def test_keys_of_different_conditions_get_a_panel_each():
    sweeps = {
        "static": {"sweep": {THRESHOLD_KEY: [2, 5]}},
        "D": {"sweep": {"learner.episodes": [1, 2]}},
    }
    config = {"extends": "poi-capture", "conditions": sweeps}
    figure = run_study(config, {"learner.generations": 1}).plot_sweep()
    assert [axes.get_xlabel() for axes in figure.axes] == ["episodes", "distance threshold"]


def test_a_row_without_a_swept_setting_has_a_placeholder_tick_and_no_value_in_its_caption():
    sweep = {"fitness.type": ["G", "D_IND"], THRESHOLD_KEY: [5, 2]}
    results = run_study(only="G", overrides={"learner.generations": 1}, sweep=sweep)
    ticks = results.plot_sweep().axes[0].get_yticklabels()
    assert [tick.get_text() for tick in ticks] == ["2", "5", "n/a"]
    assert list(get_legend_handles(results.plot_sweep(x="fitness.type"))) == [
        "G",
        "G (distance threshold=2)",
        "G (distance threshold=5)",
    ]
