"""Passes over a list of cells."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyad.engines.cpu.formula import Formula
from polyad.engines.cpu.team import Team
from polyad.engines.protocol import Factors
from polyad.kernels import sheets
from polyad.kernels.packed import Indices, aligned_empty, aligned_zeros, first_rows, padded
from polyad.kernels.shuffles import CHUNK
from polyad.kernels.vector import LANES
from polyad.tensor.arrays import Doubles


class Bench:
    """One start's team, and the buffers that it holds factors in."""

    def __init__(self, team: Team, shape: tuple[int, ...]) -> None:
        self.team, self._shape = team, shape
        self.scratch = [sheets.product_scratch(len(shape), np.float64) for _ in range(team.members)]
        self.sheets = sheets.Sheets(np.zeros(0), np.zeros(0), first_rows(shape), 0)

    def load(self, factors: Factors, axes: Iterable[int]) -> None:
        """Take in some factors. The others stay, if the rank is what it was."""
        if (rank := len(factors[0])) != self.sheets.rank:
            tables, sums = (
                aligned_zeros(padded(rank) * sum(self._shape), np.float64) for _ in range(2)
            )
            self.sheets = self.sheets._replace(tables=tables, sums=sums, rank=rank)
        for axis in axes:
            if factors[axis].shape != (rank, self._shape[axis]):  # Kernels check no bounds.
                raise ValueError(f"factor {axis} must have the shape {rank, self._shape[axis]}")
            sheets.fill(self.sheets, axis, factors[axis].ravel(), self.scratch[0])


class Listed:
    """Cells and their data. Methods keep nothing, so starts may share it.

    Each lane gets its own stretch of the cells: neighbours would add to the same row, and stall.
    """

    def __init__(self, coords: Indices, data: Doubles | float, shape: tuple[int, ...]) -> None:
        self._count, self._starts = len(coords), first_rows(shape).tolist()
        size = -(-len(coords) // LANES) * LANES
        self._rows = aligned_zeros(len(shape) * size, np.int32)
        modes = zip(self._rows.reshape(-1, size), coords.T, self._starts, strict=False)
        for rows, column, start in modes:
            _transpose(column, rows, LANES, len(coords) // LANES)
            rows += start
        self.data = aligned_zeros(size, np.float64)
        _transpose(np.broadcast_to(data, len(coords)), self.data, LANES, len(coords) // LANES)

    def __sizeof__(self) -> int:
        """A cluster's workers go by this in choosing what to spill to disk."""
        return self._rows.nbytes + self.data.nbytes

    def ones(self) -> Doubles:
        return (np.arange(len(self.data)) < self._count).astype(np.float64)

    def values(self, bench: Bench, factors: Factors) -> Doubles:
        """The model's, in the order of the cells as they were given."""
        dealt = self._values(bench, factors)[: self._count]
        _transpose(dealt, values := np.empty(self._count), self._count // LANES, LANES)
        return values

    def sweep(
        self,
        bench: Bench,
        factors: Factors,
        formula: Formula,
        multipliers: Factors | None,
        axes: range | None = None,
    ) -> tuple[float, Factors]:
        """Sum a formula's terms, and contract its results with `multipliers` in `axes` or all."""
        values = self._values(bench, factors)
        total = formula.apply(self.data[: self._count], values[: self._count])
        if multipliers is None:
            return total, []
        values[self._count :] = 0
        if multipliers is not factors:
            bench.load(multipliers, range(len(factors)))
        return total, self.contract(bench, values, axes or range(len(factors)))

    def contract(self, bench: Bench, weights: Doubles, axes: range) -> Factors:
        """With the factors that the bench holds."""
        held, modes = bench.sheets, (axes.start, axes.stop)
        ends = [held.rank * (end - self._starts[axes.start]) for end in self._starts]
        results, scratch = np.empty(ends[axes.stop]), bench.scratch
        bench.team.run(
            lambda seat: sheets.contract(
                seat, self._rows, weights, held, scratch[seat.member], modes, results
            )
        )
        return [results[ends[axis] : ends[axis + 1]].reshape(held.rank, -1) for axis in axes]

    def _values(self, bench: Bench, factors: Factors) -> Doubles:
        bench.load(factors, range(len(factors)))
        values, count = aligned_empty(len(self.data), np.float64), padded(len(factors[0])) // CHUNK
        tables = bench.sheets.tables
        bench.team.run(lambda seat: sheets.values_at(seat, self._rows, tables, count, values))
        return values


def _transpose(source: NDArray[Any], target: NDArray[Any], rows: int, columns: int) -> None:
    """Copy a flat matrix by columns, and whatever follows it as it is."""
    whole = rows * columns
    target[:whole].reshape(columns, rows)[:] = source[:whole].reshape(rows, columns).T
    target[whole : len(source)] = source[whole:]
