"""Holding data out of a fit, to learn how surprising ordinary new data is."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from polyad.backends.dask.shards import Dealt, Shard, ShardedTensor, lead_axis
from polyad.executors import gathered
from polyad.runtime.placement import Placement
from polyad.runtime.running import drawn_seed, event_size, refit
from polyad.scoring import scores, surprise
from polyad.scoring.fold_in import aligned, check_modes, places_in
from polyad.scoring.surprise import Calibration, Scored, adapt, listed
from polyad.selection.holdout import split_events
from polyad.solvers.em import EM
from polyad.tensor import Mode, Model, SparseTensor
from polyad.tensor.arrays import Cells
from polyad.tensor.model import smoothed

# Half of a timeline spans slow changes, such as a season's, that its last few slices may lack.
_HELD_SHARE = 0.5
_LEAST_SLICES = 2
# From the whole data's model, a few passes forget what only the held-out events supported.
_REFIT = EM(30)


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
    model: Model, tensor: SparseTensor, free: int | None, seed: int, placement: Placement
) -> Calibration:
    """Hold out the latest slices of a timeline, random ones of another `free` mode, or events."""
    random, event = np.random.default_rng([seed, 2]), event_size(tensor)
    held_slices = None
    if free is not None and len(slices := np.flatnonzero(tensor.marginal(free))) >= _LEAST_SLICES:
        ordered = slices if model.modes[free].is_timeline else random.permutation(slices)
        held_slices = np.zeros(tensor.shape[free], np.bool_)
        held_slices[ordered[-max(1, round(_HELD_SHARE * len(slices))) :]] = True
    if isinstance(tensor, ShardedTensor):
        parts: Any = split_shards(tensor, held_slices, free, seed)
    else:
        parts = split(tensor, held_slices, free, random)
    kept, held = parts
    if kept.nnz:
        model = refit(
            kept,
            model.rank,
            drawn_seed(random),
            placement,
            method=_REFIT,
            init=smoothed(model, event),
        )
    model = smoothed(model, event)
    if isinstance(held, ShardedTensor):
        return Calibration.of(model, held, free, *held_cells(model, held, free))
    return Calibration.of(model, held, free, *listed(adapt(model, held, free), held)[1:])


def split(
    tensor: SparseTensor,
    held_slices: NDArray[np.bool_] | None,
    free: int | None,
    random: np.random.Generator,
) -> tuple[SparseTensor, SparseTensor]:
    if held_slices is None:
        return split_events(tensor, _HELD_SHARE, random)
    is_held = held_slices[tensor.coords[:, free]]
    return tensor.with_values(tensor.values * ~is_held), tensor.with_values(tensor.values * is_held)


# Calibrating and scoring on shards.
#
# Cells are dealt by the rows of one mode. A shard then holds whole slices, so it can fold them in
# and knows which of their cells are empty, and is scored as any tensor is.


_CALIBRATING_CELLS = 1_000_000


class _Job(NamedTuple):
    model: Model
    modes: tuple[Mode, ...]  # of the data
    free: int | None
    axis: int  # that the shards divide
    total: float = 0.0  # that the model is scaled to, if no mode is free


def split_shards(
    tensor: ShardedTensor, held_slices: NDArray[np.bool_] | None, free: int | None, seed: int
) -> tuple[ShardedTensor, ShardedTensor]:
    cut, futures = tensor.by_rows(lead_axis(tensor.lengths) if free is None else free)

    def part(side: int) -> ShardedTensor:
        common = tensor.shape, held_slices, free, seed, side
        own = tensor.mapped(_split, common, futures, range(len(futures)))
        return ShardedTensor(tensor.client, tensor.modes, Dealt(cut, own), tensor.reading)

    return part(0), part(1)


def _split(cells: Shard, number: int, common: Any) -> Shard:
    shape, held_slices, free, seed, side = common
    part = split(cells.tensor(shape), held_slices, free, np.random.default_rng([seed, number]))[
        side
    ]
    return Shard(part.coords, part.values)


def held_cells(model: Model, held: ShardedTensor, free: int | None) -> tuple[Any, Any]:
    """A sample of the observed and expected counts that scoring would list."""
    job, columns = _plan(model, held, free)
    common = job, min(1.0, _CALIBRATING_CELLS / max(1, held.nnz))
    parts = gathered(held.client, held.mapped(_sampled, common, *columns))
    observed, expected = map(np.concatenate, zip(*parts, strict=True))
    return observed, expected


def _sampled(cells: Shard, first: int, last: int, common: tuple[_Job, float]) -> tuple[Any, Any]:
    known, _, adapted = _adapted(cells, first, last, common[0])
    _, observed, expected = surprise.listed(adapted, known)
    is_kept = np.random.default_rng(first).random(len(observed)) < common[1]
    return observed[is_kept], expected[is_kept]


def score_cells(
    model: Model, new: ShardedTensor, calibration: Calibration, fdr: float, top: int
) -> pd.DataFrame:
    """The `top` most surprising cells, and as many with unseen labels."""
    check_modes(model, new)
    job, columns = _plan(model, new, calibration.free)
    common = job, calibration._replace(volume=calibration.volume / new.total), top
    scored, counts, strays = zip(
        *gathered(new.client, new.mapped(_scored, common, *columns)), strict=True
    )
    own = scores.own_labels(model, new)
    modes = [own[axis] if axis == job.free else mode for axis, mode in enumerate(model.modes)]
    joined = Scored._make(map(np.concatenate, zip(*scored, strict=True)))
    table = scores.ranked(modes, _best(joined, top), fdr, sum(counts))
    return scores.with_strays(table, own, *_fullest(_joined(strays), top))


def _scored(
    cells: Shard, first: int, last: int, common: tuple[_Job, Calibration, int]
) -> tuple[Scored, int, Shard]:
    job, per_event, top = common
    known, is_stray, adapted = _adapted(cells, first, last, job)
    scored = surprise.score_cells(
        adapted, known, per_event._replace(volume=per_event.volume * known.total)
    )
    strays = Shard(cells.coords[is_stray], cells.values[is_stray])
    return _best(scored, top), len(scored.log_p), _fullest(strays, top)


def _plan(model: Model, new: ShardedTensor, free: int | None) -> tuple[_Job, list[Sequence[Any]]]:
    job = _Job(model, new.modes, free, lead_axis(new.lengths) if free is None else free)
    (_, ends), futures = new.by_rows(job.axis)
    if free is None:
        fullest, totals = zip(
            *gathered(new.client, new.mapped(_overview, job, futures)), strict=True
        )
        cells = _fullest(_joined(fullest), surprise.FULLEST)
        job = job._replace(total=surprise.steady_total(model, *cells, sum(totals)))
    return job, [futures, ends[:-1].tolist(), ends[1:].tolist()]


def _overview(cells: Shard, common: _Job) -> tuple[Shard, float]:
    known = aligned(common.model, _tensor(cells, common), None).known
    return _fullest(Shard(known.coords, known.values), surprise.FULLEST), known.total


def _adapted(
    cells: Shard, first: int, last: int, job: _Job
) -> tuple[SparseTensor, NDArray[np.bool_], Model]:
    """The known cells, which others there are, and a model that is zero in other shards' slices."""
    known, unseen = aligned(job.model, _tensor(cells, job), job.free)
    is_stray = np.asarray(unseen.any(axis=1))
    if job.free is not None:
        return known, is_stray, surprise.adapt(job.model, known, job.free)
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


def _tensor(cells: Shard, job: _Job) -> SparseTensor:
    return SparseTensor(*cells, map(len, job.modes), job.modes)


def _joined(parts: Sequence[Shard]) -> Shard:
    return Shard._make(map(np.concatenate, zip(*parts, strict=True)))


def _fullest(cells: Shard, count: int) -> Shard:
    picks = np.argsort(-cells.values, kind="stable")[:count]
    return Shard(cells.coords[picks], cells.values[picks])


def _best(scored: Scored, count: int) -> Scored:
    picks = np.argsort(scored.log_p, kind="stable")[:count]
    return Scored._make(each[picks] for each in scored)
