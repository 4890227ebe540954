"""Times a generation under G against a minimal loop over the same environment, on one core.

The baseline resets 64 × 8 batched environments, runs the same networks in the environment's array
library, and steps.
"""

import sys
import warnings

import numpy as np
from timing import make_generation_benchmark, measure_best_times, pin_to_one_core

pin_to_one_core()
warnings.simplefilter("ignore")
TEAM_COUNT = 64
EPISODE_COUNT = 8
HIDDEN_WIDTH = 15


def sample_weights(xp, input_count, output_count):
    shapes = (
        (HIDDEN_WIDTH, input_count),
        (1, HIDDEN_WIDTH),
        (output_count, HIDDEN_WIDTH),
        (1, output_count),
    )
    rng = np.random.default_rng(0)
    return [
        xp.asarray(0.3 * rng.standard_normal((TEAM_COUNT, *shape), np.float32)) for shape in shapes
    ]


def apply_network(xp, layers, inputs):
    first, first_bias, second, second_bias = layers
    hidden = xp.tanh(inputs.reshape(TEAM_COUNT, EPISODE_COUNT, -1) @ first.mT + first_bias)
    return (hidden @ second.mT + second_bias).reshape(TEAM_COUNT * EPISODE_COUNT, -1)


def make_vmas_baseline(domain):
    import torch
    import vmas

    torch.set_num_threads(1)
    env = vmas.make_env(domain["scenario"], TEAM_COUNT * EPISODE_COUNT)
    spaces = zip(env.observation_space, env.action_space, strict=True)
    team = [
        (
            sample_weights(torch, observation_space.shape[0], action_space.shape[0]),
            torch.tensor(action_space.high),
        )
        for observation_space, action_space in spaces
    ]

    def run_episodes():
        observations = env.reset()
        G = 0
        for _ in range(domain["steps"]):
            actions = [
                high * apply_network(torch, layers, inputs).tanh()
                for (layers, high), inputs in zip(team, observations, strict=True)
            ]
            observations, rewards, _, _ = env.step(actions)
            G = G + sum(rewards)

    return run_episodes


def make_jaxmarl_baseline(domain):
    import jax
    import jax.numpy as jnp

    from domains.external.jaxmarl_domain import JaxMARL

    env = JaxMARL(env=domain["env"], args=domain.get("args", {})).simulator.env
    first_observations = env.reset(jax.random.key(0))[0]
    team = {
        agent: sample_weights(jnp, first_observations[agent].size, env.action_space(agent).n)
        for agent in env.agents
    }

    @jax.jit
    def run_episodes(team, key):
        def step(carry, key):
            observations, state = carry
            actions = {
                agent: apply_network(jnp, team[agent], observations[agent]).argmax(-1)
                for agent in env.agents
            }
            keys = jax.random.split(key, TEAM_COUNT * EPISODE_COUNT)
            observations, state, rewards, _, _ = jax.vmap(env.step_env)(keys, state, actions)
            return (observations, state), sum(rewards[agent] for agent in env.agents)

        initial_carry = jax.vmap(env.reset)(jax.random.split(key, TEAM_COUNT * EPISODE_COUNT))
        return jax.lax.scan(step, initial_carry, jax.random.split(key, domain["steps"]))[1].sum(0)

    return lambda: run_episodes(team, jax.random.key(1)).block_until_ready()


DOMAINS = {
    "balance": {"type": "vmas", "scenario": "balance", "steps": 100},
    "navigation": {"type": "vmas", "scenario": "navigation", "steps": 100},
    "simple_spread": {"type": "jaxmarl", "env": "MPE_simple_spread_v3", "steps": 26},
    "overcooked": {"type": "jaxmarl", "env": "overcooked", "steps": 400},
    "smax": {
        "type": "jaxmarl",
        "env": "HeuristicEnemySMAX",
        "args": {"scenario": "3m"},
        "steps": 101,
    },
}
for name in sys.argv[1:] or DOMAINS:
    domain = DOMAINS[name]
    make_baseline = {"vmas": make_vmas_baseline, "jaxmarl": make_jaxmarl_baseline}[domain["type"]]
    run_baseline = make_baseline(domain)
    # The baseline tests no champion and calibrates no scaling, so turn both off.
    config = {"domain": domain, "learner": {"test_every": 10**6}, "policy": {"scaling": "none"}}
    rounds = 30 if name == "simple_spread" else 2
    benchmarks = [make_generation_benchmark(config, {}, generation_count=1), (run_baseline, 1)]
    coevo_seconds, baseline_seconds = measure_best_times(benchmarks, rounds)
    print(
        f"{name}: {coevo_seconds * 1e3:.1f} ms against {baseline_seconds * 1e3:.1f} ms, "
        f"{baseline_seconds / coevo_seconds:.0%}",
        flush=True,
    )
