"""Rover domains with entities at fixed points, for tests of single equations."""

from coevo import RoverDomain
from coevo.learners.setup import make_rng


def build_scene(agents, pois=None, **domain):
    """Return a domain whose entities spawn at the given points, and its first state."""
    tables = {
        table: {
            name: {"spawn": {"at": at}} | settings
            for name, (at, settings) in (groups or {}).items()
        }
        for table, groups in (("agents", agents), ("pois", pois))
    }
    domain = RoverDomain(**tables, **domain)
    return domain, domain.reset(domain.spawn(make_rng(0), 16))


NEIGHBOURS = {
    "a": ([13, 14], {"kind": "k"}),
    "b": ([11, 10], {"kind": "k"}),
    "c": ([10, 8], {"kind": "k"}),
    "far": ([1, 1], {"kind": "k"}),
}
