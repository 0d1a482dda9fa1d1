"""Is this cell in a list? An exact answer in constant time, for tensors of any shape.

A cell's *number* is its place in the flattened tensor, wrapped to 64 bits. A bit filter on the
number clears nearly every other cell; a hash table of the list settles the rest. Where the filter
has a bit for every cell, it is the whole answer.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyad.kernels.compiling import inlined, kernel
from polyad.kernels.packed import Indices, Integers, first_rows

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FILTER_BITS_PER_CELL = 16
# An exact filter of this many bits per listed cell is no larger than a filter and a table.
_EXACT_BITS_PER_CELL = 96
_EMPTY = -1


class Occupancy(NamedTuple):
    coords: Indices
    first_rows: Integers
    filter: Integers
    shift: int  # what is cut from a hashed number to give its word
    table: Indices  # places in the list, by open addressing; empty if the filter is exact


def occupancy(coords: Indices, shape: tuple[int, ...]) -> Occupancy:
    count, total = len(coords), math.prod(shape) if len(coords) else 0
    if count >= 2**31:
        raise ValueError(f"sampling zeros needs fewer than {2**31:,} nonzeros")
    is_exact = total <= max(2**24, _EXACT_BITS_PER_CELL * count)
    places = max(7, (_FILTER_BITS_PER_CELL * count - 1).bit_length())
    cells = Occupancy(
        coords=coords.reshape(-1),
        first_rows=first_rows(shape),
        filter=np.zeros((total if is_exact else 2**places) // 64 + 1, np.int64),
        shift=70 - places,
        table=np.full(0 if is_exact else 2 * count, _EMPTY, np.int32),
    )
    cells.coords.setflags(write=False)
    _fill(cells)
    return cells


@inlined
def filter_place(cells: Occupancy, number: np.int64) -> tuple[np.int64, np.int64]:
    """The filter's word for a cell, and its bits there. Three make false alarms ten times rarer."""
    if len(cells.table) == 0:
        return number >> 6, 1 << (number & 63)
    hashed = np.uint64(number) * GOLDEN
    rest = np.int64((hashed ^ (hashed >> np.uint64(29))) * GOLDEN)
    bits = 1 << (rest >> 58 & 63) | 1 << (rest >> 52 & 63) | 1 << (rest >> 46 & 63)
    return np.int64(hashed >> np.uint64(cells.shift)), bits


@inlined
def _first_slot(cells: Occupancy, number: np.int64) -> np.int64:
    hashed = (np.uint64(number) * GOLDEN) >> np.uint64(32)
    return np.int64((hashed * np.uint64(len(cells.table))) >> np.uint64(32))


@kernel
def _fill(cells: Occupancy) -> None:
    starts = cells.first_rows
    order = len(starts) - 1
    for cell in range(len(cells.coords) // order):
        number = np.int64(0)
        for mode in range(order):
            number = number * (starts[mode + 1] - starts[mode]) + cells.coords[cell * order + mode]
        word, bits = filter_place(cells, number)
        cells.filter[word] |= bits
        if len(cells.table) > 0:
            slot = _first_slot(cells, number)
            while cells.table[slot] != _EMPTY:
                slot = slot + 1 if slot + 1 < len(cells.table) else np.int64(0)
            cells.table[slot] = cell


@inlined
def is_listed(cells: Occupancy, number: np.int64, rows: Indices, at: int, stride: int) -> bool:
    """Look up the cell with this number, whose table rows are `rows[at::stride]`."""
    word, bits = filter_place(cells, number)
    if cells.filter[np.uint64(word)] & bits != bits:
        return False
    if len(cells.table) == 0:
        return True
    order = len(cells.first_rows) - 1
    slot = _first_slot(cells, number)
    while cells.table[slot] != _EMPTY:
        differences = 0
        for mode in range(order):
            row = cells.coords[cells.table[slot] * order + mode] + cells.first_rows[mode]
            differences |= row ^ rows[at + mode * stride]
        if differences == 0:
            return True
        slot = slot + 1 if slot + 1 < len(cells.table) else np.int64(0)
    return False


def are_listed(cells: Occupancy, indices: Indices) -> NDArray[np.bool_]:
    """For cells given as a row of indices for each mode."""
    found = np.empty(indices.shape[1], np.bool_)
    _look_up(cells, (indices + cells.first_rows[:-1, None].astype(np.int32)).ravel(), found)
    return found


@kernel
def _look_up(cells: Occupancy, rows: Indices, found: NDArray[np.bool_]) -> None:
    starts = cells.first_rows
    for at in range(len(found)):
        number = np.int64(0)
        for mode in range(len(starts) - 1):
            index = rows[mode * len(found) + at] - starts[mode]
            number = number * (starts[mode + 1] - starts[mode]) + index
        found[at] = is_listed(cells, number, rows, at, len(found))
