"""Bounds on spectral norms at finite n, and the power iterations that a gap needs."""

import math
import sys
from fractions import Fraction
from typing import TYPE_CHECKING

from polyad import checks
from polyad.pca.arguments import checked_failure, checked_n, is_independent

if TYPE_CHECKING:
    from polyad.pca.networks.moments import Matrix


# The ends of wires in a trace diagram whose moment takes about a second or less.
_QUICK_ENDS = {False: 48, True: 36}


def quick_k(copies: int, order: int, signal: bool) -> int:
    return max(1, _QUICK_ENDS[signal] // (2 * copies * order))


def markov_bound(matrix: "Matrix", n: int, lam: float, failure: float, k: int | None) -> float:
    """Of M less its pure signal term: the least (E Tr (M M^T)^j / failure)^(1 / 2j), for j to k."""
    from polyad.pca.networks.moments import trace_moment

    wiring, signal = matrix.wiring, lam != 0
    logs = []
    for steps in range(k or quick_k(len(wiring.copies), wiring.order, signal), 0, -1):
        terms = trace_moment(matrix, steps, signal, less_signal=signal).items()
        moment = sum((count * n**d * Fraction(lam) ** e for (d, e), count in terms), Fraction(0))
        if not moment:
            return 0.0
        log_moment = math.log(moment.numerator) - math.log(moment.denominator)
        logs.append((log_moment - math.log(failure)) / (2 * steps))
    return within_range(min(logs))


def within_range(logarithm: float) -> float:
    if logarithm > math.log(sys.float_info.max):
        raise ValueError(f"this norm, 1e{logarithm / math.log(10):.0f}, is too large for a float")
    return math.exp(logarithm)


def chernoff_bound(n: int, failure: float = 0.01, noise: str = "symmetric") -> float:
    """A norm that the noise's partial trace, ``"ijl,kkl->i,j"``, exceeds with at most this chance.

    Given the traces z of the slices, the matrix is a fixed part plus a Gaussian series, to which
    the matrix Chernoff bound applies (Tropp, 2012). Half of `failure` goes to the length of z.

    Parameters
    ----------
    n
        The size of each mode.
    failure
        The chance with which the bound may fail.
    noise
        ``"symmetric"``, or ``"independent"`` for noise that is not symmetrised.

    Returns
    -------
    float
        The bound on the spectral norm.

    Examples
    --------
    >>> round(chernoff_bound(n=100, failure=0.01))
    11960
    """
    from scipy.special import chdtri

    n, failure = checked_n(n), checked_failure(failure)
    # The variance of an entry of z; the series' variance and the fixed part's norm, over |z|^2.
    spread, variance, fixed = (
        (n, n, 1 / n) if is_independent(noise) else (2 * n + 4, 2 * n + 4, 3 / (n + 2))
    )
    squared_length = spread * float(chdtri(n, failure / 2))
    series = math.sqrt(2 * variance * squared_length * (math.log(4 * n) - math.log(failure)))
    return series + fixed * squared_length


def power_iterations(gap: float, size: int) -> int:
    """The steps t with (1 + gap)^t >= size: the leading eigenvalue then outweighs all the others.

    Parameters
    ----------
    gap
        The leading eigenvalue over the next, less 1.
    size
        The matrix's number of rows.

    Returns
    -------
    int
        The least such t, and at least 1.

    Examples
    --------
    >>> power_iterations(gap=0.1, size=1000)
    73
    """
    gap = checks.real_number("gap", gap, "[1e-300, inf]")
    steps = math.log(checks.whole_number("size", size, 1)) / math.log1p(gap)
    return max(1, math.ceil(steps * (1 - 1e-14)))
