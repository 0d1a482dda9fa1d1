"""A dense tensor rounded to bytes, for contracting it with many vectors at once."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyad import checks
from polyad.engines.cpu.team import Team
from polyad.kernels.fibres import GROUP, TILE, Fibres, Workspace, contract, round_fibres
from polyad.kernels.packed import aligned_zeros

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
