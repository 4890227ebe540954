"""Train in a PettingZoo environment, and then export a rover domain as one."""

import coevo

if __name__ == "__main__":
    config = {
        "trials": 1,
        "domain": {
            "type": "pettingzoo",
            "env": "mpe2.simple_spread_v4:parallel_env",
            "args": {"N": 2},
        },
        "learner": {
            "generations": 3,
            "population": 8,
            "elites": 2,
            "episodes": 2,
            "test_episodes": 4,
        },
        "fitness": {"type": "D"},
    }
    print(coevo.train(config))

    env, G = coevo.parallel_env("poi-capture"), 0
    env.reset(seed=0)
    while env.agents:
        _, rewards, *_ = env.step({agent: env.action_space(agent).sample() for agent in env.agents})
        G += rewards["rover_0"]
    print("a random team's G:", G)
