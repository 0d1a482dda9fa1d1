"""A team of threads that run one kernel call together, on the cores that are free.

Members meet many times a millisecond, so one that shares its core with another program holds all
of them up for a slice of the scheduler at each meeting. A helper therefore joins only after it has
had a core to itself for a moment, and helpers go once meetings lose time. Any team gives the same
bits, so none of this shows in a result.
"""

import _thread
import contextlib
import ctypes
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable
from queue import Empty, SimpleQueue
from typing import TypeAlias, TypeVar

import numpy as np

from polyad.blas import follow_blas_limit
from polyad.kernels.threads import ABANDONED, Seat, has_own_core, meet, new_board

Item = TypeVar("Item")
Result = TypeVar("Result")
Inbox: TypeAlias = SimpleQueue[tuple[Callable[[Seat], object], Seat] | None]

# All in nanoseconds. See `Seat` for the first two.
_QUIET_AT = np.zeros(1, np.int64)
_TOLERATED_DEBT = 25_000_000
_TRIAL, _PATIENCE = 150_000, 2_000_000
_LEAST_PAUSE, _LONGEST_PAUSE = 15_000_000, 250_000_000


class Team:
    """The calling thread and up to `members - 1` helpers.

    Jobs go through bare queues: an executor's futures would add a tenth to a short iteration.
    """

    # The process's pause between recruitings. It is 0 while recruits find cores, and else doubles.
    _pause = _paused_until = 0

    def __init__(self, members: int) -> None:
        self.members = members
        self._calls = self._next_recruiting = 0
        self._calls_begun = np.zeros(1, np.int64)
        self._failure: BaseException | None = None
        self._inboxes: list[Inbox] = []
        self._newcomers: deque[Inbox] = deque()
        self._is_closed = False
        self._muster()

    def grow(self, members: int) -> None:
        """Allow this many members, if that is more. Buffers must then be sized anew."""
        if members > self.members:
            self.members, self._next_recruiting = members, 0
            self._muster()

    def run(self, job: Callable[[Seat], Result], queues: int = 0) -> Result:
        """Call `job` in every member at once, and return this thread's result."""
        self._muster()
        board = new_board(queues)
        self._calls += 1
        common = len(self._inboxes) + 1, self._calls_begun, self._calls, _QUIET_AT, _TOLERATED_DEBT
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

    def map(self, job: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`job` of each item. It should spend its time without the GIL, as in a matrix product."""
        waiting = deque(enumerate(items))
        results: dict[int, Result] = {}

        def take_one() -> None:
            try:
                place, item = waiting.popleft()
            except IndexError:  # Another member took the last.
                return
            results[place] = job(item)

        def take_all(seat: Seat) -> None:
            follow_blas_limit()
            while waiting and not seat.board[ABANDONED]:
                take_one()
            meet(seat)

        while waiting:
            self._muster()
            if self._inboxes and len(waiting) > 1:
                self._calls_begun[0] = self._calls + 1
                self.run(take_all)
            else:
                take_one()
        return [results[place] for place in range(len(results))]

    def close(self) -> None:
        """The helpers end in their own time: on a busy machine, waiting for them is slow."""
        self._is_closed = True
        self._dismiss()

    def _muster(self) -> None:
        """Between calls: let the helpers go if the machine is crowded, or else fill the seats."""
        if self.members == 1:
            return
        now = time.perf_counter_ns()
        debt = int(_QUIET_AT[0]) - now
        if debt > _TOLERATED_DEBT:
            self._dismiss()
            Team._pause, Team._paused_until = _LEAST_PAUSE, now + debt
            return
        vacant = self.members - 1 - len(self._inboxes) - len(self._newcomers)
        if vacant > 0 and now >= max(self._next_recruiting, Team._paused_until):
            self._next_recruiting = now + vacant * _LEAST_PAUSE
            Team._paused_until = now + Team._pause
            self._recruit(vacant)
        while self._newcomers and len(self._inboxes) < self.members - 1:
            self._inboxes.append(self._newcomers.popleft())

    def _recruit(self, count: int) -> None:
        has_own_core(0)  # Only this thread may compile: the process does not wait for the others.
        cores, trials = _other_cores(), SimpleQueue[bool]()
        with contextlib.suppress(
            RuntimeError, Empty
        ):  # No more threads are allowed, or time is up.
            for _ in range(count):
                # Thread.start would wait until the new thread has been given a core.
                _thread.start_new_thread(self._help, (cores, trials))
            if not Team._pause:
                for _ in range(count):
                    trials.get(timeout=_PATIENCE / 1e9)

    def _dismiss(self) -> None:
        self._calls_begun[0] = self._calls + 1
        while self._newcomers:
            self._inboxes.append(self._newcomers.popleft())
        while self._inboxes:
            self._inboxes.pop().put(None)

    def _help(self, cores: set[int], trials: SimpleQueue[bool]) -> None:
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # There is no other core, or a sandbox forbids this.
                os.sched_setaffinity(0, cores)
        if has_passed := has_own_core(_TRIAL):
            Team._pause = Team._paused_until = 0
            self._newcomers.append(inbox := Inbox())
        else:
            Team._pause = min(max(2 * Team._pause, _LEAST_PAUSE), _LONGEST_PAUSE)
        trials.put(has_passed)
        if not has_passed or self._is_closed:
            return
        for job, seat in iter(inbox.get, None):
            try:
                job(seat)
            except BaseException as failure:
                self._failure = failure
                seat.board[ABANDONED] = 1


def _other_cores() -> set[int]:
    """Linux often wakes a thread on its waker's core, and takes many iterations to part them."""
    if sys.platform == "linux":
        return os.sched_getaffinity(0) - {ctypes.CDLL(None).sched_getcpu()}
    return set()
