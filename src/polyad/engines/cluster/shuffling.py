"""Dealing cells into shards, by Dask's worker-to-worker shuffle."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow

from polyad.kernels.packed import Indices, Integers
from polyad.tensor import SparseTensor
from polyad.tensor.arrays import Doubles


class Cells(NamedTuple):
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
    """From futures of any `Cells` to futures of the shards, sorted and with duplicates summed."""
    import dask
    import dask.dataframe as dd

    nothing = Cells(np.zeros((0, len(shape)), np.int32), np.zeros(0))
    frames = [dask.delayed(_as_frame)(piece, cut.axis, cut.ends) for piece in pieces]
    whole = dd.from_delayed(frames, meta=_as_frame(nothing, *cut), verify_meta=False)
    if (count := len(cut.ends) - 1) > 1:
        whole = whole.set_index("shard", divisions=list(range(count + 1)), shuffle_method="p2p")
    else:
        whole = whole.repartition(npartitions=1)
    return list(
        client.compute([dask.delayed(_as_cells)(part, shape) for part in whole.to_delayed()])
    )


def _as_frame(cells: Cells, axis: int | None, ends: Integers) -> pd.DataFrame:
    release_arrow_memory()
    columns = {str(mode): column for mode, column in enumerate(cells.coords.T)}
    return pd.DataFrame(
        columns | {"count": cells.values, "shard": Cut(axis, ends).shards_of(cells.coords)}
    )


def _as_cells(frame: pd.DataFrame, shape: tuple[int, ...]) -> Cells:
    coords, values = frame[list(map(str, range(len(shape))))].to_numpy(), frame["count"].to_numpy()
    if (values != np.floor(values)).any():
        # Rows come in no fixed order, and the sum of fractions depends on theirs.
        by_size = np.argsort(values)
        coords, values = coords[by_size], values[by_size]
    tensor = SparseTensor(coords, values, shape)
    release_arrow_memory()
    return Cells(tensor.coords, tensor.values)
