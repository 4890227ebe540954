import pytest

import coevo


@pytest.mark.parametrize(
    ("preset", "overrides", "reason"),
    [
        ("poi-capture", {"learner.type": "q-learning"}, "continuous observations"),
        ("poi-capture", {"fitness.type": "CaP"}, "cancels out of an episode's total"),
        ("poi-capture", {"fitness.potential": "counterfactual"}, "cancels out"),
        ("beach", {"learner.type": "ccea", "fitness.type": "DRiP"}, "cancels out"),
        ("beach", {"learner.type": "ccea", "fitness.type": "D_IND"}, "needs positions"),
        ("beach", {"fitness.type": "D_IND"}, "one reward per step"),
        ("beach", {"fitness.type": "DRiP", "domain.sections": 4}, "needs a middle section"),
        ("beach", {"fitness.type": "DRiP", "domain.agents": 9}, "too few"),
        ("beach", {"fitness.potential": "midle"}, "did you mean 'middle'"),
        ("beach", {"domain.sections": 3}, "hotels"),
        ("beach", {"policy.hidden": [3]}, "not a setting"),
        ("gridworld", {"domain.size": 5}, "off the grid"),
    ],
)
def test_incompatible_settings_raise_input_error_with_the_reason(preset, overrides, reason):
    with pytest.raises(coevo.InputError, match=reason):
        coevo.build(preset, overrides, only="G")
