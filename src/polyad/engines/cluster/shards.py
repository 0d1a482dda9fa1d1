"""A tensor's shards, in each of the ways that passes need them dealt."""

import operator
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from polyad.engines.cluster.shuffling import Cells, Cut, hashed, shuffled
from polyad.executors import broadcast, gathered
from polyad.kernels.packed import Integers
from polyad.tensor import Mode
from polyad.tensor.elsewhere import ShardedTensor, Summary
from polyad.tensor.sparse import Reading

_FAN_IN = 8


class Dealt(NamedTuple):
    cut: Cut
    futures: list[Any]


class Shards(ShardedTensor):
    """`base` holds each cell once. Other deals and layouts are made from it when first needed."""

    base: Dealt
    totals: Any  # by shard of `base`
    lengths: list[Integers]  # by mode and row: its cells
    _kept: dict[Hashable, Any]
    _lock: threading.RLock

    def __init__(self, client: Any, modes: tuple[Mode, ...], base: Dealt, reading: Reading) -> None:
        shape = tuple(map(len, modes))
        vars(self).update(client=client, base=base, _kept={}, _lock=threading.RLock())
        found = client.map(_survey, base.futures, shape=shape, pure=False)
        counts, leasts, totals, checksums = zip(
            *gathered(client, client.map(_head, found)), strict=True
        )
        rows = np.split(self.summed(client.map(_tail, found)), np.cumsum(shape)[:-1], axis=1)
        vars(self).update(
            totals=np.array(totals), lengths=[each[1].astype(np.int64) for each in rows]
        )
        summary = Summary(
            sum(counts), min(leasts), [each[0] for each in rows], sum(checksums) % 2**64
        )
        super().__init__(client, modes, summary, reading)

    @classmethod
    def dealt(
        cls,
        client: Any,
        pieces: Sequence[Any],
        modes: tuple[Mode, ...],
        lengths: list[Integers],
        count: int,
        reading: Reading,
    ) -> Self:
        """From futures of `Cells` that may overlap, whose rows have about these `lengths`."""
        axis = lead_axis(lengths)
        cut = Cut.even(axis, lengths[axis], count)
        cut = cut if _is_even(lengths[axis], count) else Cut(None, np.arange(count + 1))
        futures = shuffled(client, pieces, cut, tuple(map(len, modes)))
        return cls(client, modes, Dealt(cut, spread(client, futures)), reading)

    def is_long(self, axis: int) -> bool:
        """Whether none of a mode's rows is too much for one shard."""
        return self.base.cut.axis == axis or _is_even(self.lengths[axis], len(self.base.futures))

    def by_rows(self, axis: int) -> Dealt:
        """Not kept, since its users keep only what they make of it."""
        if axis == self.base.cut.axis:
            return self.base
        cut = Cut.even(axis, self.lengths[axis], len(self.base.futures))
        return Dealt(cut, shuffled(self.client, self.base.futures, cut, self.shape))

    def once(self, key: Hashable, build: Callable[[], Any]) -> Any:
        with self._lock:
            if key not in self._kept:
                self._kept[key] = build()
            return self._kept[key]

    def mapped(self, task: Callable[..., Any], common: Any, *columns: Sequence[Any]) -> list[Any]:
        """Futures of `task(*row, common=common)`."""
        shared = broadcast(self.client, common)
        return list(self.client.map(task, *columns, common=shared, pure=False))

    def summed(self, futures: list[Any]) -> Any:
        """In a fixed tree, so that no schedule and no lost worker changes a bit."""
        while len(futures) > _FAN_IN:
            groups = (futures[at : at + _FAN_IN] for at in range(0, len(futures), _FAN_IN))
            futures = [self.client.submit(_sum, *group, pure=False) for group in groups]
        return _sum(*gathered(self.client, futures))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a sharded tensor belongs to its Dask client, and cannot be pickled")


def spread(client: Any, futures: list[Any]) -> list[Any]:
    """The same results, lying evenly on the workers' threads. Passes run where their shards lie."""
    threads = [worker for worker, each in sorted(client.nthreads().items()) for _ in range(each)]
    moved = list(futures)
    for turn, worker in enumerate(threads[: len(futures)]):
        own, place = (
            slice(turn, None, len(threads)),
            {"workers": [worker], "allow_other_workers": True},
        )
        moved[own] = client.map(_same, futures[own], pure=False, **place)
    return moved


def _same(result: Any) -> Any:
    return result


def lead_axis(lengths: list[Integers]) -> int:
    """The mode whose rows divide most evenly."""
    return min(range(len(lengths)), key=lambda axis: int(lengths[axis].max()))


def _is_even(lengths: Integers, count: int) -> bool:
    return bool(lengths.max() * count <= lengths.sum())


def _survey(cells: Cells, shape: tuple[int, ...]) -> tuple[tuple[int, float, float, int], Any]:
    columns = list(zip(cells.coords.T, shape, strict=True))
    rows = [
        np.hstack([np.bincount(c, each, size) for c, size in columns])
        for each in (cells.values, None)
    ]
    checksum = int(
        (
            hashed(cells.coords) * (cells.values.view(np.uint64) >> np.uint64(20) | np.uint64(1))
        ).sum()
    )
    values = cells.values
    return (
        len(values),
        float(values.min(initial=np.inf)),
        float(values.sum()),
        checksum,
    ), np.array(rows, np.float64)


_head, _tail = operator.itemgetter(0), operator.itemgetter(1)


def _sum(*parts: Any) -> Any:
    return reduce(operator.add, parts)
