"""Nonzeros laid out for passes that read and add to every mode's rows at once.

Each lane walks its own stretch of the sorted nonzeros. It stays on one row for a while, which
keeps that row in the cache, yet neighbouring lanes seldom add to the same row, which would stall.

Tables here hold a row per index of every mode, padded to whole vectors, in single precision.
"""

from typing import NamedTuple

import numpy as np

from polyad.kernels.compiling import inlined
from polyad.kernels.memory import load, store
from polyad.kernels.packed import Indices, Integers, Reals, aligned_zeros, first_rows
from polyad.kernels.vector import LANES, Vector, full
from polyad.tensor import SparseTensor

_MOST_PARTS = 16
# A part has its own table to add to, which pays only if rows are added to often enough.
_ADDITIONS_PER_ROW = 20


class Streams(NamedTuple):
    rows: Indices  # by batch, mode and lane: table rows
    shares: Reals  # by batch and lane: each count over the mean count; 0 for padding
    first_rows: Integers
    marginals: Reals  # by table row: the sum of its shares
    parts: int  # batches are summed in this many parts, whatever the team


def lay_out(tensor: SparseTensor) -> Streams:
    batches, starts = -(-tensor.nnz // LANES), first_rows(tensor.shape)
    rows = aligned_zeros(batches * tensor.order * LANES, np.int32)
    shares = aligned_zeros(batches * LANES, np.float32)
    mean = tensor.values.mean()
    for lane in range(LANES):
        cells = slice(lane * batches, (lane + 1) * batches)
        values = tensor.values[cells]
        shares[lane::LANES][: len(values)] = values / mean
        lane_rows = rows[lane::LANES].reshape(batches, tensor.order)
        lane_rows[: len(values)] = tensor.coords[cells] + starts[:-1].astype(np.int32)
    marginals = [
        np.bincount(column, tensor.values, size) / mean
        for column, size in zip(tensor.coords.T, tensor.shape, strict=True)
    ]
    affordable = tensor.nnz * tensor.order // (_ADDITIONS_PER_ROW * int(starts[-1]))
    parts = min(_MOST_PARTS, 2 ** affordable.bit_length())
    return Streams(rows, shares, starts, np.concatenate(marginals).astype(np.float32), parts)


def slots_of(streams: Streams, cells: Integers) -> Integers:
    """Where `shares` keeps the tensor's nonzeros with these numbers."""
    lanes, batches = np.divmod(cells, len(streams.shares) // LANES)
    return np.asarray(batches * LANES + lanes)


def width_for(columns: int) -> int:
    return -(-columns // LANES) * LANES


def as_table(matrix: Reals) -> Reals:
    table = aligned_zeros(len(matrix) * width_for(matrix.shape[1]), np.float32)
    table.reshape(len(matrix), -1)[:, : matrix.shape[1]] = matrix
    return table


def as_matrix(table: Reals, columns: int) -> Reals:
    return table.reshape(-1, width_for(columns))[:, :columns]


@inlined
def batches_of(streams: Streams, part: int) -> tuple[int, int]:
    batches = len(streams.shares) // LANES
    return batches * part // streams.parts, batches * (part + 1) // streams.parts


@inlined
def collect(sums: Reals, at: int, size: int) -> Vector:
    """Add up one vector of every part's table of `size` numbers, and clear it there."""
    result = full(sums, 0.0, LANES)
    for place in range(at, len(sums), size):
        result += load(sums, place, LANES)
        store(sums, place, full(sums, 0.0, LANES))
    return result
