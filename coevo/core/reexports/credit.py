"""The public classes for credit assignment and reward shaping."""

from domains.tabular.rules import Heuristic
from fitness.potentials import Potential
from fitness.protocol import Fitness, Influence, SetRule
from fitness.rollout import Rollout

__all__ = ["Fitness", "Heuristic", "Influence", "Potential", "Rollout", "SetRule"]
