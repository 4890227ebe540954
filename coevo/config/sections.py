"""The tables of one condition: which settings they have, and how to build their components."""

import json
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from pydantic import Field, NonNegativeInt
from pydantic.fields import FieldInfo

from coevo.config.builder import build_component, iter_references
from coevo.config.components import resolve_component_class
from coevo.config.fields import check_setting_collisions, iter_setting_fields
from coevo.config.text import Key, Table, format_toml_value
from coevo.core.memory import require_memory
from coevo.learners.protocol import Learner
from coevo.learners.setup import Setup
from coevo.plugins.loader import PluginLoader
from coevo.policies.agent_id import AgentIdPolicy
from coevo.policies.by_kind import PerKindPolicy
from coevo.policies.protocol import Policy
from domains.core.component import Component
from domains.core.errors import InputError, check_choices
from domains.core.protocol import Domain
from fitness.shaping import Shaping

MAX_TRIALS = 100_000


class TopLevelSettings(Component):
    """The settings outside any table."""

    trials: int = Field(default=5, gt=0, le=MAX_TRIALS)
    seed: NonNegativeInt = 0


class DomainTable(Component):
    """The `[domain]` table."""

    type: Domain


class KindPolicyTable(Component):
    """A `[policy.kinds.KIND]` table."""

    type: Policy


class PolicyTable(KindPolicyTable):
    """The `[policy]` table."""

    kinds: dict[str, KindPolicyTable] = Field(default_factory=dict)
    agent_id: bool = False

    def build_policy(self, domain: Domain) -> Policy:
        """Return one policy for the whole team, which combines any policies given by kind."""
        learning_kinds = (agent.kind for agent in domain.roster if agent.learns)
        check_choices("policy.kinds", self.kinds, learning_kinds, "kind of learning agent")
        kind_policies = {kind: table.type for kind, table in self.kinds.items()}
        policy = (
            PerKindPolicy(default_policy=self.type, kinds=kind_policies)
            if kind_policies
            else self.type
        )
        return AgentIdPolicy.from_roster(policy, domain.roster) if self.agent_id else policy


class LearnerTable(Component):
    """The `[learner]` table."""

    type: Learner


SECTIONS: dict[str, Any] = {
    "domain": DomainTable,
    "policy": PolicyTable,
    "learner": LearnerTable,
    "fitness": Shaping,
}


def _get_section_classes(tree: Table, loader: PluginLoader) -> dict[str, Any]:
    """Return the class of each section, without `policy` if the learner has no policy."""
    for name in SECTIONS:
        if not isinstance(tree.get(name, {}), dict):
            raise InputError(
                f"{name} = {format_toml_value(tree[name])} must be a table; set {name}.type"
            )
    learner = tree.get("learner", {}).get("type", next(iter(Learner.builtins)))
    has_policy = resolve_component_class(Learner, learner, ("learner", "type"), loader).has_policy
    return {name: cls for name, cls in SECTIONS.items() if has_policy or name != "policy"}


def collect_setting_fields(tree: Table, loader: PluginLoader) -> dict[Key, FieldInfo]:
    """Return the field of every setting that a condition has, given its choices."""
    fields = dict(iter_setting_fields(TopLevelSettings, tree, (), loader))
    for name, cls in _get_section_classes(tree, loader).items():
        fields.update(iter_setting_fields(cls, tree.get(name, {}), (name,), loader))
    return fields


@dataclass(frozen=True)
class SetupFactory:
    """Resolved settings and their plug-ins. Calling it builds their Setup in any process."""

    settings: Table = field(compare=False)
    loader: PluginLoader = field(compare=False)
    settings_json: str  # the settings as JSON, which is the key in the cache of Setups

    @classmethod
    def from_settings(cls, settings: Table, loader: PluginLoader) -> SetupFactory:
        """Make the factory for these resolved settings."""
        return cls(settings, loader, json.dumps(settings))

    def __call__(self) -> Setup:
        return _get_cached_setup(self, self.loader.token)


@lru_cache(maxsize=8)  # a worker runs the same few conditions repeatedly
def _get_cached_setup(factory: SetupFactory, token: str) -> Setup:
    return assemble_setup(factory.settings, factory.loader)[0]


@lru_cache(maxsize=256)
def _get_check_results(study_token: str, domain_json: str) -> dict[str, Any]:
    """Return the dict of check results that a study's equal domains share in this process."""
    return {}


def assemble_setup(tree: Table, loader: PluginLoader) -> tuple[Setup, SetupFactory]:
    """Build a condition's Setup. Return it, and a factory that builds it again."""
    top_level, settings = build_component(TopLevelSettings, tree, (), loader)
    sections: dict[str, Any] = {}
    for name, cls in _get_section_classes(tree, loader).items():
        check_setting_collisions(cls, tree.get(name, {}), (name,), loader)
        sections[name], settings[name] = build_component(cls, tree.get(name, {}), (name,), loader)
    references = list(iter_references(settings))
    factory = SetupFactory.from_settings(settings, loader.select_references(references))
    domain = sections["domain"].type
    if study_token := loader.token.removeprefix("copy of "):
        domain.share_check_results(_get_check_results(study_token, json.dumps(settings["domain"])))
    learner = sections["learner"].type
    policy: Any = sections["policy"].build_policy(domain) if "policy" in sections else None
    return Setup(top_level.seed, domain, policy, learner, sections["fitness"], factory), factory


def check_trainable(setup: Setup) -> None:
    """Raise InputError if the components are incompatible, or exceed the available memory."""
    if setup.learner.length < 1:
        raise InputError(f"learner.{setup.learner.length_key} must be at least 1")
    setup.domain.check_trainable()
    setup.learner.check(setup)
    required_bytes = setup.learner.estimate_memory(setup)
    description = "one trial"
    hint = setup.learner.memory_hint
    if (width := setup.domain.observation_width) > 4096:
        description = f"one trial with observations of {width:,} numbers"
        hint = f"the observation size, {hint}"
    require_memory(required_bytes, description, hint)
