import subprocess
import sys

import numpy as np
from numpy.testing import assert_allclose

import coevo
from tests.coevo.policies.support import POLICIES, SHORT_OVERRIDES

LOADER = """
import sys, numpy, torch
sys.modules["coevo"] = sys.modules["tests"] = None
zeros = lambda size: torch.zeros(7, size)
initial_memories = {"gru": zeros(8), "LSTMNetwork": (zeros(3), zeros(3)), "InPlaceMemory": zeros(2)}
for name in sys.argv[1:]:
    module = torch.export.load(f"{name}.pt2").module()
    memory = initial_memories.get(name)
    actions = []
    for inputs in torch.tensor(numpy.load(f"{name}.npy")):
        action, memory = (module(inputs), None) if memory is None else module(inputs, memory)
        actions.append(action.detach().numpy())
    numpy.save(f"{name}-actions.npy", actions)
"""


def test_every_champion_exports_and_acts_the_same_without_coevo():
    tiny = SHORT_OVERRIDES | {
        "domain.steps": 4,
        "learner.population": 2,
        "learner.episodes": 1,
        "learner.test_episodes": 7,
    }
    runs = {
        name: coevo.train("poi-capture", tiny | {"policy": policy}, only="G", jobs=1)
        for name, policy in POLICIES.items()
    }
    runs["table"] = coevo.train("gridworld-large", {"learner.episodes": 20, "trials": 1}, only="G")
    expected = {}
    for name, results in runs.items():
        champion = results.champion()
        rollout = champion.play(episodes=7)
        domain = champion.setup.domain
        champion.export(domain.names[1], f"{name}.pt2")
        np.save(
            f"{name}.npy",
            [domain.observe(state)[1, :, :7].T for state in rollout.trajectory.states[:-1]],
        )
        expected[name] = rollout.policies.outputs[:, 1, :, :7].swapaxes(1, 2)
    subprocess.run([sys.executable, "-c", LOADER, *runs], check=True)
    for name, actions in expected.items():
        assert_allclose(np.load(f"{name}-actions.npy"), actions, atol=1e-3)
