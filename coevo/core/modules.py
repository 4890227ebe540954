"""Private copies of modules, whose globals no other code uses."""

from importlib.util import find_spec, module_from_spec
from typing import Any


def import_private_copy(name: str) -> Any:
    """Execute the module `name` again, and return that copy without adding it to `sys.modules`."""
    spec: Any = find_spec(name)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
