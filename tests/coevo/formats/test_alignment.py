import numpy as np

from coevo.formats.alignment import find_late_starts


def test_a_late_start_exceeds_both_the_test_interval_and_a_tenth_of_the_length():
    steps = [
        np.arange(first, 101, interval) for first, interval in [(0, 1), (9, 1), (11, 1), (20, 20)]
    ]
    assert find_late_starts(steps) == [False, False, True, False]
