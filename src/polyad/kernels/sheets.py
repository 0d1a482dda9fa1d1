"""A model's values at listed cells, and sums of its rows' products over them (MTTKRP).

Factors are held in *sheets*: one table for each CHUNK of components. A team divides the sheets
and modes, not the cells, so members write to no common memory and any team gives the same bits.
Cells are table rows by mode and cell, padded to whole vectors.
"""

from numpy.typing import DTypeLike

from polyad.kernels.compiling import inlined, kernel
from polyad.kernels.memory import add_to_rows, gather_rows, load, store
from polyad.kernels.packed import Indices, Reals, aligned_empty, aligned_zeros, padded
from polyad.kernels.shuffles import CHUNK, as_rows, row_sums
from polyad.kernels.threads import Seat, enter, leave, share, wait_for_team
from polyad.kernels.vector import LANES, Vector, full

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


@kernel
def copy_sheets(factor: Reals, tables: Reals, rank: int, first_row: int, filling: bool) -> None:
    """Copy a transposed factor into its rows of the sheets if `filling`, or else out of them."""
    rows, sheets = len(factor) // rank, -(-rank // CHUNK)
    for sheet in range(sheets):
        origin = sheet * (len(tables) // sheets) + first_row * CHUNK
        for first in range(0, rows, LANES):
            for r in range(sheet * CHUNK, min(rank, (sheet + 1) * CHUNK)):
                own = factor[r * rows + first : r * rows + min(rows, first + LANES)]
                column = tables[origin + first * CHUNK + r - sheet * CHUNK :]
                for row in range(len(own)):
                    if filling:
                        column[row * CHUNK] = own[row]
                    else:
                        own[row] = column[row * CHUNK]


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
    tables: Reals,
    sums: Reals,
    scratch: Reals,
    sheets: int,
    first_mode: int,
    modes: int,
) -> None:
    float_mode = enter(seat)
    add_products(seat, rows, weights, tables, sums, scratch, sheets, first_mode, modes)
    leave(seat, float_mode)
