"""How surprising the cells and slices of new data are, against data that was held out."""

import math
import warnings
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from polyad.analysis.baseline import baselines, times_of
from polyad.analysis.folding import folded_in, without_bursts
from polyad.analysis.tails import Tail, surprise
from polyad.tensor import Mode, Model, SparseTensor
from polyad.tensor.arrays import Cells, Doubles
from polyad.tensor.cells import empty_cells_above

# An empty cell is scored if it expects this many events.
_LEAST_MISSED = 1
_MISSED_PER_CELL, _SPARE_MISSED = 4, 10**6
# A model errs differently where it expects little and much, so each class has its own tails.
CLASS_EDGES = 0.25, 1, 3, 10, 30
_LEAST_CLASS = 200
_LEAST_BASELINE = 0.5
# With fewer events in a slice than this, a median of ratios is too coarse.
_DENSE_SLICES = 20
_SHORT_GAP = 7
# Only the fullest cells can move a total.
FULLEST, _RESCALINGS = 1000, 20


class Scored(NamedTuple):
    """Cells, or slices as one column of indices."""

    cells: Cells
    observed: Doubles
    expected: Doubles
    log_p: Doubles


class Calibration(NamedTuple):
    """The surprises of held-out data: of its cells, and of each mode's slices."""

    free: int | None  # the mode whose slices are fitted to new data; otherwise only the total is
    volume: float  # of the held-out data
    cells: list[tuple[Tail, Tail]]  # for each class of expected counts: of fewer, and of more
    slices: list[Tail]

    @classmethod
    def of(
        cls,
        model: Model,
        held: SparseTensor,
        free: int | None,
        observed: Doubles,
        expected: Doubles,
    ) -> Self:
        """The counts are those of the `listed` cells of `held`, or of a sample of them."""
        surprises, is_more = surprise(observed, expected), observed > expected
        totals = map(held.marginal, range(held.order))
        slices = (surprise(t, _slice_volumes(model, a, t)) for a, t in enumerate(totals))
        classes, cells = _classes(expected), []
        for number in range(len(CLASS_EDGES) + 1):
            is_own = classes == number
            rows = is_own if is_own.sum() >= _LEAST_CLASS else slice(None)
            fewer, more = (Tail.of((surprises * side)[rows]) for side in (~is_more, is_more))
            cells.append((fewer, more))
        return cls(free, held.total, cells, list(map(Tail.of, slices)))

    @classmethod
    def from_json(cls, saved: Any) -> Self:
        free, volume, cells, slices = saved
        pairs = [(Tail(*fewer), Tail(*more)) for fewer, more in cells]
        return cls(free, volume, pairs, [Tail(*tail) for tail in slices])


def adapt(model: Model, new: SparseTensor, free: int | None) -> Model:
    if free is not None:
        return folded_in(model, new, free, robust=True)
    fullest = np.argpartition(new.values, -min(FULLEST, new.nnz))[-FULLEST:]
    total = steady_total(model, new.coords[fullest], new.values[fullest], new.total)
    return Model(model.shares * total, model.factors, model.modes)


def steady_total(model: Model, fullest: Cells, counts: Doubles, total: float) -> float:
    """The events, less the bursts among the fullest cells."""
    shares, rest = model.values_at(fullest) / model.weights.sum(), total - counts.sum()
    for _ in range(_RESCALINGS):
        total = rest + without_bursts(counts, total * shares).sum()
    return total


def score_cells(adapted: Model, new: SparseTensor, calibration: Calibration) -> Scored:
    cells, observed, expected = listed(adapted, new)
    surprises, is_more = surprise(observed, expected), observed > expected
    if calibration.free is None and new.nnz and calibration.volume:
        # In a smaller sample every event is less expected, but no rarer.
        ratio = calibration.volume / new.values.sum()
        rates = np.maximum(expected, 1e-300)
        before, after = np.minimum(rates, 1), np.minimum(rates * ratio, 1)
        shift = np.log(before / after) + after - before
        surprises = np.maximum(surprises + is_more * shift, 0)
    kinds, log_p = 2 * _classes(expected) + is_more, np.empty(len(cells))
    for kind, tail in enumerate(chain.from_iterable(calibration.cells)):
        rows = np.flatnonzero(kinds == kind)
        log_p[rows] = tail.log_chances(surprises[rows])
    return Scored(cells, observed, expected, np.minimum(log_p + math.log(2), 0))


def score_slices(model: Model, axis: int, observed: Doubles, calibration: Calibration) -> Scored:
    expected = _slice_volumes(model, axis, observed)
    log_p = calibration.slices[axis].log_chances(surprise(observed, expected))
    return Scored(_indices(np.arange(len(observed))), observed, expected, log_p)


def _slice_volumes(model: Model, axis: int, observed: Doubles) -> Doubles:
    """The fitted totals, scaled as the median slice's is. Folding in would absorb an outage."""
    fitted = _marginal(model, axis)
    rows = np.flatnonzero((observed > 0) & (fitted > 0))
    if observed.sum() < _DENSE_SLICES * len(rows) or not len(rows):
        return fitted * float(observed.sum() / fitted.sum())
    ratios = observed[rows] / fitted[rows]
    return fitted * float(np.quantile(ratios, 0.5, weights=fitted[rows], method="inverted_cdf"))


def score_timeline(model: Model, axis: int, mode: Mode, observed: Doubles) -> Scored:
    """Only fitted slices give baselines and calibrate, so that a long outage cannot hide itself."""
    old, totals = model.modes[axis], _marginal(model, axis)
    times, new_times = times_of(old, mode)
    if 1 < (gap := new_times[0] - times[-1]) <= _SHORT_GAP:
        message = (
            f"{gap - 1} bin(s) after {old.labels[-1]} precede the new data, and are not scored"
        )
        warnings.warn(message, stacklevel=4)
    # A late row stretches the new data back over fitted bins, of which it says nothing.
    was_empty = np.isin(new_times, times[totals < _LEAST_BASELINE])
    rows = np.flatnonzero((observed > 0) | (new_times > times[-1]) | was_empty)
    usual, expected = (baselines(old.unit, times, totals, at) for at in (times, new_times[rows]))
    ordinary = Tail.of(surprise(totals, np.maximum(usual, _LEAST_BASELINE)))
    log_p = ordinary.log_chances(surprise(observed[rows], np.maximum(expected, _LEAST_BASELINE)))
    return Scored(_indices(rows), observed[rows], expected, log_p)


def _classes(expected: Doubles) -> NDArray[np.int8]:
    classes = np.zeros(len(expected), np.int8)
    for edge in CLASS_EDGES:
        classes += expected > edge
    return classes


def listed(model: Model, new: SparseTensor) -> tuple[Cells, Doubles, Doubles]:
    # At most total / least cells can expect `least`. Huge counts, such as bytes, need that bound.
    least = max(_LEAST_MISSED, model.weights.sum() / (_MISSED_PER_CELL * new.nnz + _SPARE_MISSED))
    missed = empty_cells_above(model, new.coords, least)
    cells = np.concatenate([new.coords, missed])
    return cells, np.concatenate([new.values, np.zeros(len(missed))]), model.values_at(cells)


def _marginal(model: Model, axis: int) -> Doubles:
    return model.factors[axis] @ model.weights


def _indices(rows: NDArray[np.intp]) -> Cells:
    return rows.astype(np.int32)[:, None]
