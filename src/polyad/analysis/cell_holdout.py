"""Holding out whole cells, which suits any loss."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyad.analysis.smoothing import smoothed
from polyad.engines import Problem
from polyad.tensor import DenseTensor, Model, Observations, SparseTensor
from polyad.tensor.arrays import Doubles

_MOST_HELD = 1_000_000
# A sparse tensor's zeros are held out too, if they are no more than this many, or this many
# times the nonzeros.
_FEW_ZEROS, _ZEROS_PER_NONZERO = 500_000, 20
_LEAST_VALUE = 1e-6


class Fold(NamedTuple):
    """The data to fit, and the cells to judge by.

    A large sparse tensor's nonzeros are dealt into two tensors instead, and `other` is the second.
    """

    kept: Observations
    cells: NDArray[np.integer]
    values: Doubles
    other: Observations | None = None


def two_folds(data: Observations, parts: int, random: np.random.Generator) -> list[Fold]:
    """Deal the cells into parts, and hold out the first and then the second."""
    tensor = data.tensor
    if isinstance(tensor, DenseTensor):
        labels = random.integers(parts, size=tensor.shape, dtype=np.uint8)
        folds = [_dense_fold(tensor, labels == part, random) for part in (0, 1)]
    elif 0 < data.zeros <= max(_FEW_ZEROS, _ZEROS_PER_NONZERO * tensor.nnz):
        labels = random.integers(parts, size=tensor.shape, dtype=np.uint8)
        folds = [_sparse_fold(data, tensor, labels == part) for part in (0, 1)]
    else:
        labels = random.integers(2 if data.zeros else parts, size=tensor.nnz, dtype=np.uint8)
        folds = [_entries_fold(data, tensor, labels == part) for part in (0, 1)]
    if not all(fold.kept.squares and len(fold.values) > 1 for fold in folds):
        raise ValueError("there are too few observed cells to hold some out")
    return folds


def _dense_fold(tensor: DenseTensor, held: NDArray[np.bool_], random: np.random.Generator) -> Fold:
    kept = DenseTensor(np.where(held, np.nan, tensor.values), tensor.modes)
    return Fold(
        Observations(kept), *_some(tensor, held & ~np.isnan(tensor.values), _MOST_HELD, random)
    )


def _sparse_fold(data: Observations, tensor: SparseTensor, held: NDArray[np.bool_]) -> Fold:
    is_held = held[tuple(tensor.coords.T)]
    gaps = tuple(data.gaps.reshape(-1, tensor.order).T)
    held[gaps] = True
    kept = Observations(
        tensor.with_values(tensor.values * ~is_held), np.argwhere(held).astype(np.int32)
    )
    held[gaps] = held[tuple(tensor.coords.T)] = False
    cells = np.vstack([tensor.coords[is_held], np.argwhere(held)])
    return Fold(kept, cells, np.append(tensor.values[is_held], np.zeros(np.count_nonzero(held))))


def _entries_fold(data: Observations, tensor: SparseTensor, held: NDArray[np.bool_]) -> Fold:
    kept, other = (
        replace(data, tensor=tensor.with_values(tensor.values * p)) for p in (~held, held)
    )
    return Fold(kept, tensor.coords[held], tensor.values[held], other if data.zeros else None)


def _some(
    tensor: DenseTensor, chosen: NDArray[np.bool_], most: int, random: np.random.Generator
) -> tuple[NDArray[np.integer], Doubles]:
    places = np.flatnonzero(chosen)
    places = random.choice(places, most) if len(places) > most else places
    return np.column_stack(np.unravel_index(places, tensor.shape)), tensor.values.reshape(-1)[
        places
    ]


def some_nonzeros(
    data: Observations, most: int, random: np.random.Generator
) -> tuple[NDArray[np.integer], Doubles]:
    """The coordinates and values of the observed nonzeros, or of a sample of them."""
    tensor = data.tensor
    if isinstance(tensor, DenseTensor):
        return _some(tensor, abs(tensor.values) > 0, most, random)
    picks = random.integers(tensor.nnz, size=most) if tensor.nnz > most else slice(None)
    return tensor.coords[picks], tensor.values[picks]


def for_new_cells(model: Model, problem: Problem) -> Model:
    """Maximum likelihood gives many unseen events no chance at all."""
    if problem.loss.counts_events:
        return smoothed(model, problem.typical / problem.average)
    return model


def cell_losses(model: Model, fold: Fold, problem: Problem) -> Doubles:
    """The loss at each held-out cell; for dealt nonzeros, less what a zero there would cost."""
    values, loss = model.values_at(fold.cells), problem.loss
    if loss.nonnegative:
        values = np.maximum(values, _LEAST_VALUE * problem.typical)
    with np.errstate(all="ignore"):
        losses = loss.value(fold.values, values)
        losses -= loss.value(0 * values, values) if fold.other else 0
    # A model that has run off at one cell is simply very bad there.
    return np.asarray(np.fmin(losses, 1e100))
