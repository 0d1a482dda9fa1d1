"""Names for the arrays that pass between folders, and operations on factor matrices."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

#: A row of indices for each cell.
Cells: TypeAlias = NDArray[np.int32]
Doubles: TypeAlias = NDArray[np.float64]


# A tensor seen as a matrix, whose rows are its first modes and whose columns are the rest.


def khatri_rao(factors: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Of matrices with a *row* for each component."""
    return reduce(lambda a, b: (a[:, :, None] * b[:, None, :]).reshape(len(a), -1), factors)


@lru_cache
def split_of(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """How many modes make the rows of a squarish matrix; and its rows and columns."""
    splits = [(at, math.prod(shape[:at]), math.prod(shape[at:])) for at in range(1, len(shape))]
    # Short rows keep a block of them in the cache.
    return min(splits, key=lambda split: split[1] + 4 * split[2])


# Column by column, on tall matrices with short rows.
#
# NumPy pays for each row that it steps over, so these join many rows into one.


_WIDE_ROW, _LEAST_ROWS = 512, 600


def _widened(matrix: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Most rows joined into long ones, and the few that are left."""
    rows, columns = matrix.shape
    joined = _WIDE_ROW // columns + 1
    whole = rows - rows % joined
    return matrix[:whole].reshape(-1, joined * columns), matrix[whole:]


def _is_tall(matrix: NDArray[Any]) -> bool:
    return len(matrix) > _LEAST_ROWS and matrix.flags.c_contiguous


def reduced(function: np.ufunc, matrix: NDArray[Any]) -> NDArray[Any]:
    """``function.reduce(matrix)``."""
    if _is_tall(matrix):
        wide, rest = _widened(matrix)
        matrix = np.concatenate([function.reduce(wide).reshape(-1, matrix.shape[1]), rest])
    result: NDArray[Any] = function.reduce(matrix)
    return result


def squares(matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each column's squared length."""
    if not _is_tall(matrix):
        return np.asarray(np.einsum("ir,ir->r", matrix, matrix))
    wide, rest = _widened(matrix)
    sums = np.einsum("ir,ir->r", wide, wide)
    return np.asarray(sums.reshape(-1, matrix.shape[1]).sum(axis=0) + squares(rest))


def divided(matrix: NDArray[np.float64], divisors: NDArray[np.float64]) -> NDArray[np.float64]:
    """``matrix / divisors``, in the same order in memory."""
    if not _is_tall(matrix):
        return matrix / divisors
    (wide, rest), result = _widened(matrix), np.empty(matrix.shape)
    wide_result, rest_result = _widened(result)
    np.divide(wide, np.tile(divisors, wide.shape[1] // len(divisors)), out=wide_result)
    np.divide(rest, divisors, out=rest_result)
    return result


def unit_columns(
    weights: NDArray[np.float64], factors: Iterable[NDArray[np.float64]], norm: int
) -> tuple[NDArray[np.float64], list[NDArray[np.float64]]]:
    """`Model.normalised` on bare arrays, whose order in memory it keeps."""
    units = []
    for factor in factors:
        if norm == 1:
            lengths = reduced(np.add, factor if factor.min() >= 0 else abs(factor))
        else:
            lengths = np.sqrt(squares(factor))
        if np.count_nonzero(lengths) == len(lengths):
            units.append(divided(factor, lengths))
        else:
            units.append(factor / np.where(lengths > 0, lengths, 1))
            units[-1][:, lengths == 0] = len(factor) ** (-1 / norm)
        weights = weights * lengths
    return weights, units
