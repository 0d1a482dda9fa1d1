"""Checks of the arguments that the functions of tensor PCA share."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyad import checks
from polyad.pca.linalg import Array, slabs, unit
from polyad.tensor import SparseTensor

MAX_ORDER = 12
MAX_SIZE = 10**12
_NOISES = "symmetric", "independent"


def checked_n(n: object, name: str = "n", least: int = 1) -> int:
    return checks.whole_number(name, n, least, MAX_SIZE)


def checked_order(order: object) -> int:
    return checks.whole_number("order", order, 2, MAX_ORDER)


def checked_strength(strength: object, name: str = "lam") -> float:
    return checks.real_number(name, strength, "(-inf, inf)")


def checked_failure(failure: object) -> float:
    return checks.real_number("failure", failure, "[1e-300, 1)")


def checked_float(what: str, number: int) -> float:
    if abs(number) > sys.float_info.max:
        raise ValueError(f"{what} is too large for a float")
    return float(number)


def is_independent(noise: object) -> bool:
    checks.one_of("noise", noise, _NOISES)
    return noise == "independent"


def checked_direction(name: str, vector: object) -> Array:
    array = _within_memory(name, checks.real_array(name, vector)).astype(np.float64)
    if array.ndim != 1 or not np.isfinite(array).all() or not array.any():
        raise ValueError(f"{name} must be a vector of finite numbers that are not all zero")
    return unit(array / np.abs(array).max())


def checked_tensor(tensor: object) -> NDArray[Any]:
    """Its type and shape. No entry is read."""
    array = checks.real_array(
        "the tensor", tensor.to_dense() if isinstance(tensor, SparseTensor) else tensor
    )
    if not 2 <= array.ndim <= MAX_ORDER or not array.size:
        raise ValueError(
            f"the tensor must have 2 to {MAX_ORDER} modes, none of them empty, "
            f"not the shape {array.shape}"
        )
    return _within_memory("a tensor", array)


def check_equal_modes(shape: tuple[int, ...]) -> None:
    if len(set(shape)) > 1:
        raise ValueError(f"one vector for all modes needs modes of one size, not the shape {shape}")


def largest_entry(array: NDArray[Any]) -> float:
    """In absolute value. An entry that is not finite is refused by its place."""
    largest = 0.0
    for rows, slab in slabs(array):
        if not (finite := np.isfinite(slab)).all():
            first, *others = np.argwhere(~finite)[0].tolist()
            kind = "NaN" if np.isnan(slab[(first, *others)]) else "infinite"
            raise ValueError(f"the tensor's entry {(rows.start + first, *others)} is {kind}")
        largest = max(largest, float(np.abs(slab).max()))
    return largest


def in_double_precision(array: NDArray[Any]) -> Array:
    if array.dtype != np.float64:
        checks.fits_in_memory("a double-precision copy of the tensor", 8 * array.size)
    return np.asarray(array, np.float64)


def _within_memory(name: str, array: NDArray[Any]) -> NDArray[Any]:
    # A broadcast view may claim any size; a mapped file has at least its entries on disk.
    if 0 in array.strides:
        checks.fits_in_memory(f"{name} of shape {array.shape}", array.nbytes)
    return array
