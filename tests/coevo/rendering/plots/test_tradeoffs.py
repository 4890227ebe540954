from numpy.testing import assert_allclose

import coevo


def test_a_tradeoff_has_a_labelled_point_with_error_bars_for_each_row():
    overrides = {"trials": 2, "learner.generations": 1, "learner.population": 16}
    sweep = {"domain.steps": [30, 20]}
    results = coevo.train("poi-capture", overrides, sweep=sweep, only=["G", "D"], quiet=True)
    summary = results.summary
    (axes,) = results.plot_tradeoff("distance_travelled").axes
    lines = [line for line in axes.lines if line.get_marker() != "None"]
    points = [point for line in lines for point in line.get_xydata()]
    assert_allclose(points, summary[["distance_travelled", "mean"]])
    assert [text.get_text() for text in axes.texts] == ["20", "30", "20", "30"]
    x_bars, y_bars = (bars.get_segments() for bars in axes.containers[0].lines[2])
    assert_allclose(
        [(end - start)[0] / 2 for start, end in x_bars], summary["distance_travelled_sem"][:2]
    )
    assert_allclose([(end - start)[1] / 2 for start, end in y_bars], summary["sem"][:2])
    assert axes.get_xlabel() == "final distance_travelled"

    labels = {"distance_travelled": "path length"}
    (axes,) = results.plot_sweep(metric="distance_travelled", labels=labels).axes
    assert axes.get_ylabel().startswith("final held-out path length")
    assert_allclose(axes.lines[-1].get_ydata(), summary["distance_travelled"][2:])
