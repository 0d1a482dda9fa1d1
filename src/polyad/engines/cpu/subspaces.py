"""The leading singular vectors of a tensor's unfoldings."""

from typing import Any

import numpy as np

from polyad.tensor import SparseTensor
from polyad.tensor.arrays import Doubles
from polyad.tensor.sparse import sort_keys

_SPARE_VECTORS, _ROUNDS = 4, 4


def singular_vectors(tensor: SparseTensor | Doubles, axis: int, count: int) -> Doubles:
    """As rows, times their singular values, by subspace iteration. A start needs few rounds."""
    matrix = _unfolding(tensor, axis)
    size = matrix.shape[0]
    basis = np.random.default_rng(axis).standard_normal((size, min(size, count + _SPARE_VECTORS)))
    # A short mode's Gram matrix costs less than the rounds, and is exact.
    if isinstance(matrix, np.ndarray) and size <= 20 * basis.shape[1] + 200:
        squares, vectors = np.linalg.eigh(matrix @ matrix.T)
    else:
        for _ in range(_ROUNDS):
            basis = np.linalg.qr(matrix @ (matrix.T @ basis)).Q
        image = matrix.T @ basis
        squares, rotation = np.linalg.eigh(image.T @ image)
        vectors = basis @ rotation
    leading: Doubles = (vectors * np.sqrt(np.maximum(squares, 0))).T[::-1][:count]
    return leading


def _unfolding(tensor: SparseTensor | Doubles, axis: int) -> Any:
    if isinstance(tensor, np.ndarray):
        return np.moveaxis(tensor, axis, 0).reshape(tensor.shape[axis], -1)
    from scipy.sparse import csr_array

    # Only the fibres that hold a nonzero get a column.
    others = np.delete(tensor.coords, axis, axis=1), tensor.shape[:axis] + tensor.shape[axis + 1 :]
    fibres, columns = np.unique(sort_keys(*others), return_inverse=True)
    shape = tensor.shape[axis], len(fibres)
    return csr_array((tensor.values, (tensor.coords[:, axis], columns)), shape)
