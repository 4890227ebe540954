"""Write `pickles.tar.xz`. Run this file with coevo 0.8.1, whose module names it uses."""

import io
import pickle
import pickletools
import re
import runpy
import tarfile
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from pkgutil import resolve_name

from coevo.champions.replay import Replay
from coevo.config.objects import Contents

import coevo
from coevo.learners.setup import Setup
from coevo.policies.protocol import Dense
from domains.rover import plain

DIRECTORY = Path(__file__).resolve().parent
PATH_PREFIX = re.compile(rf"^(/.*/site-packages|{Path(coevo.__file__).parents[1]}|{DIRECTORY})/")


def remove_absolute_paths(data):
    """Return a stored pickle with relative file names, and without frames, which hold lengths."""
    data = data.removeprefix(MAGIC_NUMBER)
    operations = list(pickletools.genops(data))
    ends = [start for *_, start in operations[1:]] + [len(data)]
    output = io.BytesIO()
    for (opcode, argument, start), end in zip(operations, ends, strict=True):
        if isinstance(argument, str) and PATH_PREFIX.match(argument):
            text = PATH_PREFIX.sub("", argument).encode()
            output.write(pickle.SHORT_BINUNICODE + bytes([len(text)]) + text)
        elif opcode.name != "FRAME":
            output.write(data[start:end])
    return MAGIC_NUMBER + output.getvalue()


def get_internal_objects():
    return Dense, Setup, Replay, plain


def make_subclass(base):
    """Return a subclass that overrides every method that a fast path of `base` depends on."""
    fast_paths = {}
    for ancestor in reversed(base.__mro__):
        fast_paths |= vars(ancestor).get("fast_paths", {})
    names = {name for names in fast_paths.values() for name in names if ":" not in name}
    namespace = {name: lambda self: None for name in names - fast_paths.keys()}
    namespace["__module__"] = "__main__"
    return type(base)("Subclass", (base,), namespace, __pydantic_reset_parent_namespace__=False)


def iter_builtin_subclasses():
    families = coevo.Domain, coevo.Policy, coevo.Learner, coevo.Optimiser, coevo.Fitness
    for family in *families, coevo.Influence, coevo.SetRule, coevo.Potential:
        for name, reference in family.builtins.items():
            yield f"builtins/{family.__name__}/{name}", make_subclass(resolve_name(reference))


if __name__ == "__main__":
    plugins = runpy.run_path(str(DIRECTORY / "public_plugins.py"), run_name="__main__")["PLUGINS"]
    plugins |= dict(iter_builtin_subclasses()) | {"get_internal_objects": get_internal_objects}
    with tarfile.open(DIRECTORY / "pickles.tar.xz", "w:xz") as archive:
        for name, plugin in plugins.items():
            graph = Contents(plugin)
            data = remove_absolute_paths(graph.pickled())
            member = tarfile.TarInfo(f"{name}/{graph.digest}.pickle")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
