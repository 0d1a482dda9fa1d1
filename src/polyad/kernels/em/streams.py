"""Nonzeros laid out for passes that read and add to every mode's rows at once.

Each lane walks its own stretch of the sorted nonzeros. It stays on one row for a while, which
keeps that row in the cache, yet neighbouring lanes seldom add to the same row, which would stall.

Tables here hold a row per index of every mode, padded to whole vectors, in single precision.
"""

from typing import NamedTuple

import numpy as np

from polyad.kernels.compiling import inlined
from polyad.kernels.packed import Indices, Integers, Reals, aligned_zeros, first_rows
from polyad.kernels.simd import (
    LANES,
    Vector,
    converted,
    full,
    load,
    prefetch,
    prefetch_to_write,
    store,
    widened,
)
from polyad.kernels.threads import Seat, share, wait_for_team
from polyad.tensor import SparseTensor
from polyad.tensor.arrays import Doubles

_MOST_PARTS = 16
# A part has its own table to add to, which pays only if rows are added to often enough.
_ADDITIONS_PER_ROW = 20
# A table of more numbers than this does not stay in the second cache.
_CACHED = 2**18
# A sum in single precision loses a part in 5,000 over this many like terms, and a part in 15 over
# ten million. So the sums of rows with more nonzeros move to double precision this often.
_MOST_TERMS = 2**16
STRETCH = _MOST_TERMS // LANES


class Streams(NamedTuple):
    rows: Indices  # by batch, mode and lane: table rows
    shares: Reals  # by batch and lane: each count over the mean count; 0 for padding
    first_rows: Integers
    marginals: Reals  # by table row: the sum of its shares
    parts: int  # batches are summed in this many parts, whatever the team
    long_rows: Integers  # the table rows whose sums are carried after each STRETCH of batches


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
    marginals = [tensor.marginal(axis) / mean for axis in range(tensor.order)]
    affordable = tensor.nnz * tensor.order // (_ADDITIONS_PER_ROW * int(starts[-1]))
    parts = min(_MOST_PARTS, 2 ** affordable.bit_length())
    long_rows = np.zeros(0, np.int64)
    if batches > parts * STRETCH:
        lengths = map(np.bincount, tensor.coords.T)
        long_rows = np.concatenate(
            [
                at + np.flatnonzero(each > _MOST_TERMS)
                for at, each in zip(starts, lengths, strict=False)
            ]
        )
    return Streams(
        rows, shares, starts, np.concatenate(marginals).astype(np.float32), parts, long_rows
    )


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
    """Add up one vector of every table of `size` numbers, and clear it there."""
    result = full(sums, 0.0, LANES)
    for place in range(at, len(sums), size):
        result += load(sums, place, LANES)
        store(sums, place, full(sums, 0.0, LANES))
    return result


def tables_for(streams: Streams, members: int) -> int:
    """How many tables of sums `take_part` needs."""
    return min(streams.parts, members + 1)


@inlined
def take_part(
    seat: Seat, streams: Streams, sums: Reals, size: int, done: int
) -> tuple[int, int, int]:
    """This member's next batches once the team has `done` parts, and where its table begins.

    Finished parts are added to the first table in order, which keeps few tables in the cache.
    """
    if done > 1:
        wait_for_team(seat)
        first, last = share(seat, size // LANES)
        for origin in range(size, min(len(sums), (seat.members + 1) * size), size):
            for at in range(first * LANES, last * LANES, LANES):
                store(sums, at, load(sums, at, LANES) + load(sums, origin + at, LANES))
                store(sums, origin + at, full(sums, 0.0, LANES))
        wait_for_team(seat)
    begin, end = batches_of(streams, done + seat.member)
    has_part = done + seat.member < streams.parts
    return begin, end if has_part else begin, (seat.member + min(done, 1)) * size


@inlined
def carry(
    seat: Seat, streams: Streams, sums: Reals, origin: int, width: int, carried: Doubles, last: bool
) -> None:
    """End a stretch: move the long rows' sums to `carried`, or after a part's `last`, back.

    `carried` has a row for each member and long row, and is zero between parts.
    """
    for number in range(len(streams.long_rows)):
        for column in range(0, width, LANES):
            at = origin + streams.long_rows[number] * width + column
            own = (seat.member * len(streams.long_rows) + number) * width + column
            whole = load(carried, own, LANES) + widened(load(sums, at, LANES))
            store(sums, at, converted(whole, sums) if last else full(sums, 0.0, LANES))
            store(carried, own, full(carried, 0.0, LANES) if last else whole)


@inlined
def request_rows(streams: Streams, batch: int, table: Reals, sums: Reals, origin: int) -> None:
    """Prefetch a batch's rows from large tables. The first mode's come in order, and need none."""
    if len(table) > _CACHED and batch < len(streams.shares) // LANES:
        width, step = len(table) // len(streams.marginals), (len(streams.first_rows) - 1) * LANES
        for at in range(batch * step + LANES, (batch + 1) * step):
            first = streams.rows[np.uint64(at)] * width
            for place in range(first, first + width, LANES):
                prefetch(table, place)
                prefetch_to_write(sums, origin + place)
