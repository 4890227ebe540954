"""The source of a warm start: selecting its condition, and checking that it can be inherited."""

import logging
from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from coevo.config.conditions import ConditionRecord
from coevo.config.study import Condition
from coevo.config.text import iter_leaves
from coevo.core.records import Checkpoint
from coevo.experiments.policy_mapping import AgentInterfaces, map_source_agents
from coevo.experiments.stored_condition import StoredCondition
from coevo.learners.setup import Setup
from coevo.learners.warm_start import NO_SOURCE_AGENT, WarmStartGenomes
from coevo.policies.agent_id import AgentIdPolicy
from coevo.results.condition_results import ConditionResult, read_condition_results
from coevo.results.selection import select_results
from coevo.storage import checkpoints, lineage
from coevo.storage.run_directory import RunDirectory
from domains.core.errors import InputError
from domains.core.protocol import Agent


class SourceRun:
    """The current contents of a run that other runs start from."""

    def __init__(self, path: Path, apply_trust: Callable[[RunDirectory], None]) -> None:
        self.run_directory = RunDirectory.open_existing(path)
        apply_trust(self.run_directory)
        self.condition_results = read_condition_results(self.run_directory)
        self.get_champion_digests = cache(self._compute_champion_digests)

    def _compute_champion_digests(self, trial_index: int) -> set[str]:
        """Return the champion digests of trial `trial_index` in each condition that finished it."""
        trial_checkpoints = (
            checkpoints.load_required_checkpoint(trial.path, "state/champion")
            for result in self.condition_results
            for trial in result.trials
            if trial.number == trial_index and trial.status == "done"
        )
        return {
            lineage.compute_team_digest(checkpoint)
            for checkpoint in trial_checkpoints
            if "champion" in checkpoint.state
        }


class SourceCondition:
    """The condition of `run` that the `target` condition starts from.

    In the methods, `source_indices` [agent] is the index of the source agent whose genomes each
    target agent inherits, or `NO_SOURCE_AGENT`.
    """

    def __init__(self, target: Condition, run: SourceRun) -> None:
        self.target = target
        self.run = run
        result = _select_source_result(target, run.condition_results)
        self.source = StoredCondition(run.run_directory, result, {}, allow_changed_code=True)
        self.name = f"{result.label} in {run.run_directory.path}"
        self.finished_paths = {
            trial.number: trial.path for trial in result.trials if trial.status == "done"
        }

    def make_copy_loader(self, trial_index: int) -> Callable[[], Checkpoint]:
        """Check that a trial can be inherited, and return a function that loads its copy."""
        if trial_index not in self.finished_paths:
            raise InputError(
                f"trial {trial_index} starts from trial {trial_index} of {self.name}, which has "
                f"{len(self.finished_paths)} finished; finish more there, or lower `trials`"
            )
        return partial(self._load_copy, trial_index, self._source_indices)

    def has_different_champion(self, copy: Checkpoint, trial_index: int) -> bool:
        """Return whether the source trial has finished with a different champion from `copy`'s."""
        if trial_index not in self.finished_paths:
            return False
        path = self.finished_paths[trial_index]
        state = checkpoints.load_required_checkpoint(path, "state/champion").state
        return "champion" in state and not np.array_equal(state["champion"], copy.state["champion"])

    def _load_copy(self, trial_index: int, source_indices: np.ndarray) -> Checkpoint:
        setup = self.source.training_setup
        state = checkpoints.load_required_checkpoint(self.finished_paths[trial_index]).state
        trial = setup.learner.start(setup, trial_index)
        trial.load(state)
        genomes = WarmStartGenomes(
            trial.members(), setup.learner.team(setup, state).genomes, source_indices
        )
        source_digests = self.run.get_champion_digests(trial_index)
        return lineage.make_warm_start_checkpoint(genomes._asdict(), source_digests)

    @cached_property
    def _source_indices(self) -> np.ndarray:
        """The validated `source_indices`. Raises InputError if the genomes cannot be inherited."""
        domain = self.target.setup.domain
        if not self.source.training_setup.learner.has_policy:
            raise InputError(f"{self.name} has no genomes, since it was not evolved")
        interfaces = AgentInterfaces.from_domain(domain, self.target.record)
        source_indices = np.array(
            map_source_agents(self.source.training_interfaces, interfaces, allow_new_kinds=True)
        )
        agents = {index: agent for index, (agent, _) in interfaces.learners.items()}
        inherited_kinds = {
            agent.kind: agent
            for index, agent in agents.items()
            if source_indices[index] != NO_SOURCE_AGENT
        }
        if not inherited_kinds:
            raise InputError(f"{self.name} trained none of this world's kinds of agent")
        self._check_agent_ids(source_indices)
        for agent in inherited_kinds.values():
            self._check_policy(agent, source_indices)
        self._check_shared_genomes(source_indices)
        self._check_frozen_agents(source_indices)
        if new_kinds := {agent.kind for agent in agents.values()} - inherited_kinds.keys():
            logging.getLogger("coevo").warning(
                "%s did not train %s, which starts from random genomes",
                self.name,
                " or ".join(sorted(new_kinds)),
            )
        return source_indices

    def _check_agent_ids(self, source_indices: np.ndarray) -> None:
        """Raise InputError if an agent's ID input differs from that of its source agent."""
        setup = self.target.setup
        for index in setup.domain.learners:
            if source_indices[index] == NO_SOURCE_AGENT:
                continue
            actual = _describe_agent_id(setup, index)
            expected = _describe_agent_id(self.source.training_setup, source_indices[index])
            if actual != expected:
                raise InputError(
                    f"policy.agent_id: {setup.domain.names[index]} has {actual}, but the agent "
                    f"of {self.name} that it starts from has {expected}"
                )

    def _check_policy(self, agent: Agent, source_indices: np.ndarray) -> None:
        """Raise InputError if the policy of `agent`'s kind differs from the source's."""
        policy = self.target.setup.policy
        source_policy = self.source.training_setup.policy
        actual = _get_network_settings(self.target.record, agent.kind)
        expected = _get_network_settings(self.source.result.record, agent.kind)
        if actual != expected or policy.genome_size(agent) != source_policy.genome_size(agent):
            raise InputError(f"{agent.name} has the policy {actual}, but {expected} in {self.name}")
        if any(
            ":" in str(value) for _, value in iter_leaves(self.target.record.settings["policy"])
        ):
            self._check_plugin_outputs(agent.kind, source_indices)

    def _check_plugin_outputs(self, kind: str, source_indices: np.ndarray) -> None:
        """Raise InputError if the policy of `kind` computes a different function from the source's.

        The inputs span several magnitudes, and several steps exercise any recurrent state.
        """
        setup = self.target.setup
        source_setup = self.source.training_setup
        index = next(index for index in setup.domain.learners if setup.domain.kinds[index] == kind)
        agent = setup.domain.roster[index]
        source_agent = source_setup.domain.roster[source_indices[index]]
        rng = np.random.default_rng(0)
        scales = np.geomspace(0.1, 10, 32)
        shape = setup.policy.genome_size(agent), len(scales)
        genomes = rng.uniform(-1, 1, shape).astype(np.float32)
        memory = source_memory = None
        inputs = scales * rng.normal(size=(3, agent.observations, len(scales)))
        for observations in inputs.astype(np.float32):
            actual, memory = setup.policy.act(agent, genomes, observations, memory)
            expected, source_memory = source_setup.policy.act(
                source_agent, genomes, observations, source_memory
            )
            # The tolerance allows for the two policies running on different devices.
            if not np.allclose(actual, expected, rtol=1e-2, atol=1e-3, equal_nan=True):
                raise InputError(
                    f"{agent.name}'s policy has the name and settings of the one in {self.name}, "
                    "but computes different outputs from the same genomes and observations"
                )

    def _check_shared_genomes(self, source_indices: np.ndarray) -> None:
        """Raise InputError if one subpopulation would merge policies with different interfaces."""
        setup = self.target.setup
        source_setup = self.source.training_setup
        source_learners = self.source.training_interfaces.learners
        source_groups = list(map(set, source_setup.learner.list_subpopulations(source_setup)))
        for agent_indices in setup.learner.list_subpopulations(setup):
            inherited_indices = set(source_indices[agent_indices].tolist()) - {NO_SOURCE_AGENT}
            learners = (source_learners[index] for index in sorted(inherited_indices))
            names = {interface: agent.name for agent, interface in learners}
            if len(names) > 1 and not any(inherited_indices <= group for group in source_groups):
                kind = setup.domain.kinds[agent_indices[0]]
                policies = (f"{name} on {interface}" for interface, name in names.items())
                raise InputError(
                    f"learner.shared_genomes = true gives the kind {kind!r} one policy, but "
                    f"{self.name} trained {' and '.join(policies)}; "
                    "set it to false, or use learner.pooled"
                )

    def _check_frozen_agents(self, source_indices: np.ndarray) -> None:
        """Raise InputError if a frozen agent has no source agent."""
        setup = self.target.setup
        frozen_indices = set(setup.domain.agents_called(getattr(setup.learner, "frozen", [])))
        for index in np.flatnonzero(source_indices == NO_SOURCE_AGENT):
            if index in frozen_indices:
                raise InputError(
                    f"{setup.domain.names[index]} is frozen, but {self.name} did not train its kind"
                )


def _select_source_result(target: Condition, results: list[ConditionResult]) -> ConditionResult:
    """Return the result, among the source run's `results`, that `target` starts from.

    Among those that `only` and `where` allow, prefer one with the target's name, and then one with
    its swept values. If the run has several worlds, search only the target's world, unless `where`
    names another.
    """
    record = target.record
    start_from = target.setup.learner.start_from
    where = {".".join(key): value for key, value in iter_leaves(start_from.where)}
    only = [start_from.only] if isinstance(start_from.only, str) else start_from.only
    worlds = list(dict.fromkeys(result.record.world for result in results))
    if len(worlds) > 1 and "world" not in where:
        world = start_from.home_world or record.world_name
        if world not in worlds:
            raise InputError(
                f"{start_from.run} has no world {world!r}, but {', '.join(worlds)}; "
                'choose one with { run = "...", where = { world = "NAME" } }'
            )
        results = [result for result in results if result.record.world == world]
    results = select_results(results, only, where, None)
    results = [result for result in results if result.record.name == start_from.namesake] or results
    results = [result for result in results if not result.is_baseline] or results

    def has_same_swept_values(result: ConditionResult) -> bool:
        keys = set(result.varying_keys) - {f"learner.{result.record.length_key}"}
        return all(result.record.get_setting(key) == record.get_setting(key) for key in keys)

    if len({result.record.name for result in results}) == 1:
        results = list(filter(has_same_swept_values, results)) or results
    if len(results) != 1:
        raise InputError(
            f"{start_from.run} has {len(results)} rows that {record.name!r} could start from "
            f"({', '.join(result.label for result in results[:9])}); choose one with "
            '{ run = "...", only = "NAME", where = { "KEY" = VALUE } }'
        )
    return results[0]


def _describe_agent_id(setup: Setup, agent_index: int) -> str:
    if not isinstance(setup.policy, AgentIdPolicy):
        return "no ID"
    one_hot = setup.policy.encode_id(setup.domain.roster[agent_index])
    return f"ID {one_hot.argmax()} of {len(one_hot)}"


def _get_network_settings(record: ConditionRecord, kind: str) -> dict[str, Any]:
    """Return the policy settings that determine how a kind's unscaled genes are interpreted.

    A plug-in's file may move, so only its name is included. Its outputs are compared separately.
    """
    settings = record.settings["policy"]
    return {
        key: value.rpartition(":")[2] if isinstance(value, str) else value
        for key, value in settings.get("kinds", {}).get(kind, settings).items()
        if key not in ("kinds", "scaling", "device")
    }
