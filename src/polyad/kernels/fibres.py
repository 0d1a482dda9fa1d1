"""A dense tensor in bytes, contracted with many vectors at once.

The tensor is a list of fibres, each with a scale of its own. Fibres that differ only in the last
of their other indices form a *run*. All modes index one stacked vector, and lanes hold chains.
The kernel takes the gradient of sum(fibre . x times x at the fibre's indices), with the first
`x` held fixed.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyad.kernels.bytes import add_byte_products, as_floats, with_low_byte
from polyad.kernels.compiling import inlined, kernel
from polyad.kernels.memory import load, store
from polyad.kernels.threads import Seat, arrive, claim, enter, leave, wait_for_arrivals
from polyad.kernels.vector import LANES, Vector, absolute, full, maximum

#: Chains that advance together, and fibres: their sums fill half of the registers.
GROUP = 2 * LANES
TILE = LANES // 2
_SUMS = GROUP * TILE
# Added to the vectors' bytes, which must not be negative.
_MIDDLE = 64
_SMALLEST_BITS = int(np.float32(1e-30).view(np.int32))


class Fibres(NamedTuple):
    words: NDArray[np.int32]  # four bytes each; flat (tile, word, fibre)
    scales: NDArray[np.float32]
    offsets: NDArray[np.float32]  # what _MIDDLE adds to each product
    prefixes: NDArray[np.int32]  # the indices that each run shares
    run_starts: NDArray[np.int64]
    part_starts: NDArray[np.int64]  # the runs that one thread takes at a time
    run_stop: int  # the index at which every run ends
    first: int  # the index at which every fibre begins
    length: int


class Workspace(NamedTuple):
    vectors: NDArray[np.float32]  # flat (index, lane), with three spare indices
    words: NDArray[np.int32]
    products: NDArray[np.float32]  # of one tile
    pulls: NDArray[np.float32]


@kernel
def round_fibres(
    entries: NDArray[np.float32], first: int, fibres: Fibres, rounded: NDArray[np.int8]
) -> None:
    """Store the rows of `entries` as the fibres from `first` on, and multiply their scales in.

    `rounded` has room for one fibre, and zeros to fill its last word.
    """
    width = len(rounded) // 4
    # Positive floats sort as their bits do, and a maximum of integers vectorises.
    bits, words = entries.view(np.int32), rounded.view(np.int32)
    for row in range(len(entries)):
        largest = np.int32(_SMALLEST_BITS)
        for place in range(entries.shape[1]):
            largest = max(largest, np.int32(bits[row, place] & 0x7FFFFFFF))
        gain, total = np.float32(127) / np.int32(largest).view(np.float32), np.int64(0)
        for place in range(entries.shape[1]):
            rounded[place] = whole = np.int32(np.rint(entries[row, place] * gain))
            total += whole
        fibre = first + row
        for word in range(width):
            fibres.words[(fibre // TILE * width + word) * TILE + fibre % TILE] = words[word]
        fibres.scales[fibre] /= gain
        fibres.offsets[fibre] = _MIDDLE * total * fibres.scales[fibre]


@inlined
def _quantise(fibres: Fibres, space: Workspace) -> Vector:
    """Turn the entries that meet the fibres into bytes, and return each chain's step."""
    width = (fibres.length + 3) // 4
    largest = full(space.vectors, 1e-30, GROUP)
    for index in range(fibres.first, fibres.first + 4 * width):
        largest = maximum(absolute(load(space.vectors, index * GROUP, GROUP)), largest)
    gain = (_MIDDLE - 1) / largest
    for word in range(width):
        packed = full(space.words, 0, GROUP)
        for place in range(3, -1, -1):
            entries = load(space.vectors, (fibres.first + 4 * word + place) * GROUP, GROUP)
            packed = with_low_byte(packed, entries * gain + (_MIDDLE + 0.5))
        store(space.words, word * GROUP, packed)
    return 1 / gain


@inlined
def _multiply_tile(fibres: Fibres, tile: int, space: Workspace) -> None:
    width = (fibres.length + 3) // 4
    sums = full(space.words, 0, _SUMS)
    for word in range(width):
        rows = load(fibres.words, (tile * width + word) * TILE, TILE)
        sums = add_byte_products(sums, load(space.words, word * GROUP, GROUP), rows)
    store(space.products, 0, as_floats(sums))


@inlined
def _prefix_product(fibres: Fibres, run: int, left_out: int, space: Workspace) -> Vector:
    product = full(space.vectors, 1, GROUP)
    for leg in range(fibres.prefixes.shape[1]):
        if leg != left_out:
            product *= load(space.vectors, np.int64(fibres.prefixes[run, leg]) * GROUP, GROUP)
    return product


@inlined
def _contract_runs(fibres: Fibres, first: int, last: int, space: Workspace) -> None:
    multiplied = -1
    for run in range(first, last):
        start, end = fibres.run_starts[run], fibres.run_starts[run + 1]
        shared = _prefix_product(fibres, run, -1, space)
        along = full(space.vectors, 0, GROUP)
        for fibre in range(start, end):
            if fibre // TILE != multiplied:
                multiplied = fibre // TILE
                _multiply_tile(fibres, multiplied, space)
            product = load(space.products, fibre % TILE * GROUP, GROUP)
            product = product * fibres.scales[fibre] - fibres.offsets[fibre]
            at = (fibres.run_stop - end + fibre) * GROUP
            along += product * load(space.vectors, at, GROUP)
            store(space.pulls, at, load(space.pulls, at, GROUP) + product * shared)
        for leg in range(fibres.prefixes.shape[1]):
            at = np.int64(fibres.prefixes[run, leg]) * GROUP
            pull = along * _prefix_product(fibres, run, leg, space)
            store(space.pulls, at, load(space.pulls, at, GROUP) + pull)


@kernel
def contract(
    seat: Seat,
    fibres: Fibres,
    vectors: NDArray[np.float32],
    pulls: NDArray[np.float32],
    space: Workspace,
) -> None:
    """Fill `pulls`, flat (part, index, chain), from `vectors`, flat (index, chain)."""
    float_mode = enter(seat)
    size = len(space.pulls) // GROUP
    chains = len(vectors) // size
    groups = chains // GROUP
    while True:
        part, group = divmod(claim(seat, 0), groups)
        if part >= len(fibres.part_starts) - 1:
            break
        for index in range(size):
            entries = load(vectors, index * chains + group * GROUP, GROUP)
            store(space.vectors, index * GROUP, entries)
            store(space.pulls, index * GROUP, full(pulls, 0, GROUP))
        step = _quantise(fibres, space)
        _contract_runs(fibres, fibres.part_starts[part], fibres.part_starts[part + 1], space)
        for index in range(size):
            at = (part * size + index) * chains + group * GROUP
            store(pulls, at, load(space.pulls, index * GROUP, GROUP) * step)
        arrive(seat)
    # Waiting for the work, not the team: a helper that is late need not come at all.
    if seat.member == 0:
        wait_for_arrivals(seat, groups * (len(fibres.part_starts) - 1))
    leave(seat, float_mode)
