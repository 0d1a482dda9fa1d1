"""What the spectral estimators know of the spike, as a field that steers chains."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from polyad import checks
from polyad.pca.arrays import Array, slab_rows, unit
from polyad.pca.methods.swarm import Floats, Swarm
from polyad.pca.observed import Observed
from polyad.pca.threads import summed


@dataclass(frozen=True)
class Guide:
    """For each block a matrix whose noise has spectral radius 1, and one vector of length 1.

    Under an odd symmetric tensor these are the unfolding's Gram matrix plus the partial trace,
    and the homotopy start: the terms by which smoothing changes the likelihood.
    """

    times: Callable[[Floats], Floats]
    vector: Floats


def guide_for(swarm: Swarm) -> Guide:
    observed = swarm.observed
    vector = np.zeros(observed.size)
    if not observed.symmetric:
        # A mode longer than all others together follows from them, and needs no guide.
        modes = [mode for mode, n in enumerate(observed.shape) if n * n <= observed.array.size]
        matrices = [(observed.blocks[mode], _mode_gram(observed, mode)) for mode in modes]
    elif observed.order % 2 == 0:
        matrices = [(observed.blocks[0], _traced(observed, 2).array)]
    else:
        cubic = _traced(observed, 3)
        vector = unit(_traced(cubic, 1).array)
        gram = swarm.gram() if cubic is observed else _mode_gram(cubic, 0)
        gram = gram * (cubic.squared_norm / (np.trace(gram) or 1.0))
        trace = cubic.contracted([_traced(cubic, 1).array[:, None]] * 3, [0, 1])[..., 0]
        matrices = [(observed.blocks[0], gram + trace)]
    return Guide(
        swarm.multiplier([(block, _standardised(matrix)) for block, matrix in matrices]),
        vector.astype(np.float32)[:, None],
    )


def _mode_gram(observed: Observed, mode: int) -> Array:
    """The Gram matrix of the unfolding whose rows are `mode`."""
    if observed.held:
        return observed.held.gram(mode)
    n = observed.shape[mode]
    checks.fits_in_memory(f"a guide for a mode of size {n:,}", 32 * n * n)
    moved = np.moveaxis(observed.array, mode, -1)

    def of_slab(rows: slice) -> Array:
        fibres = np.ascontiguousarray(moved[rows], np.float32).reshape(-1, n)
        return np.asarray(fibres.T @ fibres, np.float64)

    return summed(of_slab, slab_rows(moved.shape), n * n)


def _traced(observed: Observed, order: int) -> Observed:
    while observed.order > order:
        observed = Observed(np.trace(observed.array, 0, -2, -1, np.float64), symmetric=True)
    return observed


def _standardised(matrix: Array) -> Array:
    n = len(matrix)
    traceless = matrix - np.trace(matrix) / n * np.eye(n)
    radius = 2 * np.linalg.norm(traceless) / math.sqrt(n)
    return np.asarray(traceless / (radius or 1.0))
