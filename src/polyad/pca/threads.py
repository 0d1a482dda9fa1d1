"""The threads of a recovery. BLAS keeps to one, and a team divides the long products."""

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import NDArray

from polyad.blas import one_blas_thread

if TYPE_CHECKING:
    from polyad.engines.cpu.team import Team

Item = TypeVar("Item")
Result = TypeVar("Result")

# Results that wait to be used: for each member, and their entries in all.
_AHEAD, _WAITING_ENTRIES = 16, 2**24


@dataclass
class _Allowance:
    threads: int
    team: "Team | None" = None


# Every product in a recovery would otherwise have to be handed the team.
_ALLOWANCE: ContextVar[_Allowance | None] = ContextVar("allowance", default=None)


@contextmanager
def on_threads(threads: int) -> Iterator[None]:
    token = _ALLOWANCE.set(allowance := _Allowance(threads))
    try:
        with one_blas_thread():
            yield
    finally:
        _ALLOWANCE.reset(token)
        if allowance.team:
            allowance.team.close()


def is_shared() -> bool:
    """Whether products are ours to divide. Outside a recovery, BLAS divides them."""
    return _ALLOWANCE.get() is not None


def team_for(parts: int) -> "Team":
    """The recovery's team, grown to suit work in this many parts."""
    from polyad.engines.cpu.team import Team

    allowance = _ALLOWANCE.get() or _Allowance(1)
    team = allowance.team = allowance.team or Team(1)
    team.grow(min(parts, allowance.threads))
    return team


def mapped(
    job: Callable[[Item], Result], items: Iterable[Item], entries: int = 1
) -> Iterator[Result]:
    """`job` of each item, in order. A result has about this many `entries`."""
    listed, allowance = list(items), _ALLOWANCE.get()
    if len(listed) == 1 or not allowance or allowance.threads == 1:
        yield from map(job, listed)
        return
    step = max(1, min(_AHEAD * allowance.threads, _WAITING_ENTRIES // entries))
    team = team_for(min(step, len(listed)))
    for first in range(0, len(listed), step):
        yield from team.map(job, listed[first : first + step])


def summed(
    job: Callable[[Item], NDArray[np.float64]], items: Iterable[Item], entries: int
) -> NDArray[np.float64]:
    """In the items' order, whichever threads took them. `job` must return a new array."""
    return reduce(operator.iadd, mapped(job, items, entries))
