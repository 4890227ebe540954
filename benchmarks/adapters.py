"""Times torch policies against a loop over modules, and the PettingZoo adapter's overhead."""

import numpy as np
import torch
from mpe2 import simple_speaker_listener_v4, simple_spread_v4
from timing import make_generation_benchmark, measure_best_times, pin_to_one_core

import coevo

pin_to_one_core()
torch.set_num_threads(1)
MODULES = {}  # by agent index: one module for each team


def build_network(input_count, output_count):
    layers = torch.nn.Linear(input_count, 15), torch.nn.Tanh(), torch.nn.Linear(15, output_count)
    return torch.nn.Sequential(*layers, torch.nn.Tanh())


class LoopOverModules(coevo.Policy):
    """A baseline policy that has one torch module per team, called on all its episodes at once."""

    def genome_size(self, agent):
        return 15 * (agent.observations + 1) + 16 * agent.actions

    def act(self, agent, genomes, observations, memory):
        raise NotImplementedError("only `make_actor` is implemented")

    def make_actor(self, roster, genomes, batch):
        team_count = genomes.shape[1]
        for index, agent in enumerate(roster):
            if index not in MODULES:
                MODULES[index] = [
                    build_network(agent.observations, agent.actions) for _ in range(64)
                ]
            for module, genome in zip(MODULES[index], genomes[index], strict=False):
                torch.nn.utils.vector_to_parameters(torch.tensor(genome), module.parameters())

        @torch.no_grad()
        def act(observations, agents, memory, out):
            for index in agents:
                inputs = observations[index, : roster[index].observations]
                inputs = inputs.reshape(-1, batch // team_count, team_count)
                calls = zip(MODULES[index], torch.from_numpy(inputs.T.copy()), strict=False)
                outputs = torch.stack([module(team_inputs) for module, team_inputs in calls])
                out[index] = outputs.numpy().T.reshape(-1, batch)
            return memory

        return act


policies = {"type": "torch", "module": build_network}, {"type": LoopOverModules}
benchmarks = [
    make_generation_benchmark("poi-capture", {"policy": policy}, "G") for policy in policies
]
coevo_seconds, loop_seconds = measure_best_times(benchmarks, rounds=3)
print(
    f"torch MLP: {coevo_seconds * 1e3:.1f} ms, a loop {loop_seconds * 1e3:.1f} ms, "
    f"{loop_seconds / coevo_seconds:.1f}× as fast"
)

for env_module in simple_speaker_listener_v4, simple_spread_v4:
    name = env_module.__name__
    env = env_module.parallel_env()
    rng = np.random.default_rng(0)
    joint_actions = [
        {agent: int(rng.integers(3)) for agent in env.possible_agents} for _ in range(25)
    ]

    def run_baseline(env=env, joint_actions=joint_actions):
        for seed in range(16 * 4):
            env.reset(seed=seed)
            for joint_action in joint_actions:
                env.step(joint_action)

    config = {
        "domain": {"type": "pettingzoo", "env": f"{name}:parallel_env"},
        "learner": {"population": 16, "elites": 2, "episodes": 4, "test_every": 1000},
    }
    benchmarks = [make_generation_benchmark(config, {}, generation_count=1), (run_baseline, 1)]
    coevo_seconds, env_seconds = measure_best_times(benchmarks, rounds=2)
    overhead = coevo_seconds / env_seconds - 1
    print(f"{name}: a generation under G adds {overhead:.0%} to the environment's time")

    benchmarks = [
        make_generation_benchmark(config | {"fitness": fitness}, {}, generation_count=1)
        for fitness in ({"type": "D"}, {"type": "D_IND", "influence": "causal"})
    ]
    D_seconds, causal_seconds = measure_best_times(benchmarks, rounds=1)
    print(f"{name}: causal D_IND costs {causal_seconds / D_seconds:.2f}× D")
