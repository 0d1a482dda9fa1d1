"""A network as an estimator of the spike.

The signal's part of the matrix is v x ... x v on either side, so the leading vector is sought
among symmetric tensors only.
"""

from collections.abc import Callable

import numpy as np

from polyad import checks
from polyad.pca.arguments import in_double_precision
from polyad.pca.arrays import Array, symmetrised
from polyad.pca.eigen import leading_by_products, leading_eigenvector, leading_left_vector
from polyad.pca.networks.contraction import contracted, cost_of, mean_array, mean_terms, plan_for
from polyad.pca.networks.wiring import Wiring
from polyad.pca.observed import Observed

Product = Callable[[Array], Array]

_LANCZOS_VECTORS = 24


def estimate(wiring: Wiring, observed: Observed, centred: bool) -> Array:
    if wiring.order != observed.order:
        raise ValueError(
            f"the copies in {wiring} have {wiring.order} legs, but the tensor has "
            f"{observed.order} modes"
        )
    if not wiring.open_legs:
        raise ValueError(f"{wiring} has no open leg, so it gives a number and no vector")
    if not wiring.rows or 0 < len(wiring.columns) < len(wiring.rows):
        wiring = wiring.transposed()
    n, cost = observed.size, cost_of(wiring, observed.size)
    vectors = 8 * _LANCZOS_VECTORS * n ** len(wiring.rows)
    checks.fits_in_memory(f"an estimate by {wiring} at size {n}", cost.memory + vectors)

    tensor = in_double_precision(observed.array)
    variance = observed.noise ** len(wiring.copies) * centred
    # An even number of copies gives the signal a positive sign, whatever the strength's.
    either_sign = len(wiring.copies) % 2 == 1
    if not wiring.columns:
        leading = symmetrised(contracted(wiring, tensor) - variance * mean_array(wiring, n, False))
    elif len(wiring.open_legs) == 2 and not cost.matrix_free:
        # The mean is a multiple of the identity, which moves no eigenvector.
        leading = leading_eigenvector(symmetrised(contracted(wiring, tensor)), either_sign)
    else:
        product = _symmetric_product(wiring, tensor, variance, cost.matrix_free)
        leading = leading_by_products(product, n ** len(wiring.rows), either_sign)
    return leading_left_vector(leading.reshape(n, -1))


def _symmetric_product(wiring: Wiring, tensor: Array, variance: float, free: bool) -> Product:
    """By M + M^T if the matrix is square, and by M M^T if not."""
    n, rows, columns = len(tensor), len(wiring.rows), len(wiring.columns)
    matrix = None if free else contracted(wiring, tensor).reshape(n**rows, n**columns)
    forward = _product(wiring, tensor, variance, matrix)
    if rows == columns and _is_own_transpose(wiring):
        return forward
    backward = _product(wiring.transposed(), tensor, variance, None if free else matrix.T)  # type: ignore[union-attr]
    if rows == columns:
        return lambda vector: forward(vector) + backward(vector)
    return lambda vector: forward(backward(vector))


def _product(wiring: Wiring, tensor: Array, variance: float, matrix: Array | None) -> Product:
    n = len(tensor)

    def times(legs: tuple[str, ...], array: Array) -> Product:
        return plan_for((*legs, wiring.columns), wiring.rows, n).bound([array] * len(legs))

    terms = [
        (-variance * factor, times(wires, np.eye(n)))
        for factor, wires in (mean_terms(wiring, n, ordered=False) if variance else [])
    ]
    if matrix is None:
        terms.append((1, times(wiring.copies, tensor)))
    else:
        terms.append((1, lambda x: (matrix @ x.ravel()).reshape((n,) * len(wiring.rows))))

    def product(vector: Array) -> Array:
        given = symmetrised(vector.reshape((n,) * len(wiring.columns)))
        return symmetrised(np.sum([factor * term(given) for factor, term in terms], axis=0)).ravel()

    return product


def _is_own_transpose(wiring: Wiring) -> bool:
    if len(wiring.copies) == 1:
        return True
    from polyad.pca.networks.diagrams import fingerprint

    return fingerprint(wiring) == fingerprint(wiring.transposed())
