"""Every built-in model of settings, by its heading in docs/config.md."""

from coevo.config.components import resolve_component_class
from coevo.config.sections import PolicyTable, TopLevelSettings
from coevo.learners.protocol import Learner
from coevo.optimisers.protocol import Optimiser
from coevo.plugins.loader import PluginLoader
from coevo.policies.protocol import Policy
from domains.core.protocol import Domain
from domains.rover.settings import AgentGroup, PoiGroup
from fitness.influence.causal_measure import CausalMeasure
from fitness.protocol import Fitness, Influence, SetRule
from fitness.shaping import Shaping

FAMILIES = [
    ("domain", "type", Domain),
    ("policy", "type", Policy),
    ("learner", "type", Learner),
    ("learner", "optimiser", Optimiser),
    ("fitness", "type", Fitness),
    ("fitness", "influence", Influence),
    ("fitness", "sets", SetRule),
]
MODELS = {
    "Top level": TopLevelSettings,
    "`[domain.agents.NAME]`": AgentGroup,
    "`[domain.pois.NAME]`": PoiGroup,
    "`[policy]`": PolicyTable,
    "`[fitness]`": Shaping,
    "`[fitness]`, the causal measure": CausalMeasure,
} | {
    f'`[{table}]`, `{key} = "{name}"`': resolve_component_class(family, name, (), PluginLoader())
    for table, key, family in FAMILIES
    for name in family.builtins
}
