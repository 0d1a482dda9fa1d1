"""The norm of the likelihood ratio's low-degree part (Kunisky, Wein and Bandeira, 2019)."""

import decimal
import math
from decimal import Decimal
from fractions import Fraction
from typing import Any

from polyad import checks
from polyad.pca.arguments import checked_n, checked_order
from polyad.pca.low_degree.request import Strength, exact_strength

_HIGHEST_DEGREE = {False: 10**5, True: 10**3}


def low_degree_norm(n: int, order: int, lam: Strength, degree: int) -> Strength:
    """The squared norm of the likelihood ratio, projected on polynomials up to `degree`.

    While it stays near 1, no such polynomial tells the spiked tensor from noise. It is
    E sum((lam^2 <v, v'>^p / p!)^d / d!) over two spikes, and exact if `lam` is a `Fraction`.

    Examples
    --------
    >>> low_degree_norm(n=10, order=3, lam=Fraction(1, 10), degree=2)
    Fraction(2041, 2016)
    """
    n, order = checked_n(n), checked_order(order)
    is_exact = isinstance(lam, Fraction)
    degree = checks.whole_number("degree", degree, 0, _HIGHEST_DEGREE[is_exact])
    signal = exact_strength(lam) ** 2 * n**order / math.factorial(order)
    # Terms may fall below a float's range and rise again.
    with decimal.localcontext(prec=30, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN):
        ratio: Any = signal if is_exact else Decimal(signal.numerator) / signal.denominator
        total = term = 0 * ratio + 1
        for d in range(1, degree + 1):
            term = term * ratio / d
            # The cosine's moment of even order m is (m - 1) / (n + m - 2) times the one before.
            for m in range(order * (d - 1) // 2 * 2 + 2, order * d + 1, 2):
                term = term * (m - 1) / (n + m - 2)
            if order * d % 2 == 0:
                total += term
    return Fraction(total) if is_exact else float(total)
