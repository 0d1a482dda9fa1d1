"""Leading vectors of symmetric matrices that are known by their products."""

from collections.abc import Callable
from functools import partial

import numpy as np

from polyad.pca.arrays import Array, matrix_product, unit

# Up to this size, decomposing a whole matrix is quicker than iterating.
_SMALL = 400
#: About as many vectors as the iteration keeps. No smaller matrix is worth iterating on.
LANCZOS_VECTORS = 24
_TOLERANCE = 1e-10


def leading_eigenvector(matrix: Array, either_sign: bool = True) -> Array:
    if len(matrix) > _SMALL:
        return leading_by_products(partial(matrix_product, matrix), len(matrix), either_sign)
    values, vectors = np.linalg.eigh(matrix)
    leading: Array = vectors[:, np.argmax(np.abs(values) if either_sign else values)]
    return leading


def leading_by_products(product: Callable[[Array], Array], size: int, either_sign: bool) -> Array:
    """The eigenvector of the largest eigenvalue, or with `either_sign` of the largest in size."""
    if size <= LANCZOS_VECTORS:
        return leading_eigenvector(np.array([product(row) for row in np.eye(size)]), either_sign)
    from scipy.sparse.linalg import LinearOperator, eigsh

    start = np.random.default_rng(0).standard_normal(size)
    scale = float(np.linalg.norm(product(start)))
    if not scale:
        return unit(start)
    operator = LinearOperator((size, size), lambda x: product(x) / scale, dtype=np.float64)
    _, vectors = eigsh(operator, 1, which="LM" if either_sign else "LA", v0=start, tol=_TOLERANCE)
    return np.asarray(vectors[:, 0], np.float64)


def leading_left_vector(matrix: Array) -> Array:
    """The left singular vector of the largest singular value."""
    rows, columns = matrix.shape
    if rows > columns:
        return unit(matrix_product(matrix, leading_left_vector(matrix.T)))
    if rows <= _SMALL:
        return leading_eigenvector(matrix_product(matrix, matrix.T))
    return leading_by_products(
        lambda vector: matrix_product(matrix, matrix_product(matrix.T, vector)),
        rows,
        either_sign=False,
    )
