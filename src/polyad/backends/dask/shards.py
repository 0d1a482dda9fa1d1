"""A tensor's shards, in each of the ways that passes need them dealt."""

import operator
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import pandas as pd
import pyarrow

from polyad.executors import broadcast, gathered
from polyad.kernels.packed import Indices, Integers
from polyad.tensor import Mode, SparseTensor
from polyad.tensor.arrays import Doubles
from polyad.tensor.sparse import AnySparse, Reading

# Dealing cells into shards, by Dask's worker-to-worker shuffle.


class Shard(NamedTuple):
    coords: Indices
    values: Doubles

    def tensor(self, shape: Sequence[int]) -> SparseTensor:
        return SparseTensor(self.coords, self.values, shape)


class Cut(NamedTuple):
    """Shard i has the rows of a mode from `ends[i]` up to `ends[i + 1]`.

    Without an axis, there are as many shards, and a hash of each cell chooses among them.
    """

    axis: int | None
    ends: Integers

    @classmethod
    def even(cls, axis: int, lengths: Integers, count: int) -> "Cut":
        """Of about equal size. `lengths` are the rows' numbers of cells."""
        running = np.cumsum(lengths)
        middles = running - lengths / 2
        inner = np.searchsorted(middles, running[-1] * np.arange(1, count) / count)
        return cls(axis, np.unique([0, *inner, len(lengths)]))

    def shards_of(self, coords: Indices) -> Indices:
        if self.axis is not None:
            shard_of_row = np.repeat(
                np.arange(len(self.ends) - 1, dtype=np.int32), np.diff(self.ends)
            )
            return np.asarray(shard_of_row[coords[:, self.axis]])
        return np.asarray((hashed(coords) >> np.uint64(20)) % (len(self.ends) - 1), np.int32)


def release_arrow_memory() -> None:
    """Arrow keeps what it has freed, and Dask counts that against a worker's limit."""
    pyarrow.default_memory_pool().release_unused()


def hashed(coords: Indices) -> Any:
    return pd.util.hash_pandas_object(pd.DataFrame(coords), index=False).to_numpy()


def shuffled(client: Any, pieces: Sequence[Any], cut: Cut, shape: tuple[int, ...]) -> list[Any]:
    """From futures of any `Shard` to futures of the shards, sorted and with duplicates summed."""
    import dask
    import dask.dataframe as dd

    nothing = Shard(np.zeros((0, len(shape)), np.int32), np.zeros(0))
    frames = [dask.delayed(_as_frame)(piece, cut.axis, cut.ends) for piece in pieces]
    whole = dd.from_delayed(frames, meta=_as_frame(nothing, *cut), verify_meta=False)
    if (count := len(cut.ends) - 1) > 1:
        whole = whole.set_index("shard", divisions=list(range(count + 1)), shuffle_method="p2p")
    else:
        whole = whole.repartition(npartitions=1)
    return list(
        client.compute([dask.delayed(_as_cells)(part, shape) for part in whole.to_delayed()])
    )


def _as_frame(cells: Shard, axis: int | None, ends: Integers) -> pd.DataFrame:
    release_arrow_memory()
    columns = {str(mode): column for mode, column in enumerate(cells.coords.T)}
    return pd.DataFrame(
        columns | {"count": cells.values, "shard": Cut(axis, ends).shards_of(cells.coords)}
    )


def _as_cells(frame: pd.DataFrame, shape: tuple[int, ...]) -> Shard:
    coords, values = frame[list(map(str, range(len(shape))))].to_numpy(), frame["count"].to_numpy()
    if (values != np.floor(values)).any():
        # Rows come in no fixed order, and the sum of fractions depends on theirs.
        by_size = np.argsort(values)
        coords, values = coords[by_size], values[by_size]
    tensor = SparseTensor(coords, values, shape)
    release_arrow_memory()
    return Shard(tensor.coords, tensor.values)


# A tensor's shards, in each of the ways that passes need them dealt.


_FAN_IN = 8


class Dealt(NamedTuple):
    cut: Cut
    futures: list[Any]


class ShardedTensor(AnySparse):
    """Counts that a Dask cluster holds in shards. `polyad.read_sharded` makes one.

    `base` holds each cell once. Other deals and layouts are made from it when first needed.
    """

    def __init__(self, client: Any, modes: tuple[Mode, ...], base: Dealt, reading: Reading) -> None:
        self.client, self.modes, self.base, self.reading = client, modes, base, reading
        self.shape = tuple(map(len, modes))
        self._kept: dict[Hashable, Any] = {}
        self._lock = threading.RLock()
        found = client.map(_survey, base.futures, shape=self.shape, pure=False)
        counts, leasts, totals, checksums = zip(
            *gathered(client, client.map(_head, found)), strict=True
        )
        self._nnz: int = sum(counts)
        self._least: float = min(leasts)
        self._checksum: int = sum(checksums) % 2**64
        rows = np.split(self.summed(client.map(_tail, found)), np.cumsum(self.shape)[:-1], axis=1)
        self._marginals: list[Doubles] = [each[0] for each in rows]
        #: By mode and row: its cells.
        self.lengths: list[Integers] = [each[1].astype(np.int64) for each in rows]
        #: By shard of `base`.
        self.totals = np.array(totals)

    @property
    def nnz(self) -> int:
        return self._nnz

    @property
    def total(self) -> float:
        return float(self._marginals[0].sum())

    @property
    def least(self) -> float:
        return self._least

    def marginal(self, axis: int) -> Doubles:
        return self._marginals[axis].copy()

    def identity(self) -> list[Any]:
        return [np.array([self.nnz, self._checksum], np.uint64), *self._marginals]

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
        """From futures of `Shard` that may overlap, whose rows have about these `lengths`."""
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


def _survey(cells: Shard, shape: tuple[int, ...]) -> tuple[tuple[int, float, float, int], Any]:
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
