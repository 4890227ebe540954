"""Mapping each agent of a target domain to the trained source agent whose policy it uses."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from coevo.config.conditions import ConditionRecord
from coevo.learners.warm_start import NO_SOURCE_AGENT
from domains.core.errors import InputError
from domains.core.protocol import Agent, Domain
from domains.external.domain import ExternalDomain


class PolicyInterface(NamedTuple):
    """A policy's inputs and outputs. A policy can control only agents with the same interface."""

    observation_count: int
    action_count: int
    discrete: bool
    signature: str

    def __str__(self) -> str:
        actions = f"{self.action_count} {'discrete actions' if self.discrete else 'actions'}"
        return f"{self.observation_count} observations and {actions} ({self.signature})"


class AgentInterfaces(NamedTuple):
    """A domain's learning agents and their interfaces, by index in its roster."""

    agent_count: int  # the number of agents in the roster, including scripted ones
    learners: dict[int, tuple[Agent, PolicyInterface]]

    @classmethod
    def from_domain(cls, domain: Domain, record: ConditionRecord) -> AgentInterfaces:
        """Return the interfaces of a domain that was built from `record`."""
        suffix = _format_environment_suffix(record) if isinstance(domain, ExternalDomain) else ""
        learners = {}
        for index in domain.learners.tolist():
            agent = domain.roster[index]
            signature = domain.meaning(index) + suffix
            interface = PolicyInterface(
                agent.observations, agent.actions, agent.discrete, signature
            )
            learners[index] = agent, interface
        return cls(len(domain.roster), learners)


def _format_environment_suffix(record: ConditionRecord) -> str:
    """Return " in NAME" for an external environment, to append to its interface signatures.

    External libraries do not describe their observations and actions, so the name identifies them.
    """
    settings = record.settings["domain"]
    name = str(settings.get("env") or settings.get("scenario") or "")
    # Drop a plug-in's file, which may move, and what follows a hyphen in a Gymnasium id, which is
    # only sizes and a version.
    return " in " + re.sub(r"^.*\.py:|[-#][^:]*$", "", name) if name else ""


def _get_role(agent: Agent) -> tuple[str, str]:
    """Return an agent's kind and its name without the number. One config table is one role."""
    return agent.kind, agent.name.rstrip("0123456789")


def map_source_agents(
    source: AgentInterfaces, target: AgentInterfaces, allow_new_kinds: bool = False
) -> list[int]:
    """Return, for each agent of `target`, the index of the `source` agent whose policy it uses.

    An agent that is in both keeps its policy. Added agents are assigned round-robin to the source
    agents of their role, or of their kind if the role is new. With `allow_new_kinds`, an agent of
    an untrained kind gets `NO_SOURCE_AGENT`. Raises InputError if no source agent has an agent's
    interface.
    """
    exact_matches = {
        (agent.name, agent.kind, interface): index
        for index, (agent, interface) in source.learners.items()
    }
    # A group is a role or a kind. The indices of its agents are listed by interface.
    groups: dict[object, dict[PolicyInterface, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, (agent, interface) in source.learners.items():
        for group in _get_role(agent), agent.kind:
            groups[group][interface].append(index)
    source_indices = [0] * target.agent_count  # a scripted agent ignores its genome
    assignment_counts = Counter[object]()
    for index, (agent, interface) in target.learners.items():
        role = _get_role(agent)
        group = role if role in groups else agent.kind
        if group not in groups and allow_new_kinds:
            source_indices[index] = NO_SOURCE_AGENT
            continue
        indices_by_interface = groups.get(group, {})
        if not (candidates := indices_by_interface.get(interface)):
            expected = " or ".join(map(str, list(indices_by_interface)[:3])) or "no policy"
            raise InputError(
                f"no trained agent has the interface of {agent.name}: it has {interface}, "
                f"but was trained with {expected}"
            )
        next_index = candidates[assignment_counts[group, interface] % len(candidates)]
        source_indices[index] = exact_matches.get((agent.name, agent.kind, interface), next_index)
        assignment_counts[group, interface] += 1
    return source_indices
