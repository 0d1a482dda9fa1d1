"""Keeping BLAS to one thread while a fit runs.

A team divides the products itself, in parts that do not depend on its size. BLAS's own threads
would exceed `threads`, change the last bits, and spin while their partners have no core.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"
_ACCELERATE_SINGLE_THREADED = 1

# OpenBLAS's setting belongs to the process, so the last fit to end is the one that restores it.
_lock, _users = threading.Lock(), 0
_before: list[int] = []
_this_thread = threading.local()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    global _users, _before
    accelerate = _accelerate()
    threading_model = accelerate.BLASGetThreading() if accelerate else None
    with _lock:
        if _users == 0:
            _before = [library.num_threads for library in _controller().lib_controllers]
        _users += 1
    try:
        _limit_this_thread()
        yield
    finally:
        _this_thread.is_limited = False
        if accelerate:
            accelerate.BLASSetThreading(threading_model)
        with _lock:
            _users -= 1
            if _users == 0:
                _set(_before)


def follow_blas_limit() -> None:
    """For a fit's helpers: Accelerate, MKL and OpenMP keep a setting for each thread."""
    if _users and not getattr(_this_thread, "is_limited", False):
        _limit_this_thread()


def _limit_this_thread() -> None:
    with _lock:
        if _users:
            _set([1] * len(_before))
    if accelerate := _accelerate():
        accelerate.BLASSetThreading(_ACCELERATE_SINGLE_THREADED)
    _this_thread.is_limited = True


def _set(counts: list[int]) -> None:
    # threadpoolctl ignores other threads until the one that made a setting has left a limit.
    with _controller().select(user_api=[]).limit():
        for library, count in zip(_controller().lib_controllers, counts, strict=True):
            library.set_num_threads(count)


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _accelerate() -> ctypes.CDLL | None:
    """Apple's BLAS, which threadpoolctl does not know. It can be limited from macOS 15 on."""
    library = ctypes.CDLL(_ACCELERATE) if sys.platform == "darwin" else None
    return library if hasattr(library, "BLASSetThreading") else None


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


if sys.platform != "win32":  # Another thread may hold the lock as the process forks.
    os.register_at_fork(after_in_child=_renew_lock)
