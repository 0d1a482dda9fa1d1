"""A team of threads that run one kernel call together."""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeAlias, TypeVar

import numpy as np

from polyad.kernels.threads import ABANDONED, Seat, new_board

Item = TypeVar("Item")
Result = TypeVar("Result")
Inbox: TypeAlias = SimpleQueue[tuple[Callable[[Seat], object], Seat] | None]


class Team:
    """The calling thread and `members - 1` helpers.

    Jobs go through bare queues: an executor's futures would add a tenth to a short iteration.
    """

    def __init__(self, members: int) -> None:
        self.members = members
        self._calls = 0
        self._pool: ThreadPoolExecutor | None = None
        self._calls_begun = np.zeros(1, np.int64)
        self._failure: BaseException | None = None
        self._inboxes: list[Inbox] = [SimpleQueue() for _ in range(members - 1)]
        self._helpers = [
            threading.Thread(target=self._help, args=(inbox,), name="polyad", daemon=True)
            for inbox in self._inboxes
        ]
        for helper in self._helpers:
            helper.start()
            _keep_off_this_core(helper)

    def run(self, job: Callable[[Seat], Result], queues: int = 0) -> Result:
        """Call `job` in every member at once, and return this thread's result."""
        board = new_board(queues)
        self._calls += 1
        common = self.members, self._calls_begun, self._calls
        try:
            for member, inbox in enumerate(self._inboxes, start=1):
                inbox.put((job, Seat(board, member, *common)))
            result = job(Seat(board, 0, *common))
        except BaseException:
            # Ctrl-C may land before this thread joins in; the helpers must not wait for it.
            board[ABANDONED] = 1
            raise
        if self._failure:
            raise self._failure
        return result

    def map(self, job: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        if self.members == 1:
            return map(job, items)
        self._pool = self._pool or ThreadPoolExecutor(self.members, "polyad")
        return self._pool.map(job, items)

    def close(self) -> None:
        self._calls_begun[0] = self._calls + 1
        for inbox in self._inboxes:
            inbox.put(None)
        for helper in self._helpers:
            helper.join()
        if self._pool:
            self._pool.shutdown()

    def _help(self, inbox: Inbox) -> None:
        for job, seat in iter(inbox.get, None):
            try:
                job(seat)
            except BaseException as failure:
                self._failure = failure
                seat.board[ABANDONED] = 1


def _keep_off_this_core(helper: threading.Thread) -> None:
    """Linux often wakes a thread on its waker's core, and takes many iterations to part them."""
    if sys.platform == "linux" and helper.native_id:
        others = os.sched_getaffinity(0) - {ctypes.CDLL(None).sched_getcpu()}
        with contextlib.suppress(OSError):  # There is no other core, or a sandbox forbids this.
            os.sched_setaffinity(helper.native_id, others)
