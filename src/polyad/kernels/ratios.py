"""CP-APR's Phi = (X / (B Pi)) Pi^T for one group of rows: the inner loop of the row solvers.

Pi is built a *tile* of up to 8 steps at a time, stored component by component. Tiles are kept
for the next inner iteration while the buffer lasts; what does not fit is rebuilt each time.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polyad.kernels.compiling import inlined
from polyad.kernels.lanes import Lanes
from polyad.kernels.memory import gather_rows, load, store, store_columns
from polyad.kernels.packed import Doubles, Packed, Reals, aligned_zeros, padded
from polyad.kernels.shuffles import CHUNK, by_columns, folded_product, repeated, swapped, total
from polyad.kernels.threads import Seat, share, wait_for_team
from polyad.kernels.vector import LANES, Vector, full, where

TILE_STEPS = 8
# Past the last cache, reading Pi back is no faster than building it again.
_KEPT_BYTES = 16 << 20
# A tile is read twice in a row, and should still be in the L1 cache the second time.
_LARGEST_RANK_FOR_WHOLE_TILES = 48


class Turn(NamedTuple):
    """One mode's turn in a sweep. Earlier modes are in `model` already; the rest are not."""

    lanes: Lanes
    previous: Reals
    model: Packed
    mode: int


class Workspace(NamedTuple):
    """One thread's buffers."""

    products: Reals  # kept tiles of Pi, a tile's overhang, and a spare tile
    scales: Reals  # by component: one over the other modes' column sums
    rows: Reals  # B, by component and lane
    ratios: Reals  # Phi, by component and lane


def workspace(lanes: Lanes, rank: int) -> Workspace:
    dtype, row_block = lanes.values.dtype, padded(rank) * LANES
    longest = int(np.diff(lanes.first_steps).max())
    kept = min(longest * rank * LANES, _KEPT_BYTES // dtype.itemsize // LANES * LANES)
    sizes = kept + 2 * TILE_STEPS * row_block, padded(rank), row_block, row_block
    return Workspace(*(aligned_zeros(size, dtype) for size in sizes))


def _tile_pass(steps: int) -> Callable[[Workspace, int, int, Reals, int], None]:
    size = steps * LANES

    @inlined
    def add_tile(work: Workspace, rank: int, tile: int, values: Reals, step: int) -> None:
        products, rows, ratios = work.products, work.rows, work.ratios
        model = full(products, 0.0, size)
        for r in range(rank):
            row = repeated(load(rows, r * LANES, LANES), steps)
            model += row * load(products, tile + r * size, size)
        counts = load(values, step * LANES, size)
        quotients = where(counts > 0.0, counts / model, 0.0)
        for r in range(rank):
            product = load(products, tile + r * size, size)
            store(
                ratios,
                r * LANES,
                folded_product(load(ratios, r * LANES, LANES), quotients, product),
            )

    return add_tile


_add_eight, _add_four, _add_two, _add_one = map(_tile_pass, (8, 4, 2, 1))


def _column_builder(size: int) -> Callable[[Turn, Workspace, int, int, int, int], None]:
    @inlined
    def build(turn: Turn, work: Workspace, step: int, column: int, at: int, stride: int) -> None:
        others, width = len(turn.model.first_rows) - 2, len(turn.model.weights)
        block = repeated(load(work.scales, column, size), LANES)
        for other in range(others):
            table = turn.model.table if other < turn.mode else turn.previous
            picks = turn.lanes.others, (step * others + other) * LANES, 1, width, column
            block *= gather_rows(table, picks, LANES, size)
        store_columns(work.products, at + column * stride, stride, by_columns(block))

    return build


_build_wide, _build_narrow = map(_column_builder, (LANES, CHUNK))


@inlined
def _build_tile(turn: Turn, work: Workspace, tile: int, first: int, steps: int) -> None:
    width = len(turn.model.weights)
    whole = width - width % LANES
    for step in range(steps):
        at = tile + step * LANES
        for column in range(0, whole, LANES):
            _build_wide(turn, work, first + step, column, at, steps * LANES)
        if whole < width:
            _build_narrow(turn, work, first + step, whole, at, steps * LANES)


@inlined
def _sum_lanewise(
    turn: Turn, work: Workspace, begin: int, end: int, origin: int, fresh: bool
) -> None:
    """Each lane's part of Phi over steps `begin` to `end`. The buffer starts at step `origin`."""
    rank, values = turn.model.rank, turn.lanes.values
    spare = len(work.products) - 2 * TILE_STEPS * len(work.rows)
    for r in range(rank):
        store(work.ratios, r * LANES, full(work.ratios, 0.0, LANES))
    longest = TILE_STEPS if rank <= _LARGEST_RANK_FOR_WHOLE_TILES else TILE_STEPS // 2
    step = begin
    while step < end:
        left = min(end - step, longest)
        steps = 8 if left >= 8 else 4 if left >= 4 else 2 if left >= 2 else 1
        tile = (step - origin) * rank * LANES
        kept = tile < spare
        if not kept:
            tile = spare + TILE_STEPS * len(work.rows)
        if fresh or not kept:
            _build_tile(turn, work, tile, step, steps)
        if steps == 8:
            _add_eight(work, rank, tile, values, step)
        elif steps == 4:
            _add_four(work, rank, tile, values, step)
        elif steps == 2:
            _add_two(work, rank, tile, values, step)
        else:
            _add_one(work, rank, tile, values, step)
        step += steps


@inlined
def sum_over_spread(vector: Vector, spread: int) -> Vector:
    """Give every lane the sum over the lanes of its row."""
    if spread > 1:
        vector += swapped(vector, 1)
        if spread > 2:
            vector += swapped(vector, 2)
            if spread > 4:
                vector += swapped(vector, 4)
                if spread > 8:
                    vector += swapped(vector, 8)
    return vector


@inlined
def _piece_start(begin: int, end: int, piece: int, pieces: int) -> int:
    if piece == pieces:
        return end
    return begin + (end - begin) * piece // pieces // TILE_STEPS * TILE_STEPS


@inlined
def compute_ratios(
    seat: Seat, turn: Turn, work: Workspace, piece_sums: Doubles, group: int, iteration: int
) -> int:
    """Fill `work.ratios` from `work.rows`. Returns the spread that is still to be summed over."""
    lanes, model = turn.lanes, turn.model
    begin, end = lanes.first_steps[group], lanes.first_steps[group + 1]
    pieces = max(1, lanes.first_pieces[group + 1] - lanes.first_pieces[group])
    width = len(model.weights)
    # Iterations alternate between two sets of sums: a slower member may still read the last.
    sums = (2 * lanes.first_pieces[group] + (iteration & 1) * pieces) * width
    first, last, origin = 0, 1, begin
    if pieces > 1:
        first, last = share(seat, pieces)
        origin = _piece_start(begin, end, first, pieces)
    start = origin
    for piece in range(first, last):
        stop = _piece_start(begin, end, piece + 1, pieces)
        _sum_lanewise(turn, work, start, stop, origin, iteration == 0)
        if pieces == 1:
            return int(lanes.spreads[group])
        for r in range(model.rank):
            piece_sums[sums + piece * width + r] = total(load(work.ratios, r * LANES, LANES))
        start = stop
    wait_for_team(seat)
    for r in range(model.rank):
        ratio = 0.0
        for piece in range(pieces):
            ratio += piece_sums[sums + piece * width + r]
        store(work.ratios, r * LANES, full(work.ratios, ratio, LANES))
    return 1
