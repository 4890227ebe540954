"""One update of PPO (Schulman et al., 2017), for one group of agents.

With r the ratio of an action's new probability to its old one, the loss of a sample is

    − min(r A, clip(r, 1 − ε, 1 + ε) A)  −  `entropy` × H  +  VALUE_WEIGHT × (V − return)²

A is the generalised advantage estimate (Schulman et al., 2016) of the agent's own rewards, and H
is the policy's entropy. The critic V reads the whole team's observations in MAPPO (Yu et al.,
2022), and only the agent's in IPPO (de Witt et al., 2020).
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from coevo.learners.ppo.actor import Actor
from coevo.learners.ppo.critic import Critic
from coevo.learners.ppo.experience import Experience
from coevo.learners.ppo.settings import PPOSettings

VALUE_WEIGHT = 0.25
MAX_GRADIENT_NORM = 0.5
# The learning rate has halved after this many updates. It does not depend on the budget, so that
# a longer trial continues a shorter one.
DECAY_UPDATES = 300


def compute_advantages(
    rewards: np.ndarray, values: np.ndarray, is_running: np.ndarray, gamma: float, gae_lambda: float
) -> np.ndarray:
    """Return the generalised advantage estimates, which are 0 after an episode's end.

    G counts no reward after the last step, so a time limit is not bootstrapped either.

    Args:
        rewards: [episode, step, agent], like the result.
        values: [episode, step, agent]: the critic's value before each step.
        is_running: bool [episode, step]: False after an episode's last step.
        gamma: The discount.
        gae_lambda: The decay of each later error's weight.
    """
    values = np.where(is_running[..., None], values, 0)
    advantages = np.where(is_running[..., None], rewards, 0) - values
    advantages[:, :-1] += gamma * values[:, 1:]
    for step in reversed(range(advantages.shape[1] - 1)):
        advantages[:, step] += gamma * gae_lambda * advantages[:, step + 1]
    return advantages


class Samples(NamedTuple):
    """What the loss reads. Each is [episode, step, ...], or flattened to [row, ...]."""

    observations: Tensor
    agent_inputs: Tensor
    team_inputs: Tensor
    actions: Tensor
    is_allowed: Tensor
    log_probabilities: Tensor
    advantages: Tensor
    targets: Tensor
    actor_weights: Tensor  # 0 for a sample that is not data
    critic_weights: Tensor


class AgentGroup(torch.nn.Module):
    """The actor, critic and optimiser of the `agents` that have one kind and equal spaces."""

    def __init__(
        self, agents: list[int], actor: Actor, critic: Critic, settings: PPOSettings
    ) -> None:
        super().__init__()
        self.agents = agents
        self.actor = actor
        self.critic = critic
        self.settings = settings
        self.optimiser = torch.optim.Adam(self.parameters(), eps=1e-5, fused=True)

    def update(
        self,
        experience: Experience,
        noise: np.ndarray,
        team_inputs: Tensor,
        update_count: int,
        rng: np.random.Generator,
    ) -> None:
        """Learn from a batch of episodes.

        Args:
            experience: The whole team's episodes.
            noise: [episode, step, agent, action]: the team's exploration noise in them.
            team_inputs: [episode, step, input]: the critic's inputs that all agents share.
            update_count: How many updates came before this one.
            rng: Shuffles the samples.
        """
        actor, critic, settings = self.actor, self.critic, self.settings
        agents = self.agents
        action_count = actor.agent.actions
        observations = torch.tensor(
            experience.observations[:, :, agents, : actor.agent.observations]
        )
        is_allowed = torch.tensor(experience.is_allowed[:, :, agents, :action_count])
        is_acting = torch.tensor(experience.is_acting[:, :, agents])
        is_running = torch.tensor(experience.is_running)
        rewards = experience.rewards[:, :, agents]

        # Recover the sampled actions, and their probabilities under the policy that took them.
        # The domain's own action noise counts as a part of the environment.
        outputs = actor(observations).detach()
        actions = outputs + torch.tensor(noise[:, :, agents, :action_count])
        if actor.agent.discrete:
            actions = actions.where(is_allowed, -torch.inf).argmax(-1)
        log_probabilities = actor.evaluate_actions(outputs, actions, is_allowed)[0].detach()
        actor.normaliser.update(observations[is_acting])

        # Estimate the advantages. The critic also reads the reward so far, since a reward for the
        # best state of an episode depends on it. An agent that has left still earns its rewards.
        returns = critic.normaliser
        if not returns.batch_count:
            first_returns = compute_advantages(
                rewards, 0 * rewards, experience.is_running, settings.gamma, 1
            )
            returns.update(torch.tensor(first_returns)[is_running].reshape(-1, 1))
        past_rewards = torch.tensor(rewards.cumsum(axis=1) - rewards) / returns.scale
        agent_inputs = torch.cat(
            [actor.normaliser(observations), past_rewards[..., None].asinh()], -1
        )
        with torch.no_grad():
            values = critic(agent_inputs, team_inputs) * returns.scale + returns.offset
        advantages = torch.tensor(
            compute_advantages(
                rewards, values.numpy(), experience.is_running, settings.gamma, settings.gae_lambda
            )
        )
        targets = values + advantages
        returns.update(targets[is_running].reshape(-1, 1))
        if is_acting.any():
            std, mean = torch.std_mean(advantages[is_acting], correction=0)
            advantages = (advantages - mean) / (std + 1e-8)

        samples = Samples(
            observations,
            agent_inputs,
            team_inputs,
            actions,
            is_allowed,
            log_probabilities,
            advantages,
            returns(targets),
            actor_weights=is_acting.float(),
            critic_weights=is_running[..., None].float(),
        )

        rows = np.arange(len(is_running))  # a recurrent policy needs whole episodes
        if not actor.is_recurrent:
            rows = np.flatnonzero(experience.is_running)
            samples = Samples(*(tensor.flatten(0, 1) for tensor in samples))

        # Take a gradient step on each minibatch of each epoch.
        (options,) = self.optimiser.param_groups
        options["lr"] = settings.learning_rate / (1 + update_count / DECAY_UPDATES)
        for _ in range(settings.epochs):
            for indices in torch.from_numpy(rng.permutation(rows)).chunk(settings.minibatches):
                minibatch = Samples(*(tensor.index_select(0, indices) for tensor in samples))
                self.optimiser.zero_grad()
                self.compute_loss(minibatch).backward()
                torch.nn.utils.clip_grad_norm_(options["params"], MAX_GRADIENT_NORM, foreach=True)
                self.optimiser.step()

    def compute_loss(self, batch: Samples) -> Tensor:
        """Return the mean loss of a minibatch."""
        clip = self.settings.clip
        log_probabilities, entropy = self.actor.evaluate_actions(
            self.actor(batch.observations), batch.actions, batch.is_allowed
        )
        ratio = (log_probabilities - batch.log_probabilities).exp()
        surrogate = torch.minimum(
            ratio * batch.advantages, ratio.clamp(1 - clip, 1 + clip) * batch.advantages
        )
        actor_loss = -surrogate - self.settings.entropy * entropy
        errors = self.critic(batch.agent_inputs, batch.team_inputs) - batch.targets
        critic_loss = VALUE_WEIGHT * errors**2
        return (batch.actor_weights * actor_loss + batch.critic_weights * critic_loss).mean()
