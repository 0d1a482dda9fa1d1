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


def khatri_rao(factors: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Of matrices with a *row* for each component."""
    return reduce(lambda a, b: (a[:, :, None] * b[:, None, :]).reshape(len(a), -1), factors)


@lru_cache
def split_of(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """How many first modes make the rows of a squarish unfolding; and its rows and columns."""
    splits = [(at, math.prod(shape[:at]), math.prod(shape[at:])) for at in range(1, len(shape))]
    # Short rows keep a block of them in the cache.
    return min(splits, key=lambda split: split[1] + 4 * split[2])


def unit_columns(
    weights: Doubles, factors: Iterable[Doubles], norm: int
) -> tuple[Doubles, list[Doubles]]:
    """`Model.normalised` on bare arrays, whose order in memory it keeps."""
    units = []
    for factor in factors:
        lengths = np.einsum("ir->r", abs(factor)) if norm == 1 else column_lengths(factor)
        units.append(factor / np.where(lengths > 0, lengths, 1))
        units[-1][:, lengths == 0] = len(factor) ** (-1 / norm)
        weights = weights * lengths
    return weights, units


def column_lengths(factor: Doubles) -> Doubles:
    return np.asarray(np.sqrt(np.einsum("ir,ir->r", factor, factor)))
