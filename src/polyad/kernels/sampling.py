"""Stratified and semi-stratified samples of a sparse tensor (Kolda and Hong, 2020).

Each random number is a hash of a key and the sample's place, so any thread can draw any sample.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from polyad.kernels.compiling import inlined
from polyad.kernels.memory import prefetch
from polyad.kernels.occupancy import GOLDEN, Occupancy, filter_place, is_nonzero
from polyad.kernels.packed import Doubles, Indices, Integers, Reals, aligned_zeros, first_rows
from polyad.kernels.threads import Seat, share
from polyad.kernels.vector import LANES
from polyad.tensor import SparseTensor

# A search for a zero gives up after this many cells, and the weights allow for that. So a tensor
# with few zeros, or none, costs no more time and leaves the gradient unbiased.
_ATTEMPTS = 4
# How many samples ahead memory is requested.
_PREFETCHED = 64


class Sample(NamedTuple):
    """One step's cells: the nonzeros, then the zeros, then padding of weight 0."""

    rows: Indices  # by mode and sample: table rows
    counts: Reals
    weights: Reals
    numbers: Integers  # scratch: the nonzeros' places, and the other cells' numbers
    nonzeros: int
    zeros: int
    stratified: bool
    zero_weight: float


def empty_sample(
    tensor: SparseTensor, nonzeros: int, zeros: int, stratified: bool, dtype: DTypeLike
) -> Sample:
    size = -(-(nonzeros + zeros) // LANES) * LANES
    # At density d, a search succeeds with chance (1 - d) (1 + d + ... + d^(attempts - 1)).
    density = tensor.nnz / tensor.cells
    tries = sum(density**attempt for attempt in range(_ATTEMPTS if stratified else 1))
    sample = Sample(
        rows=aligned_zeros(size * tensor.order, np.int32),
        counts=aligned_zeros(size, dtype),
        weights=aligned_zeros(size, dtype),
        numbers=aligned_zeros(size, np.int64),
        nonzeros=nonzeros,
        zeros=zeros,
        stratified=stratified,
        zero_weight=tensor.cells / tries / zeros,
    )
    # Padding adds zero to a row of its own mode: another mode's may be another thread's.
    sample.rows.reshape(tensor.order, size)[:] = first_rows(tensor.shape)[:-1, None]
    sample.weights[:nonzeros] = tensor.nnz / nonzeros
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
def _draw_nonzeros(
    cells: Occupancy, values: Doubles, sample: Sample, key: np.uint64, first: int, last: int
) -> None:
    starts, size = cells.first_rows, len(sample.counts)
    order = len(starts) - 1
    for at in range(first, last):
        sample.numbers[np.uint64(at)] = _below(len(values), key, at)
    for at in range(first, last):
        ahead = sample.numbers[np.uint64(min(at + _PREFETCHED, last - 1))]
        prefetch(values, ahead)
        prefetch(cells.coords, ahead * order)
        prefetch(cells.coords, ahead * order + order - 1)
        cell = sample.numbers[np.uint64(at)]
        sample.counts[np.uint64(at)] = values[np.uint64(cell)]
        for mode in range(order):
            index = cells.coords[np.uint64(cell * order + mode)]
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
def _replace_nonzeros(
    cells: Occupancy, sample: Sample, key: np.uint64, first: int, last: int
) -> None:
    for at in range(first, last):
        ahead = sample.numbers[np.uint64(min(at + _PREFETCHED, last - 1))]
        prefetch(cells.filter, filter_place(cells, ahead)[0])
        weight, attempt = sample.zero_weight, 1
        while is_nonzero(cells, sample.numbers[np.uint64(at)], sample.rows, at, len(sample.counts)):
            if attempt == _ATTEMPTS:
                weight = 0.0
                break
            _draw_cells(cells, sample, mixed(key, -1 - attempt), at, at + 1)
            attempt += 1
        sample.weights[np.uint64(at)] = weight


@inlined
def draw(seat: Seat, cells: Occupancy, values: Doubles, sample: Sample, key: np.uint64) -> None:
    """Draw this member's share of a sample."""
    first, last = share(seat, sample.nonzeros)
    _draw_nonzeros(cells, values, sample, key, first, last)
    first, last = share(seat, sample.zeros)
    first, last = first + sample.nonzeros, last + sample.nonzeros
    _draw_cells(cells, sample, key, first, last)
    if sample.stratified:
        _replace_nonzeros(cells, sample, key, first, last)
