"""The public classes for defining a domain."""

from domains.core.protocol import Agent, Domain, Landmark
from domains.core.trajectory import Trajectory

__all__ = ["Agent", "Domain", "Landmark", "Trajectory"]
