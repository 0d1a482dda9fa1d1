"""The time and peak memory of a call or a command. Memory is read as Linux reports it."""

import ctypes
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

_SECONDS, _MOST_REPEATS, _LONG = 0.25, 20, 1.5
_EVICTOR = np.ones(100_000_000, np.uint8)
# A child inherits its parent's peak, so a small process starts each command.
_LAUNCH = """
import os, subprocess, sys, time
began = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - began, usage.ru_maxrss * 1024)
sys.exit(status != 0)
"""
_LIBC = ctypes.CDLL(None)
_MOST_ARENAS = -8  # mallopt's name for it


def share_one_heap():
    """Other threads' heaps keep freed pages, which would hide part of the next call's peak."""
    _LIBC.mallopt(_MOST_ARENAS, 1)


class Cost(NamedTuple):
    seconds: float
    memory: float  # bytes: a command's peak, or what a call adds to its process's


def cost(action, is_warm):
    """The shortest of several runs; or one, if it is long. A first run may import or compile."""
    once = _command if isinstance(action, list) else _call
    if not is_warm:
        once(action)
    first = once(action)
    repeats = max(2, min(_MOST_REPEATS, int(_SECONDS / first.seconds))) * (first.seconds < _LONG)
    more = (_seconds(action) if once is _call else once(action).seconds for _ in range(repeats))
    return first._replace(seconds=min([first.seconds, *more]))


def _seconds(call):
    """With cold caches and fresh pages, like a user's one call. A loop favours small inputs."""
    _LIBC.malloc_trim(0)
    _EVICTOR[::64] += 1
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def _call(call):
    _LIBC.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _peak()
    return Cost(_seconds(call), _peak() - before)


def _peak():
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))


def _command(words):
    line = [sys.executable, "-S", "-c", _LAUNCH, *map(str, words)]
    done = subprocess.run(line, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{words} failed: {done.stderr}")
    return Cost(*map(float, done.stdout.split()))
