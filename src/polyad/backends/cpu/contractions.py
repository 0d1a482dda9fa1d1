"""A loss at each cell and the MTTKRP of its derivative, over all cells or over a list of them."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from polyad.backends.protocol import Factors
from polyad.backends.team import Team
from polyad.kernels.gcp import formulas, mttkrp
from polyad.kernels.gcp.formulas import trace
from polyad.kernels.packed import Indices, Reals, aligned_empty, aligned_zeros, first_rows, padded
from polyad.kernels.simd import CHUNK, LANES
from polyad.losses.loss import Values
from polyad.objective.problem import Problem
from polyad.tensor import DenseTensor, Observations
from polyad.tensor.arrays import Doubles, khatri_rao, split_of
from polyad.tensor.sparse import sort_keys

Kind: TypeAlias = Literal["value", "gradient", "curvature"]

# Relative to a typical value. It keeps 0 log 0 finite, and is too small to matter otherwise.
_LEAST_VALUE = 1e-80
_STEP = 1e-5


class Formula:
    """`function(x, m)` gives a term to sum and a result for each cell."""

    def __init__(self, function: Callable[[Values, Values], tuple[Values, Values]]) -> None:
        self._function = function
        self.program = trace(function)
        self._local = threading.local()

    def apply(self, data: Reals, values: Reals) -> float:
        """Replace the flat `values` by the results, and sum the terms. NaN data gives zeros."""
        if data.shape != values.shape:  # Kernels check no bounds.
            raise ValueError("the model does not have the tensor's shape")
        if self.program is None:
            is_seen = ~np.isnan(data)
            with np.errstate(all="ignore"):
                terms, results = self._function(data[is_seen], values[is_seen])
                values[:] = 0
                values[is_seen] = results
                return float(np.sum(terms))
        if not hasattr(self._local, "registers"):
            self._local.registers = formulas.registers_for(self.program, values.dtype)
        readable = data.view()
        readable.setflags(write=False)  # One type of array, so that the kernel compiles once.
        return formulas.apply(self.program, self._local.registers, readable, values)


def loss_formula(problem: Problem, kind: Kind, own: int, zero: int) -> Formula:
    """`own` times the loss at a cell's data, plus `zero` times the loss at data of zero."""
    loss, typical = problem.loss, problem.typical

    def curvature(x: Values, m: Values) -> Values:
        reach = m if loss.nonnegative else abs(m) + typical
        slope = loss.derivative(x, m)
        measured = (loss.derivative(x, m + _STEP * reach) - slope) / (_STEP * reach)
        # Where a signed loss is flat or concave, its slope bounds a step instead.
        is_flat = not loss.nonnegative and not loss.zero_power
        return np.maximum(measured, abs(slope) / reach if is_flat else 0)

    def function(x: Values, m: Values) -> tuple[Values, Values]:
        m = np.maximum(m, _LEAST_VALUE * typical) if loss.nonnegative else m

        def combined(part: Callable[[Values, Values], Values]) -> Values:
            if not zero:
                return part(x, m)
            return zero * part(0 * x, m) + (part(x, m) if own else 0)

        if kind == "curvature":
            return 0.0, combined(curvature)
        return combined(loss.value), combined(loss.derivative) if kind == "gradient" else 0.0

    return Formula(function)


# Passes over every cell, by BLAS.
#
# The tensor is seen as a matrix: its first modes are the rows, and the rest the columns. Two
# products with that matrix then give the contractions of all modes.


Result = TypeVar("Result")

# A block of the model stays in the second cache.
_BLOCK_CELLS, _LEAST_BLOCK_ROWS = 40_000, 12
# Rows are summed in parts that do not depend on the team, so that any team gives the same bits.
_PART_CELLS, _MOST_PARTS = 250_000, 16


def _narrowed(partial: Reals, factors: Sequence[Reals], axis: int) -> Doubles:
    """Contract all of `factors` but one with a partial result that has each of their modes."""
    rank, size = factors[axis].shape
    factors = [factor.astype(partial.dtype, copy=False) for factor in factors]
    if after := factors[axis + 1 :]:
        later = khatri_rao(after)
        partial = partial.reshape(rank, -1, later.shape[1]) @ later[:, :, None]
    if before := factors[:axis]:
        partial = khatri_rao(before)[:, None, :] @ partial.reshape(rank, -1, size)
    return partial.reshape(rank, size).astype(np.float64, copy=False)


class Blocks:
    def __init__(self, data: Observations) -> None:
        self._split, self._rows, self._columns = split_of(data.tensor.shape)
        count = max(
            1, min(_MOST_PARTS, self._rows // _LEAST_BLOCK_ROWS, data.tensor.cells // _PART_CELLS)
        )
        ends = [self._rows * part // count for part in range(count + 1)]
        self._parts = [slice(*pair) for pair in pairwise(ends)]
        self._height = max(
            min(_LEAST_BLOCK_ROWS, 10**6 // self._columns + 1), _BLOCK_CELLS // self._columns
        )
        self._cells = _reader(data)

    def sweep(
        self, team: Team, factors: Factors, formula: Formula, multipliers: Factors | None
    ) -> tuple[float, Factors]:
        """Sum a formula's terms, and contract its results with `multipliers` in every mode."""
        left, right = sides = self._sides(factors)
        by_left, by_right = (
            sides if not multipliers or multipliers is factors else self._sides(multipliers)
        )
        row_sums = np.empty(by_left.shape if multipliers else 0)

        def job(part: slice) -> tuple[float, Doubles]:
            total, column_sums = 0.0, np.zeros(by_right.shape)
            for first in range(part.start, part.stop, self._height):
                rows = slice(first, min(first + self._height, part.stop))
                block = left[:, rows].T @ right
                data = self._cells(first * self._columns, rows.stop * self._columns)
                total += formula.apply(data, block.reshape(-1))
                if multipliers:
                    np.matmul(by_right, block.T, out=row_sums[:, rows])
                    column_sums += by_left[:, rows] @ block
            return total, column_sums

        totals, partials = zip(*self._each(team, job), strict=True)
        if not multipliers:
            return sum(totals), []
        halves = multipliers[: self._split], multipliers[self._split :]
        pairs = zip((row_sums, reduce(np.add, partials)), halves, strict=True)
        return sum(totals), [_narrowed(s, half, at) for s, half in pairs for at in range(len(half))]

    def contractions(
        self, team: Team, array: Reals, factors: Factors, axes: list[int]
    ) -> Iterator[Doubles]:
        """An array's MTTKRP for each of the rising `axes`, with `factors` as they are by then."""
        matrix, split = array.reshape(self._rows, self._columns), self._split
        if axes[0] < split:
            right = khatri_rao([each.astype(array.dtype, copy=False) for each in factors[split:]])
            partial = np.empty((len(right), self._rows), array.dtype)
            self._each(team, lambda rows: np.matmul(right, matrix[rows].T, out=partial[:, rows]))
            yield from (_narrowed(partial, factors[:split], at) for at in axes if at < split)
        if axes[-1] >= split:
            left = khatri_rao([each.astype(array.dtype, copy=False) for each in factors[:split]])
            partial = reduce(np.add, self._each(team, lambda rows: left[:, rows] @ matrix[rows]))
            for axis in axes:
                if axis >= split:
                    yield _narrowed(partial, factors[split:], axis - split)

    def _sides(self, factors: Factors) -> tuple[Reals, Reals]:
        return khatri_rao(factors[: self._split]), khatri_rao(factors[self._split :])

    def _each(self, team: Team, job: Callable[[slice], Result]) -> list[Result]:
        if len(self._parts) == 1:
            return [job(self._parts[0])]
        # Other threads do not share the caller's wish to let overflows show in the result.
        return team.map(np.errstate(all="ignore")(job), self._parts)


def _reader(data: Observations) -> Callable[[int, int], Doubles]:
    """A function for a stretch of the flattened tensor. A sparse one is dense only that far,
    unless its list is the larger.
    """
    tensor = data.tensor
    if isinstance(tensor, DenseTensor):
        flat = tensor.values.reshape(-1)
        return lambda first, last: flat[first:last]
    lists = [(sort_keys(tensor.coords, tensor.shape), tensor.values)]
    if len(data.missing_cells):
        lists.append(
            (sort_keys(data.missing_cells, tensor.shape), np.full(len(data.missing_cells), np.nan))
        )

    def stretch(first: int, last: int) -> Doubles:
        cells = np.full(last - first, np.nan if data.only_entries else 0.0)
        for places, values in lists:
            begin, end = np.searchsorted(places, (first, last))
            cells[places[begin:end] - first] = values[begin:end]
        return cells

    if 8 * tensor.cells < tensor.coords.nbytes + tensor.values.nbytes:
        return _reader(Observations(DenseTensor(stretch(0, tensor.cells).reshape(tensor.shape))))
    return stretch


# Passes over a list of cells.


class SheetBuffers:
    """One start's team, and the buffers that it holds factors in."""

    def __init__(self, team: Team, shape: tuple[int, ...]) -> None:
        self.team, self._shape = team, shape
        self.scratch = [mttkrp.product_scratch(len(shape), np.float64) for _ in range(team.members)]
        self.sheets = mttkrp.Sheets(np.zeros(0), np.zeros(0), first_rows(shape), 0)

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
            mttkrp.fill(self.sheets, axis, factors[axis].ravel(), self.scratch[0])


class CellList:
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

    def values(self, buffers: SheetBuffers, factors: Factors) -> Doubles:
        """The model's, in the order of the cells as they were given."""
        dealt = self._values(buffers, factors)[: self._count]
        _transpose(dealt, values := np.empty(self._count), self._count // LANES, LANES)
        return values

    def sweep(
        self,
        buffers: SheetBuffers,
        factors: Factors,
        formula: Formula,
        multipliers: Factors | None,
        axes: range | None = None,
    ) -> tuple[float, Factors]:
        """Sum a formula's terms, and contract its results with `multipliers` in `axes` or all."""
        values = self._values(buffers, factors)
        total = formula.apply(self.data[: self._count], values[: self._count])
        if multipliers is None:
            return total, []
        values[self._count :] = 0
        if multipliers is not factors:
            buffers.load(multipliers, range(len(factors)))
        return total, self.contract(buffers, values, axes or range(len(factors)))

    def contract(self, buffers: SheetBuffers, weights: Doubles, axes: range) -> Factors:
        """With the factors that the buffers hold."""
        held, modes = buffers.sheets, (axes.start, axes.stop)
        ends = [held.rank * (end - self._starts[axes.start]) for end in self._starts]
        results, scratch = np.empty(ends[axes.stop]), buffers.scratch
        buffers.team.run(
            lambda seat: mttkrp.contract(
                seat, self._rows, weights, held, scratch[seat.member], modes, results
            )
        )
        return [results[ends[axis] : ends[axis + 1]].reshape(held.rank, -1) for axis in axes]

    def _values(self, buffers: SheetBuffers, factors: Factors) -> Doubles:
        buffers.load(factors, range(len(factors)))
        values, count = aligned_empty(len(self.data), np.float64), padded(len(factors[0])) // CHUNK
        tables = buffers.sheets.tables
        buffers.team.run(lambda seat: mttkrp.values_at(seat, self._rows, tables, count, values))
        return values


def _transpose(source: NDArray[Any], target: NDArray[Any], rows: int, columns: int) -> None:
    """Copy a flat matrix by columns, and whatever follows it as it is."""
    whole = rows * columns
    target[:whole].reshape(columns, rows)[:] = source[:whole].reshape(rows, columns).T
    target[whole : len(source)] = source[whole:]
