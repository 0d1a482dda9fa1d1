"""Holding data out of a fit, to learn how surprising ordinary new data is."""

import numpy as np

from polyad.analysis.holdout import split_events
from polyad.analysis.scoring import Calibration
from polyad.analysis.smoothing import smoothed
from polyad.api.refitting import event_size, refit
from polyad.cp.tempering import EM
from polyad.tensor import Model, SparseTensor
from polyad.tensor.observations import Cells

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


def calibrate(model: Model, tensor: SparseTensor, free: int | None, seed: int) -> Calibration:
    """Hold out the latest slices of a timeline, random ones of another `free` mode, or events."""
    random, event = np.random.default_rng([seed, 2]), event_size(tensor)
    slices = np.flatnonzero(tensor.marginal(free)) if free is not None else np.zeros(0)
    if free is None or len(slices) < _LEAST_SLICES:
        kept, held = split_events(tensor, _HELD_SHARE, random)
    else:
        ordered = slices if model.modes[free].is_timeline else random.permutation(slices)
        is_held = np.isin(
            tensor.coords[:, free], ordered[-max(1, round(_HELD_SHARE * len(slices))) :]
        )
        kept, held = (tensor.with_values(tensor.values * part) for part in (~is_held, is_held))
    if kept.nnz:
        model = refit(kept, model.rank, random, method=_REFIT, init=smoothed(model, event))
    return Calibration.of(smoothed(model, event), held, free)
