"""Judging models by data that they have not seen: events if they count them, or else cells."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polyad.analysis.cell_holdout import Fold, cell_losses, for_new_cells, two_folds
from polyad.analysis.holdout import event_losses, mean_and_error, split_events
from polyad.analysis.matching import match_components
from polyad.analysis.recurrence import evidence, nearest
from polyad.analysis.smoothing import smoothed
from polyad.api.refitting import event_size
from polyad.api.running import objective_of
from polyad.cp.factors import balanced
from polyad.cp.reshaping import dropped
from polyad.engines import Problem
from polyad.tensor import Model, Observations, SparseTensor
from polyad.tensor.arrays import Doubles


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
            whole = objective_of(model, replace(self.problem, data=self.fold.other, ridge=0.0))
            losses += (min(whole, 1e100) - losses.sum()) / len(losses)
        return losses

    def evidence(self, whole: Model, own: Model) -> Doubles:
        problem, kept = replace(self.problem, fixed={}), self.losses(own)
        scores = []
        for partner in match_components(whole, own, weight_penalty=False).second:
            without = dropped(balanced(own, problem), partner, problem)
            gain, error = mean_and_error(self.losses(without) - kept, self.counts)
            scores.append(gain / error if error else 0.0)
        return np.array(scores)


def events_of(problem: Problem) -> SparseTensor | None:
    """The counts, if their events can be split."""
    tensor = problem.data.tensor
    is_plain = problem.is_poisson and not problem.data.missing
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
