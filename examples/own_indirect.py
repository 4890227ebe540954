"""A custom fitness made of building blocks: D_IND with dynamic sets, for any heuristic."""

import numpy as np

import coevo


def indirect(rollout, influence: coevo.Influence):
    is_member = rollout.compute_influence(influence) > 0  # [k, j, state, batch]: j is in k's set
    agents = np.arange(len(is_member))
    is_member[agents, agents] = True
    counterfactuals = rollout.trajectory.make_counterfactuals(len(agents))  # one for each k
    for j in agents:
        counterfactuals.set_presence(j, agents, count=0, mask=is_member[:, j])
    G_without_sets = rollout.rescore(counterfactuals)
    return rollout.G - G_without_sets


if __name__ == "__main__":
    fitness = {"type": indirect, "influence": "causal"}
    config = {"extends": "poi-capture", "conditions": {"indirect": {"fitness": fitness}}}
    print(coevo.train(config, {"trials": 2, "learner.generations": 20}, only="indirect"))
