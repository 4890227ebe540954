"""A fitness that learns: a critic that predicts G from an agent's observations and actions."""

import numpy as np

import coevo


class Critic(coevo.Fitness):
    """A linear estimate of G from one agent's trajectory, without its teammates' noise."""

    keep: float = 0.9  # the weight of earlier data is multiplied by this after each round

    def credit(self, rollout):
        observations, actions = rollout.observations[:-1], rollout.actions
        products = np.einsum("tnob,tnab->noab", observations, actions) / len(actions)
        features = [
            np.ones_like(actions[0, :, :1]),
            observations.mean(axis=0),
            *products.swapaxes(0, 1),
        ]
        features = np.concatenate(features, axis=1)  # [agent, feature, batch]
        rollout.collect("features", features)
        rollout.collect("G", rollout.G)
        weights = rollout.memory.get("weights", np.zeros(features.shape[:2]))
        return np.einsum("nf,nfb->nb", weights, features)

    def learn(self, domain, memory, collected):
        features, G = collected["features"].astype(float), collected["G"]
        xx = self.keep * memory.get("xx", 0) + features @ features.mT
        xy = self.keep * memory.get("xy", 0) + features @ G
        weights = np.linalg.solve(xx + np.eye(xx.shape[1]), xy[..., None])[..., 0]
        return {"xx": xx, "xy": xy, "weights": weights}


if __name__ == "__main__":
    settings = {"trials": 2, "learner.generations": 30, "fitness.type": Critic}
    print(coevo.train("poi-capture", settings, only=["G"]).summary)
