"""A model's values at listed cells, and sums of its rows' products over them (MTTKRP).

Factors are held in *sheets*: one table for each CHUNK of components. A team divides the sheets
and modes, not the cells, so members write to no common memory and any team gives the same bits.
Cells are table rows by mode and cell, padded to whole vectors.
"""

from typing import NamedTuple

from numpy.typing import DTypeLike

from polyad.kernels.compiling import inlined, kernel
from polyad.kernels.packed import Indices, Integers, Reals, aligned_empty, aligned_zeros, padded
from polyad.kernels.simd import (
    CHUNK,
    LANES,
    Vector,
    add_to_rows,
    as_rows,
    by_columns,
    by_rows,
    full,
    gather_rows,
    load,
    load_some,
    row_sums,
    store,
    store_some,
)
from polyad.kernels.threads import Seat, enter, leave, share, wait_for_team

_BLOCK = LANES * CHUNK


def to_sheets(table: Reals, rank: int) -> Reals:
    return _swap_axes(table, (-1, padded(rank) // CHUNK, CHUNK))


def to_table(sheets: Reals, rank: int) -> Reals:
    return _swap_axes(sheets, (padded(rank) // CHUNK, -1, CHUNK))


def _swap_axes(flat: Reals, shape: tuple[int, int, int]) -> Reals:
    source = flat.reshape(shape).swapaxes(0, 1)
    swapped = aligned_empty(len(flat), flat.dtype)
    swapped.reshape(source.shape)[:] = source
    return swapped


def product_scratch(order: int, dtype: DTypeLike) -> Reals:
    """One member's, by mode: the weights times the rows of all later modes."""
    return aligned_zeros(order * _BLOCK, dtype)


class Sheets(NamedTuple):
    """Factors in double precision, and room for sums of the same shape."""

    tables: Reals
    sums: Reals  # all zero between calls
    first_rows: Integers
    rank: int


@kernel
def fill(sheets: Sheets, mode: int, factor: Reals, scratch: Reals) -> None:
    """Copy a flat, transposed factor into its rows."""
    rows = len(factor) // sheets.rank
    for column in range(0, sheets.rank, CHUNK):
        origin = column * sheets.first_rows[-1] + sheets.first_rows[mode] * CHUNK
        for first in range(0, rows, LANES):
            for r in range(column, column + CHUNK):
                entries = full(factor, 0.0, LANES)
                if r < sheets.rank:
                    entries = load_some(factor, r * rows + first, rows - first, entries)
                store(scratch, (r - column) * LANES, entries)
            block = by_rows(load(scratch, 0, _BLOCK))
            store_some(sheets.tables, origin + first * CHUNK, (rows - first) * CHUNK, block)


@inlined
def _drain(sheets: Sheets, mode: int, result: Reals, scratch: Reals) -> None:
    """Move a mode's sums into a flat, transposed matrix."""
    rows, zeros = len(result) // sheets.rank, full(result, 0.0, _BLOCK)
    for column in range(0, sheets.rank, CHUNK):
        origin = column * sheets.first_rows[-1] + sheets.first_rows[mode] * CHUNK
        for first in range(0, rows, LANES):
            at, left = origin + first * CHUNK, (rows - first) * CHUNK
            store(scratch, 0, by_columns(load_some(sheets.sums, at, left, zeros)))
            store_some(sheets.sums, at, left, zeros)
            for r in range(column, min(sheets.rank, column + CHUNK)):
                entries = load(scratch, (r - column) * LANES, LANES)
                store_some(result, r * rows + first, rows - first, entries)


@inlined
def sheet_values(rows: Indices, size: int, tables: Reals, origin: int, at: int) -> Vector:
    """One sheet's part of the model's values at a vector of cells."""
    product = gather_rows(tables, (rows, at, 1, CHUNK, origin), LANES)
    for later in range(at + size, len(rows), size):
        product *= gather_rows(tables, (rows, later, 1, CHUNK, origin), LANES)
    return row_sums(product, LANES)


@kernel
def values_at(seat: Seat, rows: Indices, tables: Reals, sheets: int, values: Reals) -> None:
    float_mode = enter(seat)
    first, last = share(seat, len(values) // LANES)
    for sheet in range(sheets):
        for at in range(first * LANES, last * LANES, LANES):
            part = sheet_values(rows, len(values), tables, sheet * (len(tables) // sheets), at)
            store(values, at, part + load(values, at, LANES) if sheet else part)
    wait_for_team(seat)
    leave(seat, float_mode)


@inlined
def add_products(
    seat: Seat,
    rows: Indices,
    weights: Reals,
    tables: Reals,
    sums: Reals,
    scratch: Reals,
    sheets: int,
    first_mode: int,
    modes: int,
) -> None:
    """For some modes, add each cell's weight times its other modes' rows to its row of `sums`."""
    size = len(weights)
    order = len(rows) // size
    first_task, last_task = share(seat, sheets * modes)
    for sheet in range(first_task // modes, -(-last_task // modes)):
        origin = sheet * (len(tables) // sheets)
        first = first_mode + max(0, first_task - sheet * modes)
        last = first_mode + min(modes, last_task - sheet * modes)
        for at in range(0, size if first < last else 0, LANES):
            later = as_rows(load(weights, at, LANES), CHUNK)
            for mode in range(order - 1, first, -1):
                if mode < last:
                    store(scratch, mode * _BLOCK, later)
                later *= gather_rows(tables, (rows, mode * size + at, 1, CHUNK, origin), LANES)
            store(scratch, first * _BLOCK, later)
            earlier = full(tables, 1.0, _BLOCK)
            for mode in range(last):
                picks = rows, mode * size + at, 1, CHUNK, origin
                if mode >= first:
                    add_to_rows(sums, picks, earlier * load(scratch, mode * _BLOCK, _BLOCK))
                if mode + 1 < last:
                    earlier *= gather_rows(tables, picks, LANES)
    wait_for_team(seat)


@kernel
def contract(
    seat: Seat,
    rows: Indices,
    weights: Reals,
    sheets: Sheets,
    scratch: Reals,
    modes: tuple[int, int],
    results: Reals,
) -> None:
    """Leave the sums for a range of modes in `results`: transposed, one after another."""
    float_mode, (first, last), starts = enter(seat), modes, sheets.first_rows
    count = -(-sheets.rank // CHUNK)
    add_products(
        seat, rows, weights, sheets.tables, sheets.sums, scratch, count, first, last - first
    )
    for mode in range(first, last if seat.member == 0 else first):
        begin, end = starts[mode] - starts[first], starts[mode + 1] - starts[first]
        _drain(sheets, mode, results[begin * sheets.rank : end * sheets.rank], scratch)
    leave(seat, float_mode)
