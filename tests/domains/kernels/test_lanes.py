import numba
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from domains.kernels.lanes import (
    allocate_aligned,
    exp,
    fma,
    from_bitmask,
    load,
    maximum,
    minimum,
    sqrt,
    store,
    to_bitmask,
    where,
)


def test_lanes_compute_as_numpy_does():
    @numba.njit
    def apply_operations(x, out):
        a, b = load(x, 0, 0), load(x, 1, 0)
        store(out, 2 * a - b / 4, 0, 0)
        store(out, sqrt(maximum(a, 0)) + minimum(a, b), 1, 0)
        store(out, where((a > b) & ~(a <= 0), fma(a, b, 1), -1), 2, 0)
        store(out, where(from_bitmask(5), a, 0), 3, 0)
        return to_bitmask(a < b)

    a, b = x = np.random.default_rng(0).integers(-9, 9, (2, 16)).astype(np.float32)
    out = allocate_aligned(4, 16)
    assert apply_operations(x, out) == sum(1 << lane for lane in range(16) if a[lane] < b[lane])
    assert_array_equal(out[0], 2 * a - b / 4)
    assert_array_equal(out[1], np.sqrt(np.maximum(a, 0)) + np.minimum(a, b))
    assert_array_equal(out[2], np.where((a > b) & (a > 0), a * b + 1, -1))
    assert_array_equal(out[3], [a[0], 0, a[2], *[0] * 13])


def test_aligned_arrays_start_on_a_cache_line():
    assert {allocate_aligned(size, 3).ctypes.data % 64 for size in range(1, 50)} == {0}


def test_negation_abs_equality_and_exp_of_lanes_match_numpy():
    @numba.njit
    def apply_operations(x, out):
        a = load(x, 0)
        store(out, where(abs(a) == -a, -a, 7), 0, 0)
        store(out, exp(a), 1, 0)

    for x in np.linspace(-80, 80, 1600, dtype=np.float32).reshape(-1, 16):
        apply_operations(x, out := allocate_aligned(2, 16))
        assert_array_equal(out[0], np.where(x <= 0, -x, 7))
        assert_allclose(out[1], np.exp(x.astype(float)), 1e-5)
