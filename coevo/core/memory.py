"""The memory limit of this process, and a check that a computation fits within it."""

from contextlib import suppress
from pathlib import Path

import psutil

from domains.core.errors import InputError

PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# By controller, for cgroup versions 2 and 1.
_LIMIT_FILENAMES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
_INTERPRETER_BYTES = 2**27  # Python alone uses this much, so a smaller request needs no check


def get_memory_limit() -> int:
    """Return the machine's memory in bytes, or a container's or batch system's lower limit."""
    limits = [psutil.virtual_memory().total]
    lines = PROCESS_CGROUP_FILE.read_text().splitlines() if PROCESS_CGROUP_FILE.exists() else []
    for line in lines:
        _, controller, group = line.split(":", 2)
        if controller not in _LIMIT_FILENAMES:
            continue
        group_path = Path(group.lstrip("/"))
        for directory in group_path, *group_path.parents:
            with suppress(OSError, ValueError):  # the file is missing, or contains "max"
                path = CGROUP_ROOT / controller / directory / _LIMIT_FILENAMES[controller]
                limits.append(int(path.read_text()))
    return min(limits)


def require_memory(required_bytes: int, operation: str, parameters: str) -> None:
    """Raise InputError if `required_bytes` exceeds the memory limit.

    For the message, `operation` describes the computation and `parameters` names what to lower.
    """
    if required_bytes > _INTERPRETER_BYTES and required_bytes > (limit := get_memory_limit()):
        raise InputError(
            f"{operation} needs about {required_bytes / 2**30:,.1f} GB, but the memory limit is "
            f"{limit / 2**30:.1f} GB; lower {parameters}"
        )
