import numpy as np
from numpy.testing import assert_equal

from coevo.core.records import append_records


def test_a_column_that_either_side_lacks_is_padded_with_nan():
    old = {"curve.scheduled": np.array([True, False]), "curve.metric.a": np.array([1.0, 2.0])}
    new = {"curve.scheduled": np.array([True]), "curve.metric.b": np.array([3.0])}
    expected = {
        "curve.scheduled": [True, True],
        "curve.metric.a": [1, np.nan],
        "curve.metric.b": [np.nan, 3],
    }
    assert_equal(append_records(old, new), expected)
