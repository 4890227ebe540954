import numpy as np
import pytest

import coevo
from tests.support import QUICK_OVERRIDES


def test_the_matrix_has_no_influence_between_copies():
    champion = coevo.train("pairs", QUICK_OVERRIDES, only="G", jobs=1).champion()
    report = champion.influence(episodes=5)
    copy_indices = np.arange(12) // 2
    assert not report.matrix.to_numpy()[copy_indices[:, None] != copy_indices].any()
    means = report.over_time.groupby(["influencer", "influenced"])["c"].mean()
    assert means["rover_2", "drone_2"] == pytest.approx(report.matrix.loc["rover_2", "drone_2"])
    assert means.max() > 0
