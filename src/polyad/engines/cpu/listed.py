"""Passes over a list of cells."""

import numpy as np

from polyad.engines.cpu.formula import Formula
from polyad.engines.cpu.team import Team
from polyad.engines.protocol import Factors
from polyad.kernels import sheets
from polyad.kernels.packed import Doubles, Indices, aligned_empty, aligned_zeros, first_rows, padded
from polyad.kernels.shuffles import CHUNK
from polyad.kernels.threads import Seat
from polyad.kernels.vector import LANES


class Listed:
    """Cells and their data. Methods keep nothing, so starts may share it."""

    def __init__(self, coords: Indices, data: Doubles | float, shape: tuple[int, ...]) -> None:
        self._count, self._starts = len(coords), first_rows(shape)
        size = -(-len(coords) // LANES) * LANES
        self._rows = aligned_zeros(len(shape) * size, np.int32)
        for rows, column, start in zip(
            self._rows.reshape(-1, size), coords.T, self._starts, strict=False
        ):
            rows[: len(column)] = column
            rows += start
        self.data = aligned_zeros(size, np.float64)
        self.data[: len(coords)] = data

    def ones(self) -> Doubles:
        return (np.arange(len(self.data)) < self._count).astype(np.float64)

    def values(self, team: Team, factors: Factors) -> Doubles:
        return self._values(team, self.sheets(factors), len(factors[0]))[: self._count]

    def sweep(
        self, team: Team, factors: Factors, formula: Formula, multipliers: Factors | None
    ) -> tuple[float, Factors]:
        """Sum a formula's terms, and contract its results with `multipliers` in every mode."""
        tables = self.sheets(factors)
        values = self._values(team, tables, len(factors[0]))
        total = formula.apply(self.data[: self._count], values[: self._count])
        if multipliers is None:
            return total, []
        values[self._count :] = 0
        tables = tables if multipliers is factors else self.sheets(multipliers)
        return total, self.contract(team, values, tables, len(multipliers[0]), range(len(factors)))

    def sheets(self, factors: Factors) -> Doubles:
        tables = aligned_zeros(padded(len(factors[0])) * int(self._starts[-1]), np.float64)
        for axis, factor in enumerate(factors):
            self.update(tables, axis, factor)
        return tables

    def update(self, tables: Doubles, axis: int, factor: Doubles) -> None:
        sheets.copy_sheets(factor.reshape(-1), tables, len(factor), self._starts[axis], True)

    def contract(
        self, team: Team, weights: Doubles, tables: Doubles, rank: int, axes: range
    ) -> Factors:
        starts, count = self._starts, padded(rank) // CHUNK
        sums = aligned_empty(len(tables), np.float64)
        sums.reshape(count, -1, CHUNK)[:, starts[axes.start] : starts[axes.stop]] = 0

        def job(seat: Seat) -> None:
            scratch = sheets.product_scratch(len(starts) - 1, np.float64)
            arrays = self._rows, weights, tables, sums, scratch
            sheets.contract(seat, *arrays, count, axes.start, len(axes))

        team.run(job)
        results = [np.empty((rank, starts[axis + 1] - starts[axis])) for axis in axes]
        for axis, result in zip(axes, results, strict=True):
            sheets.copy_sheets(result.reshape(-1), sums, rank, starts[axis], False)
        return results

    def _values(self, team: Team, tables: Doubles, rank: int) -> Doubles:
        values, count = aligned_empty(len(self.data), np.float64), padded(rank) // CHUNK
        team.run(lambda seat: sheets.values_at(seat, self._rows, tables, count, values))
        return values
