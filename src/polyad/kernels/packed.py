"""A CP model as kernels hold it."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from polyad.kernels.simd import CHUNK
from polyad.tensor import Mode, Model
from polyad.tensor.arrays import Doubles

Reals: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.int64]
Indices: TypeAlias = NDArray[np.int32]

_CACHE_LINE = 64


class Packed(NamedTuple):
    """The model `sum_r weights[r] * prod_n table[row_n, r] / sums[n, r]`, in flat arrays.

    `table` stacks the factors' rows, each padded with zeros to a multiple of CHUNK, and ends
    with rows of zeros for padding lanes to point at. Columns are not normalised: keeping their
    `sums` instead saves a pass, and lets entries average about 1 so that products over many long
    modes stay within single precision.
    """

    table: Reals
    sums: Doubles
    weights: Doubles
    first_rows: Integers
    rank: int


def aligned_empty(size: int, dtype: DTypeLike) -> NDArray[Any]:
    """An array that starts on a cache line, so that no vector load straddles two."""
    raw = np.empty(size * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start - _CACHE_LINE].view(dtype)


def aligned_zeros(size: int, dtype: DTypeLike) -> NDArray[Any]:
    array = aligned_empty(size, dtype)
    array.fill(0)
    return array


def aligned_copy(array: NDArray[Any], dtype: DTypeLike | None = None) -> NDArray[Any]:
    copy = aligned_empty(len(array), dtype or array.dtype)
    copy[:] = array
    return copy


def padded(rank: int) -> int:
    return -(-rank // CHUNK) * CHUNK


def first_rows(shape: tuple[int, ...]) -> Integers:
    return np.array([0, *accumulate(shape)], np.int64)


def stack(factors: Sequence[Reals], dtype: DTypeLike) -> Reals:
    """The table that holds these factors."""
    rank = factors[0].shape[1]
    starts = first_rows(tuple(map(len, factors)))
    # An even number of rows fills whole vectors.
    table = aligned_zeros((int(starts[-1]) // 2 + 1) * 2 * padded(rank), dtype)
    for factor, start in zip(factors, starts, strict=False):
        table.reshape(-1, padded(rank))[start : start + len(factor), :rank] = factor
    return table


def from_table(table: Reals, starts: Integers, rank: int, width: int) -> Packed:
    """The model whose components are the plain products of the table's columns."""
    blocks = np.split(table.reshape(-1, width), starts[1:-1])
    sums = np.array([np.einsum("ir->r", rows, dtype=np.float64) for rows in blocks])
    return Packed(table, sums.reshape(-1), sums.prod(axis=0), starts, rank)


def pack(model: Model, dtype: DTypeLike) -> Packed:
    """Pack a model that has no negative entry."""
    weights, factors = model.weights, []
    for factor in model.factors:
        sums = np.einsum("ir->r", factor)
        factors.append(factor * (len(factor) / np.where(sums > 0, sums, 1)))
        weights = weights * sums
    packed = from_table(
        stack(factors, dtype), first_rows(model.shape), model.rank, padded(model.rank)
    )
    packed.weights[: model.rank] = weights
    return packed


def unpack(packed: Packed, modes: tuple[Mode, ...]) -> Model:
    """The model, with columns that sum to 1."""
    starts, rank = packed.first_rows, packed.rank
    rows = packed.table.reshape(-1, len(packed.weights))[: starts[-1], :rank]
    all_sums = packed.sums.reshape(len(modes), -1)[:, :rank]
    factors = []
    for block, sums in zip(np.split(rows, starts[1:-1]), all_sums, strict=True):
        factors.append(block / np.where(sums > 0, sums, 1))
        factors[-1][:, sums == 0] = 1 / len(block)
    return Model.of_checked(packed.weights[:rank], factors, modes)
