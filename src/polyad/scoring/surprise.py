"""How surprising the cells and slices of new data are, against data that was held out."""

import math
import warnings
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from polyad.scoring.fold_in import folded_in, places_in, without_bursts
from polyad.tensor import Mode, Model, SparseTensor
from polyad.tensor.arrays import Cells, Doubles
from polyad.tensor.mode import BINS
from polyad.tensor.sparse import AnySparse
from polyad.tensor.top_cells import empty_cells_above

# From surprises to p-values, by how often ordinary data is as surprising.


# The largest this many surprises only give the slope of a power law, so outliers do no harm.
_EXTREMES = 20
_KNOTS = 60
_TINY = np.finfo(np.float64).tiny


def surprise(observed: Doubles, expected: Doubles) -> Doubles:
    """Half the Poisson deviance. A Poisson count strays this far with a chance under exp(-it)."""
    logs: Doubles = np.log(np.maximum(observed, _TINY)) - np.log(np.maximum(expected, _TINY))
    return np.maximum(observed * logs - observed + expected, 0)


class Tail(NamedTuple):
    """The log of the share of ordinary surprises at or above each knot, a log(1 + surprise)."""

    knots: list[float]
    log_shares: list[float]
    slope: float

    @classmethod
    def of(cls, surprises: Doubles) -> Self:
        ordered, count = np.sort(np.log1p(surprises)), len(surprises)
        extremes = min(_EXTREMES, count // 2)
        if not extremes:
            return cls([0.0], [0.0], 1e3)
        ranks = np.geomspace(extremes + 1, count, _KNOTS).round().astype(int)
        knots = np.unique([0, *ordered[count - ranks]])
        shares = (count - np.searchsorted(ordered, knots) + 1) / (count + 1)
        excess = float(np.median(ordered[-extremes:])) - knots[-1]
        return cls(knots.tolist(), np.log(shares).tolist(), math.log(2) / max(excess, 1e-3))

    def log_chances(self, surprises: Doubles) -> Doubles:
        """Never below what Poisson counts allow, however calm the ordinary data was."""
        points = np.log1p(surprises)
        logs: Doubles = np.interp(points, self.knots, self.log_shares)
        logs -= self.slope * np.maximum(points - self.knots[-1], 0)
        return np.maximum(logs, -surprises)


def false_discovery_rates(ascending: Doubles, count: int) -> Doubles:
    """Benjamini and Hochberg's (1995) q-values of the lowest of `count` p-values, sorted."""
    rates = ascending * count / np.arange(1, len(ascending) + 1)
    return np.minimum.accumulate(rates[::-1])[::-1]


# What each slice of a timeline should hold, judged by the others.
#
# A fitted time factor takes up each slice's volume, so it cannot show that a day was short.


Times = NDArray[np.int64]

_NEIGHBOURS = 8
# Cycles to look for, the longest first, and how often one must have recurred.
_PERIODS = {"hour": (168, 24), "day": (7,)}
_RECURRENCES = 4


def times_of(old: Mode, new: Mode) -> tuple[Times, Times]:
    """The bins of both modes, numbered along one line."""
    if old.unit:
        first, second = (
            np.array(mode.labels, np.datetime64).astype(np.int64) // BINS[old.unit].astype(np.int64)
            for mode in (old, new)
        )
        return first, second
    places = places_in(old, new)
    return np.arange(len(old)), np.where(places < 0, len(old) + np.arange(len(new)), places)


def baselines(unit: str, times: Times, totals: Doubles, wanted: Times) -> Doubles:
    """At each wanted time, the median of the nearest other totals in the same phase of a cycle."""
    period = next((p for p in _PERIODS.get(unit, ()) if len(times) >= _RECURRENCES * p), 1)
    medians = np.empty(len(wanted))
    for phase in np.unique(wanted % period):
        known, asked = times % period == phase, wanted % period == phase
        count = int(known.sum())
        width = max(1, min(_NEIGHBOURS, count - 1))
        places = np.searchsorted(times[known], wanted[asked])[:, None]
        is_own = np.isin(wanted[asked], times[known])[:, None] & (count > 1)
        others = np.clip(places - width // 2, 0, count - is_own - width) + np.arange(width)
        medians[asked] = np.median(totals[known][others + (is_own & (others >= places))], axis=1)
    return medians


# How surprising the cells and slices of new data are, against data that was held out.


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
        held: AnySparse,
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
