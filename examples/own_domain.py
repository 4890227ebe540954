"""A custom domain: a lookout that sees a target signals to a seeker that does not."""

import numpy as np

import coevo

LOOKOUT, SEEKER, TARGET = range(3)


class Lookout(coevo.Domain):
    """A state holds the positions of the lookout, the seeker and the target: [3, xy, batch]."""

    steps: int = 15
    speed: float = 0.2

    @property
    def roster(self):
        return [
            coevo.Agent(name, name, observations=2, actions=2) for name in ("lookout", "seeker")
        ]

    def spawn(self, rng, episodes):
        state = np.zeros((3, 2, episodes))
        state[TARGET] = rng.uniform(-2, 2, (2, episodes))
        return state

    def observe(self, state):
        return np.array([state[TARGET] - state[LOOKOUT], state[LOOKOUT] - state[SEEKER]])

    def step(self, state, actions):
        return np.concatenate([state[:TARGET] + self.speed * actions, state[TARGET:]])

    def team_reward(self, trajectory, presence):
        states = np.array(trajectory.states)
        distance = np.linalg.norm(states[:, SEEKER] - states[:, TARGET], axis=1)
        return (np.exp(-distance) * (presence[:, SEEKER] > 0)).max(axis=0)

    def positions(self, states):  # optional: for distance influence and trajectory plots
        return np.array(states)[:, :TARGET]


if __name__ == "__main__":
    coevo.check_domain(Lookout())
    conditions = {
        "D": {"fitness": {"type": "D"}},
        "causal": {"fitness": {"type": "D_IND", "influence": "causal"}},
    }
    config = {"domain": Lookout, "learner": {"generations": 40}, "conditions": conditions}
    print(coevo.train(config, {"trials": 2}))
