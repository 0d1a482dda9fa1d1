"""What this process may use of its machine."""

import contextlib
import math
import os
import sys
from functools import cache
from pathlib import Path

# A container's limit, in the second and the first version of control groups.
_LIMIT_FILES = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def available_memory() -> float:
    """In bytes: the least of the machine's, a container's, and what `ulimit -v` allows."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for file in _LIMIT_FILES:
        with contextlib.suppress(OSError, ValueError):  # There is no such file, or it says "max".
            limits.append(int(Path(file).read_text(encoding="ascii")))
    return min(limit for limit in limits if limit > 0)
