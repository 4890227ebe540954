"""Runs an external environment's episodes on its own arrays, step by step or in one call."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from domains.core.errors import ContractError
from domains.core.policy_outputs import (
    add_output_noise,
    get_output_limit,
    list_exploring_agents,
    mask_outputs,
    remove_bounds,
)
from domains.core.protocol import Agent
from domains.external.simulator import Simulator, TimeStep
from domains.external.spaces import ActionSpace
from domains.external.step_counter import add_simulator_steps

# The key of a separate random stream, since an environment may pass the same seed to NumPy.
_NOISE_STREAM = 1


class EpisodeBatch(NamedTuple):
    """A batch of episodes in progress."""

    time_step: TimeStep
    G: Any  # [batch]: the cumulative team reward
    is_running: Any  # bool [batch]: False once an episode has ended
    rewards: Any  # the last step's rewards: [batch, reward row, agent]


class EpisodeRecord(NamedTuple):
    """The record of a batch of finished episodes, as NumPy arrays."""

    G: np.ndarray  # [step, batch]: the cumulative team reward after each step
    is_running: np.ndarray  # bool [step, batch], after each step
    rewards: np.ndarray  # [step, batch, reward row, agent]
    actions: np.ndarray  # [step, agent, action, batch]
    observations: np.ndarray | None  # [state, agent, observation, batch]
    outputs: np.ndarray | None  # [step, agent, action, batch]; recorded with the observations


class EpisodeRunner:
    """Steps, replays and rolls out the episodes of a `Simulator`.

    Public methods take and return joint actions as NumPy arrays [..., agent, action, batch].
    Private methods use a list with one of the environment's arrays [..., batch, slot] per agent.
    """

    def __init__(
        self,
        simulator: Simulator,
        spaces: list[ActionSpace],
        roster: Sequence[Agent],
        steps: int,
        action_noise: float | None = None,
    ) -> None:
        self.simulator = simulator
        self.spaces = spaces
        self.roster = roster
        self.steps = steps
        self.action_noise = action_noise
        self.action_width = max(space.output_count for space in spaces)
        self._decoders = [
            space.make_decoder(simulator.xp, simulator.from_numpy) for space in spaces
        ]
        self._null_masks = [
            simulator.from_numpy(np.arange(space.output_count) == space.null_action)
            if space.discrete and space.null_action is not None
            else None
            for space in spaces
        ]
        self._compiled_step = simulator.compile_function(self._apply_actions)
        self._compiled_replay = simulator.compile_function(self._scan_actions)
        self._compiled_methods: dict[tuple[Any, ...], tuple[Any, Callable[..., Any]]] = {}

    def copy_with_steps(self, steps: int) -> EpisodeRunner:
        """Return a runner for episodes of `steps` steps, which shares this one's compiled step."""
        runner = copy.copy(self)
        runner.steps = steps
        runner._compiled_methods = {}
        return runner

    def reset(self, seeds: np.ndarray, time_step: TimeStep | None = None) -> EpisodeBatch:
        """Start episodes from `seeds` [batch], or from their initial `time_step` if it is given."""
        from_numpy = self.simulator.from_numpy
        reward_shape = len(seeds), self.simulator.reward_row_count, len(self.roster)
        return EpisodeBatch(
            time_step=self._fill_empty_masks(time_step or self.simulator.reset(seeds)),
            G=from_numpy(np.zeros(len(seeds))),
            is_running=from_numpy(np.ones(len(seeds), bool)),
            rewards=from_numpy(np.zeros(reward_shape)),
        )

    def step(self, batch: EpisodeBatch, joint_action: np.ndarray) -> EpisodeBatch:
        """Return `batch` after one step with `joint_action` [agent, action, batch]."""
        next_batch: EpisodeBatch = self._compiled_step(batch, self._split_by_agent(joint_action))
        self._count_batched_steps(joint_action.shape[-1])
        return next_batch

    def copy_batch(self, batch: EpisodeBatch) -> EpisodeBatch:
        """Return a copy of `batch` that can be stepped without affecting it."""
        env_state = self.simulator.copy_env_state(batch.time_step.env_state)
        return batch._replace(time_step=batch.time_step._replace(env_state=env_state))

    def replay_actions(self, seeds: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Apply `actions` [step, agent, action, batch], and return the cumulative G [step, batch].

        The replay may stop early once every episode has ended.
        """
        (G,) = self._compiled_replay(self.reset(seeds), self._split_by_agent(actions))
        self._count_batched_steps(len(G) * len(seeds))
        return self.validate_returns(G)

    def roll_out_policy(
        self,
        policy: Any,
        genomes: np.ndarray,
        seeds: np.ndarray,
        record_observations: bool,
        noise: np.ndarray | None = None,
    ) -> EpisodeRecord:
        """Run complete episodes with a policy that supports the environment's array library.

        `genomes` is [agent, team, gene]. `noise` is as in `Domain.record_noisy_rollout`.
        """
        simulator = self.simulator
        initial_batch = self.reset(seeds)
        exploration = [] if noise is None else [noise.swapaxes(2, 3)]
        inputs = genomes, *self.sample_noise(seeds), *exploration
        scan_policy = self._compile_method(
            self._scan_policy, policy, record_observations, list_exploring_agents(noise)
        )
        G, *other_outputs = scan_policy(initial_batch, *map(simulator.from_numpy, inputs))
        self._count_batched_steps(len(G) * len(seeds))
        is_running, rewards, *agent_arrays = map(simulator.to_numpy, other_outputs)
        agent_actions, *recorded = batched(agent_arrays, len(self.roster), strict=True)
        actions = _pad_and_stack(agent_actions, self.action_width)
        observations = outputs = None
        if record_observations:
            agent_observations, agent_outputs = recorded
            outputs = _pad_and_stack(agent_outputs, self.action_width)
            initial_observations = map(simulator.to_numpy, initial_batch.time_step.observations)
            pairs = zip(initial_observations, agent_observations, strict=True)
            observations = _pad_and_stack(
                [np.concatenate([initial[None], subsequent]) for initial, subsequent in pairs],
                max(agent.observations for agent in self.roster),
            )
            np.copyto(observations[1:], 0, where=~is_running[:, None, None])
        G = self.validate_returns(G)
        return EpisodeRecord(G, is_running, rewards, actions, observations, outputs)

    def compute_responses(
        self,
        policy: Any,
        genomes: np.ndarray,
        seeds: np.ndarray,
        recorded_actions: np.ndarray,
        counterfactual_actions: np.ndarray,
    ) -> np.ndarray:
        """Evaluate the function that `Domain.make_native_responder` describes, in one call.

        The simulator must have a `vmap`.
        """
        policy_inputs = map(self.simulator.from_numpy, (genomes, *self.sample_noise(seeds)))
        scan_responses = self._compile_method(self._scan_responses, policy)
        outputs = scan_responses(
            self.reset(seeds),
            *policy_inputs,
            self._split_by_agent(recorded_actions),
            self._split_by_agent(counterfactual_actions.swapaxes(0, 1)),
        )
        variant_count, step_count = counterfactual_actions.shape[:2]
        self._count_batched_steps((1 + variant_count) * step_count * len(seeds))
        agent_outputs = list(map(self.simulator.to_numpy, outputs))
        return _pad_and_stack(agent_outputs, self.action_width).swapaxes(0, 1)

    def sample_noise(self, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the noise for the policies' outputs, as [step, agent, spawn, action], and the
        spawn index of each of `seeds` [batch].

        The noise depends only on the seed, so all the teams that share a seed get the same noise.
        """
        if not self.action_noise:
            return np.zeros(self.steps, np.float32), np.zeros(len(seeds), int)
        unique_seeds, spawn_indices = np.unique(seeds, return_inverse=True)
        shape = self.steps, len(self.roster), self.action_width
        rngs = (np.random.default_rng([seed, _NOISE_STREAM]) for seed in unique_seeds.tolist())
        samples = np.stack([rng.standard_normal(shape, np.float32) for rng in rngs], axis=2)
        is_used = np.arange(self.action_width) < [[[agent.actions]] for agent in self.roster]
        return np.asarray(samples * is_used * np.float32(self.action_noise)), spawn_indices

    def validate_returns(self, G: Any) -> np.ndarray:
        """Return G as a NumPy array. Raises ContractError if it is not finite."""
        G = self.simulator.to_numpy(G).astype(float)
        if not np.isfinite(G).all():
            raise ContractError(
                "the environment returned NaN or infinity in a reward or an observation; all "
                "values must be finite"
            )
        return np.asarray(G)

    def _count_batched_steps(self, step_count: int) -> None:
        """Count steps here for a batched adapter, whose `step` may be compiled."""
        if self.simulator.is_batched:
            add_simulator_steps(step_count)

    def _compile_method(self, method: Callable[..., Any], policy: Any, *options: Any) -> Any:
        """Return `method` with `policy` and `options` bound, compiled once and then cached."""
        key = method.__name__, id(policy), *options
        if key not in self._compiled_methods:
            compiled = self.simulator.compile_function(partial(method, policy, *options))
            # The reference to the policy prevents its id from being reused.
            self._compiled_methods[key] = policy, compiled
        return self._compiled_methods[key][1]

    def _split_by_agent(self, actions: np.ndarray) -> list[Any]:
        return [
            self.simulator.from_numpy(actions[..., index, : space.slot_count, :].swapaxes(-1, -2))
            for index, space in enumerate(self.spaces)
        ]

    def _fill_empty_masks(self, time_step: TimeStep) -> TimeStep:
        """Allow a discrete agent's null action wherever its mask allows no action."""
        masks = [
            mask if mask is None or null_mask is None else mask | null_mask & ~mask.any(-1)[:, None]
            for mask, null_mask in zip(time_step.masks, self._null_masks, strict=True)
        ]
        return time_step._replace(masks=masks)

    def _apply_actions(self, batch: EpisodeBatch, actions: Sequence[Any]) -> EpisodeBatch:
        by_agent = zip(self._decoders, actions, batch.time_step.masks, strict=True)
        env_actions = [decode(agent_actions, mask) for decode, agent_actions, mask in by_agent]
        time_step, rewards, is_over = self.simulator.step(batch.time_step.env_state, env_actions)
        rewards = self.simulator.xp.where(batch.is_running[:, None, None], rewards, 0)
        time_step = self._fill_empty_masks(time_step)
        G = batch.G + rewards[:, 0].mean(-1)
        return EpisodeBatch(time_step, G, batch.is_running & ~is_over, rewards)

    def _scan_actions(self, batch: EpisodeBatch, actions: list[Any]) -> Sequence[Any]:
        def take_step(batch: EpisodeBatch, step_actions: Sequence[Any]) -> Any:
            batch = self._apply_actions(batch, step_actions)
            return batch, [batch.G], batch.is_running.any()

        return self.simulator.scan(take_step, batch, actions)

    def _make_team_actor(
        self, policy: Any, genomes: Any, spawn_indices: Any, exploring_agents: Sequence[int] = ()
    ) -> Callable[..., Any]:
        """Return a function that runs every agent's policy for one step.

        The function takes a time step, the agents' memories, the step's action noise and, if
        there are `exploring_agents`, its exploration noise. It yields each agent's outputs
        [batch, action] and new memory.
        """
        xp = self.simulator.xp
        team_count = genomes.shape[1]
        actors = [
            policy.make_native_actor(xp, agent, genomes[index])
            for index, agent in enumerate(remove_bounds(self.roster, exploring_agents))
        ]

        def run_actors(
            time_step: TimeStep, memories: list[Any], noise: Any, exploration: Any = None
        ) -> Iterator[tuple[Any, Any]]:
            by_agent = zip(self.roster, time_step.observations, time_step.masks, strict=True)
            for index, (agent, observations, mask) in enumerate(by_agent):
                inputs = observations.reshape(-1, team_count, agent.observations)
                outputs, memory = actors[index](inputs, memories[index])
                outputs = outputs.reshape(-1, agent.actions)
                if index in exploring_agents:
                    noisy_outputs = outputs + exploration[index, :, : agent.actions]
                    outputs = policy.bound_outputs(xp, agent, noisy_outputs)
                if self.action_noise:
                    agent_noise = noise[index, :, : agent.actions][spawn_indices]
                    outputs = add_output_noise(outputs, agent_noise, get_output_limit(agent))
                if agent.discrete and mask is not None:
                    outputs = mask_outputs(outputs, mask, xp, propagate_nan=True)
                yield outputs, memory

        return run_actors

    def _scan_policy(
        self,
        policy: Any,
        record_observations: bool,
        exploring_agents: tuple[int, ...],
        batch: EpisodeBatch,
        genomes: Any,
        noise: Any,
        spawn_indices: Any,
        *exploration: Any,
    ) -> Sequence[Any]:
        xp = self.simulator.xp
        run_actors = self._make_team_actor(policy, genomes, spawn_indices, exploring_agents)

        def take_step(carry: tuple[EpisodeBatch, list[Any]], step_inputs: Sequence[Any]) -> Any:
            batch, memories = carry
            actions = []
            results = run_actors(batch.time_step, memories, *step_inputs)
            agent_outputs, next_memories = map(list, zip(*results, strict=True))
            for agent, outputs in zip(self.roster, agent_outputs, strict=True):
                # Adding 0 × the output propagates any NaN to G, which `validate_returns` checks.
                batch = batch._replace(G=batch.G + xp.where(batch.is_running, 0 * outputs[:, 0], 0))
                actions.append(outputs.argmax(-1)[:, None] if agent.discrete else outputs)
            batch = self._apply_actions(batch, actions)
            recorded = [*batch.time_step.observations, *agent_outputs] * record_observations
            step_outputs = [batch.G, batch.is_running, batch.rewards, *actions, *recorded]
            return (batch, next_memories), step_outputs, batch.is_running.any()

        return self.simulator.scan(
            take_step, (batch, [None] * len(self.roster)), [noise, *exploration]
        )

    def _scan_responses(
        self,
        policy: Any,
        batch: EpisodeBatch,
        genomes: Any,
        noise: Any,
        spawn_indices: Any,
        recorded_actions: Any,
        counterfactual_actions: Any,
    ) -> Sequence[Any]:
        xp = self.simulator.xp
        vmap: Any = self.simulator.vmap
        run_actors = self._make_team_actor(policy, genomes, spawn_indices)
        empty_memories = [None] * len(self.roster)

        def take_step(batch: EpisodeBatch, step_inputs: Sequence[Any]) -> Any:
            recorded_action, variants, next_noise = step_inputs

            def compute_response(variant: list[Any]) -> list[Any]:
                time_step, _, is_running, _ = self._apply_actions(batch, variant)
                # Agents observe 0 if the variant ends the episode, as in `read_observation_batch`.
                observations = [
                    xp.where(is_running[:, None], agent_observations, 0)
                    for agent_observations in time_step.observations
                ]
                time_step = time_step._replace(observations=observations)
                return [outputs for outputs, _ in run_actors(time_step, empty_memories, next_noise)]

            # The variants of a step share all the work that does not depend on their actions.
            next_batch = self._apply_actions(batch, recorded_action)
            return next_batch, vmap(compute_response)(variants), True

        shifted_noise = xp.roll(noise, -1, 0)[: len(counterfactual_actions[0])]
        inputs = [recorded_actions, counterfactual_actions, shifted_noise]
        return self.simulator.scan(take_step, batch, inputs)


def _pad_and_stack(agent_arrays: Sequence[np.ndarray], width: int) -> np.ndarray:
    """Stack each agent's array [..., batch, value] into float32 [..., agent, value, batch], padded
    with zeros to `width` values."""
    *leading_shape, batch_size, _ = agent_arrays[0].shape
    stacked = np.zeros((*leading_shape, len(agent_arrays), width, batch_size), np.float32)
    for index, array in enumerate(agent_arrays):
        stacked[..., index, : array.shape[-1], :] = array.swapaxes(-1, -2)
    return stacked
