import numpy as np
import pytest
from numpy.testing import assert_array_equal

from domains.core.errors import InputError
from domains.core.presence import Counterfactuals, validate_presence


def make_random_variants(seed, size, base=1):
    rng = np.random.default_rng(seed)
    variants = Counterfactuals(size, 4, 3, 20, base)
    for agent in range(3):
        variants.set_presence(agent, range(size), rng.integers(3), rng.random((size, 4, 20)) < 0.5)
    return variants


def test_joined_counterfactuals_are_the_first_followed_by_the_second():
    first = make_random_variants(0, 2)
    second = make_random_variants(1, 3)
    assert_array_equal(
        list(first + second), [*make_random_variants(0, 2), *make_random_variants(1, 3)]
    )
    assert len(first.changes) == 3


def test_counterfactuals_with_different_bases_are_not_joined():
    with pytest.raises(ValueError, match="same base"):
        make_random_variants(0, 2) + make_random_variants(0, 2, base=0)


@pytest.mark.parametrize("value", [0.5, -1, np.nan, np.inf, 2**16])
@pytest.mark.parametrize(
    ("name", "pass_value"),
    [
        ("presence", lambda value: validate_presence(np.full((4, 3, 20), value), (4, 3, 20))),
        ("base", lambda value: Counterfactuals(1, 4, 3, 20, value)),
        ("count", lambda value: Counterfactuals(1, 4, 3, 20).set_presence(0, [0], value)),
    ],
)
def test_an_invalid_presence_raises_input_error(name, pass_value, value):
    with pytest.raises(InputError, match=f"`{name}` .* integer .* not {value}"):
        pass_value(value)


@pytest.mark.parametrize("dtype", [bool, float, np.uint8])
def test_an_integral_presence_of_any_dtype_is_converted_to_integers(dtype):
    presence = validate_presence(np.array([[1], [0], [1]], dtype), (4, 3, 20))
    assert_array_equal(presence, np.tile(np.int16([[1], [0], [1]]), (4, 1, 20)), strict=True)


def test_a_presence_of_the_wrong_shape_raises_input_error():
    with pytest.raises(InputError, match=r"shape \(4, 3\), but .* is \(4, 3, 20\)"):
        validate_presence(np.ones((4, 3), int), (4, 3, 20))


def test_a_float_mask_raises_input_error():
    with pytest.raises(InputError, match="`mask` must have dtype bool, not float64"):
        Counterfactuals(1, 4, 3, 20).set_presence(0, [0], mask=np.ones((1, 4, 2)))
