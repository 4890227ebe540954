import pytest
from numpy.testing import assert_array_equal

from tests.support import build_setup, run_rollout


def test_lazy_states_behave_as_a_list_of_the_stepped_states():
    setup = build_setup("compass", {"domain.steps": 5}, "G")
    stepped_states = run_rollout(setup, record_observations=True).trajectory.states
    lazy_states = run_rollout(setup, keep_actions=False).trajectory.states
    assert type(stepped_states) is list
    assert type(lazy_states) is not list
    for select in list, reversed, lambda states: states[1:-1:2], lambda states: [states[-2]]:
        for stepped_state, lazy_state in zip(
            select(stepped_states), select(lazy_states), strict=True
        ):
            assert lazy_state.t == stepped_state.t
            assert_array_equal(
                setup.domain.observe(lazy_state), setup.domain.observe(stepped_state)
            )
    with pytest.raises(IndexError):
        lazy_states[6]
