"""One trial of PPO, which advances a generation at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from coevo.core.records import Arrays, select_by_prefix
from coevo.learners.evaluation import Scores
from coevo.learners.ppo.actor import Actor
from coevo.learners.ppo.critic import Critic
from coevo.learners.ppo.experience import Experience, read_experience
from coevo.learners.ppo.normaliser import Normaliser
from coevo.learners.ppo.settings import PPOSettings
from coevo.learners.ppo.update import AgentGroup
from coevo.learners.protocol import Trial
from coevo.learners.setup import Setup
from coevo.learners.warm_start import NO_SOURCE_AGENT, WarmStartGenomes
from coevo.rollouts.runner import sample_spawns
from domains.core.errors import InputError

# The keys of a trial's random streams. Key 2 is `protocol.COUNTERFACTUAL_STREAM`.
_UPDATE_STREAM = 0
_INITIAL_STREAM = 1

EPISODES_PER_SLOW_SPAWN = 8
WARM_START_NOISE_SCALE = 0.3
WARM_START_UPDATE_COUNT = 8  # updates that train only the critics of the inherited policies
REGRESSION_EPISODE_COUNT = 16


@contextmanager
def _configure_torch() -> Iterator[None]:
    """Use one thread, so that rounding does not depend on the cores, and enable gradients."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(thread_count)


class PPOTrial(Trial):
    """One run of PPO. `coevo.learners.ppo.update` has the algorithm.

    Attributes:
        champion: The current genomes [agent, gene], which act on raw observations.
        groups: The actor and critic of each group of trained agents.
        update_count: How many batches the trial has learnt from.
    """

    def __init__(self, setup: Setup, number: int, settings: PPOSettings) -> None:
        super().__init__(setup, number)
        self.settings = settings
        self.needs_warm_start = settings.start_from is not None
        self.update_count = 0
        roster = setup.domain.roster
        rng = self.stream(_INITIAL_STREAM)
        # bool [agent, observation]: the observations that every critic reads.
        self._is_team_input = (settings.critic == "central") & (
            np.arange(setup.domain.observation_width) < [[agent.observations] for agent in roster]
        )
        observation_count = int(self._is_team_input.sum())
        self.team_normaliser = Normaliser(observation_count)
        self.groups = []
        for agents in settings.list_agent_groups(setup):
            actor = Actor(setup, agents, settings.shared_genomes, rng)
            # The further inputs are the agent's reward so far, and the time.
            input_counts = actor.agent.observations + 1, observation_count + 1
            critic = Critic(len(agents), *input_counts, settings.critic_hidden, rng)
            self.groups.append(AgentGroup(agents, actor, critic, settings))
        self._modules = torch.nn.ModuleList([self.team_normaliser, *self.groups])
        self.champion = settings.sample_genomes(rng, len(roster), setup.genes)  # for frozen agents
        self.update_champion()

    def step(self) -> float | None:
        """Run one generation of updates. Return the held-out G, or None if no test was due."""
        if self.needs_warm_start:
            raise InputError("learner.start_from needs `coevo.train` or `coevo.start`")
        was_finished = self.is_finished
        self.steps += 1
        batch_scores = []
        for _ in range(self.settings.updates_per_generation):
            batch_scores.append(self.run_update(self.settings.batch_size)._replace(collected={}))
        self._log_generation(batch_scores)
        if self.settings.is_archive_due(self):
            self.keep(self.champion)
        if self.settings.is_test_due(self, was_finished):
            return self.test(self.champion, self.settings.is_test_scheduled(self))
        return None

    @_configure_torch()
    def run_update(self, episode_count: int) -> Scores:
        """Run `episode_count` episodes of the champion with exploration, and learn from them."""
        domain = self.setup.domain
        rng = self.stream(_UPDATE_STREAM, self.update_count)
        repeat_count = EPISODES_PER_SLOW_SPAWN if domain.has_slow_spawns else 1
        spawns = sample_spawns(domain, rng, -(-episode_count // repeat_count))
        spawns = spawns.repeat(repeat_count, axis=-1)[..., :episode_count]
        shape = episode_count, domain.steps
        noise = np.zeros((*shape, len(domain.roster), domain.action_width), np.float32)
        for group in self.groups:
            actor = group.actor
            noise[:, :, group.agents, : actor.agent.actions] = actor.sample_noise(shape, rng)
        scores = self.score(self.champion[:, None], spawns, None, np.moveaxis(noise, 0, -1))
        experience = read_experience(scores.collected)
        noise = noise[:, : experience.is_running.shape[1]]
        team_inputs = self._compute_team_inputs(experience)
        for group in self.groups:
            group.update(experience, noise, team_inputs, self.update_count, rng)
        self.update_count += 1
        self.update_champion()
        return scores

    def _compute_team_inputs(self, experience: Experience) -> torch.Tensor:
        """Return [episode, step, input]: the time, and any observations that all critics read."""
        observations = torch.tensor(experience.observations[:, :, self._is_team_input])
        self.team_normaliser.update(observations[torch.tensor(experience.is_running)])
        episode_count, step_count = experience.is_running.shape
        times = torch.linspace(-1, 1, self.setup.domain.steps)[:step_count, None]
        return torch.cat(
            [self.team_normaliser(observations), times.expand(episode_count, -1, 1)], -1
        )

    @_configure_torch()
    def update_champion(self) -> None:
        """Copy the actors' genomes to `champion`."""
        self.champion = self.champion.copy()  # the archive may hold the previous array
        for group in self.groups:
            genomes = group.actor.decode_genomes().detach().numpy()
            self.champion[group.agents, : genomes.shape[1]] = genomes

    def _log_generation(self, batch_scores: list[Scores]) -> None:
        noise_scales = np.zeros(len(self.champion))
        for group in self.groups:
            noise_scales[group.agents] = group.actor.log_noise_scale.detach().exp().mean(-1).numpy()
        self.append_records(
            "log",
            step=[self.steps],
            scheduled=[True],
            fitness=[np.mean([scores.credit[:, 0] for scores in batch_scores], axis=0)],
            set_size=[np.mean([scores.set_sizes for scores in batch_scores], axis=0)],
            noise_scale=[noise_scales],
            training_G=[np.mean([scores.G for scores in batch_scores])],
        )

    def get_rollout_context(self) -> dict[str, Any]:
        context = super().get_rollout_context()
        seed = (*context["seed"], self.update_count)
        return context | {"seed": seed, "generation": max(self.steps, 1)}

    def inherit_genomes(self, source: WarmStartGenomes) -> None:
        is_inherited = source.stand_ins != NO_SOURCE_AGENT
        gene_count = min(source.champion.shape[1], self.setup.genes)
        inherited_genomes = source.champion[source.stand_ins[is_inherited], :gene_count]
        self.champion[is_inherited, :gene_count] = inherited_genomes
        inherited_groups = [group for group in self.groups if is_inherited[group.agents].any()]
        for group in inherited_groups:
            group.actor.set_noise_scale(WARM_START_NOISE_SCALE)
            group.actor.requires_grad_(False)
        # An untrained critic's advantages would damage the inherited policies. Loading them again
        # after each update keeps them unchanged while their inputs' statistics settle.
        inherited_team = self.champion
        for update_index in range(1 + WARM_START_UPDATE_COUNT):
            if update_index:
                self.run_update(self.settings.batch_size)
            for group in inherited_groups:
                group.actor.load_genomes(inherited_team[group.agents])
            self.update_champion()
        self._modules.requires_grad_(True)
        self.needs_warm_start = False
        self.test(self.champion)
        self.keep(self.champion)

    def compute_regression_outputs(self) -> Arrays:
        """Run one small update, and return its episodes' scores and the updated genomes."""
        self.steps += 1
        scores = self.run_update(self.setup.max_sample_episodes or REGRESSION_EPISODE_COUNT)
        return {
            "step/G": scores.G_by_episode,
            "step/fitness": scores.credit_by_episode,
            "step/champions": self.champion[:4, :64],
        }

    def snapshot(self) -> Arrays:
        tensors = {f"modules.{name}": value for name, value in self._modules.state_dict().items()}
        for group_index, group in enumerate(self.groups):
            for parameter_index, moments in group.optimiser.state_dict()["state"].items():
                prefix = f"adam.{group_index}.{parameter_index}."
                tensors |= {prefix + name: value for name, value in moments.items()}
        arrays = {name: tensor.numpy().copy() for name, tensor in tensors.items()}
        return arrays | {"champion": self.champion, "updates": np.array(self.update_count)}

    def restore(self, state: Arrays) -> None:
        def read_tensors(prefix: str) -> dict[str, torch.Tensor]:
            arrays = select_by_prefix(state, prefix)
            return {name: torch.tensor(array) for name, array in arrays.items()}

        self._modules.load_state_dict(read_tensors("modules."))
        for group_index, group in enumerate(self.groups):
            optimiser_state = group.optimiser.state_dict()
            optimiser_state["state"] = {
                index: moments
                for index in optimiser_state["param_groups"][0]["params"]
                if (moments := read_tensors(f"adam.{group_index}.{index}."))
            }
            group.optimiser.load_state_dict(optimiser_state)
        self.champion = state["champion"]
        self.update_count = int(state["updates"])
        self.needs_warm_start = False
