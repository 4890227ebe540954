"""Reference replays: one episode in a new environment, run through the library's API alone."""

import numpy as np


def compute_reference_returns(library, domain, seed, actions, removed_agent=None):
    """Return each agent's sum of rewards, whose mean is G, for `actions` [step, agent, action].

    `removed_agent` always takes the null action, which is 0. So does every agent after `actions`
    are exhausted.
    """

    def iter_joint_actions(spaces):
        columns = []
        for agent, space in enumerate(spaces):
            column = (
                [] if agent == removed_agent else list(decode_actions(space, actions[:, agent]))
            )
            null_action = 0 if hasattr(space, "n") else np.zeros(space.shape, np.float32)
            columns.append(column + [null_action] * (domain.steps - len(column)))
        return zip(*columns, strict=True)

    return REPLAY_FUNCTIONS[library](domain, seed, iter_joint_actions)


def compute_reference_G_and_D(library, domain, seed, actions):
    """Return G, and D [agent] from one further replay per agent."""
    G, *counterfactual_G = (
        compute_reference_returns(library, domain, seed, actions, removed_agent).mean()
        for removed_agent in (None, *range(len(domain.roster)))
    )
    return G, G - np.array(counterfactual_G)


def decode_actions(space, actions):
    """Convert one agent's actions from coevo's [step, action] to the environment's [step, ...]."""
    if hasattr(space, "n"):
        return actions[:, 0].astype(int).tolist()
    low, high = np.float32(space.low), np.float32(space.high)
    return np.clip(low + (actions[:, : space.shape[0]] + 1) / 2 * (high - low), low, high)


def replay_pettingzoo(domain, seed, iter_joint_actions):
    env = domain.env(**domain.args)
    env.reset(seed=seed)
    names = env.possible_agents
    returns = 0
    finished_agents = set()
    for joint_action in iter_joint_actions(map(env.action_space, names)):
        if active_agents := set(env.agents) - finished_agents:
            actions = {
                agent: action if agent in active_agents else 0 * action
                for agent, action in zip(names, joint_action, strict=True)
                if agent in env.agents
            }
            _, rewards, terminations, truncations, _ = env.step(actions)
            returns += np.array([rewards[name] if name in active_agents else 0.0 for name in names])
            finished_agents |= {
                agent for agent in terminations if terminations[agent] or truncations[agent]
            }
    return returns


def replay_gymnasium(domain, seed, iter_joint_actions):
    import gymnasium

    env = gymnasium.make(domain.env, disable_env_checker=True, **domain.args)
    env.reset(seed=seed)
    returns = 0
    for joint_action in iter_joint_actions(env.action_space):
        _, rewards, terminated, truncated, _ = env.step(joint_action)
        returns += np.array(rewards, float)
        if terminated or truncated:
            break
    return returns


def replay_vmas(domain, seed, iter_joint_actions):
    import torch
    import vmas

    scenario = domain.scenario if isinstance(domain.scenario, str) else domain.scenario()
    env = vmas.make_env(scenario, 1, **domain.args)
    env.reset(seed=seed)
    returns = 0
    for joint_action in iter_joint_actions(env.action_space):
        tensors = [torch.tensor(np.array([action])) for action in joint_action]
        _, rewards, is_over, _ = env.step(tensors)
        returns += np.array([float(reward) for reward in rewards])
        if is_over:
            break
    return returns


def replay_jaxmarl(domain, seed, iter_joint_actions):
    import jax

    env = domain.simulator.env
    key, reset_key = jax.random.split(jax.random.key(seed))
    _, state = env.reset(reset_key)
    returns = 0
    for joint_action in iter_joint_actions(map(env.action_space, env.agents)):
        key, step_key = jax.random.split(key)
        actions = dict(zip(env.agents, joint_action, strict=True))
        _, state, rewards, dones, _ = env.step_env(step_key, state, actions)
        returns += np.array([rewards[agent] for agent in env.agents])
        if dones["__all__"]:
            break
    return returns


REPLAY_FUNCTIONS = {
    "pettingzoo": replay_pettingzoo,
    "gymnasium": replay_gymnasium,
    "vmas": replay_vmas,
    "jaxmarl": replay_jaxmarl,
}
