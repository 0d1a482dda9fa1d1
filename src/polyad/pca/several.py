"""Several spikes, taken out one by one and then fitted against each other."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from polyad import checks
from polyad.pca.arguments import checked_tensor
from polyad.pca.arrays import Array, add_rank_one
from polyad.pca.methods.named import Recipe
from polyad.pca.methods.summit import summit
from polyad.pca.observed import Observed
from polyad.pca.recovery import Request, gpu_of
from polyad.pca.spike import Spike, assess
from polyad.pca.threads import on_threads
from polyad.tensor import SparseTensor

MOST_SPIKES = 100
_SWEEPS = 100
_SETTLED = 1e-8
# What is left of a tensor without noise is rounding, whose structure is no spike.
_EXHAUSTED = 1e-6


def recover_many(
    tensor: ArrayLike | SparseTensor,
    count: int | None = None,
    method: Recipe = "auto",
    *,
    symmetric: bool | None = None,
    level: float = 0.01,
    seed: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> list[Spike]:
    """Find several spikes, which need not be orthogonal.

    Each is taken out of a copy of the tensor in turn, and all are then fitted against each other.
    It stops early if nothing is left of the tensor.

    Parameters
    ----------
    tensor
        An array with two or more modes. It is not changed.
    count
        How many to find, up to 100; by default, all that are detected.
    method, symmetric, level, seed, threads, device
        As for `recover`, for each spike.

    Returns
    -------
    list of Spike
        The strongest first. It is empty if `count` is not given and none is detected.

    Examples
    --------
    >>> from polyad.pca import spiked
    >>> T = spiked(20, c=9, seed=0).tensor + spiked(20, c=6, seed=1).tensor
    >>> len(recover_many(T, seed=0))
    2
    """
    request = Request.checked(method, symmetric, level, seed, threads)
    request.check_starts(has_init=False)
    most = MOST_SPIKES if count is None else checks.whole_number("count", count, 1, MOST_SPIKES)
    array = checked_tensor(tensor)
    request.check_shape(array.shape)
    checks.fits_in_memory("a copy of the tensor to take spikes from", 8 * array.size)
    with on_threads(request.threads):
        rest = Observed.of(np.array(array, np.float64), gpu_of(device))
        rounding = float(np.finfo(array.dtype).eps) if array.dtype.kind == "f" else 0.0
        return _deflate(rest, request, most, count is not None, rounding)


def _deflate(
    rest: Observed, request: Request, most: int, takes_undetected: bool, rounding: float
) -> list[Spike]:
    rest = rest.symmetric_part() if request.symmetric else rest
    exhausted = max(_EXHAUSTED, rounding) ** 2 * rest.squared_norm

    spike = request.find(rest)
    spikes: list[Spike] = []
    while spike.detected or takes_undetected:
        rest = _added(rest, spike, -1)
        spikes.append(spike)
        if spike.detected and len(spikes) > 1:
            rest = _refit(rest, spikes, request)
        if len(spikes) == most or rest.squared_norm <= exhausted:
            break
        spike = replace(request, seed=request.seed + len(spikes)).find(rest)
    return sorted(spikes, key=lambda spike: -abs(spike.score))


def _added(observed: Observed, spike: Spike, sign: int) -> Observed:
    add_rank_one(observed.array, sign * spike.score / observed.unit, spike.vectors)
    return observed.changed()


def _refit(rest: Observed, spikes: list[Spike], request: Request) -> Observed:
    """Fit each spike in turn to what the others leave, since they bias each other."""
    for _ in range(_SWEEPS):
        change = 0.0
        for place, old in enumerate(spikes):
            alone = _added(rest, old, 1)
            form = alone.symmetric_part() if old.symmetric else alone.per_mode()
            new = assess(form, summit(form, _chain(old)), request.level, request.seed)
            spikes[place] = new
            change = max(change, float(np.linalg.norm(_chain(new) - _chain(old))))
            rest = _added(alone, new, -1)
        if change < _SETTLED:
            break
    return rest


def _chain(spike: Spike) -> Array:
    return spike.vector if spike.symmetric else np.concatenate(spike.vectors)
