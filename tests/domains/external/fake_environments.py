"""One small environment, implemented for each of the four libraries and set by `LineOptions`.

Two agents move along a line. Each is rewarded for the displacement that it chose two steps ago.
"""

import random
from collections import defaultdict, deque
from types import SimpleNamespace
from typing import ClassVar, NamedTuple

import numpy as np
from gymnasium import Env, register, spaces
from pettingzoo import ParallelEnv

TIME_LIMIT = 7
AGENT_NAMES = ["a_0", "a_1"]
DISPLACEMENTS = np.float32([0, -1, 1])  # by discrete action
CONTAINERS = ["list", "deque", "defaultdict", "object", "slots", "closure"]


class LineOptions(NamedTuple):
    """The environment's irregularities. By default it has none, and runs to `TIME_LIMIT`."""

    container: str = "list"  # the type that stores the displacements that are not yet rewarded
    goal_distance: float = 99  # the episode ends once agent 0 is this far from 0
    is_discrete: bool = False
    has_masks: bool = False  # whether one of the three actions is masked at each step
    termination_step: int = 99  # the step after which agent 1 is terminated
    keeps_finished_agents: bool = False  # whether finished agents stay in `agents`
    noise_source: str = "none"  # "none", a "private" generator, or a "global" one


def sample_line_options(seed):
    rng = random.Random(seed)
    is_discrete = rng.random() < 0.5
    return LineOptions(
        container=CONTAINERS[seed % len(CONTAINERS)],
        goal_distance=rng.choice([1.2, 1.9, 1.9]),
        is_discrete=is_discrete,
        has_masks=is_discrete and rng.random() < 0.7,
        termination_step=rng.choice([3, 99]),
        keeps_finished_agents=rng.random() < 0.5,
        noise_source=["none", "private", "global", "none"][seed % 4],
    )


class SlottedQueue:
    __slots__ = ("items",)


def make_delay_queue(container, zero):
    """Return a queue of the type `container`, and a function `shift(queue, value)` that appends a
    value and returns the one from two steps ago."""

    def shift_items(items, value):
        items.append(value)
        oldest = items[0]
        del items[0]
        return oldest

    items = [zero, zero]
    if container == "closure":
        return None, lambda _, value: shift_items(items, value)
    if container == "defaultdict":
        queue = defaultdict(list, items=items)
        # Reading the missing key 0 fails unless the queue is still a defaultdict.
        return queue, lambda queue, value: shift_items(queue["items"], value) + sum(queue[0])
    if container in ("object", "slots"):
        queue = SlottedQueue() if container == "slots" else SimpleNamespace()
        queue.items = items
        return queue, lambda queue, value: shift_items(queue.items, value)
    return deque(items) if container == "deque" else items, shift_items


class LineDynamics:
    """The dynamics that the PettingZoo and Gymnasium versions share."""

    def __init__(self, options):
        self.options = options
        self.agent_action_space = (
            spaces.Discrete(3) if options.is_discrete else spaces.Box(-1, 1, (1,))
        )
        self.agent_observation_space = spaces.Box(-99, 99, (3,))

    def reset_state(self, seed):
        self.rng = np.random.default_rng(seed)
        if self.options.noise_source == "global":
            np.random.seed(seed)  # noqa: NPY002
            self.rng = np.random
        self.x = np.zeros(2)
        self.t = 0
        self.reward_scale = self.rng.uniform(1, 2)
        self.queue, self.shift = make_delay_queue(self.options.container, np.zeros(2))

    def get_observation(self):
        return np.float32([*self.x, self.t / 3])

    def get_action_mask(self):
        masked_action = 1 + self.t % 2 if self.options.has_masks else -1
        return np.int8(np.arange(3) != masked_action)

    def apply_actions(self, actions):
        """Take a step, and return each agent's reward and whether the episode is over."""
        if self.options.is_discrete:
            assert all(self.get_action_mask()[action] for action in actions)
            displacements = np.array([DISPLACEMENTS[action] for action in actions], float)
        else:
            displacements = np.array([action[0] for action in actions], float)
        noise = 0 if self.options.noise_source == "none" else 0.1 * self.rng.normal(size=2)
        self.x = self.x + displacements + noise
        self.t += 1
        is_over = abs(self.x[0]) > self.options.goal_distance or self.t >= TIME_LIMIT
        return 1 + self.reward_scale * self.shift(self.queue, displacements) + self.x[1], is_over


class PettingZooLine(LineDynamics, ParallelEnv):
    metadata: ClassVar = {}
    possible_agents = AGENT_NAMES
    max_cycles = TIME_LIMIT

    def action_space(self, agent):
        return self.agent_action_space

    def observation_space(self, agent):
        return self.agent_observation_space

    def get_observations_and_infos(self, agents):
        info = {"action_mask": self.get_action_mask()} if self.options.is_discrete else {}
        return dict.fromkeys(agents, self.get_observation()), dict.fromkeys(agents, info)

    def reset(self, seed=None, options=None):
        self.reset_state(seed)
        self.agents = list(AGENT_NAMES)
        return self.get_observations_and_infos(AGENT_NAMES)

    def step(self, actions):
        termination_step = self.options.termination_step
        null_action = 0 if self.options.is_discrete else [0]
        second_action = actions["a_1"] if self.t < termination_step else null_action
        reward_vector, is_over = self.apply_actions([actions["a_0"], second_action])
        terminations = {
            agent: is_over or (agent == "a_1" and self.t >= termination_step) for agent in actions
        }
        if not self.options.keeps_finished_agents:
            self.agents = [agent for agent in actions if not terminations[agent]]
        observations, infos = self.get_observations_and_infos(actions)
        rewards = {agent: reward_vector[AGENT_NAMES.index(agent)] for agent in actions}
        infos = {agent: infos[agent] | {"shaped_reward": -2 * rewards[agent]} for agent in actions}
        return observations, rewards, terminations, dict.fromkeys(actions, False), infos


class GymnasiumLine(LineDynamics, Env):
    def __init__(self, options):
        super().__init__(options)
        self.action_space = spaces.Tuple([self.agent_action_space] * 2)
        self.observation_space = spaces.Tuple([self.agent_observation_space] * 2)

    def get_info(self):
        return {"action_mask": [self.get_action_mask()] * 2} if self.options.is_discrete else {}

    def reset(self, seed=None, options=None):
        self.reset_state(seed)
        return (self.get_observation(),) * 2, self.get_info()

    def step(self, actions):
        rewards, is_over = self.apply_actions(actions)
        info = self.get_info() | {"shaped_reward": -2 * rewards}
        return (self.get_observation(),) * 2, list(rewards), is_over, False, info


register("Line-v0", GymnasiumLine, max_episode_steps=TIME_LIMIT)


def define_vmas_line():
    """Return the VMAS scenario class. The imports are local because they are slow."""
    import torch
    from vmas.simulator.core import Agent, World
    from vmas.simulator.scenario import BaseScenario

    class VmasLine(BaseScenario):
        def make_world(self, batch_dim, device, options):
            self.options = options
            world = World(batch_dim, device, dt=1, drag=1)
            for name in AGENT_NAMES:
                world.add_agent(Agent(name, collide=False))
            return world

        def reset_world_at(self, env_index=None):
            row_count = self.world.batch_dim
            self.reward_scale = np.random.uniform(1, 2, row_count).astype(np.float32)  # noqa: NPY002
            self.t = 0
            zero = torch.zeros(2, row_count)
            self.queue, self.shift = make_delay_queue(self.options.container, zero)

        def post_step(self):
            row_count = self.world.batch_dim
            displacements = torch.stack([agent.action.u[:, 0] for agent in self.world.agents])
            delayed = self.shift(self.queue, displacements)
            second_x = self.world.agents[1].state.pos[:, 0]
            self.rewards = 1 + torch.from_numpy(self.reward_scale) * delayed + second_x
            self.t += 1
            if self.options.noise_source == "private":
                self.rewards += torch.randn(row_count)
            if self.options.noise_source == "global":
                self.rewards += torch.tensor(np.random.normal(size=row_count)).float()  # noqa: NPY002

        def observation(self, agent):
            return torch.cat([other.state.pos[:, :1] for other in self.world.agents], 1)

        def reward(self, agent):
            return self.rewards[AGENT_NAMES.index(agent.name)]

        def info(self, agent):
            return {"shaped_reward": -2 * self.reward(agent)}

        def done(self):
            distance = self.world.agents[0].state.pos[:, 0].abs()
            return (distance > self.options.goal_distance) | (self.t >= TIME_LIMIT)

    return VmasLine


def define_jaxmarl_line():
    """Return the JaxMARL environment class. The imports are local because they are slow."""
    import jax
    import jax.numpy as jnp
    from jaxmarl.environments import spaces
    from jaxmarl.environments.multi_agent_env import MultiAgentEnv

    class JaxLine(MultiAgentEnv):
        """Its initial state holds integers, and later states hold floats."""

        def __init__(self, options):
            self.options = options
            self.agents = AGENT_NAMES
            self.max_steps = TIME_LIMIT
            space = spaces.Discrete(3) if options.is_discrete else spaces.Box(-1, 1, (1,))
            self.action_spaces = dict.fromkeys(AGENT_NAMES, space)
            if options.has_masks:
                self.get_legal_moves = lambda state: dict.fromkeys(
                    AGENT_NAMES, jnp.arange(3) != 1 + state["t"] % 2
                )

        def get_obs(self, state):
            return dict.fromkeys(AGENT_NAMES, jnp.append(state["x"], state["t"] / 3))

        def reset(self, key):
            state = {"x": jnp.zeros(2, int), "t": jnp.int32(0), "queue": [jnp.zeros(2, int)] * 2}
            return self.get_obs(state), state | {"reward_scale": 1 + jax.random.uniform(key)}

        def step_env(self, key, state, actions):
            options = self.options
            joint_action = jnp.array([actions[name] for name in AGENT_NAMES])
            displacements = (
                jnp.array(DISPLACEMENTS)[joint_action]
                if options.is_discrete
                else joint_action[:, 0]
            )
            noise = 0 if options.noise_source == "none" else 0.1 * jax.random.uniform(key, (2,))
            x = state["x"] + displacements + noise
            oldest, newest = state["queue"]
            state = state | {"x": x, "t": state["t"] + 1, "queue": [newest, displacements]}
            rewards = dict(zip(AGENT_NAMES, 1 + state["reward_scale"] * oldest + x[1], strict=True))
            info = {"shaped_reward": {name: -2 * rewards[name] for name in AGENT_NAMES}}
            is_over = (abs(x[0]) > options.goal_distance) | (state["t"] >= TIME_LIMIT)
            return self.get_obs(state), state, rewards, {"__all__": is_over}, info

    return JaxLine


def make_line_table(library, options=None):
    """Return the `[domain]` table of `library`'s version of the environment."""
    options = options or LineOptions()
    table = {"type": library, "args": {"options": options}}
    if library == "vmas":
        table["args"]["continuous_actions"] = not options.is_discrete
        return table | {"scenario": define_vmas_line(), "steps": TIME_LIMIT}
    if library == "gymnasium":
        return table | {"env": "Line-v0", "null_action": {"agent": 0}}
    env = define_jaxmarl_line() if library == "jaxmarl" else PettingZooLine
    return table | {"env": env, "null_action": {"a": 0}}
