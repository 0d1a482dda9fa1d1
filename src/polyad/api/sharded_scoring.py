"""Calibrating and scoring on shards.

Cells are dealt by the rows of one mode. A shard then holds whole slices, so it can fold them in and
knows which of their cells are empty, and is scored as any tensor is.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from polyad.analysis import scoring
from polyad.analysis.folding import aligned, check_modes, places_in
from polyad.analysis.scoring import Calibration, Scored
from polyad.api import surprises
from polyad.api.calibrating import split
from polyad.engines.cluster.shards import Dealt, Shards, lead_axis
from polyad.engines.cluster.shuffling import Cells
from polyad.executors import gathered
from polyad.tensor import Mode, Model, SparseTensor

_CALIBRATING_CELLS = 1_000_000


class _Job(NamedTuple):
    model: Model
    modes: tuple[Mode, ...]  # of the data
    free: int | None
    axis: int  # that the shards divide
    total: float = 0.0  # that the model is scaled to, if no mode is free


def split_shards(
    tensor: Shards, held_slices: NDArray[np.bool_] | None, free: int | None, seed: int
) -> tuple[Shards, Shards]:
    cut, futures = tensor.by_rows(lead_axis(tensor.lengths) if free is None else free)

    def part(side: int) -> Shards:
        common = tensor.shape, held_slices, free, seed, side
        own = tensor.mapped(_split, common, futures, range(len(futures)))
        return Shards(tensor.client, tensor.modes, Dealt(cut, own), tensor.reading)

    return part(0), part(1)


def _split(cells: Cells, number: int, common: Any) -> Cells:
    shape, held_slices, free, seed, side = common
    part = split(cells.tensor(shape), held_slices, free, np.random.default_rng([seed, number]))[
        side
    ]
    return Cells(part.coords, part.values)


def held_cells(model: Model, held: Shards, free: int | None) -> tuple[Any, Any]:
    """A sample of the observed and expected counts that scoring would list."""
    job, columns = _plan(model, held, free)
    common = job, min(1.0, _CALIBRATING_CELLS / max(1, held.nnz))
    parts = gathered(held.client, held.mapped(_sampled, common, *columns))
    observed, expected = map(np.concatenate, zip(*parts, strict=True))
    return observed, expected


def _sampled(cells: Cells, first: int, last: int, common: tuple[_Job, float]) -> tuple[Any, Any]:
    known, _, adapted = _adapted(cells, first, last, common[0])
    _, observed, expected = scoring.listed(adapted, known)
    is_kept = np.random.default_rng(first).random(len(observed)) < common[1]
    return observed[is_kept], expected[is_kept]


def score_cells(
    model: Model, new: Shards, calibration: Calibration, fdr: float, top: int
) -> pd.DataFrame:
    """The `top` most surprising cells, and as many with unseen labels."""
    check_modes(model, new)
    job, columns = _plan(model, new, calibration.free)
    common = job, calibration._replace(volume=calibration.volume / new.total), top
    scored, counts, strays = zip(
        *gathered(new.client, new.mapped(_scored, common, *columns)), strict=True
    )
    own = surprises.own_labels(model, new)
    modes = [own[axis] if axis == job.free else mode for axis, mode in enumerate(model.modes)]
    joined = Scored._make(map(np.concatenate, zip(*scored, strict=True)))
    table = surprises.ranked(modes, _best(joined, top), fdr, sum(counts))
    return surprises.with_strays(table, own, *_fullest(_joined(strays), top))


def _scored(
    cells: Cells, first: int, last: int, common: tuple[_Job, Calibration, int]
) -> tuple[Scored, int, Cells]:
    job, per_event, top = common
    known, is_stray, adapted = _adapted(cells, first, last, job)
    scored = scoring.score_cells(
        adapted, known, per_event._replace(volume=per_event.volume * known.total)
    )
    strays = Cells(cells.coords[is_stray], cells.values[is_stray])
    return _best(scored, top), len(scored.log_p), _fullest(strays, top)


def _plan(model: Model, new: Shards, free: int | None) -> tuple[_Job, list[Sequence[Any]]]:
    job = _Job(model, new.modes, free, lead_axis(new.lengths) if free is None else free)
    (_, ends), futures = new.by_rows(job.axis)
    if free is None:
        fullest, totals = zip(
            *gathered(new.client, new.mapped(_overview, job, futures)), strict=True
        )
        cells = _fullest(_joined(fullest), scoring.FULLEST)
        job = job._replace(total=scoring.steady_total(model, *cells, sum(totals)))
    return job, [futures, ends[:-1].tolist(), ends[1:].tolist()]


def _overview(cells: Cells, common: _Job) -> tuple[Cells, float]:
    known = aligned(common.model, _tensor(cells, common), None).known
    return _fullest(Cells(known.coords, known.values), scoring.FULLEST), known.total


def _adapted(
    cells: Cells, first: int, last: int, job: _Job
) -> tuple[SparseTensor, NDArray[np.bool_], Model]:
    """The known cells, which others there are, and a model that is zero in other shards' slices."""
    known, unseen = aligned(job.model, _tensor(cells, job), job.free)
    is_stray = np.asarray(unseen.any(axis=1))
    if job.free is not None:
        return known, is_stray, scoring.adapt(job.model, known, job.free)
    places = places_in(job.model.modes[job.axis], job.modes[job.axis])
    rows = np.arange(job.model.shape[job.axis])
    # Slices that the new data lacks altogether fall to the first shard.
    is_own = np.isin(rows, places[first:last]) | (~np.isin(rows, places) & (first == 0))
    factors = [
        each * is_own[:, None] if axis == job.axis else each
        for axis, each in enumerate(job.model.factors)
    ]
    return (
        known,
        is_stray,
        Model(job.model.shares * job.total, factors, job.model.modes).normalised(),
    )


def _tensor(cells: Cells, job: _Job) -> SparseTensor:
    return SparseTensor(*cells, map(len, job.modes), job.modes)


def _joined(parts: Sequence[Cells]) -> Cells:
    return Cells._make(map(np.concatenate, zip(*parts, strict=True)))


def _fullest(cells: Cells, count: int) -> Cells:
    picks = np.argsort(-cells.values, kind="stable")[:count]
    return Cells(cells.coords[picks], cells.values[picks])


def _best(scored: Scored, count: int) -> Scored:
    picks = np.argsort(scored.log_p, kind="stable")[:count]
    return Scored._make(each[picks] for each in scored)
