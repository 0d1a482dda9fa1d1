"""New slices of one mode under a fixed Poisson model."""

import numpy as np

from polyad import checks
from polyad.kernels import folding
from polyad.kernels.packed import aligned_empty, aligned_zeros, first_rows, padded, stack
from polyad.kernels.vector import LANES
from polyad.tensor import Model, SparseTensor
from polyad.tensor.arrays import Doubles
from polyad.tensor.sparse import sort_in_place


def loadings_of(model: Model, new: SparseTensor, axis: int, cap: tuple[float, float]) -> Doubles:
    """Each slice's events in each component. `cap` is the slope and allowance of `Slices`."""
    factors = [each[:0] if at == axis else each for at, each in enumerate(model.factors)]
    shape = tuple(0 if at == axis else size for at, size in enumerate(new.shape))
    if [each.shape for each in factors] != [(size, model.rank) for size in shape]:
        raise ValueError(f"a model of shape {model.shape} cannot take slices of shape {new.shape}")
    rows = new.coords[:, axis].astype(np.int64)
    order = sort_in_place(rows)
    coords = np.zeros((new.nnz + LANES, new.order), np.int32)
    new.coords.take(order, axis=0, out=coords[: new.nnz], mode="clip")
    first_cells = np.searchsorted(rows, np.arange(new.shape[axis] + 1))
    size = (int(np.diff(first_cells).max()) + LANES) * padded(model.rank)
    checks.fits_in_memory("folding in the fullest slice", 8 * size)
    loadings = np.outer(new.marginal(axis), model.shares)
    folding.fold_in(
        folding.Slices(coords.reshape(-1), new.values.take(order), first_cells, axis, *cap),
        stack(factors, np.float64),
        first_rows(shape),
        loadings.reshape(-1),
        aligned_empty(size, np.float64),
        aligned_zeros(padded(model.rank) * LANES, np.float64),
    )
    return loadings
