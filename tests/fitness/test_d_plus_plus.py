import numpy as np
import pytest

from tests.random_configs import make_random_config, make_variant_config
from tests.support import (
    build_setup,
    compute_reference_G,
    run_rollout,
)


@pytest.mark.parametrize("seed", range(10))
def test_D_plus_plus_matches_its_definition(seed):
    setup = build_setup(
        (make_variant_config if seed % 2 else make_random_config)(seed)
        | {"fitness": {"type": "D++"}}
    )
    rollout = run_rollout(setup, seed=seed)
    credit = setup.fitness.credit(rollout)

    def compute_G(agent_index, copy_count):
        return compute_reference_G(
            rollout, np.where(np.arange(len(credit)) == agent_index, copy_count, 1)
        )[2]

    for agent_index in range(len(credit)):
        D = compute_G(agent_index, 1) - compute_G(agent_index, 0)
        gains = (
            (compute_G(agent_index, 1 + n) - compute_G(agent_index, 1)) / n
            for n in range(1, len(credit))
        )
        assert credit[agent_index, 2] == pytest.approx(
            next((gain for gain in gains if gain > D), D), rel=1e-4, abs=1e-4
        )
