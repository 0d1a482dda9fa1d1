"""What this process may use of its machine."""

import contextlib
import sys
from functools import cache
from pathlib import Path

# A container's limit, in the second and the first version of control groups. psutil reads neither.
_LIMIT_FILES = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def available_cores() -> int:
    """The least of the machine's cores, those that the process is bound to, and its CPU quota."""
    import loky

    return int(loky.cpu_count())


@cache
def available_memory() -> int:
    """In bytes: the least of the machine's, a container's, and what `ulimit -v` allows."""
    import psutil

    limits = [psutil.virtual_memory().total]
    if sys.platform != "win32":
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for file in _LIMIT_FILES:
        with contextlib.suppress(OSError, ValueError):  # There is no such file, or it says "max".
            limits.append(int(Path(file).read_text(encoding="ascii")))
    return int(min(limit for limit in limits if limit > 0))
