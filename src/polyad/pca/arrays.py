"""Work on dense arrays, a slab at a time: slabs stay in the cache, and Ctrl-C gets in between."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from polyad.pca.threads import is_shared, mapped, summed

Array: TypeAlias = NDArray[np.float64]

SLAB_ENTRIES = 2**20
_CACHED_ENTRIES = 2**16
# About a fifth of a second of one core.
_PRODUCTS_AT_ONCE = 2**32
# A product with few columns is bound by reading its matrix.
_PRODUCTS_PER_READ = 8
_PRODUCTS_PER_PART, _LEAST_PART_ROWS, _MOST_PARTS = 2**22, 128, 32


def slab_rows(shape: tuple[int, ...], entries: int = SLAB_ENTRIES) -> Iterable[slice]:
    """Stretches of the first axis that hold about this many entries each."""
    step = entries // math.prod(shape[1:]) or 1
    if step >= shape[0]:
        return (slice(0, step),)
    return (slice(start, start + step) for start in range(0, shape[0], step))


def slabs(array: NDArray[Any], entries: int = SLAB_ENTRIES) -> Iterator[tuple[slice, Array]]:
    for rows in slab_rows(array.shape, entries):
        yield rows, np.ascontiguousarray(array[rows], np.float64)


def unit(vector: Array) -> Array:
    """`vector` at length 1. Where a method finds no direction at all, any will do."""
    length = math.sqrt(vector.dot(vector))
    return vector / length if length else np.full(len(vector), len(vector) ** -0.5)


def symmetrised(tensor: NDArray[Any], overwrite: bool = False) -> Array:
    """The mean over all orders of the axes, from p^2 / 2 transposes instead of p!."""
    spare = None
    for axis in range(1, tensor.ndim):
        total = np.empty(tensor.shape) if spare is None else spare
        for rows in slab_rows(tensor.shape, _CACHED_ENTRIES):
            part = total[rows]
            np.add(tensor[rows], tensor.swapaxes(0, axis)[rows], out=part, dtype=np.float64)
            for earlier in range(1, axis):
                part += tensor.swapaxes(earlier, axis)[rows]
            part /= axis + 1
        tensor, spare = total, tensor if overwrite or axis > 1 else None
    return tensor


def add_rank_one(tensor: Array, weight: float, vectors: Sequence[Array]) -> None:
    rest = reduce(np.multiply.outer, vectors[1:])
    for rows in slab_rows(tensor.shape, _CACHED_ENTRIES):
        tensor[rows] += np.multiply.outer(weight * vectors[0][rows], rest)


def matrix_product(left: Array, right: Array) -> Array:
    """`left @ right`, in parts if it is long work. The parts depend on the shapes alone."""
    if right.ndim == 1:
        return matrix_product(left, right[:, None])[:, 0]
    (rows, inner), columns = left.shape, right.shape[1]
    if columns > rows:
        return matrix_product(right.T, left.T).T
    products = rows * inner * max(columns, _PRODUCTS_PER_READ)
    # Each part reads all of `right` again, or has a result of its own.
    is_deep = inner > 4 * rows
    affordable = inner // (2 * rows) if is_deep else rows // min(4 * columns, _LEAST_PART_ROWS)
    shared = min(products // _PRODUCTS_PER_PART, affordable, _MOST_PARTS) if is_shared() else 1
    count = max(2 ** (shared.bit_length() - 1) if shared else 1, -(-products // _PRODUCTS_AT_ONCE))
    if count <= 1:
        return left @ right
    length = inner if is_deep else rows
    parts = [slice(length * at // count, length * (at + 1) // count) for at in range(count)]
    if is_deep:
        return summed(lambda part: left[:, part] @ right[part], parts, rows * columns)
    result = np.empty((rows, columns))
    for _ in mapped(lambda part: np.matmul(left[part], right, out=result[part]), parts):
        pass
    return result


def sum_of_squares(array: NDArray[Any]) -> float:
    def of_slab(rows: slice) -> float:
        slab = np.ascontiguousarray(array[rows], np.float64)
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            return float(np.vdot(slab, slab))

    return sum(mapped(of_slab, slab_rows(array.shape)))


def contracted(array: NDArray[Any], vectors: Sequence[Array], kept: Sequence[int]) -> Array:
    """Contract each mode but the `kept` with its matrix, column by column; columns last."""
    order, length, columns = array.ndim, array.shape[-1], vectors[0].shape[1]
    result = np.zeros([*(array.shape[mode] for mode in kept), columns])
    # One matrix product takes out the last such mode, and leaves little for the others.
    first = max(set(range(order)) - set(kept), default=None)

    def of_slab(rows: slice) -> Array:
        slab = np.ascontiguousarray(array[rows], np.float64)
        parts = [vectors[0][rows], *vectors[1:]]
        modes = [mode for mode in range(order) if mode != first]
        if first is None:
            partial = slab[..., None]
        elif first == order - 1:
            partial = (slab.reshape(-1, length) @ parts[first]).reshape(*slab.shape[:-1], columns)
        else:
            stack = slab.reshape(-1, slab.shape[first], math.prod(slab.shape[first + 1 :]))
            partial = stack.transpose(0, 2, 1) @ parts[first]
            partial = partial.reshape(*(slab.shape[mode] for mode in modes), columns)
        for mode in reversed([mode for mode in modes if mode not in kept]):
            left = [each for each in modes if each != mode]
            operands: list[Any] = [partial, [*modes, order], parts[mode], [mode, order]]
            partial, modes = np.einsum(*operands, [*left, order]), left
        return partial

    stretches = list(slab_rows(array.shape, SLAB_ENTRIES * length // max(length, columns)))
    for rows, partial in zip(stretches, mapped(of_slab, stretches, result.size), strict=True):
        result[rows if 0 in kept else slice(None)] += partial
    return result
