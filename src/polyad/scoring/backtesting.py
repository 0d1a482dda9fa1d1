"""Finding a calibration in the fitted data: its dispersions, and how often labels were new.

Nothing is refitted. The latest dates are compared with forecasts from the dates before them.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyad.scoring.baseline import Baseline
from polyad.scoring.calibration import Calibration, Newcomers
from polyad.scoring.dispersion import Law
from polyad.scoring.strata import (
    Buckets,
    Layout,
    Part,
    Parts,
    factors_of,
    levels_of,
    model_of,
    projected,
    sums_by,
    with_empty_cells,
)
from polyad.tensor import Model, SparseTensor
from polyad.tensor.arrays import Cells, Doubles
from polyad.tensor.sparse import AnySparse

_SAMPLED_CELLS, _LEAST_SLICES = 100_000, 3
_RARITY_CELLS = 10_000
_MEDIAN_SQUARE = 0.455  # of a standard normal variable


def completed(tensor: SparseTensor, missing_cells: Cells, model: Model, seed: int) -> SparseTensor:
    """The counts with draws from the model at the missing cells, which would pass for outages."""
    if not len(missing_cells):
        return tensor
    drawn = np.random.default_rng([seed, 4]).poisson(
        np.minimum(model.values_at(missing_cells), 1e18)
    )
    cells = np.vstack([tensor.coords, missing_cells]), np.append(tensor.values, drawn)
    return SparseTensor(*cells, tensor.shape, tensor.modes)


def calibrate(
    model: Model, tensor: AnySparse, free: int | None, event: float, baseline: Baseline | None
) -> Calibration:
    """`model` is smoothed, and counts in units of `event`. `baseline` is of `free`, if of dates."""
    layout, whole = Layout(model, model.modes, free), Parts.of(tensor)
    lengths = whole.sums(_lengths, model.shape)
    axis = max(layout.others, key=model.shape.__getitem__) if free is None else free
    is_sampled = _sampled(lengths[axis], baseline)
    coords, counts = zip(*whole.results(_slices, (axis, is_sampled)), strict=True)
    sample = SparseTensor(np.concatenate(coords), np.concatenate(counts), model.shape)
    keys, parts = layout.strata(Parts.of(sample), event)
    factors = factors_of(model, layout, keys, parts, baseline, [0.0] * tensor.order, True)
    if free is None:
        factors[1 + layout.others.index(axis)][:-1] *= is_sampled[:, None]
    [part] = parts.items
    has_replicates = baseline is not None and len(np.unique(layout.families(keys))) >= _LEAST_SLICES
    if baseline is not None:
        # Levels need a law, so the first is found at each stratum's plain total.
        plain = sums_by(part.cells[:, 0].astype(np.int64), part.counts)[1]
        rough = [factors[0] * (plain / factors[0].sum(axis=1))[:, None], *factors[1:]]
        buckets, laws = Buckets.of(model, layout, len(keys)), _label_laws(part, rough, layout)
        factors[0] *= levels_of(factors, buckets, parts, laws, True)[:, None]
    listed = with_empty_cells(part, factors, layout)
    means = model_of(factors).values_at(listed.cells)
    cells = Law.of(listed.counts, means)
    # A fit matches its labels' totals, so without dates they can only vary as their cells do.
    pooled = float(np.average(cells.at(means[: sample.nnz]), weights=part.counts))
    labels = [cells._replace(means=[1.0], dispersions=[pooled])] * tensor.order
    drifts = [0.0] * tensor.order
    for place, law in enumerate(_label_laws(part, factors, layout) if has_replicates else (), 1):
        other, expected = layout.others[place - 1], factors[place][:-1] @ factors[0].sum(axis=0)
        labels[other] = law
        drifts[other] = _drift(sample.marginal(other) / event, expected, law.dispersions[0])
    newcomers = [
        _late_labels(tensor, sample, at, axis) if has_replicates else _lone_labels(tensor, at, own)
        for at, own in enumerate(lengths)
    ]
    rarity = _rarity(part, factors, model, layout)
    return Calibration(free, cells, labels, drifts, newcomers, rarity)


def _lengths(part: Part, common: Sequence[int]) -> list[Any]:
    return [
        np.bincount(own, minlength=size) for own, size in zip(part.cells.T, common, strict=True)
    ]


def _slices(part: Part, common: tuple[int, NDArray[np.bool_]]) -> tuple[Cells, Doubles]:
    is_kept = common[1][part.cells[:, common[0]]]
    return part.cells[is_kept], part.counts[is_kept]


def _sampled(lengths: NDArray[np.intp], baseline: Baseline | None) -> NDArray[np.bool_]:
    """Random slices, or dates of the later half, up to a number of cells."""
    rows = np.random.default_rng(0).permutation(len(lengths))
    rows = rows if baseline is None else baseline.order[::-1]
    rows = rows[lengths[rows] > 0]
    rows = rows if baseline is None else rows[: (len(rows) + 1) // 2]
    count = max(_LEAST_SLICES, int(np.searchsorted(np.cumsum(lengths[rows]), _SAMPLED_CELLS)) + 1)
    is_sampled = np.zeros(len(lengths), np.bool_)
    is_sampled[rows[:count]] = True
    return is_sampled


def _label_laws(part: Part, factors: Sequence[Doubles], layout: Layout) -> list[Law]:
    laws, strata = [], np.arange(len(factors[0]))
    for place, factor in enumerate(factors[1:], 1):
        own = [factors[0], factor]
        listed = with_empty_cells(projected(part, (strata, [place])), own, layout)
        laws.append(Law.of(listed.counts, model_of(own).values_at(listed.cells)))
    return laws


def _drift(counts: Doubles, means: Doubles, clump: float) -> float:
    """From the median label's error over the sampled dates, less what chance explains.

    The fit holds those dates too, and so lies about halfway between them and the earlier ones.
    """
    means = np.maximum(means, 1e-100)
    errors = (2 * (counts / means - 1)) ** 2 / _MEDIAN_SQUARE - 2 * clump / means
    return float(np.clip(np.quantile(errors, 0.5, weights=means, method="inverted_cdf"), 0, 1))


def _late_labels(tensor: AnySparse, sample: SparseTensor, axis: int, dates: int) -> Newcomers:
    """Those that had no events before the sampled dates. Each date has the same say."""
    totals = sample.marginal(axis)
    is_late = (totals > 0) & (totals >= tensor.marginal(axis) * (1 - 1e-9))
    is_new, rows = is_late[sample.coords[:, axis]], sample.coords[:, dates].astype(np.int64)
    events, cells = (
        float(np.mean(sums_by(rows, own * is_new)[1] / sums_by(rows, own)[1]))
        for own in (sample.values, np.ones(sample.nnz))
    )
    return _newcomers(events, cells, sample.nnz, int(is_late.sum()), np.count_nonzero(totals))


def _lone_labels(tensor: AnySparse, axis: int, lengths: NDArray[np.intp]) -> Newcomers:
    """The Good-Turing estimate: those with one cell would be new, had it been held out."""
    is_lone = lengths == 1
    events, count = float(tensor.marginal(axis)[is_lone].sum() / tensor.total), int(is_lone.sum())
    return _newcomers(events, count / tensor.nnz, tensor.nnz, count, np.count_nonzero(lengths))


def _newcomers(events: float, cells: float, size: int, new: int, labels: Any) -> Newcomers:
    """Half a newcomer is imagined, so that the first is not impossible."""
    shares = [min(0.9, (share * size + 0.5) / (size + 1)) for share in (events, cells)]
    return Newcomers(shares[0], shares[1], float((new + 0.5) / (labels + 1)))


def _rarity(part: Part, factors: Sequence[Doubles], model: Model, layout: Layout) -> float:
    """Each cell's own events are taken out of its factors' rows, as if it had been held out."""
    step = max(1, len(part.counts) // _RARITY_CELLS)
    cells, counts = part.cells[::step], part.counts[::step, None]
    loadings, *rows = (factor[own] for factor, own in zip(factors, cells.T, strict=True))
    rates = math.prod(rows, start=loadings)
    own = counts * rates / np.maximum(rates.sum(axis=1, keepdims=True), 1e-300)
    own /= np.maximum(model.weights, 1)
    least = (model.factors[axis].min(axis=0) for axis in layout.others)
    left = (np.maximum(row - own, floor) for row, floor in zip(rows, least, strict=True))
    shares = math.prod(left, start=loadings).sum(axis=1) / loadings.sum(axis=1)
    return float(np.mean(np.clip(shares, 1e-200, 1) ** -0.5))
