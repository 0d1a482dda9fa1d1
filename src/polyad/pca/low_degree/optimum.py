"""The best estimator of v among polynomials of a given degree.

The model is invariant under rotation, so the best polynomial is equivariant, and so a combination
of networks with one open leg (Kunisky, Moore and Wein, 2024). It is found by least squares on their
exact second moments.
"""

import decimal
import math
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from polyad import checks
from polyad.pca.arguments import checked_tensor, in_double_precision
from polyad.pca.arrays import Array
from polyad.pca.low_degree.request import Strength, checked_estimation, exact_strength
from polyad.pca.networks.contraction import contracted, plan_for
from polyad.pca.networks.network import Network
from polyad.pca.networks.wiring import Wiring
from polyad.pca.observed import Observed
from polyad.progress import counting

if TYPE_CHECKING:
    from polyad.pca.networks.expansion import Expansion

_MOST_LEGS = 21


@dataclass(frozen=True, eq=False)
class Estimator:
    """A polynomial in T that estimates v: the sum of `networks` times `coefficients`.

    Attributes
    ----------
    n
        The size of each mode.
    networks
        Each has one open leg.
    coefficients
        One for each network.
    correlation_squared
        With v, whose squared length is n. The mean squared error is n (1 - this).
    """

    n: int
    networks: tuple[Network, ...]
    coefficients: tuple[float, ...]
    correlation_squared: float

    def __call__(self, tensor: ArrayLike) -> Array:
        """Evaluate the polynomial.

        Parameters
        ----------
        tensor
            Symmetric, of size `n`, and with unit noise.

        Returns
        -------
        numpy.ndarray
            The estimate of v. It is not scaled to any length.
        """
        from polyad.pca.networks.diagrams import fingerprint

        array, shape = checked_tensor(tensor), (self.n,) * self.networks[0].order
        if array.shape != shape or not Observed.of(array).symmetric:
            raise ValueError(f"this estimator is for a symmetric tensor of shape {shape}")
        pieces = [network.wiring.pieces() for network in self.networks]
        distinct = {fingerprint(piece): piece for each in pieces for piece in each}
        memory = max(plan_for(p.copies, p.rows, self.n).memory for p in distinct.values())
        checks.fits_in_memory(f"this estimator at size {self.n}", memory)

        array, values = in_double_precision(array), {}
        with counting() as count:
            for key, piece in distinct.items():
                values[key] = contracted(piece, array)
                count("networks", len(values), len(distinct))
        estimate = np.zeros(self.n)
        for coefficient, each in zip(self.coefficients, pieces, strict=True):
            estimate += coefficient * math.prod(values[fingerprint(piece)] for piece in each)
        return estimate

    def __repr__(self) -> str:
        return (
            f"Estimator({len(self.networks)} networks at n = {self.n}; "
            f"squared correlation {self.correlation_squared:.12g})"
        )


def best_estimator(n: int, order: int, lam: Strength, degree: int) -> Estimator:
    """The polynomial of at most this degree in T with the least mean squared error for v.

    Parameters
    ----------
    n
        The size of each mode.
    order
        The tensor's order: 3, 5 or 7.
    lam
        The signal's strength in T = lam v^p + W, where |v|^2 = n.
    degree
        Its highest odd value, times the order, may be up to 21.

    Returns
    -------
    Estimator
        Call it on a tensor with unit noise. It has its ``networks``, their ``coefficients``, and
        its ``correlation_squared`` with v.

    Examples
    --------
    >>> best_estimator(n=100, order=3, lam=0.001**0.5, degree=3)
    Estimator(6 networks at n = 100; squared correlation 0.0881459432017)
    """
    n, order, degree = checked_estimation(n, order, degree, _MOST_LEGS)
    strength = exact_strength(lam)
    # The precision that the least squares need grows with the strength.
    checks.real_number("lam", strength, "[-1e12, 1e12]")
    wirings, expansion = _moments(order, degree)
    # Whole numbers: each copy of T is multiplied by the strength's denominator.
    means = expansion.values(n, strength.numerator, variance=strength.denominator**2)
    count = len(wirings)
    # The networks are nearly dependent, by up to a power of n and of the strength for each leg.
    digits = 40 + math.ceil(order * degree * math.log10(n * max(1.0, abs(float(strength)))))
    with decimal.localcontext(prec=2 * digits, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN):
        numbers = np.array([+Decimal(mean) for mean in means], object)
        gram = np.empty((count, count), object)
        gram[np.triu_indices(count)] = numbers[count:]
        weights = _least_squares(gram, numbers[:count], Decimal(10) ** -digits)
        correlation = float(weights @ numbers[:count] / n)
        scales = [strength.denominator ** len(wiring.copies) for wiring in wirings]
        coefficients = tuple(float(w * scale) for w, scale in zip(weights, scales, strict=True))
    return Estimator(n, tuple(Network(str(w)) for w in wirings), coefficients, correlation)


@lru_cache(maxsize=4)
def _moments(order: int, degree: int) -> tuple[list[Wiring], "Expansion"]:
    """The networks f, and the diagrams of each <f, v> and then of each <f, f'> once."""
    from polyad.pca.networks.catalogue import distinct_wirings
    from polyad.pca.networks.diagrams import CAP, ends_of, joined
    from polyad.pca.networks.expansion import Expansion

    sizes = range(1, degree + 1, 2)
    wirings = [wiring for size in sizes for wiring in distinct_wirings(order, size, 1, 0)]
    blocks = [(ends_of(wiring), 1) for wiring in wirings]
    roots = [joined([block], [(0, CAP)])[0] for block in blocks]
    for place, block in enumerate(blocks):
        roots += [joined([block, other], [(0, 1)])[0] for other in blocks[place:]]
    return wirings, Expansion(roots, order, ordered=False, signal=True)


def _least_squares(upper: NDArray[Any], right: NDArray[Any], tolerance: Decimal) -> NDArray[Any]:
    """Solve by a Gram matrix's upper half, giving no weight to what depends on earlier columns.

    At small n some networks are combinations of others.
    """
    size, lengths, right = len(right), upper.diagonal().copy(), right.copy()
    kept = []
    for pivot in range(size):
        if upper[pivot, pivot] > tolerance * lengths[pivot]:
            kept.append(pivot)
            for row in range(pivot + 1, size):
                factor = upper[pivot, row] / upper[pivot, pivot]
                upper[row, row:] -= factor * upper[pivot, row:]
                right[row] -= factor * right[pivot]
    weights = np.full(size, Decimal(0), object)
    for row in reversed(kept):
        weights[row] = (right[row] - upper[row, row:] @ weights[row:]) / upper[row, row]
    return weights
