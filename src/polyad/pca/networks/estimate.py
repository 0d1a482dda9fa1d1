"""A network as an estimator of the spike.

The signal's part of the matrix is v x ... x v on either side, so the leading vector is sought
among symmetric tensors only.
"""

import math
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from polyad import checks
from polyad.pca.arguments import checked_float, in_double_precision
from polyad.pca.linalg import (
    LANCZOS_VECTORS,
    Array,
    leading_by_products,
    leading_eigenvector,
    leading_left_vector,
    matrix_product,
    symmetrised,
)
from polyad.pca.networks.contraction import contracted, cost_of, plan_for
from polyad.pca.networks.wiring import Wiring
from polyad.pca.observed import Observed

# A network's exact mean under pure noise: a sum of wirings of its open legs to each other.


class Delta(NamedTuple):
    """A polynomial in n, by its powers, times Kronecker deltas: open leg i equals `partners[i]`."""

    coefficients: dict[int, int]
    partners: tuple[int, ...]

    def at(self, n: int) -> int:
        return sum(coefficient * n**power for power, coefficient in self.coefficients.items())

    def wires(self, wiring: Wiring) -> list[str]:
        legs = wiring.open_legs
        return [legs[leg] + legs[other] for leg, other in enumerate(self.partners) if leg < other]


@lru_cache(maxsize=64)
def noise_mean(wiring: Wiring, ordered: bool) -> list[Delta]:
    if len(wiring.copies) % 2:
        return []
    from polyad.pca.networks.diagrams import ends_of
    from polyad.pca.networks.expansion import Expansion, check_work

    ends, opens = ends_of(wiring), len(wiring.open_legs)
    check_work("this network's mean", ends, wiring.order, opens, signal=False)
    expansion = Expansion([ends], wiring.order, ordered=ordered, signal=False, opens=opens)
    return [
        Delta({degree: count for (degree, _), count in polynomial.items()}, tuple(leaf.tolist()))
        for polynomial, leaf in zip(expansion.leaf_weights(), expansion.leaves, strict=True)
    ]


def mean_matrix(wiring: Wiring, n: int, ordered: bool) -> Array:
    opens = len(wiring.open_legs)
    checks.fits_in_memory(f"the mean of {wiring} at size {n}", 8 * n**opens)
    mean = np.zeros((n,) * opens)
    for delta in noise_mean(wiring, ordered):
        labels = [min(pair) for pair in enumerate(delta.partners)]
        operands: list[Any] = [mean, labels, sorted(set(labels))]
        diagonal = np.einsum(*operands) if opens else mean  # A view.
        diagonal += checked_float(f"the mean of {wiring} at size {n}", delta.at(n))
    return mean.reshape(n ** len(wiring.rows), -1)


# A network as an estimator of the spike.


Product = Callable[[Array], Array]

# The solver squares the entries of M M^T, so those of M must stay within these powers of ten.
_SAFE_DIGITS = 30


def check_estimate(wiring: Wiring, n: int, order: int) -> None:
    if wiring.order != order:
        raise ValueError(
            f"the copies in {wiring} have {wiring.order} legs, but the tensor has {order} modes"
        )
    if not wiring.open_legs:
        raise ValueError(f"{wiring} has no open leg, so it gives a number and no vector")
    solved = _upright(wiring)
    memory = cost_of(solved, n).memory + 8 * LANCZOS_VECTORS * n ** len(solved.rows)
    checks.fits_in_memory(f"an estimate by {wiring} at size {n}", memory)


def _upright(wiring: Wiring) -> Wiring:
    """With the shorter side as its rows, unless that has no legs."""
    is_lying = not wiring.rows or 0 < len(wiring.columns) < len(wiring.rows)
    return wiring.transposed() if is_lying else wiring


def estimate(wiring: Wiring, observed: Observed, centred: bool) -> Array:
    """For a symmetric tensor, whose shape has passed `check_estimate`."""
    wiring, n = _upright(wiring), observed.size
    cost, tensor, noise = cost_of(wiring, n), in_double_precision(observed.array), observed.noise
    if abs(math.log10(noise)) * len(wiring.copies) > _SAFE_DIGITS:
        checks.fits_in_memory("a rescaled copy of the tensor", tensor.nbytes)
        tensor, noise = tensor / noise, 1.0
    variance = noise ** len(wiring.copies) * centred
    # An even number of copies gives the signal a positive sign, whatever the strength's.
    either_sign = len(wiring.copies) % 2 == 1
    if not wiring.columns:
        value = contracted(wiring, tensor)
        mean = mean_matrix(wiring, n, ordered=False).reshape(value.shape) if centred else 0
        leading = symmetrised(value - variance * mean)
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
        return plan_for((*legs, wiring.columns), wiring.rows, n).by_last([array] * len(legs))

    terms = [
        (-variance * factor, times(wires, np.eye(n)))
        for wires, factor in (_mean_terms(wiring, n) if variance else {}).items()
    ]
    if matrix is None:
        terms.append((1, times(wiring.copies, tensor)))
    else:
        terms.append(
            (1, lambda x: matrix_product(matrix, x.ravel()).reshape((n,) * len(wiring.rows)))
        )

    def product(vector: Array) -> Array:
        given = symmetrised(vector.reshape((n,) * len(wiring.columns)))
        return symmetrised(np.sum([factor * term(given) for factor, term in terms], axis=0)).ravel()

    return product


def _mean_terms(wiring: Wiring, n: int) -> dict[tuple[str, ...], int]:
    """The mean under unit noise, as the legs of identity matrices and their factors.

    Between symmetric tensors, terms with as many wires from rows to columns are equal.
    """
    rows, terms = len(wiring.rows), Counter[tuple[str, ...]]()
    examples: dict[int, tuple[str, ...]] = {}
    for delta in noise_mean(wiring, ordered=False):
        across = sum(partner >= rows for partner in delta.partners[:rows])
        terms[examples.setdefault(across, tuple(delta.wires(wiring)))] += delta.at(n)
    return terms


def _is_own_transpose(wiring: Wiring) -> bool:
    if len(wiring.copies) == 1:
        return True
    from polyad.pca.networks.diagrams import fingerprint

    return fingerprint(wiring) == fingerprint(wiring.transposed())
