"""The arguments that the low-degree functions share."""

import numbers
from fractions import Fraction
from typing import TypeAlias

from polyad import checks
from polyad.pca.arguments import checked_n, checked_order

#: A rational strength gives an exact result.
Strength: TypeAlias = float | Fraction


def exact_strength(lam: Strength) -> Fraction:
    number = checks.real_number("lam", lam, "(-inf, inf)")
    is_exact = isinstance(lam, numbers.Rational)
    return Fraction(int(lam.numerator), int(lam.denominator)) if is_exact else Fraction(number)  # type: ignore[union-attr]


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
