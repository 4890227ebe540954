import numpy as np
from numpy.testing import assert_allclose

from fitness.models import dependence
from tests.fitness.fake_domains import Walkers


def test_an_agent_that_has_never_varied_counts_as_dependent_on_all():
    squared = np.diag([0.0, 3, 3])
    w = dependence.compute_dependence(Walkers(agent_count=3), {"D_MODEL.dependence": squared})
    assert_allclose(w, [[1, 1, 1], [1, 1, 0], [1, 0, 1]], atol=1e-5)
