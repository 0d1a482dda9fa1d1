"""The norm of the likelihood ratio's low-degree part (Kunisky, Wein and Bandeira, 2019)."""

import decimal
import math
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from typing import TypeAlias

from polyad import checks
from polyad.pca.arguments import checked_n, checked_order
from polyad.pca.low_degree.request import Strength, exact_strength

_HIGHEST_DEGREE = {False: 10**5, True: 10**3}
_MOST_DIGITS = 100_000

#: A term over the one before and the signal, as a ratio; and whether the term is in the sum.
_Step: TypeAlias = tuple[int, int, bool]


def low_degree_norm(n: int, order: int, lam: Strength, degree: int) -> Strength:
    """The squared norm of the likelihood ratio, projected on polynomials up to `degree`.

    While it stays near 1, no such polynomial tells the spiked tensor from noise. It is E sum((lam^2
    <v, v'>^p / p!)^d / d!) over two spikes.

    Parameters
    ----------
    n
        The size of each mode.
    order
        The tensor's order p.
    lam
        The signal's strength in T = lam v^p + W, where |v|^2 = n. A `Fraction` gives an exact
        result.
    degree
        Up to 100,000, or 1,000 for an exact result.

    Returns
    -------
    float or Fraction
        At least 1, and infinite if it is past a float's range.

    Raises
    ------
    ValueError
        If an exact result would have more than 100,000 digits.

    Examples
    --------
    >>> low_degree_norm(n=10, order=3, lam=Fraction(1, 10), degree=2)
    Fraction(2041, 2016)
    """
    n, order = checked_n(n), checked_order(order)
    is_exact = isinstance(lam, Fraction)
    degree = checks.whole_number("degree", degree, 0, _HIGHEST_DEGREE[is_exact])
    signal = exact_strength(lam) ** 2 * n**order / math.factorial(order)
    steps = _steps(n, order, degree)
    return _exactly(signal, list(steps)) if is_exact else _rounded(signal, steps)


def _steps(n: int, order: int, degree: int) -> Iterator[_Step]:
    for d in range(1, degree + 1):
        above, below = 1, d
        # The cosine's moment of even order m is (m - 1) / (n + m - 2) times the one before.
        for m in range(order * (d - 1) // 2 * 2 + 2, order * d + 1, 2):
            above, below = above * (m - 1), below * (n + m - 2)
        yield above, below, order * d % 2 == 0


def _exactly(signal: Fraction, steps: list[_Step]) -> Fraction:
    """By Horner's rule on whole numbers, since reducing a long fraction is slow."""
    longer = max(signal.numerator, signal.denominator)
    digits = sum(math.log10(longer * max(above, below)) for above, below, _ in steps)
    if digits > _MOST_DIGITS:
        raise ValueError(
            f"the exact norm would have about {digits:,.0f} digits; the limit is "
            f"{_MOST_DIGITS:,}, so give lam as a float"
        )
    numerator, denominator = 0, 1
    for above, below, counts in reversed(steps):
        numerator = (numerator + counts * denominator) * (above * signal.numerator)
        denominator *= below * signal.denominator
    return Fraction(numerator + denominator, denominator)


def _rounded(signal: Fraction, steps: Iterator[_Step]) -> float:
    # Terms may fall below a float's range and rise again.
    with decimal.localcontext(prec=30, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN):
        ratio = Decimal(signal.numerator) / signal.denominator
        total = term = Decimal(1)
        for above, below, counts in steps:
            term = term * ratio * above / below
            total += term * counts
    return float(total)
