import numpy as np
import pytest

from coevo.analysis import swaps


def test_the_three_metrics_match_a_worked_example():
    deltas = swaps.SwapDeltas(
        G=np.array([1, 1, -1, 2, -2, 0, 0]),
        f=np.array([0, 3, -1, -1, 1, 5, 0]),
        f_by_teammates=np.array([2, -2, 0, 0, 0, 0, 0]),
        G_by_teammates=np.zeros(7),
    )
    assert swaps.compute_silence(deltas) == 1 / 5
    assert swaps.compute_alignment(deltas) == 2 / 4
    assert swaps.compute_sensitivity(deltas) == pytest.approx(11 / 4)
