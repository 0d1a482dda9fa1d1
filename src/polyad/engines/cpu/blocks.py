"""Passes over every cell, by BLAS.

The tensor is seen as a matrix: its first modes are the rows, and the rest the columns. Two
products with that matrix then give the contractions of all modes.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import TypeVar

import numpy as np

from polyad.engines.cpu.formula import Formula
from polyad.engines.cpu.team import Team
from polyad.engines.protocol import Factors
from polyad.kernels.packed import Reals
from polyad.tensor import DenseTensor, Observations
from polyad.tensor.arrays import Doubles
from polyad.tensor.sparse import sort_keys
from polyad.tensor.unfolding import khatri_rao, split_of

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
    if len(data.gaps):
        lists.append((sort_keys(data.gaps, tensor.shape), np.full(len(data.gaps), np.nan)))

    def stretch(first: int, last: int) -> Doubles:
        cells = np.full(last - first, np.nan if data.only_entries else 0.0)
        for places, values in lists:
            begin, end = np.searchsorted(places, (first, last))
            cells[places[begin:end] - first] = values[begin:end]
        return cells

    if 8 * tensor.cells < tensor.coords.nbytes + tensor.values.nbytes:
        return _reader(Observations(DenseTensor(stretch(0, tensor.cells).reshape(tensor.shape))))
    return stretch
