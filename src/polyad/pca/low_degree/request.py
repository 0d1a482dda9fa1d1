"""The arguments that the low-degree functions share."""

import numbers
from fractions import Fraction
from typing import TypeAlias

from polyad import checks
from polyad.pca.arguments import checked_n, checked_order, checked_strength

#: A rational strength gives an exact result.
Strength: TypeAlias = float | Fraction

_MOST_DIGITS = 300


def exact_strength(lam: Strength) -> Fraction:
    if isinstance(lam, bool) or not isinstance(lam, numbers.Rational):
        return Fraction(checked_strength(lam))
    numerator, denominator = int(lam.numerator), int(lam.denominator)
    if max(abs(numerator), denominator) > 10**_MOST_DIGITS:
        raise ValueError(f"lam must be a ratio of numbers up to 1e{_MOST_DIGITS}")
    return Fraction(numerator, denominator)


def checked_estimation(n: int, order: int, degree: int, most_legs: int) -> tuple[int, int, int]:
    """The size, the order, and the highest odd degree; even ones add nothing."""
    n, order = checked_n(n), checked_order(order)
    if order % 2 == 0:
        raise ValueError(
            f"at the even order {order}, v and -v give the same tensor, so no estimate correlates "
            "with v; low_degree_norm bounds detection at any order"
        )
    highest = max(1, most_legs // order)
    degree = checks.whole_number(f"degree at order {order}", degree, 1, highest + highest % 2)
    return n, order, degree - 1 + degree % 2
