"""Agent kinds, action spaces and action masks of external environments."""

import numpy as np
import pytest
from gymnasium import spaces

from domains.external.spaces import make_action_space, parse_agent_kind
from tests.domains.external.fake_environments import (
    TIME_LIMIT,
    LineOptions,
    PettingZooLine,
    make_line_table,
)
from tests.support import build_setup, run_rollout

DISCRETE_OPTIONS = LineOptions(is_discrete=True)


@pytest.mark.parametrize(
    ("name", "expected_kind"),
    [
        ("agent_0", "agent"),
        ("agent12", "agent"),
        ("agent-0", "agent"),
        ("7", "agent"),
        ("team1_scout 3", "team1_scout"),
        ("speaker", "speaker"),
    ],
)
def test_a_kind_is_the_name_without_its_final_number(name, expected_kind):
    assert parse_agent_kind(name) == expected_kind


@pytest.mark.parametrize(
    ("second_space", "expected_pools"),
    [
        (spaces.MultiDiscrete([2, 3]), [[0, 1]]),
        (spaces.MultiDiscrete([3, 2]), [[0], [1]]),
        (spaces.Box(-1, 1, (5,)), [[0], [1]]),
    ],
)
def test_pools_separate_action_spaces_of_equal_width(second_space, expected_pools):
    class MixedLine(PettingZooLine):
        def action_space(self, agent):
            return spaces.MultiDiscrete([2, 3]) if agent == "a_0" else second_space

    args = {"options": LineOptions()}
    domain = {"type": "pettingzoo", "env": MixedLine, "args": args}
    setup = build_setup({"domain": domain, "learner": {"pooled": True}})
    assert setup.learner.list_pools(setup) == expected_pools


class BlockedLine(PettingZooLine):
    """Its masks allow no action, and each agent's reward is the action that it takes."""

    def get_action_mask(self):
        return np.zeros(3, np.int8)

    def apply_actions(self, actions):
        self.t += 1
        return np.array(actions, float), self.t >= TIME_LIMIT


def test_an_empty_mask_gives_and_records_the_null_action():
    domain = make_line_table("pettingzoo", DISCRETE_OPTIONS) | {
        "env": BlockedLine,
        "null_action": {"a": 2},
    }
    rollout = run_rollout(build_setup({"domain": domain}))
    assert set(rollout.G) == {2 * TIME_LIMIT}
    assert set(rollout.actions[:, :, 0].ravel()) == {2}


def test_an_empty_multidiscrete_mask_gives_the_null_option_of_its_dimension_only():
    space = make_action_space("a", spaces.MultiDiscrete([2, 3]), [0, 2])
    decode = space.make_decoder(np, np.asarray)
    scores = np.array([[0.0, -1, 1, 0, -1]])
    assert decode(scores, np.array([[0, 1, 0, 0, 0]], bool)).tolist() == [[1, 2]]
