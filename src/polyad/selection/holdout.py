"""Judging models by data that they have not seen: events if they count them, or else cells."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyad.objective.problem import Problem, Scope
from polyad.objective.terms import Constraint, Nonnegative, Penalty, Ridge
from polyad.runtime.running import event_size, objective_of
from polyad.search.structure import dropped
from polyad.solvers.factors import balanced
from polyad.tensor import DenseTensor, Model, Observations, SparseTensor
from polyad.tensor.arrays import Doubles
from polyad.tensor.matching import cosines, match_components
from polyad.tensor.model import smoothed
from polyad.tensor.observations import some_cells

_LARGEST_COUNT = 2.0**62


def split_events(
    tensor: SparseTensor, share: float, random: np.random.Generator
) -> tuple[SparseTensor, SparseTensor]:
    """The events that stay, and a `share` drawn at random. Poisson counts split independently."""
    whole = np.floor(np.minimum(tensor.values, _LARGEST_COUNT))
    # What is left of a fractional count goes as one piece.
    pieces = (tensor.values - whole) * (random.random(tensor.nnz) < share)
    held = random.binomial(whole.astype(np.int64), share) + pieces
    return tensor.with_values(np.maximum(tensor.values - held, 0)), tensor.with_values(held)


def event_losses(model: Model, tensor: SparseTensor) -> NDArray[np.float64]:
    """For each nonzero cell, minus the log of its share of the model's total rate."""
    shares = model.values_at(tensor.coords) / model.weights.sum()
    return np.asarray(-np.log(np.maximum(shares, 1e-300)))


def mean_and_error(losses: NDArray[np.float64], counts: NDArray[np.float64]) -> tuple[float, float]:
    """The mean over events, and its standard error."""
    mean = float(np.average(losses, weights=counts))
    return mean, float(np.sqrt(np.average((losses - mean) ** 2, weights=counts) / counts.sum()))


# Holding out whole cells, which suits any loss.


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
        Observations(kept), *some_cells(tensor, held & ~np.isnan(tensor.values), _MOST_HELD, random)
    )


def _sparse_fold(data: Observations, tensor: SparseTensor, held: NDArray[np.bool_]) -> Fold:
    is_held = held[tuple(tensor.coords.T)]
    missing_cells = tuple(data.missing_cells.reshape(-1, tensor.order).T)
    held[missing_cells] = True
    kept = Observations(
        tensor.with_values(tensor.values * ~is_held), np.argwhere(held).astype(np.int32)
    )
    held[missing_cells] = held[tuple(tensor.coords.T)] = False
    cells = np.vstack([tensor.coords[is_held], np.argwhere(held)])
    return Fold(kept, cells, np.append(tensor.values[is_held], np.zeros(np.count_nonzero(held))))


def _entries_fold(data: Observations, tensor: SparseTensor, held: NDArray[np.bool_]) -> Fold:
    kept, other = (
        replace(data, source=tensor.with_values(tensor.values * p)) for p in (~held, held)
    )
    return Fold(kept, tensor.coords[held], tensor.values[held], other if data.zeros else None)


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


# Whether a model's components recur in other models, and whether new data needs them.


def recurrence(model: Model, other: Model) -> NDArray[np.float64]:
    """For each component, how like its partner in a model of the same rank it is."""
    return match_components(model, other, weight_penalty=False).scores


def nearest(model: Model) -> NDArray[np.intp]:
    """For each component, the one most like it."""
    return np.asarray(np.argmax(abs(cosines(model, model)) - 2 * np.eye(model.rank), axis=1))


def evidence(
    model: Model, pairs: Iterable[tuple[int, int]], held: SparseTensor, event: float
) -> NDArray[np.float64]:
    """By how many standard errors held-out data prefers each pair of components apart."""
    apart, scores = event_losses(smoothed(model, event), held), []
    for component, partner in pairs:
        counts = [factor * model.weights for factor in model.factors]
        for table in counts:
            table[:, partner] += table[:, component]
        totals = np.maximum(counts[0].sum(axis=0), np.finfo(np.float64).tiny)
        merged = Model(totals, [table / totals for table in counts])
        merged = merged.select(np.delete(np.arange(model.rank), component))
        gain, error = mean_and_error(
            event_losses(smoothed(merged, event), held) - apart, held.values
        )
        scores.append(gain / error if error else 0.0)
    return np.array(scores)


# Judging models by data that they have not seen: events if they count them, or else cells.


class EventSplit(NamedTuple):
    problem: Problem
    held: SparseTensor
    event: float

    @property
    def counts(self) -> Doubles:
        return self.held.values

    def losses(self, model: Model) -> Doubles:
        return event_losses(smoothed(model, self.event), self.held)

    def evidence(self, whole: Model, own: Model) -> Doubles:
        """For each component of `whole`, how much the held-out data needs its partner in `own`."""
        partners = match_components(whole, own, weight_penalty=False).second
        pairs = zip(partners, partners[nearest(whole)], strict=True)
        return evidence(own, pairs, self.held, self.event)


class CellSplit(NamedTuple):
    problem: Problem
    fold: Fold

    @property
    def counts(self) -> Doubles:
        return np.ones(len(self.fold.values))

    def losses(self, model: Model) -> Doubles:
        model = for_new_cells(model, self.problem)
        losses = cell_losses(model, self.fold, self.problem)
        if self.fold.other:  # The zeros' part is shared out evenly.
            whole = objective_of(
                model, replace(self.problem.keeping(Nonnegative), data=self.fold.other)
            )
            losses += (min(whole, 1e100) - losses.sum()) / len(losses)
        return losses

    def evidence(self, whole: Model, own: Model) -> Doubles:
        problem, kept = self.problem.keeping(Constraint, Penalty, Ridge), self.losses(own)
        scores = []
        for partner in match_components(whole, own, weight_penalty=False).second:
            without = dropped(balanced(own, problem), partner, problem)
            gain, error = mean_and_error(self.losses(without) - kept, self.counts)
            scores.append(gain / error if error else 0.0)
        return np.array(scores)


def events_of(problem: Problem) -> SparseTensor | None:
    """The counts, if their events can be split."""
    tensor = problem.data.tensor
    is_plain = Scope.CP_APR.serves(problem) and not problem.data.missing
    return tensor if is_plain and isinstance(tensor, SparseTensor) else None


def two_splits(
    problem: Problem, parts: int, random: np.random.Generator
) -> list[EventSplit | CellSplit]:
    """Deal the data into parts, and hold out the first and then the second."""
    if (counts := events_of(problem)) is None:
        folds = two_folds(problem.data, parts, random)
        return [CellSplit(replace(problem, data=fold.kept), fold) for fold in folds]
    rest, first = split_events(counts, 1 / parts, random)
    common, second = split_events(rest, 1 / (parts - 1), random)
    if not (first.nnz and second.nnz):
        raise ValueError("there are too few events to hold some out")
    cells = np.vstack([common.coords, first.coords]), np.append(common.values, first.values)
    pairs = (rest, first), (SparseTensor(*cells, counts.shape, counts.modes), second)
    event = event_size(counts)
    return [EventSplit(replace(problem, data=Observations(k)), held, event) for k, held in pairs]
