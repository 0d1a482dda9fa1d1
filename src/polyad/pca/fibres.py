"""A dense tensor in bytes, contracted with many vectors at once.

The tensor is a list of fibres, each with a scale of its own. Fibres that differ only in the last
of their other indices form a *run*. All modes index one stacked vector, and lanes hold chains.
The kernel takes the gradient of sum(fibre . x times x at the fibre's indices), with the first
`x` held fixed.
"""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import config
from numpy.typing import NDArray

from polyad import checks
from polyad.backends.team import Team
from polyad.kernels.compiling import inlined, kernel
from polyad.kernels.packed import aligned_zeros
from polyad.kernels.simd import (
    FEATURES,
    LANES,
    Lowering,
    Vector,
    VectorType,
    absolute,
    call,
    full,
    join,
    load,
    maximum,
    operation,
    shuffle,
    split,
    store,
)
from polyad.kernels.threads import Seat, arrive, claim, enter, leave, wait_for_arrivals

# Dot products of bytes, which processors take four times faster than those of floats.


_WORD = ir.IntType(32)
_WORDS = ir.VectorType(_WORD, LANES)
_BITS = 32 * LANES
_DOT_PRODUCT = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @dot(<16 x i8> %a, <16 x i8> %b) {
  %x = sext <16 x i8> %a to <16 x i32>
  %y = sext <16 x i8> %b to <16 x i32>
  %products = mul <16 x i32> %x, %y
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}
"""


def _as(builder: Any, value: Any, bits: int) -> Any:
    return builder.bitcast(value, ir.VectorType(ir.IntType(bits), _BITS // bits))


def _fused(builder: Any, sums: Any, small: Any, signed: Any) -> Any:
    return call(builder, f"llvm.x86.avx512.vpdpbusd.{_BITS}", _WORDS, sums, small, signed)


def _in_pairs(builder: Any, sums: Any, small: Any, signed: Any) -> Any:
    halves = ir.VectorType(ir.IntType(16), 2 * LANES)
    first, second = {
        8: ("avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
        16: ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
    }[LANES]
    pairs = call(
        builder, f"llvm.x86.{first}", halves, _as(builder, small, 8), _as(builder, signed, 8)
    )
    ones = halves([1] * halves.count)
    return builder.add(sums, call(builder, f"llvm.x86.{second}", _WORDS, pairs, ones))


def _by_neon(builder: Any, sums: Any, small: Any, signed: Any) -> Any:
    """SDOT takes both sides as signed, which the small bytes allow."""
    words, octets = ir.VectorType(_WORD, 4), ir.VectorType(ir.IntType(8), 16)
    quarters = zip(*(split(builder, each, 4) for each in (sums, small, signed)), strict=True)
    results = []
    for before, *sides in quarters:
        as_bytes = (builder.bitcast(side, octets) for side in sides)
        results.append(
            call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", words, before, *as_bytes)
        )
    return join(builder, results)


def _one_by_one(builder: Any, sums: Any, small: Any, signed: Any) -> Any:
    def byte(words: Any, place: int) -> Any:
        on_top = builder.shl(words, _WORDS([24 - 8 * place] * LANES))
        return builder.ashr(on_top, _WORDS([24] * LANES))

    for place in range(4):
        sums = builder.add(sums, builder.mul(byte(small, place), byte(signed, place)))
    return sums


def _has_sdot() -> bool:
    """LLVM does not list this feature of an ARM host, but infers it from the processor's name."""
    triple = binding.get_process_triple()
    if not triple.startswith(("aarch64", "arm64")):
        return False
    machine = binding.Target.from_triple(triple).create_target_machine(
        config.CPU_NAME or binding.get_host_cpu_name(), FEATURES
    )
    return "sdot" in machine.emit_assembly(binding.parse_assembly(_DOT_PRODUCT))


if "+avx512vnni" in FEATURES or (LANES == 8 and "+avxvnni" in FEATURES):
    _add_dots = _fused
elif ("+avx512bw" if LANES == 16 else "+avx2") in FEATURES:
    _add_dots = _in_pairs
elif _has_sdot():
    _add_dots = _by_neon
else:
    _add_dots = _one_by_one


@operation
def add_byte_products(sums: Any, small: Any, signed: Any) -> tuple[Any, Lowering]:
    """Add to `sums[i, j]` the dot product of the four bytes in `signed[i]` and in `small[j]`.

    Bytes of `small` lie in 0 to 127, so that the sum of two products fits in 16 bits.
    """

    def emit(_: Any, builder: Any, before: Any, columns: Any, rows: Any) -> Any:
        parts = iter(split(builder, before, LANES))
        after = [
            _add_dots(builder, next(parts), column, shuffle(builder, rows, rows, [row] * LANES))
            for row in range(signed.size)
            for column in split(builder, columns, LANES)
        ]
        return join(builder, after)

    return sums, emit


@operation
def as_floats(whole: Any) -> tuple[Any, Lowering]:
    result = VectorType(types.float32, whole.size)
    return result, lambda context, builder, v: builder.sitofp(v, context.get_value_type(result))


@operation
def with_low_byte(words: Any, numbers: Any) -> tuple[Any, Lowering]:
    """Shift each word up by a byte, and fill the gap with a number from 0 to 127, cut whole."""

    def emit(_: Any, builder: Any, before: Any, value: Any) -> Any:
        shifted = builder.shl(before, before.type([8] * words.size))
        return builder.or_(shifted, builder.fptosi(value, before.type))

    return words, emit


# A dense tensor in bytes, contracted with many vectors at once.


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


# A dense tensor rounded to bytes, for contracting it with many vectors at once.


#: Longer fibres could overflow the 32-bit sums.
LONGEST_FIBRE = 2**17
_CHUNK_ENTRIES = 2**16
_PART_ENTRIES = 2**20
_MOST_PARTS = 32
# A kernel call does not see Ctrl-C, so it gets a fraction of a second's work.
_PRODUCTS_AT_ONCE = 2**35

Floats = NDArray[np.float32]


class ByteFibres:
    """The fibres along an array's last axis. A symmetric array keeps each distinct one once.

    `firsts` says where each axis begins in the stacked vectors, which have `size` entries.
    """

    def __init__(
        self, array: NDArray[Any], symmetric: bool, firsts: list[int], size: int, scale: float
    ) -> None:
        *heads, run, length = array.shape
        count = (
            math.comb(run + len(heads), len(heads) + 1) if symmetric else math.prod([*heads, run])
        )
        # The kernels trust these, and index with 32 bits.
        stops = [first + n for first, n in zip(firsts, array.shape, strict=True)]
        if min(firsts) < 0 or not max(stops) <= size < 2**31 or not array.size:
            raise ValueError(f"axes of {array.shape} at {firsts} do not lie in {size} entries")
        if length > LONGEST_FIBRE or (symmetric and len(set(array.shape)) > 1):
            raise ValueError(f"an array of shape {array.shape} cannot be kept as these fibres")
        width = -(-length // 4)
        checks.fits_in_memory("a search's copy of the tensor", count * (4 * width + 12))
        self._symmetric, self._scale, self._size = symmetric, scale, size
        self._prefixes = _prefixes(heads, symmetric)
        lengths = run - self._prefixes[:, -1] if symmetric else np.full(len(self._prefixes), run)
        starts = np.concatenate([[0], np.cumsum(lengths)])
        self.parts = min(_MOST_PARTS, -(-count * length // _PART_ENTRIES))
        self._fibres = Fibres(
            words=aligned_zeros(-(-count // TILE) * TILE * width, np.int32),
            scales=np.empty(count, np.float32),
            offsets=np.empty(count, np.float32),
            prefixes=np.ascontiguousarray(self._prefixes + np.array(firsts[:-2]), np.int32),
            run_starts=starts,
            part_starts=np.searchsorted(starts, np.linspace(0, count, self.parts + 1)),
            run_stop=firsts[-2] + run,
            first=firsts[-1],
            length=length,
        )
        self._most_chains = GROUP * max(1, _PRODUCTS_AT_ONCE // (count * length * GROUP))
        self._spaces: dict[int, Workspace] = {}
        self._round(array)

    def pulls(self, vectors: Floats, team: Team) -> Floats:
        """For each column, the gradient along every axis but the last; one row per index."""
        size, chains = vectors.shape
        if size != self._size or not chains or chains % GROUP or vectors.dtype != np.float32:
            raise ValueError(f"expected {self._size} x (a multiple of {GROUP}) single floats")
        if chains > (step := self._most_chains):
            starts = range(0, chains, step)
            return np.hstack([self.pulls(vectors[:, at : at + step], team) for at in starts])
        for member in range(len(self._spaces), team.members):
            self._spaces[member] = self._workspace()
        parts = np.empty((self.parts, size, chains), np.float32)
        inputs = self._fibres, np.ascontiguousarray(vectors).ravel(), parts.ravel()
        team.run(lambda seat: contract(seat, *inputs, self._spaces[seat.member]), queues=1)
        total: Floats = parts.sum(axis=0) if self.parts > 1 else parts[0]
        return total

    def gram(self, team: Team) -> Floats:
        """The sum of f f^T over all fibres f, up to a positive factor."""
        fibres = self._fibres
        tiles = fibres.words.reshape(-1, -(-fibres.length // 4), TILE)
        chunks = list(self._chunks(max(_CHUNK_ENTRIES, 4 * fibres.length**2)))

        def of_part(part: int) -> Floats:
            gram = np.zeros((fibres.length, fibres.length), np.float32)
            for chunk in chunks[part :: self.parts]:
                own = tiles[chunk.start // TILE : -(-chunk.stop // TILE)]
                rows = own.transpose(0, 2, 1).copy().reshape(-1, tiles.shape[1]).view(np.int8)
                weights = fibres.scales[chunk] / np.sqrt(self._copies(self._indices(chunk)))
                block = rows[: len(weights), : fibres.length] * weights[:, None]
                gram += block.T @ block
            return gram

        return reduce(np.add, team.map(of_part, range(min(self.parts, len(chunks)))))

    def _round(self, array: NDArray[Any]) -> None:
        rounded = np.zeros(-(-self._fibres.length // 4) * 4, np.int8)
        for chunk in self._chunks(_CHUNK_ENTRIES):
            indices = self._indices(chunk)
            self._fibres.scales[chunk] = self._copies(indices) * self._scale
            entries = np.ascontiguousarray(array[indices], np.float32)
            round_fibres(entries, chunk.start, self._fibres, rounded)

    def _chunks(self, entries: int) -> Iterator[slice]:
        count = len(self._fibres.scales)
        step = TILE * max(1, entries // (TILE * self._fibres.length))
        return (slice(start, min(count, start + step)) for start in range(0, count, step))

    def _indices(self, chunk: slice) -> tuple[NDArray[np.int64], ...]:
        numbers, starts = np.arange(chunk.start, chunk.stop), self._fibres.run_starts
        runs = np.searchsorted(starts, numbers, side="right") - 1
        last = numbers - starts[runs] + (self._prefixes[runs, -1] if self._symmetric else 0)
        return *self._prefixes[runs].T, last

    def _copies(self, indices: tuple[NDArray[np.int64], ...]) -> Floats:
        """How many fibres of the array each kept one stands for."""
        copies = np.ones(len(indices[0]), np.float32)
        repeats = np.ones_like(copies)
        for axis in range(1, len(indices) if self._symmetric else 0):
            repeats = np.where(indices[axis] == indices[axis - 1], repeats + 1, 1)
            copies *= (axis + 1) / repeats
        return copies

    def _workspace(self) -> Workspace:
        return Workspace(
            vectors=aligned_zeros((self._size + 3) * GROUP, np.float32),
            words=aligned_zeros(-(-self._fibres.length // 4) * GROUP, np.int32),
            products=aligned_zeros(TILE * GROUP, np.float32),
            pulls=aligned_zeros(self._size * GROUP, np.float32),
        )


def _prefixes(sizes: list[int], only_sorted: bool) -> NDArray[np.int64]:
    indices = np.indices(sizes).reshape(len(sizes), math.prod(sizes)).T
    return indices[(np.diff(indices) >= 0).all(axis=1)] if only_sorted else indices
