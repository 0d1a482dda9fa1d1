"""Holding data out of a fit, to learn how surprising ordinary new data is."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from polyad.analysis.holdout import split_events
from polyad.analysis.scoring import Calibration, adapt, listed
from polyad.analysis.smoothing import smoothed
from polyad.api.placement import Placement
from polyad.api.refitting import drawn_seed, event_size, refit
from polyad.cp.tempering import EM
from polyad.tensor import Model, SparseTensor
from polyad.tensor.arrays import Cells
from polyad.tensor.elsewhere import ShardedTensor

if TYPE_CHECKING:
    from polyad.engines.cluster.shards import Shards

# Half of a timeline spans slow changes, such as a season's, that its last few slices may lack.
_HELD_SHARE = 0.5
_LEAST_SLICES = 2
# From the whole data's model, a few passes forget what only the held-out events supported.
_REFIT = EM(30)


def timeline_of(model: Model) -> int | None:
    return next((axis for axis, mode in enumerate(model.modes) if mode.is_timeline), None)


def completed(tensor: SparseTensor, gaps: Cells, model: Model, seed: int) -> SparseTensor:
    """The counts with draws from the model at the missing cells, which would pass for outages."""
    if not len(gaps):
        return tensor
    drawn = np.random.default_rng([seed, 4]).poisson(np.minimum(model.values_at(gaps), 1e18))
    cells = np.vstack([tensor.coords, gaps]), np.append(tensor.values, drawn)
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
    if is_sharded := isinstance(tensor, ShardedTensor):
        from polyad.api import sharded_scoring

        parts: Any = sharded_scoring.split_shards(cast("Shards", tensor), held_slices, free, seed)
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
    if is_sharded:
        return Calibration.of(model, held, free, *sharded_scoring.held_cells(model, held, free))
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
