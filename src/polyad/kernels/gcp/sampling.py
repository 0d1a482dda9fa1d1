"""Uniform samples of a dense tensor, and stratified ones of a sparse one (Kolda and Hong, 2020).

Each random number is a hash of a key and the sample's place, so any thread can draw any sample.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from polyad.kernels.compiling import inlined, kernel
from polyad.kernels.packed import Indices, Integers, Reals, aligned_zeros, first_rows
from polyad.kernels.simd import LANES, prefetch
from polyad.kernels.threads import Seat, share
from polyad.tensor import DenseTensor, Observations
from polyad.tensor.arrays import Doubles

# Is this cell in a list? An exact answer in constant time, for tensors of any shape.
#
# A cell's *number* is its place in the flattened tensor, wrapped to 64 bits. A bit filter on the
# number clears nearly every other cell; a hash table of the list settles the rest. Where the filter
# has a bit for every cell, it is the whole answer.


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


# Uniform samples of a dense tensor, and stratified ones of a sparse one (Kolda and Hong, 2020).


# A search for a zero gives up after this many cells, and the weights allow for that. So a tensor
# with few zeros, or none, costs no more time and leaves the gradient unbiased.
_ATTEMPTS = 4
# How many samples ahead memory is requested.
_PREFETCHED = 64


class Source(NamedTuple):
    """What samples are drawn from."""

    coords: Indices  # of the nonzeros; none if the tensor is dense
    values: Doubles
    cells: Occupancy  # those that may not be drawn as zeros


class Sample(NamedTuple):
    """One step's cells: the nonzeros, then those drawn from all cells, then padding of weight 0."""

    rows: Indices  # by mode and sample: table rows
    counts: Reals
    weights: Reals
    numbers: Integers  # scratch: the nonzeros' places, and the other cells' numbers
    nonzeros: int
    zeros: int
    zero_weight: float


def source_of(data: Observations, stratified: bool) -> Source:
    tensor = data.tensor
    nothing = np.zeros((0, tensor.order), np.int32)
    coords = nothing if isinstance(tensor, DenseTensor) else tensor.coords
    barred = [each for each in (coords if stratified else nothing, data.missing_cells) if len(each)]
    listed = np.concatenate(barred) if len(barred) > 1 else barred[0] if barred else nothing
    flat = coords.reshape(-1)
    flat.setflags(write=False)
    cells = occupancy(listed if data.zeros else nothing, tensor.shape)
    return Source(flat, tensor.values.reshape(-1), cells)


def empty_sample(
    data: Observations, source: Source, nonzeros: int, zeros: int, dtype: DTypeLike
) -> Sample:
    tensor = data.tensor
    if isinstance(tensor, DenseTensor):
        nonzeros, zeros = 0, nonzeros + zeros
    elif not data.zeros:
        nonzeros, zeros = nonzeros + zeros, 0
    size = -(-(nonzeros + zeros) // LANES) * LANES
    # At density d, a search succeeds with chance (1 - d) (1 + d + ... + d^(attempts - 1)).
    density = len(source.cells.coords) // tensor.order / tensor.cells
    tries = sum(density**attempt for attempt in range(_ATTEMPTS))
    sample = Sample(
        rows=aligned_zeros(size * tensor.order, np.int32),
        counts=aligned_zeros(size, dtype),
        weights=aligned_zeros(size, dtype),
        numbers=aligned_zeros(size, np.int64),
        nonzeros=nonzeros,
        zeros=zeros,
        zero_weight=tensor.cells / tries / zeros if zeros else 0.0,
    )
    # Padding adds zero to a row of its own mode: another mode's may be another thread's.
    sample.rows.reshape(tensor.order, size)[:] = first_rows(tensor.shape)[:-1, None]
    sample.weights[:nonzeros] = len(source.values) / max(1, nonzeros)
    sample.weights[nonzeros : nonzeros + zeros] = sample.zero_weight
    return sample


@inlined
def mixed(key: np.uint64, counter: int) -> np.uint64:
    """The SplitMix64 sequence of Steele, Lea and Flood (2014) that starts at `key`."""
    bits = key + np.uint64(counter + 1) * GOLDEN
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def _below(bound: int, key: np.uint64, counter: int) -> np.int64:
    return np.int64(np.int64(mixed(key, counter) >> np.uint64(12)) * (bound * 2.0**-52))


# Indices below are cast to unsigned, which spares Numba's test for negative ones.


@inlined
def _draw_nonzeros(source: Source, sample: Sample, key: np.uint64, first: int, last: int) -> None:
    starts, size, values = source.cells.first_rows, len(sample.counts), source.values
    order = len(starts) - 1
    for at in range(first, last):
        sample.numbers[np.uint64(at)] = _below(len(values), key, at)
    for at in range(first, last):
        ahead = sample.numbers[np.uint64(min(at + _PREFETCHED, last - 1))]
        prefetch(values, ahead)
        prefetch(source.coords, ahead * order)
        prefetch(source.coords, ahead * order + order - 1)
        cell = sample.numbers[np.uint64(at)]
        sample.counts[np.uint64(at)] = values[np.uint64(cell)]
        for mode in range(order):
            index = source.coords[np.uint64(cell * order + mode)]
            sample.rows[np.uint64(mode * size + at)] = index + starts[mode]


@inlined
def _draw_cells(cells: Occupancy, sample: Sample, key: np.uint64, first: int, last: int) -> None:
    size, order = len(sample.counts), len(cells.first_rows) - 1
    for mode in range(order):
        start = cells.first_rows[mode]
        length = cells.first_rows[mode + 1] - start
        carried = length if mode > 0 else 0
        for at in range(first, last):
            index = _below(length, key, at * order + mode)
            sample.rows[np.uint64(mode * size + at)] = start + index
            sample.numbers[np.uint64(at)] = sample.numbers[np.uint64(at)] * carried + index


@inlined
def _replace_barred(
    cells: Occupancy, sample: Sample, key: np.uint64, first: int, last: int
) -> None:
    for at in range(first, last):
        ahead = sample.numbers[np.uint64(min(at + _PREFETCHED, last - 1))]
        prefetch(cells.filter, filter_place(cells, ahead)[0])
        weight, attempt = sample.zero_weight, 1
        while is_listed(cells, sample.numbers[np.uint64(at)], sample.rows, at, len(sample.counts)):
            if attempt == _ATTEMPTS:
                weight = 0.0
                break
            _draw_cells(cells, sample, mixed(key, -1 - attempt), at, at + 1)
            attempt += 1
        sample.weights[np.uint64(at)] = weight


@inlined
def _look_up_values(values: Doubles, sample: Sample, first: int, last: int) -> None:
    for at in range(first, last):
        prefetch(values, sample.numbers[np.uint64(min(at + _PREFETCHED, last - 1))])
        sample.counts[np.uint64(at)] = values[np.uint64(sample.numbers[np.uint64(at)])]


@inlined
def draw(seat: Seat, source: Source, sample: Sample, key: np.uint64) -> None:
    """Draw this member's share of a sample."""
    first, last = share(seat, sample.nonzeros)
    _draw_nonzeros(source, sample, key, first, last)
    first, last = share(seat, sample.zeros)
    first, last = first + sample.nonzeros, last + sample.nonzeros
    _draw_cells(source.cells, sample, key, first, last)
    if len(source.coords) == 0:
        _look_up_values(source.values, sample, first, last)
    elif len(source.cells.coords) > 0:
        _replace_barred(source.cells, sample, key, first, last)
