"""The sample plug-ins in tests/data, as live objects and as coevo 0.8.1 pickled them."""

import runpy
import tarfile
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple

from tests.support import DATA

DIRECTORY = DATA / "pickles-0.8.1"


class StoredPickle(NamedTuple):
    digest: str
    data: bytes


@cache
def define_public_plugins():
    """Return the objects of `public_plugins.py` by name, defined as a user's script does."""
    return runpy.run_path(str(DIRECTORY / "public_plugins.py"), run_name="__main__")["PLUGINS"]


@cache
def read_released_pickles():
    """Return each plug-in's StoredPickle by name."""
    pickles = {}
    with tarfile.open(DIRECTORY / "pickles.tar.xz") as archive:
        for member in archive:
            path = PurePosixPath(member.name)
            pickles[str(path.parent)] = StoredPickle(path.stem, archive.extractfile(member).read())
    return pickles
