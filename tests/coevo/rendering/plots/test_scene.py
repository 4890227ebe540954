from itertools import combinations

import numpy as np
import pytest

from coevo.rendering.plots.canvas import Canvas
from coevo.rendering.plots.scene import EpisodeRenderer
from domains.core.protocol import Landmark


@pytest.mark.parametrize("centre", [5, 0.3])
def test_agents_at_a_poi_hide_neither_it_nor_their_labels(centre):
    paths = np.random.default_rng(0).normal(centre, 0.1, (2, 12, 2))
    names = [f"rover_{index}" for index in range(12)]
    poi = Landmark("poi", np.full((2, 1), centre), radius=1, captured=np.array([True]))
    with Canvas() as canvas:
        (axes,) = canvas.create_panels(1)
        axes.set(xlim=(0, 10), ylim=(0, 10))
        styles = [{"color": "blue"}] * 12
        headings = np.full((2, 12), np.nan)
        renderer = EpisodeRenderer(axes, canvas, names, styles, paths, headings, [poi], 0)
        canvas.finalise_figure().draw_without_rendering()
    boxes = [text.get_window_extent() for text in axes.texts if text.get_visible()]
    assert len(boxes) >= (10 if centre == 5 else 3)  # a corner has space for fewer
    assert not any(box.overlaps(other) for box, other in combinations(boxes, 2))
    assert all(axes.bbox.contains(*box.min) and axes.bbox.contains(*box.max) for box in boxes)
    assert not any(box.contains(*axes.transData.transform((centre, centre))) for box in boxes)
    assert renderer.landmark_markers[0].zorder > max(line.zorder for line in renderer.lines)
