import numpy as np
import pytest
from numpy.testing import assert_array_equal

import coevo
from tests.fitness.support import (
    compute_credit,
    run_generations,
)
from tests.random_configs import make_random_config
from tests.support import (
    build_setup,
    run_rollout,
)


def test_a_kind_can_have_its_own_fitness():
    config = make_random_config(1)
    rollout, mixed_credit = compute_credit(
        config, type="D", kinds={"drone": {"type": "D_IND", "sets": "static"}}
    )
    is_drone = np.array(rollout.domain.kinds) == "drone"
    assert_array_equal(
        mixed_credit[is_drone], compute_credit(config, type="D_IND", sets="static")[1][is_drone]
    )
    assert_array_equal(mixed_credit[~is_drone], compute_credit(config, type="D")[1][~is_drone])


def test_a_model_is_fitted_while_its_bonus_is_still_0():
    rising_bonus = {"fitness.bonus": {"from": 0, "to": 1, "generations": 5}}
    trial = run_generations(
        "poi-capture", 3, rising_bonus | {"fitness.counterfactuals": "model"}, "G"
    )
    assert trial.memory["model.0.effects"].any()


@pytest.mark.parametrize(
    ("preset", "message"),
    [
        ("poi-capture", "gives no shaped reward"),
        ("beach", "shaped_reward scores whole trajectories"),
    ],
)
def test_an_unsupported_shaped_reward_raises_input_error(preset, message):
    with pytest.raises(coevo.InputError, match=message):
        coevo.start(preset, {"fitness.shaped_reward": 1}, only="G")


def test_figures_of_D_IND_plus_use_its_measure_settings():
    def get_strengths(settings):
        setup = build_setup("poi-capture", {"fitness.smoothing": 0.01, **settings}, "G")
        return [
            influences.get_strengths()
            for influences in setup.fitness.iter_influences(run_rollout(setup))
        ]

    expected = get_strengths({"fitness.type": "D_IND", "fitness.influence": "causal"})
    assert expected[0].any()
    assert_array_equal(get_strengths({"fitness.type": "D_IND+"}), expected)


def test_learn_must_return_a_dict():
    class NumberLearning(coevo.Fitness):
        def credit(self, rollout):
            return np.array([rollout.G] * 2)

        def learn(self, domain, memory, collected):
            return 3

    setup = build_setup("poi-capture", {"fitness.type": NumberLearning}, "G")
    with pytest.raises(coevo.ContractError, match="dict of arrays, but returned int"):
        setup.fitness.learn(setup.domain, {}, {})
