"""PPO in JAX, as a baseline in two JaxMARL worlds: `python benchmarks/jax_ppo.py simple-spread`.

Each kind of agent has one actor and one critic, and receives the team's reward. With
`has_central_critic`, the critic's input is every agent's observation (MAPPO), and otherwise only
that agent's (IPPO). Tests take the most likely action. The curves are saved in marl-eval's format.
"""

import json
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import click
import jax
import jax.numpy as jnp
import numpy as np
import optax

import coevo


@dataclass(frozen=True)
class Settings:
    """PPO's hyperparameters."""

    episodes: int  # training episodes in total
    batch_size: int  # episodes for each update
    test_every: int  # updates between tests
    learning_rate: float  # of Adam; it decays linearly to 0
    entropy: float
    epochs: int
    has_central_critic: bool
    test_episodes: int = 512
    hidden: tuple[int, ...] = (32, 32)
    gamma: float = 0.95
    gae_lambda: float = 0.95
    clip: float = 0.2
    minibatches: int = 4


TUNED_SETTINGS = {  # tuned on seeds from 100 upwards
    "simple-spread": Settings(
        episodes=96_000,
        batch_size=80,
        test_every=20,
        learning_rate=8e-3,
        entropy=0.01,
        epochs=2,
        has_central_critic=False,
    ),
    "speaker-listener": Settings(
        episodes=64_000,
        batch_size=40,
        test_every=40,
        learning_rate=3e-3,
        entropy=0.02,
        epochs=4,
        has_central_critic=True,
    ),
}


class JaxMarlEnv:
    """One episode of a JaxMARL environment with discrete actions and a fixed length, as in MPE.

    `step` returns the next state and the team's reward, whose sum over steps is coevo's G.
    Observations and actions are dicts that map each kind to an array [agent, element].
    """

    def __init__(self, domain):
        self.env = domain.reference.env
        self.steps = domain.steps
        kinds = np.array(domain.kinds)
        self.agents = {str(kind): np.flatnonzero(kinds == kind) for kind in sorted(set(kinds))}
        self.roster = {kind: domain.roster[agents[0]] for kind, agents in self.agents.items()}

    def stack_by_kind(self, values):
        """Return an array [agent, ...] for each kind, given a list with a value for each agent."""
        return {
            kind: jnp.stack([values[i] for i in agents]) for kind, agents in self.agents.items()
        }

    def list_by_agent(self, values):
        """Return a list with a value for each agent. This is the inverse of `stack_by_kind`."""
        by_agent = {
            agent: values[kind][row]
            for kind, agents in self.agents.items()
            for row, agent in enumerate(agents)
        }
        return [by_agent[agent] for agent in sorted(by_agent)]

    def reset(self, key):
        return self.env.reset(key)

    def observe(self, state):
        return self.stack_by_kind([state[0][name] for name in self.env.agents])

    def step(self, key, state, actions):
        joint_action = dict(zip(self.env.agents, self.list_by_agent(actions), strict=True))
        observations, next_state, rewards, *_ = self.env.step_env(key, state[1], joint_action)
        next_state = jax.tree.map(lambda new, old: new.astype(old.dtype), next_state, state[1])
        return (observations, next_state), jnp.array(
            [rewards[name] for name in self.env.agents]
        ).mean()


class Moments(NamedTuple):
    """A running mean and mean square, for standardising."""

    mean: jax.Array
    mean_square: jax.Array

    @property
    def std(self):
        return jnp.sqrt(jnp.maximum(self.mean_square - self.mean**2, 0) + 1e-4)

    def standardise(self, values):
        return ((values - self.mean) / self.std).clip(-10, 10)

    def update(self, values, weight):
        """Return the moments after mixing in `values` [sample, agent, ...] with this `weight`."""
        batch_moments = values.mean(axis=(0, 1)), (values**2).mean(axis=(0, 1))
        pairs = zip(self, batch_moments, strict=True)
        return Moments(*(old + weight * (new - old) for old, new in pairs))


class Learner(NamedTuple):
    """The network weights, optimiser state and running statistics of one kind of agent."""

    weights: dict
    optimiser_state: optax.OptState
    observations: Moments
    returns: Moments


class Samples(NamedTuple):
    """One kind's experience. Each array is [sample, agent, ...]."""

    actor_inputs: jax.Array
    critic_inputs: jax.Array
    actions: jax.Array
    log_probabilities: jax.Array
    advantages: jax.Array
    targets: jax.Array


def init_network(key, widths, last_gain):
    gains = [2**0.5] * (len(widths) - 2) + [last_gain]
    keys = jax.random.split(key, len(widths) - 1)
    return [
        (jax.nn.initializers.orthogonal(gain)(layer_key, shape), jnp.zeros(shape[1]))
        for layer_key, gain, shape in zip(keys, gains, pairwise(widths), strict=True)
    ]


def forward(layers, inputs):
    values = inputs.reshape(-1, inputs.shape[-1])
    for weights, biases in layers[:-1]:
        values = jnp.tanh(values @ weights + biases)
    return (values @ layers[-1][0] + layers[-1][1]).reshape(*inputs.shape[:-1], -1)


def evaluate_actions(weights, inputs, actions):
    """Return the log probability of `actions`, and the policy's entropy."""
    log_probabilities = jax.nn.log_softmax(forward(weights["actor"], inputs))
    one_hot = jax.nn.one_hot(actions, log_probabilities.shape[-1])
    entropy = -(jnp.exp(log_probabilities) * log_probabilities).sum(-1)
    return (log_probabilities * one_hot).sum(-1), entropy


class PPO:
    """Trains a team with PPO. In its methods, `learners` maps each kind to its `Learner`."""

    def __init__(self, env, settings):
        self.env = env
        self.settings = settings
        self.update_count = settings.episodes // settings.batch_size
        schedule = optax.linear_schedule(
            settings.learning_rate, 0, self.update_count * settings.epochs * settings.minibatches
        )
        self.optimiser = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(schedule, eps=1e-5))

    def init_learners(self, key):
        settings = self.settings
        roster = self.env.roster
        learners = {}
        agent_counts = {kind: len(agents) for kind, agents in self.env.agents.items()}
        joint_width = sum(agent_counts[kind] * agent.observations for kind, agent in roster.items())
        for kind, agent in roster.items():
            key, actor_key, critic_key = jax.random.split(key, 3)
            actor_width = agent.observations
            critic_width = actor_width + joint_width * settings.has_central_critic + 1
            weights = {
                "actor": init_network(
                    actor_key, [actor_width, *settings.hidden, agent.actions], 0.01
                ),
                "critic": init_network(critic_key, [critic_width, *settings.hidden, 1], 1.0),
            }
            unit_moments = [
                Moments(jnp.zeros(shape), jnp.ones(shape)) for shape in ((agent.observations,), ())
            ]
            learners[kind] = Learner(weights, self.optimiser.init(weights), *unit_moments)
        return learners

    def select_actions(self, learner, observations, key, is_stochastic):
        outputs = forward(learner.weights["actor"], learner.observations.standardise(observations))
        return jax.random.categorical(key, outputs) if is_stochastic else outputs.argmax(-1)

    def roll_out(self, learners, key, episode_count, is_stochastic):
        """Return observations and actions by kind, and the team's rewards: [step, episode, ...]."""
        env = self.env

        def step(states, key):
            env_key, *keys = jax.random.split(key, 1 + len(learners))
            observations = jax.vmap(env.observe)(states)
            actions = {
                kind: self.select_actions(
                    learners[kind], observations[kind], action_key, is_stochastic
                )
                for kind, action_key in zip(learners, keys, strict=True)
            }
            step_keys = jax.random.split(env_key, episode_count)
            states, rewards = jax.vmap(env.step)(step_keys, states, actions)
            return states, (observations, actions, rewards)

        spawn_key, step_key = jax.random.split(key)
        initial_states = jax.vmap(env.reset)(jax.random.split(spawn_key, episode_count))
        return jax.lax.scan(step, initial_states, jax.random.split(step_key, env.steps))[1]

    def get_critic_context(self, learners, observations, rewards):
        """Return the inputs that only critics get: [step, episode, input].

        They are the time and, with `has_central_critic`, every agent's observation.
        """
        times = jnp.broadcast_to(jnp.linspace(-1, 1, len(rewards))[:, None], rewards.shape)
        blocks = [times[..., None]]
        for kind in learners if self.settings.has_central_critic else []:
            standardised = learners[kind].observations.standardise(observations[kind])
            blocks.append(standardised.reshape(*rewards.shape, -1))
        return jnp.concatenate(blocks, axis=-1)

    def compute_advantages(self, rewards, values):
        """Return the generalised advantage estimates [step, episode, agent]."""
        gamma = self.settings.gamma
        decay = gamma * self.settings.gae_lambda
        errors = rewards[..., None] + gamma * jnp.concatenate([values[1:], 0 * values[:1]]) - values

        def accumulate_errors(next_advantage, error):
            advantage = error + decay * next_advantage
            return advantage, advantage

        return jax.lax.scan(accumulate_errors, 0 * errors[0], errors, reverse=True)[1]

    def compute_loss(self, weights, samples):
        settings = self.settings
        advantages = samples.advantages
        log_probabilities, entropy = evaluate_actions(
            weights, samples.actor_inputs, samples.actions
        )
        ratio = jnp.exp(log_probabilities - samples.log_probabilities)
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        clipped = ratio.clip(1 - settings.clip, 1 + settings.clip)
        surrogate = jnp.minimum(ratio * advantages, clipped * advantages)
        error = forward(weights["critic"], samples.critic_inputs)[..., 0] - samples.targets
        return (0.25 * error**2 - surrogate - settings.entropy * entropy).mean()

    def update_learner(self, learner, observations, actions, rewards, context, update_index, key):
        """Return one kind's learner after update `update_index`, given a batch of episodes."""
        settings = self.settings
        inputs = learner.observations.standardise(observations)
        context = jnp.broadcast_to(
            context[:, :, None], (*observations.shape[:3], context.shape[-1])
        )
        critic_inputs = jnp.concatenate([inputs, context], axis=-1)
        values = forward(learner.weights["critic"], critic_inputs)[..., 0]
        values = values * learner.returns.std + learner.returns.mean
        advantages = self.compute_advantages(rewards, values)
        log_probabilities, _ = evaluate_actions(learner.weights, inputs, actions)
        samples = Samples(
            inputs, critic_inputs, actions, log_probabilities, advantages, values + advantages
        )
        samples, observations = jax.tree.map(
            lambda x: x.reshape(-1, *x.shape[2:]), (samples, observations)
        )
        returns = learner.returns.update(samples.targets, jnp.maximum(1 / (update_index + 1), 0.01))
        samples = samples._replace(targets=returns.standardise(samples.targets))

        def apply_minibatch(carry, rows):
            weights, optimiser_state = carry
            minibatch = jax.tree.map(lambda x: x[rows], samples)
            gradient = jax.grad(self.compute_loss)(weights, minibatch)
            updates, optimiser_state = self.optimiser.update(gradient, optimiser_state)
            return (optax.apply_updates(weights, updates), optimiser_state), None

        shuffle = partial(jax.random.permutation, x=len(observations))
        rows = jax.vmap(shuffle)(jax.random.split(key, settings.epochs))
        rows = rows.reshape(settings.epochs * settings.minibatches, -1)
        (weights, optimiser_state), _ = jax.lax.scan(
            apply_minibatch, (learner.weights, learner.optimiser_state), rows
        )
        observation_moments = learner.observations.update(observations, 1 / (update_index + 1))
        return Learner(weights, optimiser_state, observation_moments, returns)

    def run_update(self, key, update_index, learners):
        rollout_key, shuffle_key = jax.random.split(jax.random.fold_in(key, update_index))
        observations, actions, rewards = self.roll_out(
            learners, rollout_key, self.settings.batch_size, True
        )
        context = self.get_critic_context(learners, observations, rewards)
        return {
            kind: self.update_learner(
                learner,
                observations[kind],
                actions[kind],
                rewards,
                context,
                update_index,
                shuffle_key,
            )
            for kind, learner in learners.items()
        }

    @partial(jax.jit, static_argnums=0)
    def train_and_test(self, learners, key, test_key, first, last):
        """Run updates `first` to `last`, and return the learners and their G on held-out spawns."""
        learners = jax.lax.fori_loop(first, last, partial(self.run_update, key), learners)
        *_, rewards = self.roll_out(learners, test_key, self.settings.test_episodes, False)
        return learners, rewards.sum(axis=0).mean()

    def iter_curve(self, seed):
        """Yield the episode count and the G at each test of one trial, starting untrained.

        Each trial has its own test spawns, as in coevo, because a single shared set could be
        unusually hard.
        """
        init_key, key, test_key = jax.random.split(jax.random.key(seed), 3)
        learners = self.init_learners(init_key)
        interval = self.settings.test_every
        for last in range(0, self.update_count + 1, interval):
            learners, G = self.train_and_test(
                learners, key, test_key, max(last - interval, 0), last
            )
            yield last * self.settings.batch_size, float(G)


@click.command(help=__doc__)
@click.argument("worlds", nargs=-1, type=click.Choice(list(TUNED_SETTINGS)), required=True)
@click.option("--trials", default=5)
@click.option("--out", default="runs/jax-ppo", type=Path)
def main(worlds, trials, out):
    out.mkdir(parents=True, exist_ok=True)
    for name in worlds:
        ppo = PPO(JaxMarlEnv(coevo.build(name).domain), TUNED_SETTINGS[name])
        runs = {}
        for seed in range(trials):
            runs[f"seed_{seed}"] = {
                f"step_{test_index}": {"step_count": episodes * ppo.env.steps, "return": [G]}
                for test_index, (episodes, G) in enumerate(ppo.iter_curve(seed))
            }
        (out / f"{name}.json").write_text(json.dumps({"coevo": {name: {"JAX PPO": runs}}}))


if __name__ == "__main__":
    main()
