import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fitness.influence.causal_measure import CausalMeasure
from tests.fitness.support import (
    CAUSAL_OVERRIDES,
    NARROWING_OVERRIDES,
    run_generations,
    run_next_rollout,
)
from tests.support import (
    build_setup,
    compute_reference_G,
    make_random_genomes,
    run_rollout,
)


def test_narrowing_equals_causal_influence_at_first():
    expected = run_generations("relay", 3, CAUSAL_OVERRIDES, "G").genomes
    assert_array_equal(run_generations("relay", 3, NARROWING_OVERRIDES, "G").genomes, expected)


def test_narrowing_measures_periodically_after_its_first_generations(monkeypatch):
    measured_generations = set()
    measure = CausalMeasure.__call__

    def record_generation(self, rollout, pairs):
        measured_generations.add(rollout.generation)
        return measure(self, rollout, pairs)

    monkeypatch.setattr(CausalMeasure, "__call__", record_generation)
    run_generations("poi-capture", 10, NARROWING_OVERRIDES, "G")
    assert sorted(measured_generations) == [1, 2, 3, 6, 9]


def get_influences_on(agent_name, setup, rollout):
    j = setup.domain.names.index(agent_name)
    influences = setup.fitness.iter_influences(rollout)
    (match,) = (incoming for incoming in influences if incoming.influenced == j)
    return match


@pytest.mark.parametrize("generation", [1, 3])
def test_narrowing_stores_a_pairs_credit_times_the_generation_squared(generation):
    setup = build_setup(
        "poi-capture", NARROWING_OVERRIDES | {"domain.pois.poi.capture_radius": 60}, "G"
    )
    # Five teams do not fill the batch, and the entries that pad it must get no credit.
    rollout = run_rollout(setup, make_random_genomes(setup, 5), generation=generation)
    (mask,) = get_influences_on("rover_0", setup, rollout).get_mask()
    losses = rollout.G - compute_reference_G(rollout, np.stack([~mask, np.ones_like(mask)], axis=1))
    pair_credit = mask[:, rollout.real] @ losses[rollout.real]
    assert pair_credit.max() > 1e-3
    (remembered,) = rollout.remembered.values()
    assert_allclose(remembered[-1], generation**2 * pair_credit, 1e-3, 1e-6)


def test_narrowing_retains_credit_above_a_quarter_of_the_influencers_maximum():
    setup = build_setup("poi-capture", NARROWING_OVERRIDES, "G")
    measured = run_rollout(setup, generation=1)
    setup.fitness.credit(measured)
    ((name, pair_credit),) = measured.remembered.items()
    pair_credit[:] = 0
    pair_credit[0] = 100  # the rover's influence on the drone
    pair_credit[1, 5:9] = 8, 1.9, 2.1, 0.5  # the drone's influence on the rover
    later = run_rollout(setup, generation=4, memory={name: pair_credit})
    on_rover = get_influences_on("rover_0", setup, later)
    assert np.flatnonzero(on_rover.get_mask()[0, :, 0]).tolist() == [5, 7]


def test_narrowing_retains_the_pairs_and_states_that_receive_credit():
    # The spare rover senses the drones, but its bounds exclude every POI.
    spare = {"spawn": {"at": [3, 2]}, "bounds": [[0, 0], [5, 4]], "senses": ["drone"]}
    settings = NARROWING_OVERRIDES | {"domain.copies": 1, "domain.agents.spare": spare}
    trial = run_generations("relay", 39, settings, "G")
    names = trial.setup.domain.names
    rollout = run_next_rollout(trial)
    states = {
        (names[k], names[incoming.influenced]): np.flatnonzero(mask[:, 0])
        for incoming in trial.setup.fitness.iter_influences(rollout)
        for k, mask in zip(incoming.influencers, incoming.get_mask(), strict=True)
    }
    first = states["first_drone_0", "rover_0"]
    second = states["second_drone_0", "rover_0"]
    assert first.min() == 2 < 8 < second.min()
    assert not states["first_drone_0", "spare_0"].size
    rollout.generation = 0  # as in a replay
    assert not get_influences_on("spare_0", trial.setup, rollout).get_mask()[0].any()
