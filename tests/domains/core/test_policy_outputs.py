import numpy as np
import pytest
from numpy.testing import assert_array_equal

from domains.core.policy_outputs import add_output_noise, get_output_limit, mask_outputs
from domains.core.protocol import MASKED_ACTION_SCORE, Agent


@pytest.mark.parametrize(("discrete", "expected"), [(False, [1, -1, 0.5]), (True, [3, -2, 0.5])])
def test_only_continuous_outputs_are_clipped_after_noise(discrete, expected):
    limit = get_output_limit(Agent("agent", "agent", 1, 3, discrete))
    assert add_output_noise(np.array([1, 0, 0]), np.array([2, -2, 0.5]), limit).tolist() == expected


@pytest.mark.parametrize(
    ("propagate_nan", "expected"), [(False, MASKED_ACTION_SCORE), (True, np.nan)]
)
def test_a_masked_nan_stays_only_if_it_is_propagated(propagate_nan, expected):
    mask = np.array([True, False, False])
    outputs = mask_outputs(np.array([2, 3, np.nan]), mask, propagate_nan=propagate_nan)
    assert_array_equal(outputs, [2, MASKED_ACTION_SCORE, expected])
