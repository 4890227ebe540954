import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.fitness.support import (
    compute_credit,
)
from tests.random_configs import make_random_config
from tests.support import QUICK_OVERRIDES, build_setup, compute_reference_G, run_rollout, run_trial

SET_RULES = [("static", None), ("dynamic", "shared"), ("dynamic", "sole"), ("dynamic", "strongest")]


def compute_reference_members(strengths, sets, rule):
    """Return the sets' members as bool [k, state, j], from strengths [k, state, j]."""
    agent_count, state_count, _ = strengths.shape
    members = np.zeros(strengths.shape, bool)
    for j in range(agent_count):
        counts = (strengths[:, :, j] > 0).sum(axis=1)
        if sets == "static" and counts.any():
            members[counts.argmax(), :, j] = True
        for t in range(state_count if sets == "dynamic" else 0):
            influencers = np.flatnonzero(strengths[:, t, j])
            if rule == "strongest" and len(influencers):
                members[strengths[:, t, j].argmax(), t, j] = True
            elif rule == "shared" or len(influencers) == 1:
                members[influencers, t, j] = True
        members[j, :, j] = True
    return members


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("sets", "rule"), SET_RULES)
def test_D_IND_matches_its_definition(seed, sets, rule):
    influencers = ["drone"] if seed % 2 else ["drone", "rover"]
    settings = {"sets": sets, "distance_threshold": 2.3, "influencers": influencers}
    if rule:
        settings["credit"] = rule
    rollout, actual = compute_credit(make_random_config(seed), seed, type="D_IND", **settings)
    kinds = rollout.domain.kinds
    is_allowed = np.isin(kinds, influencers)[:, None] & ~np.eye(len(kinds), dtype=bool)
    for batch_index in 3, 20:
        positions = rollout.positions[..., batch_index].astype(float)
        distance = np.linalg.norm(positions.swapaxes(0, 1)[:, :, None] - positions, axis=-1)
        strengths = np.where((distance <= 2.3) & is_allowed[:, None], 1 / (1 + distance), 0)
        G = compute_reference_G(rollout, 1)[batch_index]
        for i, members in enumerate(compute_reference_members(strengths, sets, rule)):
            expected = G - compute_reference_G(rollout, 1 - members)[batch_index]
            assert actual[i, batch_index] == pytest.approx(expected, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("empty", [{"influencers": []}, {"influence": "fixed", "sets": "static"}])
def test_D_IND_with_empty_sets_is_D(seed, empty):
    config = make_random_config(seed)
    assert_array_equal(
        compute_credit(config, type="D_IND", **empty)[1], compute_credit(config, type="D")[1]
    )


def test_only_the_influenced_kinds_join_a_set():
    config = {"extends": "crowd", "domain": {"agents": {"drone": {"captures": True}}}}
    setup = build_setup(config, {"fitness.influenced": ["drone"]}, "static")
    rollout = run_rollout(setup)
    pairs = setup.fitness.type.get_pair_mask(setup.domain)
    assert {setup.domain.kinds[j] for j in pairs.nonzero()[1]} == {"drone"}
    setup.fitness.credit(rollout)
    assert rollout.set_sizes.sum() == pytest.approx(12 + 6)  # each drone joins one other's set


def test_a_fixed_table_gives_a_drone_its_rovers_credit():
    config = make_random_config(2)
    rollout, actual = compute_credit(
        config, type="D_IND", influence="fixed", table={"drone_0": ["rover_0"]}
    )
    drone, rover = map(rollout.domain.names.index, ("drone_0", "rover_0"))
    assert actual[drone].any()
    assert_allclose(actual[drone], rollout.G - rollout.G_without(drone, rover))
    assert rollout.set_sizes[drone] == 2


@pytest.mark.parametrize("trial_index", range(3))
def test_G_and_static_train_one_pair_identically(trial_index):
    G, static, D = (
        run_trial(build_setup("poi-capture", QUICK_OVERRIDES, name), trial_index)
        for name in ("G", "static", "D")
    )
    assert_array_equal(G.records["curve.G"], static.records["curve.G"])
    assert_array_equal(G.genomes, static.genomes)
    assert not np.array_equal(G.genomes, D.genomes)
