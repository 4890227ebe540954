from itertools import combinations

import pytest
from matplotlib.font_manager import FontProperties

from coevo.rendering.plots.canvas import Canvas
from coevo.rendering.plots.text_layout import wrap_text


def list_visible_texts(figure):
    texts = list(figure.texts)
    for axes in figure.axes:
        texts += [axes.title, axes.xaxis.label, axes.yaxis.label]
        low, high = axes.get_xlim()
        texts += [
            label for label in axes.get_xticklabels() if low <= label.get_position()[0] <= high
        ]
    return [text for text in texts if text.get_text()] + figure.legends


@pytest.mark.parametrize(("panel_count", "width"), [(1, 3.3), (2, 3.3), (3, 7), (5, 3.3), (12, 7)])
def test_no_text_is_clipped_or_overlaps_another(panel_count, width):
    with Canvas(size=width) as canvas:
        for axes in canvas.create_panels(panel_count, (4.2, 3.3)):
            (line,) = axes.plot([0, 900_000], [0, 1])
            axes.set_xlabel("training episodes")
            axes.set_ylabel(
                "final held-out G / upper bound\n(mean and 95% interval, 5 to 20 trials)"
            )
            canvas.set_title(axes, "simple_speaker_listener_v4, sensor radius=12.5")
        figure = canvas.finalise_figure([(line, "a method with a long name, " * 3)])
    figure.draw_without_rendering()
    boxes = [(text, text.get_window_extent()) for text in list_visible_texts(figure)]
    bounds = figure.bbox.padded(1)
    clipped_texts = [
        text for text, box in boxes if not (bounds.contains(*box.min) and bounds.contains(*box.max))
    ]
    assert clipped_texts == []
    overlapping_pairs = [
        (text, other_text)
        for (text, box), (other_text, other_box) in combinations(boxes, 2)
        if box.overlaps(other_box)
    ]
    assert overlapping_pairs == []
    assert figure.get_figwidth() == width
    assert min(axes.bbox.height for axes in figure.axes) > 0.7 * figure.dpi


def test_wrapping_splits_no_formula_and_no_escaped_dollar():
    lines = wrap_text(r"\$5 or $|F_i| + |F_j|$ \$6", 0.2, FontProperties(size=8)).splitlines()
    assert lines == [r"\$5", "or", "$|F_i| + |F_j|$", r"\$6"]


@pytest.mark.parametrize(("panel_count", "height"), [(8, 2), (1, 1.5)])
def test_a_y_label_keeps_two_lines_in_a_low_figure(panel_count, height):
    text = "held-out G / upper bound\n(mean ± SEM, 20 trials)"
    with Canvas(size=(7, height)) as canvas:
        for axes in canvas.create_panels(panel_count, sharey=True):
            (line,) = axes.plot([0, 60], [0, 1])
            axes.set(xlabel="generation", ylabel=text, title="world" * (panel_count > 1))
        figure = canvas.finalise_figure([(line, "G")])
    figure.draw_without_rendering()
    label = figure.texts[0] if panel_count > 1 else axes.yaxis.label
    assert label.get_text() == text
    assert 0 <= label.get_window_extent().y0 < label.get_window_extent().y1 <= figure.bbox.y1
