import numpy as np
import pytest
from numpy.testing import assert_allclose

import coevo
from coevo.rollouts.runner import RolloutRunner
from tests.random_configs import make_variant_config
from tests.support import build_setup, make_random_genomes, run_rollout


def compute_reference_replay_G(setup, genomes, spawns, frozen):
    """Return G of a replay with the `frozen` agents, computed without any fast path."""
    domain = setup.domain
    states = [domain.reset(spawns)]
    for _ in range(domain.steps):
        actions = np.zeros((len(domain.roster), domain.action_width, 32), np.float32)
        runner = RolloutRunner(domain, setup.policy, genomes, 32)
        runner.memories = [{}]
        runner.respond(states[-1], 0, np.arange(len(actions)), actions)
        for i, agent in enumerate(domain.roster):
            if agent.discrete:
                actions[i, 0] = actions[i, : agent.actions].argmax(axis=0)
        actions[frozen] = domain.null_actions[frozen, :, None]
        states.append(domain.step(states[-1], actions))
    trajectory = coevo.Trajectory(domain, states, 32)
    return domain.team_reward(trajectory, trajectory.make_counterfactuals(1).compute_presence(0))


@pytest.mark.parametrize("vanishes", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_D_RESIM_equals_a_reference_replay(seed, vanishes):
    overrides = {f"domain.pois.{name}.vanishes": vanishes for name in ("near", "far")}
    overrides |= {"domain.copies": 2, "domain.copy_offset": [0, 0], "domain.steps": 6}
    setup = build_setup(make_variant_config(seed) | {"fitness": {"type": "D_RESIM"}}, overrides)
    genomes = make_random_genomes(setup, 16, seed)
    rollout = run_rollout(setup, genomes, seed=seed)
    credit = setup.fitness.credit(rollout)
    positions = rollout.positions.copy()
    assert credit.any()
    for agent, actual in enumerate(credit):
        expected = rollout.G - compute_reference_replay_G(
            setup, genomes, rollout.policies.spawns, [agent]
        )
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
    assert np.array_equal(positions, run_rollout(setup, genomes, seed=seed).positions)


def test_D_RESIM_freezes_an_agent_of_every_independent_group_in_one_replay(monkeypatch):
    frozen_counts = []
    replay = RolloutRunner.replay

    def record_replay(self, frozen):
        frozen_counts.append(len(frozen))
        return replay(self, frozen)

    monkeypatch.setattr(RolloutRunner, "replay", record_replay)
    settings = {"fitness.type": "D_RESIM", "policy.scaling": "none", "learner.episodes": 8}
    trial = coevo.start("pairs", settings, only="G")
    assert trial.step().fitness[np.array(trial.setup.domain.kinds) == "drone"].any(axis=1).all()
    assert frozen_counts == [6, 6]
    assert trial.episodes == 64 * 8 * (1 + 12)
