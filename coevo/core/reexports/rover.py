"""The rover domain, which users subclass."""

from domains.rover.domain import RoverDomain

__all__ = ["RoverDomain"]
