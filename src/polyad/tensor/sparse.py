"""A sparse tensor in coordinate form."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from polyad import checks
from polyad.tensor.mode import Mode, checked_coords, checked_shape, modes_for

NAN_HINT = '; to fit an array without such cells, give missing="nan" or --missing nan'


@dataclass(frozen=True)
class Reading:
    """How a table became a tensor: the options that new data needs too, and what was noticed."""

    options: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, init=False, eq=False)
class SparseTensor:
    """The nonzero cells of a tensor with named, labelled modes.

    The cells are copied, sorted by their coordinates and made read-only. Duplicates are
    summed and zeros dropped.

    Parameters
    ----------
    coords
        Indices from 0, one row per cell.
    values
        One finite number per cell.
    shape
        The size of each mode.
    modes
        A name or a `Mode` for each mode. By default ``mode0``, ``mode1``, ..., labelled by index.
    reading
        Set by `read`.

    Examples
    --------
    >>> X = SparseTensor([[0, 1], [0, 1], [2, 0]], [1, 3, 5], shape=(3, 2))
    >>> X.values
    array([4., 5.])
    """

    _KIND = "SparseTensor"
    coords: NDArray[np.int32]
    values: NDArray[np.float64]
    shape: tuple[int, ...]
    modes: tuple[Mode, ...]
    reading: Reading

    def __init__(
        self,
        coords: ArrayLike,
        values: ArrayLike,
        shape: Iterable[int],
        modes: Sequence[Mode | str] | None = None,
        reading: Reading | None = None,
    ) -> None:
        object.__setattr__(self, "reading", reading or Reading())
        sizes = checked_shape(shape)
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "modes", modes_for(sizes, modes))
        indices = checked_coords(coords, sizes)
        cells, counts = _distinct_cells(indices, _checked_values(values, indices), sizes)
        for name, array in ("coords", cells), ("values", counts):
            array.setflags(write=False)
            object.__setattr__(self, name, array)

    @classmethod
    def from_dense(cls, array: ArrayLike, modes: Sequence[Mode | str] | None = None) -> Self:
        """Keep the nonzero cells of a dense array."""
        dense = checks.real_array("a dense tensor", array)
        shape = checked_shape(dense.shape)
        places = np.flatnonzero(dense != 0)
        values, coords = dense.take(places), np.empty((len(places), len(shape)), np.int32)
        # Three times as fast as argwhere.
        for axis in reversed(range(len(shape))):
            before, places = places, places // shape[axis]
            coords[:, axis] = before - places * shape[axis]
        return cls(coords, values, shape, modes)

    def to_dense(self) -> NDArray[np.float64]:
        checks.fits_in_memory(f"a dense tensor of shape {self.shape}", 8 * self.cells)
        dense = np.zeros(self.shape)
        dense[tuple(self.coords.T)] = self.values
        return dense

    @property
    def order(self) -> int:
        return len(self.shape)

    @property
    def nnz(self) -> int:
        return len(self.values)

    @property
    def cells(self) -> int:
        """The number of cells, zeros included. It may exceed any fixed-width integer."""
        return math.prod(self.shape)

    @property
    def total(self) -> float:
        return float(self.values.sum())

    @property
    def least(self) -> float:
        """The lowest of the values."""
        return float(self.values.min(initial=math.inf))

    def identity(self) -> list[NDArray[Any]]:
        """Arrays that differ for different tensors."""
        return [np.array(self.shape), self.coords, self.values]

    def marginal(self, axis: int) -> NDArray[np.float64]:
        """The total of each slice of a mode."""
        totals = np.bincount(self.coords[:, axis], self.values, self.shape[axis])
        return totals.astype(np.float64)

    def with_values(self, values: ArrayLike) -> Self:
        """The same cells and modes with other values."""
        return type(self)(self.coords, values, self.shape, self.modes)

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickled arrays are writable; going through the constructor locks them again.
        return type(self), (self.coords, self.values, self.shape, self.modes, self.reading)

    def __repr__(self) -> str:
        axes = " x ".join(f"{mode.name} {len(mode):,}" for mode in self.modes)
        return f"{self._KIND}({axes}; {self.nnz:,} nonzeros; total {self.total:,.10g})"


def _checked_values(values: ArrayLike, coords: NDArray[Any]) -> NDArray[np.float64]:
    array = checks.real_array("values", values)
    if array.shape not in {(len(coords),), (len(coords), 1)}:
        raise ValueError(
            f"values must hold one number for each of the {len(coords)} rows of coords, "
            f"not shape {array.shape}"
        )
    flat = array.reshape(-1).astype(np.float64, copy=False)
    if not (finite := np.isfinite(flat)).all():
        row = np.argmin(finite)
        kind = "NaN" + NAN_HINT if np.isnan(flat[row]) else f"infinite ({flat[row]})"
        raise ValueError(f"the value at {tuple(coords[row].tolist())} is {kind}")
    return flat


def _distinct_cells(
    coords: NDArray[Any], values: NDArray[np.float64], shape: tuple[int, ...]
) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """Sort the cells, sum duplicates and drop zeros, with few arrays alive at once."""
    keys = sort_keys(coords, shape)
    if (keys[1:] > keys[:-1]).all():
        del keys
        coords, values = np.array(coords, np.int32, order="C"), values.copy()
    else:
        # Whole numbers add up alike in any order, which allows a quicker sort.
        is_exact = np.abs(values).max() < 2**53 / len(values) and (values == np.rint(values)).all()
        order = np.argsort(keys, kind=None if is_exact else "stable")
        keys = keys[order]
        is_first = np.concatenate([[True], keys[1:] != keys[:-1]])
        del keys
        values = values[order]
        if not is_first.all():
            values = np.add.reduceat(values, np.flatnonzero(is_first))
            order = order[is_first]
        distinct = np.empty((len(order), len(shape)), np.int32)
        for axis in range(len(shape)):
            distinct[:, axis] = coords[:, axis].astype(np.int32)[order]
        coords = distinct
    if not values.all():
        coords, values = coords[values != 0], values[values != 0]
    return coords, values


def sort_keys(coords: NDArray[Any], shape: tuple[int, ...]) -> NDArray[np.int64]:
    """One integer per row of `coords` that sorts as the row does."""
    keys = np.zeros(len(coords), np.int64)
    span = 1
    for axis, size in enumerate(shape):
        if span * size >= 2**63:
            # Ranks sort as the keys do, and leave room for the remaining modes.
            seen, ranks = np.unique(keys, return_inverse=True)
            keys, span = ranks.astype(np.int64), len(seen)
        keys *= size
        keys += coords[:, axis]
        span *= size
    return keys
