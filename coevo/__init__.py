"""Cooperative coevolution and multiagent credit assignment.

`__init__.pyi` lists the public names. Each is imported on first use, so that the command line
starts quickly.
"""

import lazy_loader

# Imported eagerly, to record the source before it can be edited.
from coevo.core import package_digest as package_digest

__version__ = "0.13.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
