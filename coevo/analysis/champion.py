"""`Champion`: a stored trial's team, loaded for evaluation and analysis."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from coevo.config.components import validate_settings
from coevo.core.memory import require_memory
from coevo.core.records import Arrays, Checkpoint, select_by_prefix
from coevo.experiments.stored_condition import StoredCondition
from coevo.learners.evaluation import (
    evaluate_team_returns,
    evaluate_teams,
    plan_blocks,
    roll_out_block,
)
from coevo.learners.protocol import Team
from coevo.learners.setup import Setup
from coevo.plugins.loader import import_dependency
from coevo.results.condition_results import ConditionResult, TrialCurve
from coevo.rollouts.runner import BatchLayout, roll_out
from coevo.storage import checkpoints
from domains.core.errors import InputError, check_choices
from domains.core.protocol import Agent
from domains.external.domain import ExternalDomain
from fitness.influence.causal_measure import CausalMeasure, estimate_sampling_bytes
from fitness.rollout import Rollout

if TYPE_CHECKING:
    from coevo.analysis.freeze import FreezeStudy
    from coevo.analysis.influence import InfluenceReport
    from coevo.analysis.replay import Replay


@dataclass(repr=False)
class Champion:
    """The team that a trial ended with, or that it had at an earlier `generation`.

    `Results.champion` returns one. Rolling it out loads the plug-ins that the run recorded, and
    raises InputError if they are not trusted, or if the domain's code has changed and `load` was
    not given `allow_changed_code`.
    """

    stored_condition: StoredCondition
    trial_curve: TrialCurve
    generation: int | None = None

    @property
    def trial(self) -> int:
        """The index of the champion's trial."""
        return self.trial_curve.number

    @property
    def final(self) -> float:
        """The held-out G that the trial ended with."""
        metric = self.stored_condition.result.record.measure
        return self.trial_curve.compute_final_score(metric.final_points)

    @property
    def label(self) -> str:
        """Text that names the condition and trial, with any overrides and earlier generation."""
        suffix = "" if self.generation is None else f", generation {self.generation}"
        return f"{self.stored_condition.overridden_result.label}, trial {self.trial}{suffix}"

    def __repr__(self) -> str:
        return f"the champion of {self.label} (final G {self.final:.4g})"

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        checkpoint = checkpoints.load_required_checkpoint(self.trial_curve.path, "state/")
        if not self.stored_condition.result.record.is_within_length(checkpoint.steps):
            raise InputError(
                f"the checkpoint of {self.label} is at step {checkpoint.steps}, beyond the "
                "configured length of training; run the study again to repeat that trial"
            )
        return checkpoint

    @cached_property
    def _team(self) -> Team:
        state = self._checkpoint.state
        if self.generation not in (None, self.trial_curve.steps[-1]):
            state = state | {"champion": self._load_archived_champion()}
        training_setup = self.stored_condition.training_setup
        team = training_setup.learner.team(training_setup, state)
        domain = self.stored_condition.overridden_setup.domain
        source_indices = self.stored_condition.source_agent_indices
        trained_names = training_setup.domain.names
        source_names = {
            domain.names[index]: trained_names[source_indices[index]] for index in domain.learners
        }
        return Team(team.policy.map_agents(source_names), team.genomes[source_indices])

    def _load_archived_champion(self) -> np.ndarray:
        archive = checkpoints.load_required_checkpoint(self.trial_curve.path, "kept.").records
        steps = archive["kept.step"].tolist() if archive else []
        if self.generation not in steps:
            available = list(map(str, sorted({*steps, int(self.trial_curve.steps[-1])})))
            if len(available) > 8:
                available = [*available[:4], "...", *available[-2:]]
            raise InputError(
                f"there is no champion of {self.label}, only of {', '.join(available)}; "
                "learner.keep_every sets which generations are archived"
            )
        return archive["kept.champion"][steps.index(self.generation)]

    @cached_property
    def setup(self) -> Setup:
        """The `Setup` with the domain, policy and fitness of the team's rollouts."""
        return replace(self.stored_condition.overridden_setup, policy=self._team.policy)

    @property
    def genomes(self) -> np.ndarray:
        """The team's genomes [agent, gene], without scaling, and padded to the longest."""
        return self._team.genomes

    def members(self) -> np.ndarray:
        """Return the trial's last subpopulations, as unscaled genomes [agent, member, gene]."""
        training_setup = self.stored_condition.training_setup
        trial = training_setup.learner.start(training_setup, self.trial)
        trial.load(self._checkpoint.state)
        return trial.members()[self.stored_condition.source_agent_indices]

    def spawns(self, test_seed: int | None = None, episodes: int | None = None) -> np.ndarray:
        """Return the spawns [..., episode] from which the held-out episodes begin.

        `test_seed` and `episodes` are as for `evaluate`.
        """
        sample_spawns = partial(self.setup.learner.test_spawns, self.setup, self.trial, test_seed)
        required_bytes = 8 * sample_spawns(1).nbytes * (episodes or 0)
        require_memory(required_bytes, "sampling the spawns", "the episodes")
        return sample_spawns(episodes)

    def _check_memory(self, episode_count: int, sample_count: int) -> None:
        """Raise InputError unless a full rollout and its causal influence would fit in memory."""
        domain = self.setup.domain
        agent_count = len(domain.roster)
        batch_size = max(episode_count, domain.batch_multiple)
        require_memory(
            8 * agent_count**2, f"influence among {agent_count:,} agents", "the team's size"
        )
        float_count = 3 * agent_count * domain.action_width + 3 * domain.reachable_pair_count
        bytes_per_state = 2 * domain.state_bytes + 4 * float_count
        sampling_bytes = estimate_sampling_bytes(domain, sample_count, batch_size, batch_size)
        required_bytes = bytes_per_state * (domain.steps + 1) * batch_size + sampling_bytes
        require_memory(
            required_bytes, f"a study of {episode_count:,} episodes", "the episodes or samples"
        )

    def evaluate(self, test_seed: int | None = None, episodes: int | None = None) -> np.ndarray:
        """Roll out held-out episodes, and return the team's raw G [episode].

        Args:
            test_seed: The seed of the spawns; by default the run's own.
            episodes: The number of episodes; by default as many as in the run's tests.
        """
        spawns = self.spawns(test_seed, episodes)
        blocks = plan_blocks(self.setup, 1, spawns.shape[-1])
        return evaluate_team_returns(self.setup, blocks, self.genomes[:, None], spawns)[0]

    def evaluate_metrics(
        self, test_seed: int | None = None, episodes: int | None = None
    ) -> pd.DataFrame:
        """Return a DataFrame with a row per held-out episode: its `G` and the domain's metrics.

        `test_seed` and `episodes` are as for `evaluate`.
        """
        spawns = self.spawns(test_seed, episodes)
        blocks = plan_blocks(self.setup, 1, spawns.shape[-1])
        G, metrics = evaluate_teams(self.setup, blocks, self.genomes[:, None], spawns)
        return pd.DataFrame({"G": G[0]} | {name: values[0] for name, values in metrics.items()})

    def capture_rates(self, test_seed: int | None = None, episodes: int | None = None) -> pd.Series:
        """Return a Series with the fraction of held-out episodes in which each POI is captured.

        It is empty in a world without POIs. `test_seed` and `episodes` are as for `evaluate`.
        """
        setup = self.setup
        spawns = self.spawns(test_seed, episodes)
        capture_counts = Counter[str]()
        has_landmarks = setup.domain.has_landmarks
        for block in plan_blocks(setup, 1, spawns.shape[-1]) if has_landmarks else []:
            rollout = roll_out_block(
                setup, block, self.genomes[:, None], spawns, keep_actions=False
            )
            for landmark in setup.domain.landmarks(rollout.trajectory):
                if landmark.is_poi:
                    capture_counts[landmark.name] += int(landmark.captured[rollout.real].sum())
        return pd.Series(capture_counts, dtype=float, name="capture_rate") / spawns.shape[-1]

    def play(
        self,
        test_seed: int | None = None,
        episodes: int | None = None,
        frozen: Sequence[int] = (),
        first: int = 0,
    ) -> Rollout:
        """Roll out held-out episodes, and return them as a `Rollout`.

        Args:
            test_seed: As for `evaluate`.
            episodes: As for `evaluate`.
            frozen: The indices of the agents that take their null action throughout.
            first: The index of the first episode to roll out. Earlier episodes are skipped.

        Returns:
            A rollout whose batch begins with those episodes. Any further entries are padding.
        """
        setup = self.setup
        spawns = self.spawns(test_seed, episodes)
        layout = BatchLayout(1, spawns.shape[-1] - first, setup.domain.batch_multiple)
        team = self.genomes[:, None]
        options: dict[str, Any] = {"first_episode": first, "frozen": frozen, "memory": self.memory}
        return roll_out(setup.domain, setup.policy, team, spawns, layout, **options)

    @cached_property
    def memory(self) -> Arrays:
        """The fitness's memory at the trial's end. Empty if the agents or their reach differ."""
        memory = select_by_prefix(self._checkpoint.state, "memory.")
        training_domain = self.stored_condition.training_setup.domain
        domain = self.setup.domain
        if memory and list(training_domain.roster) == list(domain.roster):
            return memory if np.array_equal(training_domain.reach, domain.reach) else {}
        return {}

    def _get_agent_and_genome(self, name: str) -> tuple[Agent, np.ndarray]:
        domain = self.setup.domain
        check_choices(
            "agent", [name], (domain.names[index] for index in domain.learners), "learning agent"
        )
        index = domain.names.index(name)
        agent = domain.roster[index]
        return agent, self.genomes[index, : self.setup.policy.genome_size(agent)]

    def to_torch(self, agent: str) -> Any:
        """Return one agent's policy as a torch module.

        Args:
            agent: The name of an agent that learns.

        Returns:
            A module from [batch, observation] to [batch, action]. In an external environment, the
            actions are in that environment's range. A discrete agent outputs a score per action.

        Raises:
            InputError: The agent is unknown, torch is missing, or the policy has no `to_torch`.
        """
        import_dependency("torch")
        from coevo.policies.export import append_action_converter

        module = self.setup.policy.to_torch(*self._get_agent_and_genome(agent))
        domain = self.setup.domain
        return append_action_converter(module, domain, domain.names.index(agent))

    def export(self, agent: str, path: str | Path) -> None:
        """Save the policy of the agent named `agent` to the file `path`.

        `torch.export.load(path).module()` loads it without coevo. Raises InputError as `to_torch`
        does, or if the policy cannot be exported.
        """
        module = self.to_torch(agent)
        from coevo.policies.export import export_module

        export_module(module, self._get_agent_and_genome(agent)[0].observations, Path(path))

    def replay(self, episode: int = 0, test_seed: int | None = None) -> Replay:
        """Roll out held-out episode `episode`, and return a `Replay` to draw, animate or save.

        `test_seed` is as for `evaluate`.
        """
        from coevo.analysis.occupancy import OccupancyReplay
        from coevo.analysis.rendered_replay import RenderedReplay
        from coevo.analysis.replay import Replay

        domain = self.setup.domain
        if isinstance(domain, ExternalDomain):
            replay_class: type[Replay] = RenderedReplay
        elif domain.has_positions:
            self._check_memory(episode_count=1, sample_count=4)
            replay_class = Replay
        else:
            replay_class = OccupancyReplay
        rollout = self.play(test_seed, episode + 1, first=episode)
        return replay_class(rollout, self.setup.fitness, f"{self.label}, episode {episode}")

    def influence(
        self, episodes: int = 50, test_seed: int | None = None, **measure: Any
    ) -> InfluenceReport:
        """Measure the causal influence between all the agents, and return an `InfluenceReport`.

        Args:
            episodes: The number of held-out episodes to average over.
            test_seed: As for `evaluate`.
            **measure: Settings of the causal measure, such as `samples`. They default to the
                condition's settings, except that every state is measured, with at least 4 samples.

        Raises:
            InputError: A setting is invalid, the world allows no counterfactuals, or the study
                would not fit in memory.
        """
        from coevo.analysis.influence import InfluenceReport

        fitness_settings = self.stored_condition.result.record.settings["fitness"]
        defaults = {
            key: fitness_settings[key]
            for key in CausalMeasure.model_fields.keys() & fitness_settings.keys()
        }
        defaults["probes"] = self.setup.domain.steps
        defaults["samples"] = max(defaults.get("samples", 0), 4)
        settings = validate_settings(CausalMeasure, defaults | measure, ("fitness",))
        settings.check(self.setup.domain)
        self._check_memory(episodes, settings.samples)
        return InfluenceReport(self.play(test_seed, episodes), settings, self.label)

    def freeze(
        self, who: str | Sequence[str], episodes: int = 50, test_seed: int | None = None
    ) -> FreezeStudy:
        """Roll out the same spawns with some agents free and frozen, and return a `FreezeStudy`.

        Args:
            who: An agent's name, a kind to freeze all its agents, or a list of names and kinds.
            episodes: The number of held-out episodes in each arm.
            test_seed: As for `evaluate`.

        Raises:
            InputError: `who` is unknown or is the whole team, or the study would not fit in memory.
        """
        from coevo.analysis.freeze import FreezeStudy

        domain = self.setup.domain
        names = [who] if isinstance(who, str) else list(who)
        if not names:
            raise InputError(f"`freeze` needs at least one agent or kind, but got {who!r}")
        check_choices("`freeze`", names, [*domain.kinds, *domain.names], "agent or kind")
        frozen = domain.agents_called(names)
        frozen_label = ", ".join(names)
        if len(frozen) == len(domain.roster):
            raise InputError(f"`freeze` {frozen_label} would freeze the whole team; name one agent")
        self._check_memory(2 * episodes, 0)
        arms = {
            "free": self.play(test_seed, episodes),
            "frozen": self.play(test_seed, episodes, frozen),
        }
        return FreezeStudy(arms, frozen, frozen_label, self.label)


def list_champions(
    results: list[ConditionResult],
    overrides: Mapping[str, Any],
    allow_changed_code: bool,
    generation: int | None,
) -> list[Champion]:
    """Return a `Champion` for each included trial of these results."""
    conditions = [
        StoredCondition(result.run_directory, result, overrides, allow_changed_code)
        for result in results
        if result.run_directory
    ]
    champions = [
        Champion(condition, trial, generation)
        for condition in conditions
        for trial in condition.result.included_trials
    ]
    if not champions:
        raise InputError("no selected trial has a champion yet")
    return champions


def group_by_condition(champions: list[Champion]) -> list[list[Champion]]:
    """Return the champions in order, grouped by their stored condition."""
    groups = groupby(champions, lambda champion: id(champion.stored_condition))
    return [list(group) for _, group in groups]
