"""Fitting new slices of one mode by EM, each to its own end while its Pi is in the cache."""

from typing import NamedTuple

from polyad.kernels.compiling import inlined, kernel
from polyad.kernels.packed import Indices, Integers, Reals
from polyad.kernels.simd import (
    CHUNK,
    LANES,
    by_columns,
    full,
    gather_rows,
    get,
    load_some,
    maximum,
    minimum,
    put,
    store,
    total,
)
from polyad.tensor.arrays import Doubles

_BLOCK = LANES * CHUNK
_MOST_PASSES = 200
# The share of a slice's events that a pass may still move.
_SETTLED = 1e-4
# Of a rate, and of a share of the events. Under it lie the slow denormal numbers.
_LEAST = 1e-200


class Slices(NamedTuple):
    """Cells in order of their slice. A count is taken as at most `slope` * rate + `allowance`."""

    coords: Indices  # by cell and mode, and then LANES more cells
    counts: Doubles
    first_cells: Integers  # by slice
    axis: int
    slope: float
    allowance: float


@inlined
def _build(
    slices: Slices, table: Reals, first_rows: Integers, width: int, cell: int, tile: Doubles
) -> None:
    order = len(first_rows) - 1
    for column in range(0, width, CHUNK):
        block = full(table, 1.0, _BLOCK)
        for mode in range(order):
            if mode != slices.axis:
                offset = first_rows[mode] * width + column
                picks = slices.coords, cell * order + mode, order, width, offset
                block *= gather_rows(table, picks, LANES)
        store(tile, column * LANES, by_columns(block))


@inlined
def _update(
    slices: Slices, begin: int, end: int, products: Doubles, ratios: Doubles, row: Doubles
) -> bool:
    """One pass. Returns whether the row has settled."""
    width, zeros = len(ratios) // LANES, full(row, 0.0, LANES)
    for cell in range(begin, end, LANES):
        tile, rates = (cell - begin) // LANES * width, zeros
        for r in range(len(row)):
            rates += row[r] * get(products, tile + r)
        counts = load_some(slices.counts, cell, end - cell, zeros)
        counts = minimum(counts, slices.slope * rates + slices.allowance)
        quotients = counts / maximum(rates, _LEAST)
        for r in range(len(row)):
            put(ratios, r, get(ratios, r) + quotients * get(products, tile + r))
    moved = events = 0.0
    for r in range(len(row)):
        after = row[r] * total(get(ratios, r))
        moved, events = moved + abs(after - row[r]), events + after
        row[r] = after if after > _LEAST else 0.0
        put(ratios, r, zeros)
    return moved <= _SETTLED * events


@kernel
def fold_in(
    slices: Slices,
    table: Reals,
    first_rows: Integers,
    loadings: Doubles,
    products: Doubles,
    ratios: Doubles,
) -> None:
    """Improve `loadings`, by slice and component. `ratios` holds a vector of zeros per column."""
    count, width = len(slices.first_cells) - 1, len(ratios) // LANES
    rank = len(loadings) // count
    for number in range(count):
        begin, end = slices.first_cells[number], slices.first_cells[number + 1]
        for cell in range(begin, end, LANES):
            _build(slices, table, first_rows, width, cell, products[(cell - begin) * width :])
        row = loadings[number * rank : (number + 1) * rank]
        for _ in range(_MOST_PASSES):
            if _update(slices, begin, end, products, ratios, row):
                break
