"""A domain as a PettingZoo ParallelEnv."""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from domains.core.protocol import Agent, Domain
from domains.core.trajectory import Trajectory
from domains.external.records import ExternalState


class DomainEnv(ParallelEnv):
    """A coevo domain as a ParallelEnv, whose agents are the domain's learning agents.

    Each agent's reward is the step's increase in G, so its rewards over an episode sum to G.
    `Domain.get_end_flags` decides between termination and truncation.
    """

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.max_cycles = domain.steps
        self.metadata = {"name": domain.label, "render_modes": []}
        self.render_mode = None
        self._agent_indices = {domain.names[index]: index for index in domain.learners}
        self.possible_agents = list(self._agent_indices)
        self.agents: list[str] = []
        learners = [agent for agent in domain.roster if agent.learns]
        self.observation_spaces = {
            agent.name: spaces.Box(-np.inf, np.inf, (agent.observations,)) for agent in learners
        }
        self.action_spaces = {agent.name: _make_action_space(agent) for agent in learners}
        state_size = sum(agent.observations for agent in domain.roster)
        state_size += 2 * len(domain.roster) * domain.has_positions + 1
        self.state_space = spaces.Box(-np.inf, np.inf, (state_size,))
        self._states: list[Any] = []
        self._rng = np.random.default_rng()

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        spawns = self.domain.spawn(self._rng, 1).repeat(self.domain.batch_multiple, axis=-1)
        self._states = [self.domain.reset(spawns)]
        self._cumulative_reward = 0.0
        if isinstance(self._states[0], ExternalState):
            self._states[0].replay_log.is_exported = True
        self.agents = list(self.possible_agents)
        return self._get_observations(), self._build_infos()

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        if not self.agents:
            raise RuntimeError("the episode is over; call `reset` before `step`")
        domain = self.domain
        state = self._states[-1]
        batch_size = domain.batch_multiple
        joint_action = np.zeros((len(domain.roster), domain.action_width, batch_size), np.float32)
        if not actions.keys() >= set(self.agents):  # some domains have no known null actions
            joint_action[:] = domain.null_actions[..., None]
        if scripted_indices := [
            index for index, agent in enumerate(domain.roster) if not agent.learns
        ]:
            domain.script(state, np.array(scripted_indices), joint_action)
        for index in scripted_indices:
            if (agent := domain.roster[index]).discrete:  # its script gives a score for each choice
                joint_action[index, 0] = joint_action[index, : agent.actions].argmax(axis=0)
        noise = domain.get_output_noise(state)
        for name, action in actions.items():
            index = self._agent_indices[name]
            joint_action[index, : np.size(action)] = self._preprocess_action(index, action, noise)
        self._states.append(domain.step(state, joint_action))
        trajectory = Trajectory(domain, self._states, batch_size)
        G = float(domain.rescore(trajectory, trajectory.make_counterfactuals(0))[0, 0])
        rewards = dict.fromkeys(self.agents, G - self._cumulative_reward)
        self._cumulative_reward = G
        observations = self._get_observations()
        infos = self._build_infos()
        terminations, truncations = self._get_end_flags()
        self.agents = [
            name for name in self.agents if not (terminations[name] or truncations[name])
        ]
        return observations, rewards, terminations, truncations, infos

    def state(self) -> np.ndarray:
        """Return the input of a centralised critic, as a float32 vector in `state_space`.

        It concatenates the observations of all agents, including scripted ones, their positions if
        the domain has them, and the elapsed fraction of `domain.steps`.
        """
        if not self._states:
            raise RuntimeError("`state` requires an episode; call `reset` first")
        domain = self.domain
        state = self._states[-1]
        observations = domain.observe_some(state, np.arange(len(domain.roster)))
        features = [
            observations[index, : agent.observations, 0]
            for index, agent in enumerate(domain.roster)
        ]
        if domain.has_positions:
            features.append(domain.positions([state])[0, ..., 0].ravel())
        elapsed_fraction = (len(self._states) - 1) / domain.steps
        return np.concatenate([*features, [elapsed_fraction]], dtype=np.float32)

    def _get_end_flags(self) -> tuple[dict[str, bool], dict[str, bool]]:
        """Return the last step's termination and truncation flags, by agent."""
        state = self._states[-1]
        terminated, truncated = self.domain.get_end_flags(state)
        if len(self._states) > self.domain.steps or self.domain.is_over(state):
            truncated = truncated | ~terminated
        return (
            {name: bool(terminated[self._agent_indices[name], 0]) for name in self.agents},
            {name: bool(truncated[self._agent_indices[name], 0]) for name in self.agents},
        )

    def _preprocess_action(self, index: int, action: Any, noise: np.ndarray | None) -> np.ndarray:
        """Return agent `index`'s action as [slot, 1], with noise, clipped to its action space."""
        action = np.reshape(action, (-1, 1))
        if (agent := self.domain.roster[index]).discrete:  # noise applies to scores, not to choices
            return np.clip(action, 0, agent.actions - 1)
        if noise is not None:
            action = action + noise[index, : len(action), :1]
        return np.clip(action, -1, 1)

    def _build_infos(self) -> dict[str, dict]:
        """Return each agent's info, which has its `action_mask` if the domain masks actions."""
        infos: dict[str, dict] = {name: {} for name in self.agents}
        if (action_mask := self.domain.allowed(self._states[-1])) is not None:
            for name, info in infos.items():
                index = self._agent_indices[name]
                if (agent := self.domain.roster[index]).discrete:
                    info["action_mask"] = action_mask[index, : agent.actions, 0].astype(np.int8)
        return infos

    def _get_observations(self) -> dict[str, np.ndarray]:
        domain = self.domain
        observations = domain.observe_some(self._states[-1], domain.learners)[..., 0].copy()
        indices = {name: self._agent_indices[name] for name in self.agents}
        return {
            name: observations[index, : domain.roster[index].observations]
            for name, index in indices.items()
        }

    def render(self) -> None:
        """Does nothing. Use `coevo replay` to render episodes."""


def _make_action_space(agent: Agent) -> spaces.Space:
    return spaces.Discrete(agent.actions) if agent.discrete else spaces.Box(-1, 1, (agent.actions,))
