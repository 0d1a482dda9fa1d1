"""The CP model: a weighted sum of rank-one tensors."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from polyad import checks
from polyad.tensor.mode import Mode, checked_coords, checked_shape, modes_for

_BLOCK_ENTRIES = 1 << 16


@dataclass(frozen=True, init=False, eq=False)
class Model:
    """Weights and one factor matrix per mode. Unpacks as ``weights, factors = model``.

    Parameters
    ----------
    weights
        One number per component.
    factors
        For each mode, a matrix with a row per index and a column per component.
    modes
        A name or a `Mode` for each mode.

    Examples
    --------
    >>> model = Model([10.0], [[[0.5], [0.5]], [[0.2], [0.8]]])
    >>> model.values_at([[0, 1]])
    array([4.])
    """

    weights: NDArray[np.float64]
    factors: list[NDArray[np.float64]]
    modes: tuple[Mode, ...]

    def __init__(
        self,
        weights: ArrayLike,
        factors: Iterable[ArrayLike],
        modes: Sequence[Mode | str] | None = None,
    ) -> None:
        vector = _finite_copy("weights", weights)
        if vector.ndim != 1 or len(vector) == 0:
            raise ValueError(f"weights must be a vector of components, not shape {vector.shape}")
        matrices = [_finite_copy(f"factors[{axis}]", each) for axis, each in enumerate(factors)]
        for axis, matrix in enumerate(matrices):
            if matrix.ndim != 2 or matrix.shape[1] != len(vector):
                raise ValueError(
                    f"factors[{axis}] must be a matrix with one column for each of the "
                    f"{len(vector)} weights, not shape {matrix.shape}"
                )
        object.__setattr__(self, "weights", vector)
        object.__setattr__(self, "factors", matrices)
        object.__setattr__(self, "modes", modes_for(checked_shape(map(len, matrices)), modes))

    @property
    def rank(self) -> int:
        return len(self.weights)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(factor) for factor in self.factors)

    @property
    def peaks(self) -> NDArray[np.float64]:
        """The size of each component's largest value."""
        return math.prod((abs(each).max(axis=0) for each in self.factors), start=abs(self.weights))

    @property
    def shares(self) -> NDArray[np.float64]:
        """Each weight's part of their sum."""
        return self.weights / (self.weights.sum() or 1)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.weights, self.factors))

    def normalised(self, norm: int = 1) -> Self:
        """The same tensor with columns of unit 1-norm or 2-norm, their scale in the weights.

        A column of zeros becomes uniform, and its component's weight zero.
        """
        checks.whole_number("norm", norm, 1, 2)
        return type(self)(*unit_columns(self.weights, self.factors, norm), self.modes)

    def select(self, components: ArrayLike) -> Self:
        """The model made of the given components, in the given order."""
        chosen = np.asarray(components)
        factors = (factor.take(chosen, axis=1) for factor in self.factors)
        return type(self)(self.weights[chosen], factors, self.modes)

    def largest_first(self) -> Self:
        return self.select(np.argsort(-np.abs(self.weights), kind="stable"))

    def values_at(self, coords: ArrayLike) -> NDArray[np.float64]:
        """The model's values at cells given as rows of indices."""
        cells = checked_coords(coords, self.shape)
        values = np.empty(len(cells))
        step = max(1, _BLOCK_ENTRIES // self.rank)
        for start in range(0, len(cells), step):
            columns = cells[start : start + step].T
            products = self.factors[0].take(columns[0], axis=0)
            for factor, column in zip(self.factors[1:], columns[1:], strict=True):
                products *= factor.take(column, axis=0)
            values[start : start + step] = np.einsum("cr,r->c", products, self.weights)
        return values

    def to_dense(self) -> NDArray[np.float64]:
        checks.fits_in_memory(f"a dense tensor of shape {self.shape}", 8 * math.prod(self.shape))
        order = len(self.factors)
        operands: list[Any] = [self.weights, [order]]
        for axis, factor in enumerate(self.factors):
            operands += [factor, [axis, order]]
        return np.asarray(np.einsum(*operands, list(range(order))))

    def to_pyttb(self) -> Any:
        """A ``pyttb.ktensor``."""
        return import_module("pyttb").ktensor(
            list(map(np.asfortranarray, self.factors)), self.weights
        )

    def to_tensorly(self, labelled: bool = False) -> Any:
        """TensorLy's ``CPTensor``; or, `labelled` for TLViz, weights and a data frame per mode."""
        if not labelled:
            factors = [factor.copy() for factor in self.factors]
            return import_module("tensorly.cp_tensor").CPTensor((self.weights.copy(), factors))
        import pandas as pd

        indexes = (pd.Index(mode.labels, name=mode.name) for mode in self.modes)
        frames = [
            pd.DataFrame(f, index, copy=True)
            for f, index in zip(self.factors, indexes, strict=True)
        ]
        return self.weights.copy(), frames

    def __repr__(self) -> str:
        axes = " x ".join(f"{mode.name} {len(mode):,}" for mode in self.modes)
        return f"Model(rank {self.rank}; {axes})"


def unit_columns(
    weights: NDArray[np.float64], factors: Iterable[NDArray[np.float64]], norm: int
) -> tuple[NDArray[np.float64], list[NDArray[np.float64]]]:
    """`Model.normalised` on bare arrays, whose order in memory it keeps."""
    units = []
    for factor in factors:
        if norm == 1:
            lengths = np.einsum("ir->r", np.abs(factor))
        else:
            lengths = np.sqrt(np.einsum("ir,ir->r", factor, factor))
        if np.count_nonzero(lengths) == len(lengths):
            units.append(factor / lengths)
        else:
            units.append(factor / np.where(lengths > 0, lengths, 1))
            units[-1][:, lengths == 0] = len(factor) ** (-1 / norm)
        weights = weights * lengths
    return weights, units


def _finite_copy(name: str, value: ArrayLike) -> NDArray[np.float64]:
    array = np.array(checks.real_array(name, value), np.float64, order="C")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds a NaN or an infinite value")
    return array
