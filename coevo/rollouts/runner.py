"""The loop that runs a batch of episodes, for every domain and every evolved policy."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from coevo.policies.protocol import Actor, Memory, Policy
from domains.core.errors import ContractError
from domains.core.policy_outputs import (
    add_output_noise,
    get_output_limit,
    list_exploring_agents,
    mask_outputs,
    remove_bounds,
)
from domains.core.protocol import Domain
from domains.core.trajectory import BranchResponder, Trajectory
from domains.kernels.compiled import kernel
from domains.kernels.lanes import allocate_aligned
from fitness.rollout import Rollout


class BatchLayout:
    """The layout of teams × episodes along one batch axis, padded to a multiple of `multiple`.

    The batch is a flattened table with a row for each episode and a column for each team. Padding
    repeats teams and episodes. `team_indices` [column] and `episode_indices` [batch] give each
    entry's team and episode, and `is_valid` [batch] is False for the padding.
    """

    def __init__(self, team_count: int, episode_count: int, multiple: int) -> None:
        self.team_count = team_count
        self.episode_count = episode_count
        if team_count >= multiple:
            self.column_count = -(-team_count // multiple) * multiple
        else:  # with few teams, several episodes fit in one vector of `multiple` entries
            self.column_count = next(
                count for count in range(team_count, multiple + 1) if multiple % count == 0
            )
        self.batch_size = -(-self.column_count * episode_count // multiple) * multiple
        rows, columns = np.divmod(np.arange(self.batch_size), self.column_count)
        self.team_indices = np.arange(self.column_count) % team_count
        self.episode_indices = rows % episode_count
        self.is_valid = (rows < episode_count) & (columns < team_count)

    def unpack_batch(self, values: np.ndarray) -> np.ndarray:
        """Return `values` [..., batch] as [..., episode, team], without the padding."""
        row_count = self.batch_size // self.column_count
        rows = values.reshape(*values.shape[:-1], row_count, self.column_count)
        return rows[..., : self.episode_count, : self.team_count]


class RolloutRunner:
    """Runs episodes with a batch of teams, and records their policies' outputs and memories.

    Any `exploration_noise` [step, agent, action, batch] is added to the policies' outputs before
    they are bounded. A counterfactual query at a recorded state gets that state's noise again.
    """

    def __init__(
        self,
        domain: Domain,
        policy: Policy,
        genomes: np.ndarray,
        batch_size: int,
        exploration_noise: np.ndarray | None = None,
    ) -> None:
        self.domain = domain
        self.policy = policy
        self.genomes = genomes
        self.batch_size = batch_size
        self.exploration_noise = exploration_noise
        self.exploring_agents = list_exploring_agents(exploration_noise)
        self.is_scripted = np.array([not agent.learns for agent in domain.roster])
        self.has_scripted_agents = len(domain.learners) < len(domain.roster)
        self.choice_counts = np.array(
            [agent.actions if agent.discrete else 0 for agent in domain.roster]
        )
        self.memories: list[Memory] = []  # memories[t] is the policies' memory before step t
        self.outputs = self.spawns = np.empty(0)
        self.states: Sequence[Any] = []
        self.branch_responder: BranchResponder | None = None

    @cached_property
    def actor(self) -> Actor:
        """The policy, bound to these teams' genomes."""
        roster = remove_bounds(self.domain.roster, self.exploring_agents)
        return self.policy.make_actor(roster, self.genomes, self.batch_size)

    @cached_property
    def _output_limits(self) -> np.ndarray:
        """The bound on each agent's noisy outputs, as [agent, 1, 1]."""
        limits = [get_output_limit(agent) for agent in self.domain.roster]
        return np.array(limits, np.float32)[:, None, None]

    def respond(self, state: Any, t: int, agents: np.ndarray, out: np.ndarray) -> Memory:
        """Write the outputs of `agents` in `state` to their rows of `out`.

        `out` is [agent, action, batch]. The policies start from the memory that they had at
        recorded state `t`, and their new memory is returned.
        """
        if self.has_scripted_agents:
            self.domain.script(state, agents[self.is_scripted[agents]], out)
            agents = agents[~self.is_scripted[agents]]
        observations = self.domain.observe_some(state, agents)
        if observations.shape[2] != self.batch_size:
            raise ContractError(
                f"{self.domain.label}.observe returned {observations.shape[2]} episodes on its "
                f"last axis, but the batch has {self.batch_size}"
            )
        return self._compute_outputs(observations, state, t, agents, out)

    def react(self, seen: np.ndarray, t: int, agents: np.ndarray, out: np.ndarray) -> Memory:
        """Do the same as `respond`, given the observations `seen` [agent, observation, batch]."""
        return self._compute_outputs(seen, self.states[t], t, agents, out)

    def _compute_outputs(
        self, observations: np.ndarray, state: Any, t: int, agents: np.ndarray, out: np.ndarray
    ) -> Memory:
        memory = self.actor(observations, agents, self.memories[t], out)
        if self.exploration_noise is not None:
            step_noise = self.exploration_noise[min(t, self.domain.steps - 1)]
            for index in {*agents.tolist()}.intersection(self.exploring_agents):
                agent = self.domain.roster[index]
                noisy_outputs = (out[index] + step_noise[index])[: agent.actions]
                out[index, : agent.actions] = self.policy.bound_outputs(np, agent, noisy_outputs)
        if (noise := self.domain.get_output_noise(state)) is not None:
            out[agents] = add_output_noise(out[agents], noise[agents], self._output_limits[agents])
        if (action_mask := self.domain.allowed(state)) is not None:
            out[agents] = mask_outputs(out[agents], action_mask[agents])
        return memory

    def make_native_responder(self, trajectory: Trajectory) -> Callable[[Any], np.ndarray] | None:
        """Return the result of `Domain.make_native_responder` for these teams."""
        if self.exploration_noise is not None:
            return None
        return self.domain.make_native_responder(self.policy, self.genomes, trajectory)

    def replay(self, frozen: Sequence[int]) -> Trajectory:
        """Run the batch again, with the agents in `frozen` always taking their null action."""
        return copy.copy(self).run_episodes(self.spawns, keep_actions=True, frozen=frozen)

    def run_episodes(
        self,
        spawns: np.ndarray,
        keep_actions: bool,
        frozen: Sequence[int] = (),
        record_observations: bool = False,
    ) -> Trajectory:
        """Run one episode from each of `spawns` [..., batch], and return the trajectory.

        The agents in `frozen` always take their null action. With `record_observations`, the
        trajectory keeps both the observations and the actions.
        """
        domain = self.domain
        self.spawns = spawns
        self.memories = [{}]
        self.branch_responder = None
        run_compiled = self._run_branchable if keep_actions else self._run_natively
        if not frozen and (trajectory := run_compiled(record_observations)):
            return trajectory
        keep_actions = keep_actions or record_observations or domain.keeps_actions
        return self._step_episodes(keep_actions, frozen, record_observations)

    def _run_natively(self, record_observations: bool) -> Trajectory | None:
        """Run the episodes in the domain's own library or kernel. Return None if it cannot.

        This records none of the policies' memories, so it cannot answer queries.
        """
        arguments = self.policy, self.genomes, self.spawns
        if self.exploration_noise is not None:
            result = self.domain.record_noisy_rollout(*arguments, self.exploration_noise)
            trajectory, self.outputs = result or (None, self.outputs)
            return trajectory
        if record_observations:
            return self.domain.record_native_rollout(*arguments)
        return self.domain.run_native_rollout(*arguments)

    def _run_branchable(self, record_observations: bool) -> Trajectory | None:
        """Do the same as `_run_natively`, but record all that queries need."""
        if record_observations or self.exploration_noise is not None:
            return None
        result = self.domain.run_branchable_rollout(self.policy, self.genomes, self.spawns)
        if result is None:
            return None
        trajectory, self.branch_responder = result
        self.states = trajectory.states
        self.outputs = np.asarray(trajectory.actions)
        self.memories *= len(self.states)
        return trajectory

    def _step_episodes(
        self, keep_actions: bool, frozen: Sequence[int], record_observations: bool
    ) -> Trajectory:
        """Run the episodes from `self.spawns`, with one call of `Domain.step` per step."""
        domain = self.domain
        all_agents = np.arange(len(self.is_scripted))
        row_count = domain.steps if keep_actions else 1
        self.outputs = allocate_aligned(
            row_count, len(all_agents), domain.action_width, self.batch_size
        )
        self.outputs[:] = 0
        has_discrete_agents = bool(self.choice_counts.any())
        best_scores = np.empty(self.batch_size, np.float32)
        actions = self.outputs.copy() if has_discrete_agents else self.outputs
        outputs = self.outputs[0]
        joint_action = actions[0]
        observations = []
        state = domain.reset(self.spawns)
        self.states = states = [state]
        # These lookups are hoisted out of the loop for speed.
        step = domain.step
        is_over = domain.is_over
        append_memory = self.memories.append

        for t in range(domain.steps):
            if keep_actions:
                outputs = self.outputs[t]
                joint_action = actions[t]
            if type(state) is np.ndarray:
                state.flags.writeable = False  # so that `step` cannot alter the recorded state
            if record_observations:
                observations.append(self._get_all_observations(state))
            append_memory(self.respond(state, t, all_agents, outputs))
            if has_discrete_agents:
                _select_actions(outputs, self.choice_counts, best_scores, joint_action)
            for agent in frozen:
                joint_action[agent] = domain.null_actions[agent, :, None]
            state = step(state, joint_action)
            states.append(state)
            if is_over(state):
                break

        if record_observations:
            observations.append(self._get_all_observations(state))
        return Trajectory(
            domain,
            states,
            self.batch_size,
            actions[: len(states) - 1] if keep_actions else None,
            observations=np.array(observations) if record_observations else None,
        )

    def _get_all_observations(self, state: Any) -> np.ndarray:
        """Return a copy of every agent's observations, since `observe_some` reuses its array."""
        all_agents = np.arange(len(self.is_scripted))
        return np.asarray(self.domain.observe_some(state, all_agents)[all_agents])


@kernel
def _select_actions(
    outputs: np.ndarray, choice_counts: np.ndarray, best_scores: np.ndarray, actions: np.ndarray
) -> None:
    """Fill `actions` from the policies' `outputs`. Both are [agent, action, batch].

    An agent with `choice_counts` above 0 is discrete, and takes the index of its first highest
    output. Other agents' outputs are copied. `best_scores` [batch] is scratch space. This is a
    kernel because NumPy's argmax across rows would take most of a step's time.
    """
    for agent, choice_count in enumerate(choice_counts):
        for slot in range(1 if choice_count else outputs.shape[1]):
            for entry in range(len(best_scores)):
                best_scores[entry] = outputs[agent, slot, entry]
                actions[agent, slot, entry] = 0 if choice_count else best_scores[entry]
        best_choices = actions[agent, 0]
        for choice in range(1, choice_count):
            scores = outputs[agent, choice]
            for entry in range(len(best_scores)):
                is_better = scores[entry] > best_scores[entry]
                best_choices[entry] = np.float32(choice) if is_better else best_choices[entry]
                best_scores[entry] = max(best_scores[entry], scores[entry])


def sample_spawns(domain: Domain, rng: np.random.Generator, episode_count: int) -> np.ndarray:
    """Return `domain.spawn(rng, episode_count)`, after checking its shape [..., episode]."""
    spawns = np.asarray(domain.spawn(rng, episode_count))
    if spawns.shape[-1:] != (episode_count,):
        raise ContractError(
            f"{domain.label}.spawn returned shape {spawns.shape}, "
            f"but its last axis must be the {episode_count} episodes"
        )
    return spawns


def roll_out(
    domain: Domain,
    policy: Policy,
    genomes: np.ndarray,
    spawns: np.ndarray,
    layout: BatchLayout,
    *,
    first_episode: int | np.ndarray = 0,
    keep_actions: bool = True,
    frozen: Sequence[int] = (),
    record_observations: bool = False,
    exploration_noise: np.ndarray | None = None,
    **context: Any,
) -> Rollout:
    """Roll out the teams `genomes` [agent, team, gene] from `spawns` [..., episode].

    Each team runs `layout.episode_count` consecutive spawns, starting at index `first_episode`,
    which is one integer for all teams or an array [team]. `exploration_noise` is
    [step, agent, action, episode], like the spawns. `context` holds further fields of the Rollout.
    See `RolloutRunner.run_episodes` for the other options.
    """
    if layout.column_count != layout.team_count:
        genomes = genomes[:, layout.team_indices]
    if isinstance(first_episode, np.ndarray):
        first_episode = np.resize(first_episode[layout.team_indices], layout.batch_size)
    spawn_indices = layout.episode_indices + first_episode
    if exploration_noise is not None:
        exploration_noise = exploration_noise.take(spawn_indices, axis=-1)
    runner = RolloutRunner(domain, policy, genomes, layout.batch_size, exploration_noise)
    trajectory = runner.run_episodes(
        spawns.take(spawn_indices, axis=-1), keep_actions, frozen, record_observations
    )
    spawn_count = spawns.shape[-1]
    return Rollout(
        trajectory,
        runner,
        spawn_indices,
        spawn_count,
        layout.column_count,
        layout.is_valid,
        **context,
    )
